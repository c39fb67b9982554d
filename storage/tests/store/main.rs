//! The store against real RocksDB, through its public API.

mod bodies;
mod crash;
mod damage;
mod format1;
mod model;
mod power;
mod shards;
mod space;
mod wreck;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
};

use bytes::Bytes;
use holdfast_storage::{DataDir, LogEntry, OpenError, Options, Store, Table};

/// The size of a payload that stays in its row, and of one that goes to a body file.
const SMALL: usize = 30_000;
const LARGE: usize = 64 << 10;

struct Notes;

impl Table for Notes {
    const ID: u8 = 100;
    type Key = (u8, u8);
    type Value = u64;
}

/// The smallest budget, so that caches evict and memtables flush within a test.
fn try_open(path: &Path) -> Result<Arc<Store>, OpenError> {
    DataDir::lock(path)?.open(1, &Options { memory_bytes: 0 })
}

fn open(path: &Path) -> Arc<Store> {
    try_open(path).unwrap()
}

fn entry(index: u64, fill: u8, bytes: usize) -> LogEntry {
    LogEntry { index, header: Bytes::from(vec![fill; 3]), payload: Bytes::from(vec![fill; bytes]) }
}

fn append_synced(store: &Store, entries: Vec<LogEntry>) {
    let (synced, wait) = mpsc::channel();
    store.append(entries, move |result| synced.send(result).unwrap());
    wait.recv().unwrap().unwrap();
}

fn append_pinned(store: &Store, indexes: std::ops::Range<u64>) {
    append_sized(store, indexes, SMALL);
}

/// Pins each entry in a write of its own.
fn append_sized(store: &Store, indexes: std::ops::Range<u64>, bytes: usize) {
    for index in indexes {
        append_synced(store, vec![entry(index, index.to_le_bytes()[0], bytes)]);
        let mut txn = store.txn();
        txn.pin_new(index, bytes, 1);
        txn.write_at_commit();
        txn.commit().unwrap();
    }
}

/// RocksDB's files with this in their name, oldest first.
fn named(dir: &Path, part: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(dir.join("shard-0/db")).into_iter().flatten().map(Result::unwrap);
    let matching = files.filter(|file| file.file_name().to_string_lossy().contains(part));
    let mut paths: Vec<_> = matching.map(|file| file.path()).collect();
    paths.sort();
    paths
}

fn largest(dir: &Path, part: &str) -> PathBuf {
    named(dir, part).into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

fn newest(dir: &Path, part: &str) -> PathBuf {
    named(dir, part).pop().unwrap()
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    named(dir, "").into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Of a store that is open and idle, this is what a kill would leave.
fn copy_of(dir: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    // Not by `cp`: until it has started, a child holds the locks of the tests that run beside this one.
    let folders = ["shard-0", "shard-0/db", "shard-0/bodies"];
    for folder in folders.into_iter().filter(|folder| dir.join(folder).exists()) {
        fs::create_dir(copy.path().join(folder)).unwrap();
        for file in fs::read_dir(dir.join(folder)).unwrap().map(Result::unwrap) {
            if file.file_type().unwrap().is_file() {
                fs::copy(file.path(), copy.path().join(folder).join(file.file_name())).unwrap();
            }
        }
    }
    copy
}

#[test]
fn a_row_from_before_its_last_fields_has_zeros_in_them() {
    use holdfast_storage::Read;

    struct LongerNotes;

    impl Table for LongerNotes {
        const ID: u8 = Notes::ID;
        type Key = (u8, u8);
        type Value = (u64, bool, Option<String>, Vec<u64>, u64);
    }

    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    let mut txn = store.txn();
    txn.put::<Notes>(&(1, 2), &300);
    assert_eq!(txn.get::<LongerNotes>(&(1, 2)), Ok(Some((300, false, None, vec![], 0))));
}

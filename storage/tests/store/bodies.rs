//! Body files that are harmed, torn, and cut off in the midst of each step.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use holdfast_storage::{
    DataDir, Disk, Error, LogEntry, MemoryFiles, OpenError, Options, Result, ScrubCursor, Store,
};
use rand::{SeedableRng, rngs::Xoshiro256PlusPlus as Dice};

use crate::{
    LARGE, append_sized, copy_of, edit, entry, named, newest, open,
    space::unpin,
    try_open,
    wreck::{ENTRIES, lost_by_salvage},
};

/// With its label.
const FILED: usize = LARGE + 16;

fn body_file(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("shard-0/bodies/{number:06}.bodies"))
}

/// Entries 0 to 3, 4 to 7 and 8 to 11 are in a file each.
fn three_files() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for first in [0, 4, 8] {
        append_sized(&open(dir.path()), first..first + 4, LARGE);
    }
    dir
}

fn scrub(store: &Store) -> Result<()> {
    let mut cursor = Some(ScrubCursor::default());
    while let Some(from) = cursor {
        cursor = store.scrub(from, 100_000)?;
    }
    Ok(())
}

#[test]
fn a_large_payload_is_written_once_and_read_in_parts() {
    let dir = three_files();
    let in_rocksdb: u64 = [".sst", ".log"]
        .iter()
        .flat_map(|kind| named(dir.path(), kind))
        .map(|it| it.metadata().unwrap().len())
        .sum();
    assert!(in_rocksdb < LARGE as u64, "{in_rocksdb}");
    edit(&body_file(dir.path(), 1), |file| file[LARGE + 20_000] ^= 1);
    let store = open(dir.path());
    assert_eq!(store.stats().body_bytes, ENTRIES * FILED as u64);
    let payload = store.payload_in_parts(1).unwrap().unwrap();
    assert_eq!(payload.read(40_000..40_003).unwrap(), [1, 1, 1][..]);
    assert!(matches!(payload.read(19_000..21_000), Err(Error::Damaged(_))));
}

#[test]
fn harm_is_found_and_costs_only_the_entries_that_it_touches() {
    type Harm = fn(&Path);
    let harms: [(&str, Harm, &[u64]); 5] = [
        ("a flipped bit", |file| edit(file, |it| it[FILED + 16] ^= 1), &[5]),
        ("zeros", |file| edit(file, |it| it[LARGE - 512..LARGE + 512].fill(0)), &[4, 5]),
        ("another entry's page", |file| edit(file, |it| it.copy_within(..4096, FILED)), &[5]),
        ("cut short", |file| edit(file, |it| it.truncate(3 * FILED - 1)), &[6, 7]),
        ("missing", |file| fs::remove_file(file).unwrap(), &[4, 5, 6, 7]),
    ];
    let dir = three_files();
    for (case, harm, want) in harms {
        let left = copy_of(dir.path());
        harm(&body_file(left.path(), 2));
        if let Ok(store) = try_open(left.path()) {
            assert!(matches!(scrub(&store), Err(Error::Damaged(_))), "{case}");
        }
        assert!(matches!(try_open(left.path()), Err(OpenError::Damaged { .. })), "{case}");
        assert_eq!(lost_by_salvage(left.path(), LARGE), want, "{case}");
    }
}

#[test]
fn a_salvage_finds_bodies_that_have_moved_also_without_the_register() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    append_sized(&store, 0..3 * ENTRIES, LARGE);
    unpin(&store, ENTRIES..3 * ENTRIES);
    store.reclaim(3 * ENTRIES).unwrap();
    drop(store);
    assert!(!body_file(dir.path(), 1).exists());
    let unregistered = copy_of(dir.path());
    edit(&newest(unregistered.path(), ".log"), |wal| *wal.last_mut().unwrap() ^= 1);
    let wreck = DataDir::lock(unregistered.path()).unwrap().wreck().unwrap();
    assert!(wreck.ends_early() && wreck.entry(5) == Some(entry(5, 5, LARGE)));
    assert_eq!(lost_by_salvage(dir.path(), LARGE), [0_u64; 0]);
}

#[test]
fn what_no_row_tells_of_is_litter() {
    let dir = three_files();
    edit(&body_file(dir.path(), 3), |file| file.extend([0xA5; 5000]));
    fs::write(body_file(dir.path(), 4), [0xA5; 5000]).unwrap();
    fs::write(body_file(dir.path(), 9), []).unwrap();
    let store = open(dir.path());
    assert!(!body_file(dir.path(), 9).exists());
    append_sized(&store, ENTRIES..ENTRIES + 1, LARGE);
    assert_eq!(scrub(&store), Ok(()));
}

#[test]
fn the_files_of_a_sparse_topic_are_merged() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    for kept in (0..120).step_by(3) {
        append_sized(&store, kept..kept + 3, LARGE);
        unpin(&store, kept + 1..kept + 3);
        store.reclaim(kept + 2).unwrap();
        assert!(fs::read_dir(dir.path().join("shard-0/bodies")).unwrap().count() <= 12);
    }
    assert_eq!(store.stats().body_bytes, 40 * FILED as u64);
    drop(store);
    let want: Vec<_> = (0..120).step_by(3).map(|it| entry(it.into(), it, LARGE)).collect();
    assert!(open(dir.path()).entries(0..u64::MAX, usize::MAX).unwrap() == want);
}

fn in_memory(files: &MemoryFiles) -> Result<Arc<Store>, OpenError> {
    let disk = Disk::in_memory(files.clone(), 8 << 10, drop);
    DataDir::lock_on(disk, "/data".as_ref())?.open(1, &Options::default())
}

fn numbered(index: u64) -> LogEntry {
    entry(index, index.to_le_bytes()[0], 6000)
}

/// Appends, reclaims and installs. `kept` follows the entries that are both durable and pinned.
fn work(store: &Store, sender: &Store, kept: &mut Vec<u64>) -> std::io::Result<()> {
    for index in 0..9 {
        store.append(vec![numbered(index)], drop);
        let mut txn = store.txn();
        txn.pin_new(index, 6000, usize::from(index % 3 == 0));
        txn.commit()?;
        store.sync()?;
        kept.extend((index % 3 == 0).then_some(index));
    }
    store.reclaim(8)?;
    let (mut export, mut staging) = (sender.export(9)?, store.stage()?);
    while let Some(chunk) = export.next_chunk()? {
        staging.write(&chunk)?;
    }
    Ok(store.install(staging.finish()?, &[])?)
}

#[test]
fn a_power_cut_at_any_step_loses_nothing_and_is_not_taken_for_damage() {
    let sender = in_memory(&MemoryFiles::default()).unwrap();
    for index in (0..30).step_by(3) {
        sender.append(vec![numbered(index)], drop);
        let mut txn = sender.txn();
        txn.pin_new(index, 6000, 1);
        txn.commit().unwrap();
    }
    for changes in 0.. {
        let mut is_done = false;
        for garbles in [false, true] {
            let (mut files, mut kept) = (MemoryFiles::default(), Vec::new());
            let store = in_memory(&files).unwrap();
            files.fail_after(changes);
            is_done = work(&store, &sender, &mut kept).is_ok();
            match garbles {
                true => files.garble(&mut Dice::seed_from_u64(changes)),
                false => files.cut_power(),
            }
            let store = in_memory(&files).unwrap_or_else(|error| panic!("{changes}: {error}"));
            let pinned = (0..30).filter(|index| store.read().is_pinned(*index).unwrap());
            let pinned: Vec<u64> = pinned.collect();
            assert!(pinned.starts_with(&kept) && (!is_done || pinned.len() == 10), "{changes}");
            for index in pinned {
                assert!(store.payload(index) == Ok(Some(numbered(index).payload)), "{changes}");
            }
            assert_eq!(scrub(&store), Ok(()), "{changes}");
        }
        if is_done {
            return assert!(changes > 80, "{changes}");
        }
    }
}

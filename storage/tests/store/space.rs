//! Reclaiming entries, and copying what is left to another store.

use std::fs;

use holdfast_storage::{Read, Staged, Store};

use crate::{LARGE, Notes, SMALL, append_pinned, append_sized, append_synced, entry, open};

pub(crate) fn unpin(store: &Store, indexes: impl Iterator<Item = u64>) {
    let mut txn = store.txn();
    indexes.for_each(|index| txn.unpin(index).unwrap());
    txn.commit().unwrap();
}

fn stored_indexes(store: &Store) -> Vec<u64> {
    store.entries(0..u64::MAX, usize::MAX).unwrap().iter().map(|entry| entry.index).collect()
}

fn note(store: &Store, key: (u8, u8)) {
    let mut txn = store.txn();
    txn.put::<Notes>(&key, &1);
    txn.commit().unwrap();
}

fn staged(receiver: &Store, sender: &Store, first_entry: u64) -> Staged {
    let (mut export, mut staging) =
        (sender.export(first_entry).unwrap(), receiver.stage().unwrap());
    while let Some(chunk) = export.next_chunk().unwrap() {
        staging.write(&chunk).unwrap();
    }
    staging.finish().unwrap()
}

/// A store with one file of 64 pinned entries.
fn one_file(dir: &std::path::Path, size: usize) -> std::sync::Arc<Store> {
    let options = holdfast_storage::Options::default();
    append_sized(
        &holdfast_storage::DataDir::lock(dir).unwrap().open(1, &options).unwrap(),
        0..64,
        size,
    );
    holdfast_storage::DataDir::lock(dir).unwrap().open(1, &options).unwrap()
}

#[test]
fn unpinned_entries_go_from_between_pinned_ones_once_purged() {
    [SMALL, LARGE].into_iter().for_each(reclaim_entries_of);
}

fn reclaim_entries_of(size: usize) {
    let dir = tempfile::tempdir().unwrap();
    let store = one_file(dir.path(), size);
    assert_eq!(store.reclaimable_through(63).unwrap(), None);
    unpin(&store, (0..64).filter(|index| index % 16 != 0));
    assert_eq!(store.reclaimable_through(63).unwrap(), Some(63));

    store.reclaim(62).unwrap();
    assert_eq!(stored_indexes(&store).len(), 64, "Raft still needs the last entry");
    let export = store.export(0).unwrap();
    store.reclaim(63).unwrap();
    drop(export);
    assert_eq!(stored_indexes(&store).len(), 64, "an export was reading them");

    store.reclaim(63).unwrap();
    assert_eq!(stored_indexes(&store), [0, 16, 32, 48]);
    let stats = store.stats();
    assert!(stats.table_bytes + stats.body_bytes < 5 * size as u64, "{stats:?}");
    assert_eq!(store.payload(16).unwrap(), Some(entry(16, 16, size).payload));
    assert_eq!(store.payload(17).unwrap(), None);

    unpin(&store, [0, 16, 32, 48].into_iter());
    store.reclaim(63).unwrap();
    assert_eq!(stored_indexes(&store), [0u64; 0]);
}

#[test]
fn a_snapshot_replaces_the_state_and_stale_entries_but_not_the_vote() {
    for (sent, stale) in [(SMALL, 10), (SMALL, LARGE), (LARGE, 10), (LARGE, LARGE)] {
        install_entries_of(sent, stale);
    }
}

fn install_entries_of(size: usize, stale_size: usize) {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (sender, receiver) = (open(from.path()), open(to.path()));
    append_sized(&sender, 0..10, size);
    unpin(&sender, 7..10);
    note(&sender, (1, 1));
    append_sized(&receiver, 0..3, size);
    append_synced(&receiver, vec![entry(3, 0xEE, stale_size)]);
    note(&receiver, (2, 2));
    assert_eq!(receiver.txn().get::<Notes>(&(2, 2)).unwrap(), Some(1));
    receiver.put_meta("vote", b"mine").unwrap();

    let body_files = || fs::read_dir(to.path().join("shard-0/bodies")).map_or(0, Iterator::count);
    let before = body_files();
    drop(staged(&receiver, &sender, 3));
    assert_eq!(body_files(), before, "a transfer that is given up leaves nothing");

    let staged = staged(&receiver, &sender, 3);
    receiver.install(staged, &[("purged", b"9")]).unwrap();
    let check = |store: &Store| {
        assert_eq!(store.read().scan::<Notes>(.., 9).unwrap(), [((1, 1), 1)]);
        assert_eq!(store.txn().get::<Notes>(&(2, 2)).unwrap(), None);
        assert!(
            store.entries(0..u64::MAX, usize::MAX).unwrap()
                == sender.entries(0..7, usize::MAX).unwrap()
        );
        assert_eq!(store.payload(3).unwrap(), sender.payload(3).unwrap());
        assert!(store.stats().body_bytes >= sender.stats().body_bytes * 7 / 10);
        assert_eq!(
            ["vote", "purged"].map(|name| store.meta(name).unwrap().unwrap()),
            [&b"mine"[..], b"9"]
        );
    };
    check(&receiver);
    drop(receiver);
    check(&open(to.path()));
}

#[test]
fn writes_beside_an_install_are_not_taken_for_stale_blocks() {
    let from = tempfile::tempdir().unwrap();
    let sender = open(from.path());
    append_pinned(&sender, 0..3);
    note(&sender, (1, 1));
    for _ in 0..10 {
        let to = tempfile::tempdir().unwrap();
        let receiver = open(to.path());
        let staged = staged(&receiver, &sender, 0);
        let mut written = 0_u32;
        std::thread::scope(|scope| {
            let install = scope.spawn(|| receiver.install(staged, &[]).unwrap());
            while !install.is_finished() {
                written += 1;
                receiver.put_meta_unsynced("marks", &written.to_be_bytes()).unwrap();
            }
        });
        drop(receiver);
        let marks = open(to.path()).meta("marks").unwrap().unwrap_or(vec![0; 4]);
        assert_eq!(marks, written.to_be_bytes());
    }
}

#[test]
fn a_crash_before_the_commit_point_changes_nothing_and_one_after_it_is_finished() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let sender = open(from.path());
    append_pinned(&sender, 0..2);
    append_sized(&sender, 2..3, LARGE);
    note(&sender, (1, 1));
    let shard = to.path().join("shard-0");
    let staging = || {
        let paths = fs::read_dir(&shard).unwrap().map(|file| file.unwrap().path());
        paths.into_iter().find(|path| path.to_string_lossy().contains("incoming-"))
    };
    let stage_and_crash = || {
        let receiver = open(to.path());
        note(&receiver, (2, 2));
        std::mem::forget(staged(&receiver, &sender, 0));
    };

    stage_and_crash();
    assert_eq!(open(to.path()).read().scan::<Notes>(.., 9).unwrap(), [((2, 2), 1)]);
    assert_eq!(staging(), None);

    stage_and_crash();
    fs::write(staging().unwrap().join("meta"), [0]).unwrap();
    fs::rename(staging().unwrap(), shard.join("install")).unwrap();
    let receiver = open(to.path());
    assert_eq!(receiver.read().scan::<Notes>(.., 9).unwrap(), [((1, 1), 1)]);
    assert_eq!(stored_indexes(&receiver), [0, 1, 2]);
    assert!(!shard.join("install").exists());
}

//! What a power cut leaves beyond the last fsync, and harm just before it.

use std::{fs, ops::Range, path::Path, sync::Arc};

use holdfast_storage::{OpenError, Read, Store};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Dice};

use crate::{Notes, SMALL, append_synced, copy_of, edit, entry, named, newest, open, try_open};

const PAGE: usize = 4096;
const SYNCED_ENTRIES: u64 = 5;

/// A table whose rows fill several of a WAL's blocks.
struct Bulk;

impl holdfast_storage::Table for Bulk {
    const ID: u8 = 101;
    type Key = u8;
    type Value = String;
}

fn bulk(number: u8) -> String {
    (0..usize::from(number % 4) * 5000).map(|at| format!("{at:06}|")).collect()
}

/// Each is a write of its own, and none is synced.
fn write_rows(store: &Store, numbers: Range<u8>) {
    for number in numbers {
        let mut txn = store.txn();
        txn.put::<Bulk>(&number, &bulk(number));
        txn.write_at_commit();
        txn.commit().unwrap();
    }
}

/// How many rows there are. Fails if one is wrong, or lies beyond a missing one.
fn rows(store: &Store) -> usize {
    let rows = store.read().scan::<Bulk>(.., usize::MAX).unwrap();
    assert!(rows.iter().zip(0..).all(|(row, number)| *row == (number, bulk(number))), "a hole");
    rows.len()
}

/// An open store with a few synced entries, and how long its WAL is.
fn synced() -> (tempfile::TempDir, Arc<Store>, usize) {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    (0..SYNCED_ENTRIES).for_each(|index| append_synced(&store, vec![entry(index, 7, 1000)]));
    let length = fs::read(newest(dir.path(), ".log")).unwrap().len();
    (dir, store, length)
}

fn assert_has_entries(store: &Store, case: &str) {
    let want: Vec<_> = (0..SYNCED_ENTRIES).map(|index| entry(index, 7, 1000)).collect();
    assert!(store.entries(0..u64::MAX, usize::MAX).unwrap() == want, "{case}");
}

fn garble(wal: &mut Vec<u8>, synced: usize, dice: &mut Dice) {
    for _ in 0..dice.random_range(1..4) {
        let size = [512, PAGE, 32 << 10][dice.random_range(0..3)];
        let mut block = || {
            let start = dice.random_range(synced..wal.len()) / size * size;
            start.max(synced)..(start + size).min(wal.len())
        };
        let (block, other) = (block(), block());
        match dice.random_range(0..4) {
            0 => wal[block].fill(0),
            1 => dice.fill(&mut wal[block]),
            2 => wal.copy_within(..block.len(), block.start),
            _ => wal
                .copy_within(other.start..other.start + other.len().min(block.len()), block.start),
        }
    }
    if dice.random() {
        wal.truncate(dice.random_range(synced..=wal.len()));
    }
}

#[test]
fn whatever_lies_beyond_the_last_fsync_is_dropped_from_its_first_hole_on_and_kept() {
    let (dir, store, synced) = synced();
    write_rows(&store, 0..12);
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..40 {
        let left = copy_of(dir.path());
        let wal = newest(left.path(), ".log");
        edit(&wal, |wal| garble(wal, synced, &mut Dice::seed_from_u64(seed)));
        let garbled = fs::read(&wal).unwrap();
        let store = try_open(left.path()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_has_entries(&store, &format!("seed {seed}"));
        outcomes.insert(rows(&store));
        if rows(&store) < 12 {
            let mut kept = fs::read_dir(left.path().join("shard-0/torn-1")).unwrap();
            let kept = fs::read(kept.next().unwrap().unwrap().path()).unwrap();
            assert!(!kept.is_empty() && garbled.ends_with(&kept), "seed {seed}");
        }
    }
    assert!(outcomes.len() > 4, "the cuts were all alike: {outcomes:?}");
}

#[test]
fn a_hole_between_two_files_is_not_passed() {
    let (dir, store, _) = synced();
    let mut ends = vec![fs::read(newest(dir.path(), ".log")).unwrap().len()];
    for number in [4, 8, 12] {
        let mut txn = store.txn();
        txn.put::<Notes>(&(number, 0), &1);
        txn.write_at_commit();
        txn.commit().unwrap();
        ends.push(fs::read(newest(dir.path(), ".log")).unwrap().len());
    }
    for (case, first_ends, want) in [("whole", ends[2], 3), ("a write is missing", ends[1], 1)] {
        let left = copy_of(dir.path());
        let first = newest(left.path(), ".log");
        let whole = fs::read(&first).unwrap();
        fs::write(&first, &whole[..first_ends]).unwrap();
        fs::write(first.with_file_name("000099.log"), &whole[ends[2]..]).unwrap();
        let store = open(left.path());
        assert_has_entries(&store, case);
        assert_eq!(store.read().scan::<Notes>(.., 9).unwrap().len(), want, "{case}");
    }
}

#[test]
fn harm_to_the_last_second_is_found_after_a_kill_and_up_to_the_last_fsync_after_a_power_cut() {
    let (dir, _store, length) = synced();
    let write = length / 5;
    for at in (0..5).map(|number| number * write + 100) {
        for (cut_power, is_found) in [(false, true), (true, at < 4 * write)] {
            let left = copy_of(dir.path());
            if cut_power {
                forget_marks(left.path());
            }
            edit(&newest(left.path(), ".log"), |wal| wal[at] ^= 1);
            let found = matches!(try_open(left.path()), Err(OpenError::Damaged { .. }));
            assert_eq!(found, is_found, "byte {at}, with the power cut: {cut_power}");
        }
    }
}

fn forget_marks(dir: &Path) {
    fs::write(dir.join("shard-0/confirmed"), [0xA5; 30]).unwrap();
    let zero = [&[0; 8][..], &crc32fast::hash(&[0; 8]).to_be_bytes()].concat();
    fs::write(dir.join("shard-0/synced"), zero).unwrap();
}

#[test]
fn a_wal_that_was_sent_as_a_message_is_no_sign_of_damage() {
    let (other, other_store, _) = synced();
    (5..50).for_each(|index| append_synced(&other_store, vec![entry(index, 1, 1)]));
    let (dir, _store, _) = synced();
    let left = copy_of(dir.path());
    edit(&newest(left.path(), ".log"), |wal| {
        wal.extend([0; 64]);
        wal.extend(fs::read(newest(other.path(), ".log")).unwrap());
    });
    assert_has_entries(&open(left.path()), "after the cut");
}

#[test]
fn a_manifest_may_lose_its_end_only_if_no_data_goes_with_it() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    for index in 0..12 {
        append_synced(
            &store,
            (index * 30..index * 30 + 30).map(|it| entry(it, 7, SMALL)).collect(),
        );
        write_rows(&store, index.try_into().unwrap()..u8::try_from(index).unwrap() + 1);
    }
    drop(store);
    assert!(named(dir.path(), ".sst").len() > 1);
    let assert_whole = |store: &Store, case: &str| {
        assert_eq!(store.entries(0..u64::MAX, usize::MAX).unwrap().len(), 12 * 30, "{case}");
        assert_eq!(rows(store), 12, "{case}");
    };

    let torn = copy_of(dir.path());
    edit(&newest(torn.path(), "MANIFEST"), |edits| {
        edits.extend_from_within(..20);
        edits.extend([0; PAGE]);
    });
    assert_whole(&open(torn.path()), "torn");

    let length = fs::read(newest(dir.path(), "MANIFEST")).unwrap().len();
    for cut in (0..length).step_by(length / 24) {
        let left = copy_of(dir.path());
        edit(&newest(left.path(), "MANIFEST"), |edits| edits.truncate(cut));
        match try_open(left.path()) {
            Ok(store) => assert_whole(&store, &format!("cut at {cut}")),
            Err(OpenError::Damaged { .. }) => {}
            Err(error) => panic!("cut at {cut}: {error}"),
        }
    }
}

//! What can be read of a store that does not open.

use std::{fs, path::Path};

use holdfast_storage::{DataDir, Options};

use crate::{SMALL, append_pinned, copy_of, edit, entry, files, largest, named, newest, open};

pub(crate) const ENTRIES: u64 = 12;

/// The pinned entries that a copy of the wreck lacks.
pub(crate) fn lost_by_salvage(path: &Path, size: usize) -> Vec<u64> {
    let (dir, before) = (DataDir::lock(path).unwrap(), files(path));
    let wreck = dir.wreck().unwrap();
    assert!(wreck.state_is_whole() && !wreck.ends_early());
    assert!(files(path) == before, "a file was changed");
    let fill = |store: &_| Ok(wreck.copy_state(std::sync::Arc::as_ref(store))?);
    let (copied, aside) = dir.replace_with_filled(1, &Options::default(), fill).unwrap();
    assert!(aside.unwrap().join("db").is_dir());
    drop((wreck, dir));

    let store = open(path);
    for index in 0..ENTRIES {
        let size = if copied.lost_entries.contains(&index) { 0 } else { size };
        let want = entry(index, index.to_le_bytes()[0], size).payload;
        assert!(store.payload(index).unwrap() == Some(want), "entry {index}");
    }
    copied.lost_entries
}

#[test]
fn harm_costs_only_the_entries_that_it_touches() {
    // Entries 0 to 3 and 4 to 7 are in a table each, and the rest in the WAL.
    let dir = tempfile::tempdir().unwrap();
    for first in [0, 4, 8] {
        append_pinned(&open(dir.path()), first..first + 4);
    }
    fn first_table(dir: &Path) -> std::path::PathBuf {
        let large = |path: &_| fs::metadata(path).unwrap().len() > SMALL as u64;
        named(dir, ".sst").into_iter().find(large).unwrap()
    }
    type Harm = fn(&Path);
    let harms: [(&str, Harm, &[u64]); 8] = [
        ("a bit in the WAL", |dir| edit(&largest(dir, ".log"), |it| it[45_000] ^= 1), &[9]),
        ("a bit in a table", |dir| edit(&first_table(dir), |it| it[45_000] ^= 1), &[1]),
        ("a table cut short", |dir| edit(&first_table(dir), |it| it.truncate(9)), &[0, 1, 2, 3]),
        ("a missing table", |dir| fs::remove_file(first_table(dir)).unwrap(), &[0, 1, 2, 3]),
        ("a bit in the manifest", |dir| edit(&newest(dir, "MANIFEST"), |it| it[60] ^= 1), &[]),
        ("no manifest", |dir| fs::remove_file(newest(dir, "MANIFEST")).unwrap(), &[]),
        ("no identity", |dir| fs::remove_file(dir.join("shard-0/identity")).unwrap(), &[]),
        ("no sync mark", |dir| fs::remove_file(dir.join("shard-0/synced")).unwrap(), &[]),
    ];
    for (case, harm, want) in harms {
        let left = copy_of(dir.path());
        harm(left.path());
        eprintln!("{case}");
        assert_eq!(lost_by_salvage(left.path(), SMALL), want, "{case}");
    }
}

#[test]
fn a_wal_that_has_lost_its_end_says_so() {
    let dir = tempfile::tempdir().unwrap();
    append_pinned(&open(dir.path()), 0..4);
    edit(&largest(dir.path(), ".log"), |wal| wal.truncate(75_000));
    let wreck = DataDir::lock(dir.path()).unwrap().wreck().unwrap();
    assert!(wreck.ends_early());
    assert_eq!(wreck.end_of_log(), Ok(2));
}

#[test]
fn entries_are_found_on_both_sides_of_a_leap_even_if_a_bad_block_spans_it() {
    const FAR: u64 = 1 << 33;
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    for indexes in [0..2, FAR..FAR + 2] {
        append_pinned(&store, indexes);
    }
    drop(store);
    drop(open(dir.path()));
    let found = || {
        let wreck = DataDir::lock(dir.path()).unwrap().wreck().unwrap();
        wreck.entries(0..wreck.end_of_log().unwrap()).map(|it| it.index).collect::<Vec<_>>()
    };
    assert_eq!(found(), [0, 1, FAR, FAR + 1]);
    edit(&largest(dir.path(), ".sst"), |table| table[75_000] ^= 1);
    assert_eq!(found(), [0, 1, FAR + 1]);
}

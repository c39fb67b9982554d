//! Directories that are wrong, and files that have been harmed.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use holdfast_storage::{DataDir, Error, OpenError, Options, ScrubCursor};

use crate::{append_pinned, edit, files, largest, open, try_open};

fn flip_middle(path: &Path) {
    edit(path, |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
    });
}

fn written() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    append_pinned(&open(dir.path()), 0..8);
    dir
}

#[test]
fn a_directory_that_is_not_this_nodes_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    assert!(matches!(try_open(dir.path()), Err(OpenError::Locked(_))));
    drop(store);
    let as_other = DataDir::lock(dir.path()).unwrap().open(2, &Options::default());
    assert!(matches!(as_other, Err(OpenError::WrongNode { stored: 1, given: 2, .. })));

    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("thesis.tex"), "").unwrap();
    assert!(matches!(try_open(home.path()), Err(OpenError::Foreign(_))));
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 1);
}

#[test]
fn a_new_or_restored_shard_is_closed_to_other_users() {
    let (new, restored) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    drop(open(new.path()));
    let target = DataDir::lock(restored.path()).unwrap();
    target.create_filled(1, &Options::default(), |_| Ok(())).unwrap();
    for (case, dir) in [("new", new.path()), ("restored", restored.path())] {
        let mode = dir.join("shard-0").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700, "{case}");
    }
}

#[test]
fn a_newer_format_is_refused_and_is_not_taken_for_damage() {
    let dir = written();
    let json = r#"{"format":99,"shard":0,"node":1,"disk":5,"cluster":null,"later":true}"#;
    let identity = format!("{json}\n{:08x}\n", crc32fast::hash(json.as_bytes()));
    fs::write(dir.path().join("shard-0/identity"), identity).unwrap();
    assert!(matches!(try_open(dir.path()), Err(OpenError::NewerFormat { stored: 99, .. })));
}

#[test]
fn a_broken_invariant_stops_the_store_and_is_not_taken_for_damage() {
    let dir = written();
    let store = open(dir.path());
    let error = store.fail(store.txn().unpin(99).unwrap_err());
    assert!(matches!(error, Error::Bug(_)), "{error:?}");
    assert!(store.put_meta("vote", b"1").is_err(), "a faulted store confirms no write");
    drop(store);
    assert_eq!(open(dir.path()).last_entry().unwrap().unwrap().index, 7);
}

#[test]
fn harm_to_synced_data_is_found_at_open() {
    type Harm = fn(&Path);
    let harms: [(&str, Harm); 8] = [
        ("a flipped bit in the middle of the WAL", |dir| flip_middle(&largest(dir, "log"))),
        ("a shortened WAL", |dir| edit(&largest(dir, "log"), |wal| wal.truncate(wal.len() / 2))),
        ("zeros in the middle of the WAL", |dir| {
            edit(&largest(dir, "log"), |wal| wal[32768..65536].fill(0))
        }),
        ("a missing manifest", |dir| fs::remove_file(largest(dir, "MANIFEST")).unwrap()),
        ("a missing WAL", |dir| fs::remove_file(largest(dir, "log")).unwrap()),
        ("a flipped bit in the identity", |dir| flip_middle(&dir.join("shard-0/identity"))),
        ("a flipped bit in the sync mark", |dir| flip_middle(&dir.join("shard-0/synced"))),
        ("a missing database", |dir| fs::remove_dir_all(dir.join("shard-0/db")).unwrap()),
    ];
    for (case, harm) in harms {
        let dir = written();
        harm(dir.path());
        let harmed = files(dir.path());
        for attempt in ["first", "second"] {
            let error = try_open(dir.path()).err();
            assert!(
                matches!(error, Some(OpenError::Damaged { .. })),
                "{case}, {attempt} start: {error:?}"
            );
        }
        assert!(files(dir.path()) == harmed, "{case}: a file was changed");
    }
}

#[test]
fn the_scrub_finds_a_flipped_bit_and_the_store_starts_afresh_once_set_aside() {
    let dir = written();
    let old_disk = open(dir.path()).identity().disk;
    flip_middle(&largest(dir.path(), "sst"));
    let store = open(dir.path());
    let mut cursor = Ok(Some(ScrubCursor::default()));
    while let Ok(Some(from)) = cursor {
        cursor = store.scrub(from, 100_000);
    }
    assert!(matches!(cursor, Err(Error::Damaged(_))), "{cursor:?}");
    assert!(store.put_meta("vote", b"1").is_err(), "a faulted store confirms no write");
    drop(store);

    assert!(matches!(try_open(dir.path()), Err(OpenError::Damaged { .. })));
    assert!(DataDir::lock(dir.path()).unwrap().set_aside().unwrap().join("db").is_dir());
    let fresh = open(dir.path());
    assert_ne!(fresh.identity().disk, old_disk);
    assert_eq!(fresh.last_entry().unwrap(), None);
}

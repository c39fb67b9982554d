//! The directory that release 0.1 wrote, as a stop, a power cut or a bad disk leaves it.

use std::{fs, path::Path};

use holdfast_storage::{DataDir, OpenError};

use crate::{copy_of, edit, newest, open, try_open};

type Change = fn(&mut Vec<u8>);

fn released() -> tempfile::TempDir {
    copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../broker/testdata/format-1"))
}

fn format(dir: &Path) -> u32 {
    DataDir::identity(dir).unwrap().unwrap().format
}

#[test]
fn it_opens_whole_with_any_tail_and_is_upgraded_by_its_first_write() {
    let entries = |dir: &Path| open(dir).entries(0..u64::MAX, usize::MAX).unwrap();
    let want = entries(released().path());
    assert!(want.len() > 20);
    let tails: [(&str, Change); 3] = [
        ("none", |_| {}),
        ("half a record, then zeros", |wal| {
            wal.extend_from_within(..20);
            wal.extend([0; 4096]);
        }),
        ("old records behind a hole", |wal| {
            let whole = wal.len();
            wal.extend([0; 512]);
            wal.extend_from_within(..whole);
        }),
    ];
    for (case, tail) in tails {
        let dir = released();
        edit(&newest(dir.path(), ".log"), tail);
        // What a kill in the middle of an earlier upgrade leaves.
        fs::write(dir.path().join("shard-0/identity.new"), "{").unwrap();
        assert_eq!(entries(dir.path()), want, "{case}");
        assert_eq!(format(dir.path()), 1, "{case}");
        open(dir.path()).put_meta("any", b"value").unwrap();
        assert_eq!(format(dir.path()), 2, "{case}");
        assert_eq!(entries(dir.path()), want, "{case}, once upgraded");
    }
}

#[test]
fn its_damage_is_found_and_leaves_it_in_format_1() {
    let harms: [(&str, Change); 2] =
        [("a flipped bit", |wal| wal[500] ^= 1), ("cut short", |wal| wal.truncate(wal.len() / 2))];
    for (case, harm) in harms {
        let dir = released();
        edit(&newest(dir.path(), ".log"), harm);
        for _ in 0..2 {
            assert!(matches!(try_open(dir.path()), Err(OpenError::Damaged { .. })), "{case}");
        }
        assert_eq!(format(dir.path()), 1, "{case}");
    }
}

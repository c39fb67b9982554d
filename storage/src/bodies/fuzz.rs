//! Reads any bytes as a body file, and as the row that tells of a body.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use holdfast_fuzz::{join, split};

use super::{Filling, label, pages::Pages, register::file_path};
use crate::{
    engine::Scope,
    entry::{Content, LogEntry, LogRow},
    files::{File, Files, MemoryFiles},
};

fn file_of(bytes: &[u8]) -> Box<dyn File> {
    let file = MemoryFiles::default().open(Path::new("/f")).unwrap();
    file.write_at(bytes, 0).unwrap();
    file
}

/// As a salvage does, but with checksums that fit whatever stands behind a label.
fn labels(bytes: &[u8]) -> Option<()> {
    let file = file_of(bytes);
    let mut end = 0;
    for (index, offset) in label::all_in(&*file) {
        assert_eq!(offset, end as u64 + label::BYTES, "bodies neither overlap nor leave gaps");
        let (label, rest) = bytes[end..].split_first_chunk::<16>().unwrap();
        let length = u64::from_be_bytes(*label.last_chunk().unwrap());
        let body = rest.get(..length.try_into().ok()?)?;
        assert_eq!(label::of(index, body), label);
        let pages = Pages::of(body);
        let some = usize::try_from(index % length).unwrap();
        for part in [0..body.len(), 0..some, some..body.len()] {
            assert_eq!(pages.read(&*file, offset, part.clone()).unwrap(), body[part]);
        }
        end += label.len() + body.len();
    }
    (end > 0).then_some(())
}

/// A row, and the file in which its body is the first.
fn stub(input: &[u8]) -> Option<()> {
    let mut parts = split(input);
    let (row, bytes) = (parts.next()?, parts.next()?);
    let row = LogRow::decode(&[0; 8], row.into()).ok()?;
    let Content::Stub(pages) = row.content else { return None };
    let file = file_of(bytes);
    let tail = pages.read(&*file, label::BYTES, pages.length.saturating_sub(1)..pages.length);
    let body = pages.read(&*file, label::BYTES, 0..pages.length).ok()?;
    assert_eq!(body, bytes.get(16..).unwrap_or_default()[..pages.length]);
    assert!(body.ends_with(&tail.unwrap()));

    let last = body.last()?;
    file.write_at(&[!last], label::BYTES + body.len() as u64 - 1).unwrap();
    assert!(pages.read(&*file, label::BYTES, 0..pages.length).is_err(), "damage goes unseen");
    Some(())
}

/// The row of the first body, and the file.
fn written(lengths: &[usize]) -> [Vec<u8>; 2] {
    let (files, folder) = (Arc::new(MemoryFiles::default()), Path::new("/bodies"));
    let mut filling = Filling {
        most_unsynced: usize::MAX,
        files: files.clone(),
        folder: folder.into(),
        next_number: Arc::default(),
        file_bytes: u64::MAX,
        open: None,
        updates: BTreeMap::new(),
    };
    let mut row = Vec::new();
    for (index, length) in (4100..).zip(lengths) {
        let entry = LogEntry { index, header: "h".into(), payload: vec![b'b'; *length].into() };
        let slim = LogRow::from(entry).slimmed(1, Scope::ROOT, &mut filling).unwrap();
        if row.is_empty() {
            slim.encode(&mut row);
        }
    }
    [row, files.read(&file_path(folder, 0)).unwrap()]
}

#[test]
fn fuzz_bodies() {
    let seeds = [written(&[5, 1, 40]), written(&[4096]), written(&[8200, 3])];
    holdfast_fuzz::run(&[
        (labels, seeds.iter().map(|[_, file]| file.clone()).collect()),
        (stub, seeds.iter().map(|seed| join(seed)).collect()),
    ]);
}

//! Reads any bytes as a backup, and restores it into a store in memory.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use holdfast_fuzz::{join, split};
use holdfast_model::ShardId;
use holdfast_storage::{DataDir, Disk, MemoryFiles, Options, ScrubCursor, Store, Table};
use openraft::EntryPayload;

use super::offline::{restore, summarize, verify};
use super::refound::append_synced;
use super::suite::Idle;
use super::{BackupHeader, BackupPart, BackupReader, BackupWriter, Progress, encode, found};
use crate::config::NEWEST_FORMAT;
use crate::types::{Command, Entry, LogId, MemberId, Proposal, Vote};

/// Payloads of 64 bytes go to body files.
fn empty_store() -> Arc<Store> {
    let disk = Disk::in_memory(MemoryFiles::default(), 32 << 10, drop);
    let options = Options { memory_bytes: 0 };
    DataDir::lock_on(disk, Path::new("/data")).unwrap().open(1, &options).unwrap()
}

/// Gives each part of the input its length and checksum.
fn file_of(input: &[u8]) -> Vec<u8> {
    let parts = split(input).map(|part| Ok(BackupPart::Chunk(Bytes::copy_from_slice(part))));
    let header = BackupHeader::new(NEWEST_FORMAT, Some(2), 5);
    let mut writer = BackupWriter::new(header, stream::iter(Vec::from_iter(parts)).boxed());
    std::iter::from_fn(|| writer.next_bytes().now_or_never().unwrap().unwrap()).flatten().collect()
}

/// A file that passes has no more in it than its size, and does not pass without its last byte.
fn file(input: &[u8]) -> Option<()> {
    let mut rest = input;
    let parts: io::Result<Vec<_>> = BackupReader::new(&mut rest).ok()?.parts().collect();
    let bytes = |part: &BackupPart| match part {
        BackupPart::Chunk(chunk) => 8 + chunk.len(),
        BackupPart::Heading(_) => 8,
    };
    let read = input.len() - rest.len();
    assert!(parts.ok()?.iter().map(bytes).sum::<usize>() < read);
    assert!(BackupReader::new(&input[..read - 1]).and_then(BackupReader::verify).is_err());
    Some(())
}

fn restored(input: &[u8]) -> io::Result<Arc<Store>> {
    let (file, store) = (file_of(input), empty_store());
    let peers = [(1, "here".to_owned())].into();
    restore(&store, BackupReader::new(&file[..])?, &peers, |_| Idle).map(|()| store)
}

/// What is restored is undamaged, and has this node as its member.
fn parts(input: &[u8]) -> Option<()> {
    let store = restored(input).ok()?;
    store.scrub(ScrubCursor::default(), usize::MAX).unwrap();
    let summary = summarize(&store).ok()?;
    assert!(summary.last_entry.map(|last| last.index) > summary.applied);
    verify(&store).ok()
}

/// The one chunk of a group that pins a small entry and a large one.
fn chunk() -> Bytes {
    let (store, me) = (empty_store(), MemberId { node: 1, disk: 2 });
    let entry = |seq, bytes| {
        let payload = vec![b'p'; bytes].into();
        let proposal = Proposal { origin: me, boot: 1, seq, floor: 0, pass: 0, payload };
        let payload = EntryPayload::Normal(Command::Run { proposal, time_ms: 5 });
        Entry { log_id: LogId::new(Vote::new(0, me).leader_id, seq), payload }
    };
    append_synced(&store, vec![entry(0, 3), entry(1, 70)]).unwrap();
    found(&store, 2, [me].into()).unwrap();
    let mut txn = store.txn();
    txn.pin_new(0, 3, 1);
    txn.pin_new(1, 70, 1);
    txn.commit().unwrap();
    store.export(0).unwrap().next_chunk().unwrap().unwrap()
}

fn heading(of: Option<ShardId>) -> Bytes {
    BackupPart::Heading(of).encode().unwrap()
}

#[test]
fn a_backup_with_good_checksums_and_impossible_rows_is_refused() {
    let with_row = |family: u8, key: &[u8], value: &[u8]| {
        [chunk().into(), postcard::to_stdvec(&(family, key, value)).unwrap()].concat()
    };
    let id = |term| LogId::new(Vote::new(term, MemberId::NOBODY).leader_id, 2);
    let with_entry = |index: u64, value: &[u8]| with_row(1, &index.to_be_bytes(), value);
    let blank = encode(&Entry { log_id: id(0), payload: EntryPayload::Blank });
    let blank = [&u32::try_from(blank.len()).unwrap().to_be_bytes()[..], &blank].concat();
    let in_term = |term| {
        let progress = Progress { applied: Some(id(term)), ..Progress::default() };
        with_row(2, &[Progress::ID], &encode(&progress))
    };
    for (input, want) in [
        (with_entry(1 << 61, &blank), "beyond its state"),
        (with_entry(2, b"\x80\0\0\0\x05\x04sums"), "without its body"),
        (join(&[heading(Some(ShardId(1))), chunk(), heading(None), chunk()]), "another shard's"),
        (in_term(u64::MAX), "its term"),
        (join(&[chunk().into(), in_term(1)]), "more than one log index"),
    ] {
        let error = restored(&input).map(drop).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
fn fuzz_backups() {
    let sharded = [heading(Some(ShardId(0))), chunk(), heading(None), chunk()];
    let seeds = vec![chunk().into(), join(&sharded)];
    holdfast_fuzz::run(&[(file, seeds.iter().map(|it| file_of(it)).collect()), (parts, seeds)]);
}

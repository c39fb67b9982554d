//! The writes in a WAL, and the stamp that each ends with.
//!
//! ```text
//! write = first sequence number: u64 | count: u32 | operations | stamp        (little-endian)
//! stamp = 3, 20 | synced: u64 | state: u64 | CRC-32 of the disk id, and of all that follows the count
//! ```
//!
//! To RocksDB a stamp is a comment, which stays in the WAL. Its checksum covers a write across all its fragments,
//! and is wrong for bytes that another store wrote or that a client put into a message.

use std::borrow::Cow;

use super::records;

const HEADER: usize = 12;
/// RocksDB's tag for a comment, and its length.
const PREFIX: [u8; 2] = [3, 20];
const STAMP_BYTES: usize = PREFIX.len() + 20;

/// What was known when a write was made, in sequence numbers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp {
    /// All up to here was synced.
    pub(crate) synced: u64,
    /// The end of the latest write to the state before this one.
    pub(crate) state: u64,
}

impl Stamp {
    /// The comment with which a write that has none yet is to end.
    pub(crate) fn comment_on(self, write: &[u8], disk: u64) -> Vec<u8> {
        let numbers = [self.synced, self.state].map(u64::to_le_bytes).concat();
        [&numbers[..], &checksum(disk, &[&write[HEADER..], &PREFIX, &numbers])].concat()
    }

    /// A whole write of `count` operations.
    pub(crate) fn write(self, first: u64, count: u32, operations: &[u8], disk: u64) -> Vec<u8> {
        let mut write = [&first.to_le_bytes()[..], &count.to_le_bytes(), operations].concat();
        let comment = self.comment_on(&write, disk);
        write.extend(PREFIX.into_iter().chain(comment));
        write
    }

    fn of(write: &[u8], disk: u64) -> Option<Self> {
        let (covered, stored) = write.get(HEADER..)?.split_last_chunk()?;
        let (rest, state) = covered.split_last_chunk()?;
        let (synced, state) = (u64::from_le_bytes(*rest.last_chunk()?), u64::from_le_bytes(*state));
        (checksum(disk, &[covered]) == *stored).then_some(Self { synced, state })
    }
}

/// Those of a write that has a stamp.
pub(crate) fn operations(write: &[u8]) -> &[u8] {
    &write[HEADER..write.len() - STAMP_BYTES]
}

fn checksum(disk: u64, parts: &[&[u8]]) -> [u8; 4] {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&disk.to_le_bytes());
    parts.iter().for_each(|part| checksum.update(part));
    checksum.finalize().to_le_bytes()
}

/// A whole write.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Write {
    /// The sequence number of its first operation, and the one after its last.
    pub(crate) first: u64,
    pub(crate) next: u64,
    pub(crate) stamp: Option<Stamp>,
    /// Whether nothing lies between it and the write before, or the start of the file.
    pub(crate) adjoins: bool,
    /// Where it ends in the file.
    pub(crate) end: usize,
}

/// Every whole write in a WAL, with its bytes. Given a `disk`, only those with its stamp count.
pub(crate) fn read(wal: &[u8], disk: Option<u64>) -> impl Iterator<Item = (Write, Cow<'_, [u8]>)> {
    let mut skipped = false;
    records::read(wal).filter_map(move |record| {
        let adjoins = !std::mem::replace(&mut skipped, true) && record.adjoins;
        let (first, rest) = record.bytes.split_first_chunk()?;
        let first = u64::from_le_bytes(*first);
        let next = first.checked_add(u32::from_le_bytes(*rest.first_chunk()?).into())?;
        let stamp = match disk {
            Some(disk) => Some(Stamp::of(&record.bytes, disk)?),
            None => None,
        };
        skipped = false;
        Some((Write { first, next, stamp, adjoins, end: record.end }, record.bytes))
    })
}

//! Reads what is whole in a damaged store, and changes none of its files.

mod scratch;
mod sift;

use std::{
    fs, mem,
    ops::Range,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use rocksdb::{ColumnFamily, ReadOptions, WriteBatch};

use self::scratch::Scratch;
use crate::{
    Identity, LogEntry, Read, Result, Store,
    db::{self, Family},
    format1, journal,
    log::index_of,
    reclaim::Pins,
    rows::bounded,
    table::{Raw, RawRow, RawValue},
};

const BATCH_BYTES: usize = 1 << 20;

/// A damaged store, open for reading. Its tables are those of some earlier commit.
pub struct Wreck {
    scratch: Scratch,
    marked: u64,
    /// Last, so that RocksDB has closed by then.
    _folder: Litter,
}

struct Litter(PathBuf);

impl Drop for Litter {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// What [`Wreck::copy_state`] could not copy.
#[derive(Debug, Default)]
pub struct Copied {
    /// Pinned entries. The copy has each with an empty payload.
    pub lost_entries: Vec<u64>,
    /// Whether rows of the expiring tables are lost.
    pub lost_expiring: bool,
    /// When the newest row of those tables was written, which may be after the rest of the state.
    pub newest_expiring_ms: u64,
}

impl Wreck {
    pub(crate) fn open(shard_dir: &Path, folder: PathBuf) -> Result<Self> {
        let (identity, folder) = (Identity::read(shard_dir).ok(), Litter(folder));
        let disk = identity.as_ref().and_then(format1::stamping_disk);
        let scratch = Scratch::build(&shard_dir.join(db::FOLDER), &folder.0, disk)?;
        let marked = identity.map_or(0, |identity| journal::marked(shard_dir, &identity));
        Ok(Self { scratch, marked, _folder: folder })
    }

    /// Whether synced writes are lost after the last one that is whole.
    pub fn ends_early(&self) -> bool {
        self.scratch.sieve.ends_early(self.marked)
    }

    /// Whether every row of the state can be read, leaving the expiring tables aside.
    pub fn state_is_whole(&self) -> bool {
        self.visit(Family::State, ReadOptions::default(), |_, _| Ok(true)).is_ok()
    }

    /// A [`Store::meta`] value.
    pub fn meta(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.scratch.rocks.get(name)?)
    }

    /// The entry with this index, if it is there and whole.
    pub fn entry(&self, index: u64) -> Option<LogEntry> {
        self.stored_entry(index).ok().flatten()
    }

    /// The index after the last entry, whole or not.
    pub fn end_of_log(&self) -> Result<u64> {
        let files = self.scratch.rocks.live_files()?.into_iter();
        let in_files = files
            .filter(|file| file.column_family_name == Family::Log.name())
            .filter_map(|file| index_of(&file.end_key?));
        let beyond = in_files.chain(self.scratch.last_in_wals).max().map_or(0, |last| last + 1);
        // A file's range takes in entries that have since been cut off the log.
        let last = (0..beyond).rev().find(|index| !matches!(self.stored_entry(*index), Ok(None)));
        Ok(last.map_or(0, |last| last + 1))
    }

    /// Copies the state, which must be whole, and the entries that it pins into an empty store.
    pub fn copy_state(&self, to: &Store) -> Result<Copied> {
        let (mut copied, mut batch) = (Copied::default(), WriteBatch::default());
        let mut put = |family, key: &[u8], value: &[u8]| {
            batch.put_cf(to.db.family(family), key, value);
            if batch.size_in_bytes() >= BATCH_BYTES {
                to.log.journal.turn().write(mem::take(&mut batch))?;
            }
            Ok(true)
        };
        self.visit(Family::State, ReadOptions::default(), |key, value| {
            put(Family::State, key, value)
        })?;
        // Table by table, so that a bad block costs only the rest of its own.
        for table in 0..u8::MAX {
            let rows = self.visit(
                Family::Expiring,
                bounded(vec![table]..vec![table + 1]),
                |key, value| {
                    let (written_ms, _) = postcard::take_from_bytes::<u64>(value)?;
                    copied.newest_expiring_ms = copied.newest_expiring_ms.max(written_ms);
                    put(Family::Expiring, key, value)
                },
            );
            copied.lost_expiring |= rows.is_err();
        }
        let mut value = Vec::new();
        for (index, _) in self.scan::<Pins>(.., usize::MAX)? {
            let entry = self.entry(index).unwrap_or_else(|| {
                copied.lost_entries.push(index);
                LogEntry { index, header: Bytes::new(), payload: Bytes::new() }
            });
            entry.encode(&mut value);
            put(Family::Log, &index.to_be_bytes(), &value)?;
        }
        to.log.write_synced(batch).map(|()| copied)
    }

    fn stored_entry(&self, index: u64) -> Result<Option<LogEntry>> {
        let key = index.to_be_bytes();
        self.raw_get(Family::Log, &key)?.map(|value| LogEntry::decode(&key, &value)).transpose()
    }

    fn family(&self, family: Family) -> &ColumnFamily {
        self.scratch.rocks.cf_handle(family.name()).expect("every family is opened")
    }

    fn visit(
        &self,
        family: Family,
        options: ReadOptions,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut rows = self.scratch.rocks.raw_iterator_cf_opt(self.family(family), options);
        rows.seek_to_first();
        while let Some((key, value)) = rows.item()
            && visit(key, value)?
        {
            rows.next();
        }
        Ok(rows.status()?)
    }
}

impl Raw for Wreck {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        Ok(self.scratch.rocks.get_cf(self.family(family), key)?.map(RawValue::from_vec))
    }

    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>> {
        let mut rows = Vec::new();
        self.visit(family, bounded(keys), |key, value| {
            rows.push((key.into(), value.into()));
            Ok(rows.len() < limit)
        })?;
        rows.truncate(limit);
        Ok(rows)
    }
}

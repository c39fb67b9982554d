//! RocksDB's twin: maps in memory, and one write-ahead log that is never trimmed.
//!
//! The log has RocksDB's records and our stamps, so what a power cut leaves of it is judged by the same code. Table
//! files are only ranges in a list, for reclaiming to choose among.

use std::{
    collections::BTreeMap,
    ops::{Bound, Range, RangeInclusive},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Batch, DiskStats, Doomed, Driver, Engine, Expiry, Family, LogFile, Rows, Span, TableWriter,
    Visit, index_of,
};
use crate::{
    error::{Error, Result},
    files::{File, Files, SHARED},
    options::Options,
    wal::{
        Survey,
        files::wal_path,
        manifest::Manifest,
        records,
        verdict::Wal,
        writes::{self, Stamp},
    },
};

const WAL: u64 = 1;
const TABLE_FILE: &str = "rows";

#[derive(Clone, Debug)]
pub(crate) struct TwinDriver {
    pub(crate) files: Arc<dyn Files>,
    /// How much of the log makes a table file.
    pub(crate) table_bytes: u64,
}

impl Driver for TwinDriver {
    fn create(&self, folder: &Path, _: &Options) -> Result<()> {
        self.files.create_dir(folder, SHARED)?;
        Ok(self.files.replace(&wal_path(folder, WAL), &[])?)
    }

    fn survey(&self, folder: &Path, disk: Option<u64>, marked: u64) -> Result<Survey> {
        let wal = Wal::read(WAL, &self.files.read(&wal_path(folder, WAL))?, disk);
        Survey::of_wals(folder, &Manifest::default(), vec![wal], marked)
    }

    fn open(&self, folder: &Path, disk: u64, _: &Options) -> Result<Box<dyn Engine>> {
        let path = wal_path(folder, WAL);
        let (log, wal) = (self.files.read(&path)?, self.files.open(&path)?);
        wal.sync()?;
        let block = log[log.len() - log.len() % records::BLOCK..].to_vec();
        let mut held = Held { length: log.len() as u64, block, ..Held::default() };
        for (_, bytes) in writes::read(&log, Some(disk)) {
            held.apply(postcard::from_bytes(writes::operations(&bytes))?, self.table_bytes);
        }
        held.flush();
        Ok(Box::new(Twin { driver: self.clone(), disk, wal, held: Mutex::new(held) }))
    }
}

#[derive(Serialize, Deserialize)]
enum Change {
    Put(Family, Bytes, Bytes),
    Delete(Family, Bytes),
    DeleteRange(Family, Bytes, Bytes),
}

impl Batch for Vec<Change> {
    fn put(&mut self, family: Family, key: &[u8], value: &[u8]) {
        self.push(Change::Put(family, Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)));
    }

    fn delete(&mut self, family: Family, key: &[u8]) {
        self.push(Change::Delete(family, Bytes::copy_from_slice(key)));
    }

    fn delete_range(&mut self, family: Family, keys: Range<&[u8]>) {
        let [start, end] = [keys.start, keys.end].map(Bytes::copy_from_slice);
        self.push(Change::DeleteRange(family, start, end));
    }
}

#[derive(Clone, Default)]
struct Maps([BTreeMap<Bytes, Bytes>; 4]);

impl Rows for Maps {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0[family as usize].get(key).map(|value| value.to_vec()))
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        let (start, end) = (&span.start[..], span.end.as_deref());
        let end = end.map_or(Bound::Unbounded, |end| Bound::Excluded(end.max(start)));
        let mut rows = self.0[family as usize].range::<[u8], _>((Bound::Included(start), end));
        let show = |(key, value): (&Bytes, &Bytes)| visit(key, value);
        _ = if span.backwards { rows.rev().all(show) } else { rows.all(show) };
        Ok(())
    }
}

#[derive(Default)]
struct Held {
    maps: Maps,
    sequence: u64,
    /// Of the write-ahead log, and its last block, which decides where a record is split.
    length: u64,
    block: Vec<u8>,
    /// The range and size of each table file, by number.
    tables: BTreeMap<u64, (RangeInclusive<u64>, u64)>,
    tables_made: u64,
    unflushed: Option<(RangeInclusive<u64>, u64)>,
    expiry: Expiry,
}

impl Held {
    fn apply(&mut self, changes: Vec<Change>, table_bytes: u64) {
        self.sequence += changes.len() as u64;
        for change in changes {
            match change {
                Change::Put(family, key, value) => {
                    if let Some(index) = index_of(&key).filter(|_| family == Family::Log) {
                        let (range, bytes) = self.unflushed.take().unwrap_or((index..=index, 0));
                        let range = index.min(*range.start())..=index.max(*range.end());
                        self.unflushed = Some((range, bytes + value.len() as u64));
                    }
                    self.maps.0[family as usize].insert(key, value);
                }
                Change::Delete(family, key) => _ = self.maps.0[family as usize].remove(&key),
                Change::DeleteRange(family, start, end) => {
                    self.maps.0[family as usize].extract_if(start..end, |_, _| true).for_each(drop);
                }
            }
        }
        if self.unflushed.as_ref().is_some_and(|(_, bytes)| *bytes >= table_bytes) {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.tables_made += 1;
        self.tables.extend(self.unflushed.take().map(|table| (self.tables_made, table)));
        self.maps.0[Family::Expiring as usize].retain(|key, value| !self.expiry.covers(key, value));
    }

    fn entries(&self, indexes: &RangeInclusive<u64>) -> impl Iterator<Item = (&Bytes, &Bytes)> {
        let key = |index: &u64| Bytes::copy_from_slice(&index.to_be_bytes());
        self.maps.0[Family::Log as usize].range(key(indexes.start())..=key(indexes.end()))
    }
}

struct Twin {
    driver: TwinDriver,
    disk: u64,
    wal: Box<dyn File>,
    held: Mutex<Held>,
}

impl Twin {
    fn log(&self, stamp: Stamp, changes: Vec<Change>) -> Result<()> {
        let mut held = self.held.lock();
        let count = u32::try_from(changes.len()).map_err(|error| Error::Bug(error.to_string()))?;
        let write =
            stamp.write(held.sequence + 1, count, &postcard::to_stdvec(&changes)?, self.disk);
        let before = held.block.len();
        records::append(&mut held.block, &write);
        self.wal.write_at(&held.block[before..], held.length)?;
        let after = held.block.len();
        held.length += (after - before) as u64;
        held.block.drain(..after - after % records::BLOCK);
        held.apply(changes, self.driver.table_bytes);
        Ok(())
    }
}

impl Rows for Twin {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.held.lock().maps.get(family, key)
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        self.held.lock().maps.visit(family, span, visit)
    }
}

impl Engine for Twin {
    fn write(&self, stamp: Stamp, _: usize, fill: &mut dyn FnMut(&mut dyn Batch)) -> Result<()> {
        let mut changes = Vec::new();
        fill(&mut changes);
        self.log(stamp, changes)
    }

    fn sequence(&self) -> u64 {
        self.held.lock().sequence
    }

    fn sync(&self) -> Result<()> {
        Ok(self.wal.sync()?)
    }

    fn freeze(&self) -> Box<dyn Rows> {
        Box::new(self.held.lock().maps.clone())
    }

    fn log_files(&self) -> Result<Vec<LogFile>> {
        let describe = |(number, (indexes, bytes)): (u64, _)| LogFile {
            name: number.to_string(),
            bytes,
            indexes,
        };
        Ok(self.held.lock().tables.clone().into_iter().map(describe).collect())
    }

    fn log_version(&self) -> u64 {
        self.held.lock().tables_made
    }

    fn unflushed_log_bytes(&self) -> u64 {
        self.held.lock().unflushed.as_ref().map_or(0, |(_, bytes)| *bytes)
    }

    fn flush(&self) -> Result<()> {
        self.sync().map(|()| self.held.lock().flush())
    }

    fn rewrite(&self, doomed: Doomed) -> Result<()> {
        let (mut changes, mut kept) = (Vec::new(), Vec::new());
        for (key, value) in self.held.lock().entries(&doomed.indexes) {
            if doomed.covers(key) {
                changes.delete(Family::Log, key);
            } else {
                kept.extend(index_of(key).zip(Some(value.len() as u64)));
            }
        }
        self.log(Stamp::default(), changes)?;
        self.sync()?;
        let mut held = self.held.lock();
        let within = |index| doomed.indexes.contains(&index);
        held.tables.retain(|_, (range, _)| !within(*range.start()) || !within(*range.end()));
        if let Some(((first, _), (last, _))) = kept.first().zip(kept.last()) {
            held.tables_made += 1;
            let (number, bytes) = (held.tables_made, kept.iter().map(|(_, bytes)| bytes).sum());
            held.tables.insert(number, (*first..=*last, bytes));
        }
        Ok(())
    }

    fn set_expiry(&self, expiry: Expiry) {
        self.held.lock().expiry = expiry;
    }

    fn table_writer(&self, folder: &Path) -> Box<dyn TableWriter> {
        let files = Arc::clone(&self.driver.files);
        Box::new(Table { files, path: folder.join(TABLE_FILE), rows: Vec::new() })
    }

    fn ingest(&self, folder: &Path) -> Result<()> {
        let rows = self.driver.files.read(&folder.join(TABLE_FILE))?;
        self.log(Stamp::default(), postcard::from_bytes(&rows)?)?;
        self.flush()
    }

    fn stats(&self) -> DiskStats {
        let table_bytes = self.held.lock().tables.values().map(|(_, bytes)| bytes).sum();
        DiskStats {
            table_bytes,
            memtable_bytes: self.unflushed_log_bytes(),
            ..DiskStats::default()
        }
    }
}

struct Table {
    files: Arc<dyn Files>,
    path: PathBuf,
    rows: Vec<Change>,
}

impl TableWriter for Table {
    fn put(&mut self, family: Family, key: &[u8], value: &[u8]) -> Result<()> {
        self.rows.put(family, key, value);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.files.write(&self.path, &postcard::to_stdvec(&self.rows)?)?)
    }
}

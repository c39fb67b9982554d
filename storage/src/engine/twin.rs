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
use holdfast_model::ShardId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Batch, DiskStats, Doomed, Driver, Engine, Expiries, Expiry, Family, LogFile, Rows, Scope, Span,
    TableWriter, Visit, index_of,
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
    AddFamily(Family),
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

/// A frozen copy shares each family until that is written to.
#[derive(Clone, Default)]
struct Maps(BTreeMap<Family, Arc<BTreeMap<Bytes, Bytes>>>);

impl Maps {
    fn of(&self, family: Family) -> &BTreeMap<Bytes, Bytes> {
        static EMPTY: BTreeMap<Bytes, Bytes> = BTreeMap::new();
        self.0.get(&family).map_or(&EMPTY, Arc::as_ref)
    }

    fn of_mut(&mut self, family: Family) -> &mut BTreeMap<Bytes, Bytes> {
        Arc::make_mut(self.0.entry(family).or_default())
    }
}

impl Rows for Maps {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.of(family).get(key).map(|value| value.to_vec()))
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        let (start, end) = (&span.start[..], span.end.as_deref());
        let end = end.map_or(Bound::Unbounded, |end| Bound::Excluded(end.max(start)));
        let mut rows = self.of(family).range::<[u8], _>((Bound::Included(start), end));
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
    logs: BTreeMap<Family, Filed>,
    expiries: Expiries,
}

/// The table files of one log.
#[derive(Default)]
struct Filed {
    /// The range and size of each, by number.
    tables: BTreeMap<u64, (RangeInclusive<u64>, u64)>,
    tables_made: u64,
    unflushed: Option<(RangeInclusive<u64>, u64)>,
}

impl Filed {
    fn add(&mut self, table: Option<(RangeInclusive<u64>, u64)>) {
        self.tables_made += u64::from(table.is_some());
        self.tables.extend(table.map(|table| (self.tables_made, table)));
    }

    fn unflushed_bytes(&self) -> u64 {
        self.unflushed.as_ref().map_or(0, |(_, bytes)| *bytes)
    }
}

impl Held {
    fn apply(&mut self, changes: Vec<Change>, table_bytes: u64) {
        self.sequence += changes.len() as u64;
        for change in changes {
            match change {
                Change::Put(family, key, value) => {
                    if let Some(index) = index_of(&key).filter(|_| family.is_log()) {
                        let unflushed = &mut self.logs.entry(family).or_default().unflushed;
                        let (range, bytes) = unflushed.take().unwrap_or((index..=index, 0));
                        let range = index.min(*range.start())..=index.max(*range.end());
                        *unflushed = Some((range, bytes + value.len() as u64));
                    }
                    self.maps.of_mut(family).insert(key, value);
                }
                Change::Delete(family, key) => _ = self.maps.of_mut(family).remove(&key),
                Change::DeleteRange(family, start, end) => {
                    self.maps.of_mut(family).extract_if(start..end, |_, _| true).for_each(drop);
                }
                Change::AddFamily(family) => _ = self.maps.of_mut(family),
            }
        }
        if self.logs.values().map(Filed::unflushed_bytes).sum::<u64>() >= table_bytes {
            self.flush();
        }
    }

    fn flush(&mut self) {
        for log in self.logs.values_mut() {
            let table = log.unflushed.take();
            log.add(table);
        }
        if !self.expiries.0.is_empty() {
            self.maps
                .of_mut(Family::Expiring)
                .retain(|key, value| !self.expiries.cover(key, value));
        }
    }

    fn log(&mut self, scope: Scope) -> &mut Filed {
        self.logs.entry(scope.log()).or_default()
    }

    fn entries(
        &self,
        scope: Scope,
        indexes: &RangeInclusive<u64>,
    ) -> impl Iterator<Item = (&Bytes, &Bytes)> {
        let key = |index: &u64| Bytes::copy_from_slice(&index.to_be_bytes());
        self.maps.of(scope.log()).range(key(indexes.start())..=key(indexes.end()))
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

    fn shard_logs(&self) -> Vec<ShardId> {
        self.held.lock().maps.0.keys().filter_map(|it| it.shard()).collect()
    }

    fn add_log(&self, shard: ShardId) -> Result<()> {
        self.log(Stamp::default(), vec![Change::AddFamily(Family::ShardLog(shard))])?;
        self.sync()
    }

    fn log_files(&self, scope: Scope) -> Result<Vec<LogFile>> {
        let describe = |(number, (indexes, bytes)): (u64, _)| LogFile {
            name: number.to_string(),
            bytes,
            indexes,
        };
        Ok(self.held.lock().log(scope).tables.clone().into_iter().map(describe).collect())
    }

    fn log_version(&self, scope: Scope) -> u64 {
        self.held.lock().log(scope).tables_made
    }

    fn unflushed_log_bytes(&self, scope: Scope) -> u64 {
        self.held.lock().log(scope).unflushed_bytes()
    }

    fn flush(&self, _: Scope) -> Result<()> {
        self.sync().map(|()| self.held.lock().flush())
    }

    fn rewrite(&self, scope: Scope, doomed: Doomed) -> Result<()> {
        let (mut changes, mut kept) = (Vec::new(), Vec::new());
        for (key, value) in self.held.lock().entries(scope, &doomed.indexes) {
            if doomed.covers(key) {
                changes.delete(scope.log(), key);
            } else {
                kept.extend(index_of(key).zip(Some(value.len() as u64)));
            }
        }
        self.log(Stamp::default(), changes)?;
        self.sync()?;
        let mut held = self.held.lock();
        let within = |index| doomed.indexes.contains(&index);
        let log = held.log(scope);
        log.tables.retain(|_, (range, _)| !within(*range.start()) || !within(*range.end()));
        let (ends, bytes) = (kept.first().zip(kept.last()), kept.iter().map(|(_, it)| it).sum());
        log.add(ends.map(|((first, _), (last, _))| (*first..=*last, bytes)));
        Ok(())
    }

    fn set_expiry(&self, scope: Scope, expiry: Expiry) {
        self.held.lock().expiries.0.insert(scope, expiry);
    }

    fn table_writer(&self, folder: &Path) -> Box<dyn TableWriter> {
        let files = Arc::clone(&self.driver.files);
        Box::new(Table { files, path: folder.join(TABLE_FILE), rows: Vec::new() })
    }

    fn ingest(&self, _: Scope, folder: &Path) -> Result<()> {
        let rows = self.driver.files.read(&folder.join(TABLE_FILE))?;
        self.log(Stamp::default(), postcard::from_bytes(&rows)?)?;
        self.flush(Scope::ROOT)
    }

    fn stats(&self, scope: Scope) -> DiskStats {
        let (held, mut stats) = (self.held.lock(), DiskStats::default());
        for (_, log) in
            held.logs.iter().filter(|(it, _)| scope == Scope::ROOT || **it == scope.log())
        {
            stats.table_bytes += log.tables.values().map(|(_, bytes)| bytes).sum::<u64>();
            stats.memtable_bytes += log.unflushed_bytes();
        }
        stats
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

//! The engine on RocksDB.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use parking_lot::RwLock;
use rocksdb::{
    BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor, CompactOptions,
    CompactionDecision, DB, IngestExternalFileOptions, ReadOptions, Snapshot, SstFileWriter,
    WriteBatch,
};

use super::{
    Batch, DiskStats, Doomed, Driver, Engine, Expiry, Family, LogFile, Rows, Span, TableWriter,
    Visit, index_of,
    tuning::{db_options, family_options},
};
use crate::{
    error::{Error, Result},
    files::{Files, Os},
    options::Options,
    wal::{Survey, writes::Stamp},
};

const TABLE_BYTES: u64 = 32 << 20;

#[derive(Debug)]
pub(crate) struct RocksDriver;

impl Driver for RocksDriver {
    fn create(&self, folder: &Path, options: &Options) -> Result<()> {
        Rocks::open(folder, 0, options, true).map(drop)
    }

    fn survey(&self, folder: &Path, disk: Option<u64>, marked: u64) -> Result<Survey> {
        Survey::of(folder, disk, marked)
    }

    fn open(&self, folder: &Path, disk: u64, options: &Options) -> Result<Box<dyn Engine>> {
        Ok(Box::new(Rocks::open(folder, disk, options, false)?))
    }
}

pub(super) struct Rocks {
    pub(super) db: Arc<DB>,
    disk: u64,
    /// What the compaction filters drop right now.
    doomed: Arc<RwLock<Option<Doomed>>>,
    expiry: Arc<RwLock<Expiry>>,
}

impl Rocks {
    pub(super) fn open(folder: &Path, disk: u64, options: &Options, create: bool) -> Result<Self> {
        let doomed = Arc::<RwLock<Option<Doomed>>>::default();
        let expiry = Arc::<RwLock<Expiry>>::default();
        let cache = Cache::new_lru_cache(options.share(16));
        let families = Family::ALL.map(|family| {
            let mut tuning = family_options(family, options, &cache);
            if family == Family::Log {
                let doomed = Arc::clone(&doomed);
                tuning.set_compaction_filter("reclaim", move |_, key: &[u8], _: &[u8]| {
                    drop_if(doomed.read().as_ref().is_some_and(|doomed| doomed.covers(key)))
                });
            } else if family == Family::Expiring {
                let expiry = Arc::clone(&expiry);
                tuning.set_compaction_filter("expire", move |_, key: &[u8], value: &[u8]| {
                    drop_if(expiry.read().covers(key, value))
                });
            }
            ColumnFamilyDescriptor::new(family.name(), tuning)
        });
        let db = DB::open_cf_descriptors(&db_options(options, create), folder, families)
            .map_err(classify_open_error)?;
        Ok(Self { db: Arc::new(db), disk, doomed, expiry })
    }

    fn property(&self, family: Family, name: &str) -> u64 {
        self.db.property_int_value_cf(handle(&self.db, family), name).ok().flatten().unwrap_or(0)
    }
}

fn drop_if(unwanted: bool) -> CompactionDecision {
    if unwanted { CompactionDecision::Remove } else { CompactionDecision::Keep }
}

/// RocksDB reports a missing file or column family as an I/O or argument error. Here both mean lost data,
/// which an option that it rejects does not.
fn classify_open_error(error: rocksdb::Error) -> Error {
    let signs = ["No such file or directory", "does not exist", "Column family not found"];
    let lost = error.kind() == rocksdb::ErrorKind::NotFound
        || signs.iter().any(|sign| error.as_ref().contains(sign));
    if lost { Error::Damaged(error.into_string()) } else { error.into() }
}

pub(super) fn handle(db: &DB, family: Family) -> &ColumnFamily {
    db.cf_handle(family.name()).expect("every family is opened")
}

fn visit_with(
    db: &DB,
    mut options: ReadOptions,
    family: Family,
    span: Span,
    visit: &mut Visit<'_>,
) -> Result<()> {
    if !span.start.is_empty() {
        options.set_iterate_lower_bound(span.start);
    }
    span.end.into_iter().for_each(|end| options.set_iterate_upper_bound(end));
    options.fill_cache(!span.once);
    let mut rows = db.raw_iterator_cf_opt(handle(db, family), options);
    if span.backwards {
        rows.seek_to_last()
    } else {
        rows.seek_to_first()
    }
    while rows.item().is_some_and(|(key, value)| visit(key, value)) {
        if span.backwards { rows.prev() } else { rows.next() }
    }
    Ok(rows.status()?)
}

impl Rows for DB {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if family != Family::Log {
            return Ok(self.get_cf(handle(self, family), key)?);
        }
        // The log has caches of its own.
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        Ok(self.get_cf_opt(handle(self, family), key, &options)?)
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        visit_with(self, ReadOptions::default(), family, span, visit)
    }
}

impl Rows for Rocks {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Rows::get(&*self.db, family, key)
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        self.db.visit(family, span, visit)
    }
}

impl Engine for Rocks {
    fn write(
        &self,
        stamp: Stamp,
        bytes: usize,
        fill: &mut dyn FnMut(&mut dyn Batch),
    ) -> Result<()> {
        let families = Family::ALL.map(|family| handle(&self.db, family));
        let mut filling = Filling { batch: WriteBatch::with_capacity_bytes(bytes), families };
        fill(&mut filling);
        let mut batch = filling.batch;
        batch.put_log_data(stamp.comment_on(batch.data(), self.disk));
        Ok(self.db.write(batch)?)
    }

    fn sequence(&self) -> u64 {
        self.db.latest_sequence_number()
    }

    fn sync(&self) -> Result<()> {
        Ok(self.db.flush_wal(true)?)
    }

    fn freeze(&self) -> Box<dyn Rows> {
        Box::new(Frozen::new(Arc::clone(&self.db), |db| db.snapshot()))
    }

    fn log_files(&self) -> Result<Vec<LogFile>> {
        let files = self.db.live_files()?;
        let of_log = files.into_iter().filter(|file| file.column_family_name == Family::Log.name());
        let described = of_log.filter_map(|file| {
            let indexes = index_of(file.start_key.as_ref()?)?..=index_of(file.end_key.as_ref()?)?;
            Some(LogFile { name: file.name, bytes: file.size as u64, indexes })
        });
        Ok(described.collect())
    }

    fn log_version(&self) -> u64 {
        self.property(Family::Log, "rocksdb.current-super-version-number")
    }

    fn unflushed_log_bytes(&self) -> u64 {
        self.property(Family::Log, "rocksdb.cur-size-active-mem-table")
    }

    fn flush(&self) -> Result<()> {
        Ok(Family::ALL.into_iter().try_for_each(|it| self.db.flush_cf(handle(&self.db, it)))?)
    }

    fn rewrite(&self, doomed: Doomed) -> Result<()> {
        let family = handle(&self.db, Family::Log);
        let [first, last] =
            [doomed.indexes.start(), doomed.indexes.end()].map(|it| it.to_be_bytes());
        if doomed.pinned.is_empty() {
            self.db.delete_file_in_range_cf(family, first, last)?;
        }
        // Unlinking passes over level 0, so the compaction runs in either case.
        *self.doomed.write() = Some(doomed);
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.compact_range_cf_opt(family, Some(first), Some(last), &options);
        *self.doomed.write() = None;
        Ok(())
    }

    fn set_expiry(&self, expiry: Expiry) {
        *self.expiry.write() = expiry;
    }

    fn table_writer(&self, folder: &Path) -> Box<dyn TableWriter> {
        Box::new(Tables { folder: folder.into(), current: None, count: 0 })
    }

    fn ingest(&self, folder: &Path) -> Result<()> {
        // Ingesting takes sequence numbers. The WAL that is open meanwhile must hold no lower ones, which would pass
        // for stale blocks. So the flush begins a new one.
        self.db.flush_cf(handle(&self.db, Family::State))?;
        for family in [Family::Log, Family::State, Family::Expiring] {
            let files = <dyn Files>::starting_with(&Os, folder, family.name())?;
            let mut options = IngestExternalFileOptions::default();
            // A repeat clears the state again, so only the entries can be given away.
            options.set_move_files(family == Family::Log);
            if !files.is_empty() {
                self.db.ingest_external_file_cf_opts(handle(&self.db, family), &options, files)?;
            }
        }
        Ok(())
    }

    fn stats(&self) -> DiskStats {
        let total = |name| Family::ALL.into_iter().map(|family| self.property(family, name)).sum();
        DiskStats {
            table_bytes: total("rocksdb.total-sst-files-size"),
            memtable_bytes: total("rocksdb.cur-size-all-mem-tables"),
            stalled: total("rocksdb.is-write-stopped") + total("rocksdb.actual-delayed-write-rate")
                > 0u64,
            ..DiskStats::default()
        }
    }
}

struct Filling<'a> {
    batch: WriteBatch,
    families: [&'a ColumnFamily; 4],
}

impl Batch for Filling<'_> {
    fn put(&mut self, family: Family, key: &[u8], value: &[u8]) {
        self.batch.put_cf(self.families[family as usize], key, value);
    }

    fn delete(&mut self, family: Family, key: &[u8]) {
        self.batch.delete_cf(self.families[family as usize], key);
    }

    fn delete_range(&mut self, family: Family, keys: Range<&[u8]>) {
        self.batch.delete_range_cf(self.families[family as usize], keys.start, keys.end);
    }
}

self_cell::self_cell!(
    struct Frozen {
        owner: Arc<DB>,
        #[covariant]
        dependent: Snapshot,
    }
);

impl Frozen {
    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.set_snapshot(self.borrow_dependent());
        options.fill_cache(false);
        options
    }
}

impl Rows for Frozen {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let db = self.borrow_owner();
        Ok(db.get_cf_opt(handle(db, family), key, &self.options())?)
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        visit_with(self.borrow_owner(), self.options(), family, Span { once: true, ..span }, visit)
    }
}

struct Tables {
    folder: PathBuf,
    current: Option<(Family, SstFileWriter<'static>)>,
    count: u64,
}

impl TableWriter for Tables {
    fn put(&mut self, family: Family, key: &[u8], value: &[u8]) -> Result<()> {
        static TUNING: LazyLock<[rocksdb::Options; 4]> = LazyLock::new(|| {
            Family::ALL.map(|it| family_options(it, &Options::default(), &Cache::new_lru_cache(0)))
        });
        if let Some((_, mut full)) =
            self.current.take_if(|(of, file)| *of != family || file.file_size() >= TABLE_BYTES)
        {
            full.finish()?;
        }
        let (_, file) = match &mut self.current {
            Some(open) => open,
            None => {
                let file = SstFileWriter::create(&TUNING[family as usize]);
                self.count += 1;
                file.open(self.folder.join(format!("{}-{:06}.sst", family.name(), self.count)))?;
                self.current.insert((family, file))
            }
        };
        Ok(file.put(key, value)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.current.map_or(Ok(()), |(_, mut last)| last.finish())?)
    }
}

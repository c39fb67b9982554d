//! The engine on RocksDB.

use std::{
    collections::BTreeMap,
    ffi::CStr,
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use holdfast_model::ShardId;
use parking_lot::{Mutex, RwLock};
use rocksdb::{
    BottommostLevelCompaction, BoundColumnFamily, Cache, ColumnFamilyDescriptor, CompactOptions,
    CompactionDecision, DBWithThreadMode, IngestExternalFileOptions, MultiThreaded, ReadOptions,
    SnapshotWithThreadMode, SstFileWriter, WriteBatch,
    compaction_filter::CompactionFilter,
    compaction_filter_factory::{CompactionFilterContext, CompactionFilterFactory},
};

use super::{
    Batch, DiskStats, Doomed, Driver, Engine, Expiries, Expiry, Family, LogFile, Rows, Scope, Span,
    TableWriter, Visit, index_of,
    tuning::{db_options, family_options},
};
use crate::{
    error::{Error, Result},
    files::{Files, Os},
    options::Options,
    wal::{Survey, writes::Stamp},
};

/// In this mode families can be added while it is in use.
pub(crate) type Database = DBWithThreadMode<MultiThreaded>;
type Handle<'a> = Arc<BoundColumnFamily<'a>>;
type Snapshot<'a> = SnapshotWithThreadMode<'a, Database>;

/// The tables of a snapshot end at these sizes. Those of its state land in level 0, where twenty would slow all writes.
const LOG_TABLE_BYTES: u64 = 32 << 20;
const STATE_TABLE_BYTES: u64 = 512 << 20;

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
    pub(super) db: Arc<Database>,
    disk: u64,
    tuner: Tuner,
    shards: Mutex<Vec<ShardId>>,
    /// Each log's files, and its version before they were listed. RocksDB lists only those of all families at once.
    listed: Mutex<BTreeMap<Family, (u64, Vec<LogFile>)>>,
}

/// Gives each family its options.
struct Tuner {
    options: Options,
    cache: Cache,
    /// What the compaction filters drop right now.
    doomed: Arc<RwLock<BTreeMap<Family, Doomed>>>,
    expiries: Arc<RwLock<Expiries>>,
}

impl Tuner {
    fn tune(&self, family: Family) -> rocksdb::Options {
        let mut tuning = family_options(family, &self.options, &self.cache);
        if family.is_log() {
            // RocksDB owns a factory. The bindings would free a plain filter of a family that is added later.
            let doomed = Arc::clone(&self.doomed);
            tuning.set_compaction_filter_factory(Reclaiming { log: family, doomed });
        } else if family == Family::Expiring {
            let expiries = Arc::clone(&self.expiries);
            tuning.set_compaction_filter("expire", move |_, key: &[u8], value: &[u8]| {
                drop_if(expiries.read().cover(key, value))
            });
        }
        tuning
    }
}

#[derive(Clone)]
struct Reclaiming {
    log: Family,
    doomed: Arc<RwLock<BTreeMap<Family, Doomed>>>,
}

impl CompactionFilter for Reclaiming {
    fn filter(&mut self, _: u32, key: &[u8], _: &[u8]) -> CompactionDecision {
        drop_if(self.doomed.read().get(&self.log).is_some_and(|doomed| doomed.covers(key)))
    }

    fn name(&self) -> &CStr {
        c"reclaim"
    }
}

impl CompactionFilterFactory for Reclaiming {
    type Filter = Self;

    fn create(&mut self, _: CompactionFilterContext) -> Self {
        self.clone()
    }

    fn name(&self) -> &CStr {
        c"reclaim"
    }
}

/// The shards whose logs the manifest in `folder` has.
pub(crate) fn shard_logs_in(folder: &Path) -> Result<Vec<ShardId>> {
    let names = Database::list_cf(&rocksdb::Options::default(), folder);
    Ok(names
        .map_err(classify_open_error)?
        .iter()
        .filter_map(|it| Family::shard_named(it))
        .collect())
}

pub(crate) fn families(shards: &[ShardId]) -> Vec<Family> {
    Family::ALL.into_iter().chain(shards.iter().copied().map(Family::ShardLog)).collect()
}

impl Rocks {
    pub(super) fn open(folder: &Path, disk: u64, options: &Options, create: bool) -> Result<Self> {
        let (cache, (doomed, expiries)) =
            (Cache::new_lru_cache(options.share(16)), Default::default());
        let tuner = Tuner { options: options.clone(), cache, doomed, expiries };
        let shards = if create { Vec::new() } else { shard_logs_in(folder)? };
        let describe =
            |family: Family| ColumnFamilyDescriptor::new(family.name(), tuner.tune(family));
        let families = families(&shards).into_iter().map(describe);
        let db = Database::open_cf_descriptors(&db_options(options, create), folder, families)
            .map_err(classify_open_error)?;
        Ok(Self {
            db: Arc::new(db),
            disk,
            tuner,
            shards: Mutex::new(shards),
            listed: Mutex::default(),
        })
    }

    fn families(&self) -> Vec<Family> {
        families(&self.shards.lock())
    }

    fn version(&self, log: Family) -> u64 {
        self.property(log, "rocksdb.current-super-version-number")
    }

    fn property(&self, family: Family, name: &str) -> u64 {
        self.db.property_int_value_cf(&handle(&self.db, family), name).ok().flatten().unwrap_or(0)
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

pub(crate) fn handle(db: &Database, family: Family) -> Handle<'_> {
    db.cf_handle(family.name()).expect("every family is opened")
}

fn visit_with(
    db: &Database,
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
    let mut rows = db.raw_iterator_cf_opt(&handle(db, family), options);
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

impl Rows for Database {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if !family.is_log() {
            return Ok(self.get_cf(&handle(self, family), key)?);
        }
        // The log has caches of its own.
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        Ok(self.get_cf_opt(&handle(self, family), key, &options)?)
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
        let mut filling =
            Filling { batch: WriteBatch::with_capacity_bytes(bytes), db: &self.db, last: None };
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

    fn shard_logs(&self) -> Vec<ShardId> {
        self.shards.lock().clone()
    }

    fn add_log(&self, shard: ShardId) -> Result<()> {
        let family = Family::ShardLog(shard);
        if self.db.cf_handle(family.name()).is_none() {
            self.db.create_cf(family.name(), &self.tuner.tune(family))?;
            self.shards.lock().push(shard);
        }
        Ok(())
    }

    fn log_files(&self, scope: Scope) -> Result<Vec<LogFile>> {
        let (log, mut listed) = (scope.log(), self.listed.lock());
        if listed.get(&log).is_none_or(|(version, _)| *version != self.version(log)) {
            let logs = self.families().into_iter().filter(|family| family.is_log());
            let mut fresh: BTreeMap<_, _> =
                logs.map(|it| (it, (self.version(it), Vec::new()))).collect();
            for (family, file) in self.db.live_files()?.into_iter().filter_map(log_file) {
                fresh.entry(family).and_modify(|(_, files)| files.push(file));
            }
            *listed = fresh;
        }
        Ok(listed.get(&log).map(|(_, files)| files.clone()).unwrap_or_default())
    }

    fn log_version(&self, scope: Scope) -> u64 {
        self.version(scope.log())
    }

    fn unflushed_log_bytes(&self, scope: Scope) -> u64 {
        self.property(scope.log(), "rocksdb.cur-size-active-mem-table")
    }

    fn flush(&self, scope: Scope) -> Result<()> {
        let is_due = |it: &Family| scope == Scope::ROOT || !it.is_log() || *it == scope.log();
        let mut families = self.families().into_iter().filter(is_due);
        Ok(families.try_for_each(|it| self.db.flush_cf(&handle(&self.db, it)))?)
    }

    fn rewrite(&self, scope: Scope, doomed: Doomed) -> Result<()> {
        let family = &handle(&self.db, scope.log());
        let [first, last] =
            [doomed.indexes.start(), doomed.indexes.end()].map(|it| it.to_be_bytes());
        if doomed.pinned.is_empty() {
            self.db.delete_file_in_range_cf(family, first, last)?;
        }
        // Unlinking passes over level 0, so the compaction runs in either case.
        self.tuner.doomed.write().insert(scope.log(), doomed);
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.compact_range_cf_opt(family, Some(first), Some(last), &options);
        self.tuner.doomed.write().remove(&scope.log());
        Ok(())
    }

    fn set_expiry(&self, scope: Scope, expiry: Expiry) {
        self.tuner.expiries.write().0.insert(scope, expiry);
    }

    fn table_writer(&self, folder: &Path) -> Box<dyn TableWriter> {
        Box::new(Tables { folder: folder.into(), current: None, count: 0 })
    }

    fn ingest(&self, scope: Scope, folder: &Path) -> Result<()> {
        // Ingesting takes sequence numbers. The WAL that is open meanwhile must hold no lower ones, which would pass
        // for stale blocks. So the flush begins a new one.
        self.db.flush_cf(&handle(&self.db, Family::State))?;
        for family in [scope.log(), Family::State, Family::Expiring] {
            let mut files = <dyn Files>::starting_with(&Os, folder, family.name())?;
            // A repeat clears the state again, so only the entries can be given away. A copy would hold up all writes.
            if !family.is_log() {
                files = files.iter().map(|file| second_name(file)).collect::<io::Result<_>>()?;
            }
            let mut options = IngestExternalFileOptions::default();
            options.set_move_files(true);
            if !files.is_empty() {
                self.db.ingest_external_file_cf_opts(&handle(&self.db, family), &options, files)?;
            }
        }
        Ok(())
    }

    fn stats(&self, scope: Scope) -> DiskStats {
        let families = if scope == Scope::ROOT { self.families() } else { vec![scope.log()] };
        let total = |name| families.iter().map(|family| self.property(*family, name)).sum();
        DiskStats {
            table_bytes: total("rocksdb.total-sst-files-size"),
            memtable_bytes: total("rocksdb.cur-size-all-mem-tables"),
            stalled: total("rocksdb.is-write-stopped") + total("rocksdb.actual-delayed-write-rate")
                > 0u64,
            ..DiskStats::default()
        }
    }
}

fn second_name(file: &Path) -> io::Result<PathBuf> {
    let name = file.file_name().unwrap_or_default().display();
    let link = file.with_file_name(format!("link-{:x}-{name}", rand::random::<u64>()));
    // Some file systems have no links.
    fs::hard_link(file, &link).or_else(|_| fs::copy(file, &link).map(drop)).map(|()| link)
}

fn log_file(file: rocksdb::LiveFile) -> Option<(Family, LogFile)> {
    let family = match Family::shard_named(&file.column_family_name) {
        Some(shard) => Family::ShardLog(shard),
        None => Some(Family::Log).filter(|log| log.name() == file.column_family_name)?,
    };
    let indexes = index_of(&file.start_key?)?..=index_of(&file.end_key?)?;
    Some((family, LogFile { name: file.name, bytes: file.size as u64, indexes }))
}

struct Filling<'a> {
    batch: WriteBatch,
    db: &'a Database,
    /// Rows come in runs of one family, and finding one takes a lock.
    last: Option<(Family, Handle<'a>)>,
}

impl<'a> Filling<'a> {
    fn of(&mut self, family: Family) -> (&mut WriteBatch, &Handle<'a>) {
        self.last.take_if(|(last, _)| *last != family);
        (&mut self.batch, &self.last.get_or_insert_with(|| (family, handle(self.db, family))).1)
    }
}

impl Batch for Filling<'_> {
    fn put(&mut self, family: Family, key: &[u8], value: &[u8]) {
        let (batch, family) = self.of(family);
        batch.put_cf(family, key, value);
    }

    fn delete(&mut self, family: Family, key: &[u8]) {
        let (batch, family) = self.of(family);
        batch.delete_cf(family, key);
    }

    fn delete_range(&mut self, family: Family, keys: Range<&[u8]>) {
        let (batch, family) = self.of(family);
        batch.delete_range_cf(family, keys.start, keys.end);
    }
}

self_cell::self_cell!(
    struct Frozen {
        owner: Arc<Database>,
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
        Ok(db.get_cf_opt(&handle(db, family), key, &self.options())?)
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
        let most = if family.is_log() { LOG_TABLE_BYTES } else { STATE_TABLE_BYTES };
        if let Some((_, mut full)) =
            self.current.take_if(|(of, file)| *of != family || file.file_size() >= most)
        {
            full.finish()?;
        }
        let (_, file) = match &mut self.current {
            Some(open) => open,
            None => {
                let alike = Family::ALL
                    .iter()
                    .position(|it| *it == family || it.is_log() && family.is_log());
                let file = SstFileWriter::create(&TUNING[alike.expect("each kind is tuned")]);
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

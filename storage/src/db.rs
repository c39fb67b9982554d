//! RocksDB as Holdfast configures it, and the fault that stops it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, RwLock};
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, CompactionDecision, DB,
    DBCompressionType, DBRecoveryMode, LogLevel,
};

use crate::{Error, Result, dir, reclaim::Doomed};

pub(crate) const FOLDER: &str = "db";

/// How to size a store.
#[derive(Clone, Debug)]
pub struct Options {
    /// The node's whole memory budget. Memtables and caches take about half of it.
    pub memory_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { memory_bytes: 256 << 20 }
    }
}

impl Options {
    pub(crate) fn share(&self, divisor: usize) -> usize {
        (self.memory_bytes / divisor).clamp(1 << 20, 128 << 20)
    }
}

/// A RocksDB column family. The discriminants appear in snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Family {
    /// What is this node's alone, such as its vote.
    Meta,
    Log,
    State,
    /// State that is dropped by age during compaction, since deleting it row by row would double its cost.
    Expiring,
}

impl Family {
    pub(crate) const ALL: [Self; 4] = [Self::Meta, Self::Log, Self::State, Self::Expiring];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Meta => "default",
            Self::Log => "log",
            Self::State => "state",
            Self::Expiring => "expiring",
        }
    }
}

/// Which rows of the expiring tables may be dropped.
#[derive(Clone, Debug, Default)]
pub struct Expiry {
    /// For each scope, the time before which its rows are of no use.
    pub horizons: HashMap<u64, u64>,
    /// A scope below this that has no horizon is gone altogether.
    pub next_scope: u64,
}

impl Expiry {
    fn covers(&self, key: &[u8], value: &[u8]) -> bool {
        let Some(scope) = key.get(1..).and_then(<[u8]>::first_chunk) else { return false };
        let scope = u64::from_be_bytes(*scope);
        match self.horizons.get(&scope) {
            Some(horizon) => {
                postcard::take_from_bytes::<u64>(value).is_ok_and(|(written, _)| written < *horizon)
            }
            None => scope < self.next_scope,
        }
    }
}

/// Figures for an operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskStats {
    /// The size of all table files.
    pub table_bytes: u64,
    /// Memory held by writes that are not yet in a table file.
    pub memtable_bytes: u64,
    /// Whether RocksDB is slowing or stopping writes until compaction catches up.
    pub stalled: bool,
}

type FaultHandler = Box<dyn FnOnce(Error) + Send>;

pub(crate) struct Db {
    pub(crate) rocks: DB,
    pub(crate) shard_dir: PathBuf,
    pub(crate) doomed: Arc<RwLock<Doomed>>,
    pub(crate) expiry: Arc<RwLock<Expiry>>,
    fault: OnceLock<Error>,
    fault_handlers: Mutex<Vec<FaultHandler>>,
}

impl Db {
    pub(crate) fn create(shard_dir: &Path, options: &Options) -> Result<()> {
        Self::open_rocks(shard_dir, options, true).map(drop)
    }

    pub(crate) fn open(shard_dir: &Path, options: &Options) -> Result<Self> {
        Self::open_rocks(shard_dir, options, false)
    }

    fn open_rocks(shard_dir: &Path, options: &Options, create: bool) -> Result<Self> {
        let doomed = Arc::<RwLock<Doomed>>::default();
        let expiry = Arc::<RwLock<Expiry>>::default();
        let cache = Cache::new_lru_cache(options.share(16));
        let families = Family::ALL.map(|family| {
            let mut tuning = family_options(family, options, &cache);
            if family == Family::Log {
                let doomed = Arc::clone(&doomed);
                tuning.set_compaction_filter("reclaim", move |_, key: &[u8], _: &[u8]| {
                    drop_if(doomed.read().covers(key))
                });
            } else if family == Family::Expiring {
                let expiry = Arc::clone(&expiry);
                tuning.set_compaction_filter("expire", move |_, key: &[u8], value: &[u8]| {
                    drop_if(expiry.read().covers(key, value))
                });
            }
            ColumnFamilyDescriptor::new(family.name(), tuning)
        });
        let rocks =
            DB::open_cf_descriptors(&db_options(options, create), shard_dir.join(FOLDER), families)
                .map_err(classify_open_error)?;
        let (fault, fault_handlers) = Default::default();
        Ok(Self { rocks, shard_dir: shard_dir.into(), doomed, expiry, fault, fault_handlers })
    }

    pub(crate) fn family(&self, family: Family) -> &ColumnFamily {
        self.rocks.cf_handle(family.name()).expect("every family is opened")
    }

    /// Fails if the store has ever failed.
    pub(crate) fn healthy(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Passes a result on, and faults the store if it is an error.
    pub(crate) fn check<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        result.map_err(|error| self.fail(error.into()))
    }

    pub(crate) fn fail(&self, error: Error) -> Error {
        if self.fault.set(error.clone()).is_ok() {
            if let Error::Damaged(reason) = &error
                && let Err(cause) =
                    dir::replace_file(&self.shard_dir, dir::DAMAGE_NOTE, reason.as_bytes())
            {
                tracing::warn!(%cause, "cannot leave a note of the damage");
            }
            let handlers = std::mem::take(&mut *self.fault_handlers.lock());
            handlers.into_iter().for_each(|handler| handler(error.clone()));
        }
        error
    }

    pub(crate) fn on_fault(&self, handler: FaultHandler) {
        let mut handlers = self.fault_handlers.lock();
        match self.healthy() {
            Ok(()) => handlers.push(handler),
            Err(error) => handler(error),
        }
    }

    pub(crate) fn property(&self, family: Family, name: &str) -> u64 {
        self.rocks.property_int_value_cf(self.family(family), name).ok().flatten().unwrap_or(0)
    }

    pub(crate) fn stats(&self) -> DiskStats {
        let total = |name| Family::ALL.into_iter().map(|family| self.property(family, name)).sum();
        DiskStats {
            table_bytes: total("rocksdb.total-sst-files-size"),
            memtable_bytes: total("rocksdb.cur-size-all-mem-tables"),
            stalled: total("rocksdb.is-write-stopped") + total("rocksdb.actual-delayed-write-rate")
                > 0u64,
        }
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

fn db_options(options: &Options, create: bool) -> rocksdb::Options {
    let mut db = rocksdb::Options::default();
    db.create_if_missing(create);
    db.create_missing_column_families(create);
    // Torn tails are gone by now: see `wal`.
    db.set_wal_recovery_mode(DBRecoveryMode::AbsoluteConsistency);
    db.set_track_and_verify_wals_in_manifest(true);
    // These three keep the start time independent of the size of the log.
    db.set_max_total_wal_size(options.share(16) as u64 * 8);
    db.set_max_open_files(256);
    db.set_skip_stats_update_on_db_open(true);
    db.set_max_file_opening_threads(1);
    db.set_max_background_jobs(2);
    // Writing tables out in small steps keeps one large fsync from delaying the WAL's.
    db.set_bytes_per_sync(1 << 20);
    // Waiting writers would spin on a core that the others need.
    db.set_enable_write_thread_adaptive_yield(false);
    db.set_allow_concurrent_memtable_write(false);
    db.set_max_manifest_file_size(16 << 20);
    db.set_manifest_preallocation_size(64 << 10);
    db.set_log_level(LogLevel::Warn);
    db.set_max_log_file_size(1 << 20);
    db.set_keep_log_file_num(2);
    db.set_stats_dump_period_sec(0);
    db
}

pub(crate) fn family_options(family: Family, options: &Options, cache: &Cache) -> rocksdb::Options {
    let mut tuning = rocksdb::Options::default();
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    table.set_cache_index_and_filter_blocks(true);
    tuning.set_compression_type(DBCompressionType::None);
    match family {
        Family::Log => {
            // Keys only grow, so files never overlap and move to the last level without being rewritten.
            tuning.set_num_levels(2);
            tuning.set_periodic_compaction_seconds(0);
            tuning.set_ttl(0);
            tuning.set_write_buffer_size(options.share(16));
            tuning.set_max_write_buffer_number(3);
            table.set_block_size(32 << 10);
        }
        Family::State | Family::Expiring => {
            tuning.set_write_buffer_size(options.share(32));
            tuning.set_target_file_size_base(8 << 20);
            tuning.set_max_bytes_for_level_base(64 << 20);
            tuning.set_periodic_compaction_seconds(24 * 60 * 60);
            table.set_bloom_filter(10.0, false);
            table.set_pin_l0_filter_and_index_blocks_in_cache(true);
            // Each message with an id looks for an earlier copy, and as a rule finds none.
            tuning.set_memtable_prefix_bloom_ratio(0.02);
            tuning.set_memtable_whole_key_filtering(true);
        }
        Family::Meta => tuning.set_write_buffer_size(1 << 20),
    }
    tuning.set_block_based_table_factory(&table);
    tuning
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiry_drops_old_rows_and_rows_of_gone_scopes() {
        let expiry = Expiry { horizons: HashMap::from([(1, 500)]), next_scope: 3 };
        for (case, scope, written, want) in [
            ("before the horizon", 1u64, 499u64, true),
            ("at the horizon", 1, 500, false),
            ("deleted scope", 2, 900, true),
            ("scope made since", 3, 0, false),
        ] {
            let key = [&[40][..], &scope.to_be_bytes()].concat();
            assert_eq!(
                expiry.covers(&key, &postcard::to_stdvec(&(written, "x")).unwrap()),
                want,
                "{case}"
            );
        }
    }
}

//! What a store needs of RocksDB: sorted rows, atomic writes in one write-ahead log, and a say in what its files keep.
//!
//! [`rocks`] is the real thing. [`twin`] stands in for it in the simulator, and `suite` holds the two alike.

pub(crate) mod rocks;
mod scope;
#[cfg(test)]
mod suite;
mod tuning;
pub(crate) mod twin;

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Debug,
    ops::{Range, RangeInclusive},
    path::Path,
    sync::LazyLock,
};

use holdfast_model::ShardId;

pub(crate) use self::scope::{Scope, Scoped};
use crate::{
    error::Result,
    options::Options,
    wal::{Survey, writes::Stamp},
};

/// Where in a shard's folder the engine keeps its files.
pub(crate) const FOLDER: &str = "db";

/// A RocksDB column family. The discriminants appear in snapshots.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Family {
    /// What is this node's alone, such as its vote.
    Meta,
    Log,
    State,
    /// State that is dropped by age during compaction, since deleting it row by row would double its cost.
    Expiring,
    /// What a shard sees as `Log`. Only a [`Scope`] names it.
    ShardLog(ShardId),
}

impl Family {
    /// Those that hold the rows of every scope.
    pub(crate) const SHARED: [Self; 3] = [Self::Meta, Self::State, Self::Expiring];
    /// Those that a scope sees, in the order of RocksDB's numbers for the root's.
    pub(crate) const ALL: [Self; 4] = [Self::Meta, Self::Log, Self::State, Self::Expiring];

    pub(crate) fn name(self) -> &'static str {
        static SHARD_LOGS: LazyLock<Vec<String>> =
            LazyLock::new(|| (0..ShardId::LIMIT).map(|shard| format!("log-{shard}")).collect());
        match self {
            Self::Meta => "default",
            Self::Log => "log",
            Self::State => "state",
            Self::Expiring => "expiring",
            Self::ShardLog(shard) => &SHARD_LOGS[usize::from(shard.0)],
        }
    }

    /// The shard whose log has this name.
    pub(crate) fn shard_named(name: &str) -> Option<ShardId> {
        name.strip_prefix("log-")?.parse().ok().filter(|it| *it < ShardId::LIMIT).map(ShardId)
    }

    pub(crate) fn shard(self) -> Option<ShardId> {
        if let Self::ShardLog(shard) = self { Some(shard) } else { None }
    }

    pub(crate) fn is_log(self) -> bool {
        matches!(self, Self::Log | Self::ShardLog(_))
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

/// That of each scope.
#[derive(Default)]
struct Expiries(BTreeMap<Scope, Expiry>);

impl Expiries {
    fn cover(&self, key: &[u8], value: &[u8]) -> bool {
        let (scope, key) = Scope::of_key(key);
        self.0.get(&scope).is_some_and(|expiry| expiry.covers(key, value))
    }
}

/// Figures for an operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskStats {
    /// The size of all table files.
    pub table_bytes: u64,
    /// The size of all body files.
    pub body_bytes: u64,
    /// Memory held by writes that are not yet in a table file.
    pub memtable_bytes: u64,
    /// Whether RocksDB is slowing or stopping writes until compaction catches up.
    pub stalled: bool,
}

/// The log's rows are keyed by their index alone.
pub(crate) fn index_of(key: &[u8]) -> Option<u64> {
    key.try_into().ok().map(u64::from_be_bytes)
}

/// The rows to visit.
#[derive(Default)]
pub(crate) struct Span {
    pub(crate) start: Vec<u8>,
    /// It keeps a walk from passing over the tombstones beyond.
    pub(crate) end: Option<Vec<u8>>,
    pub(crate) backwards: bool,
    /// The rows are read once, and should not push others out of the cache.
    pub(crate) once: bool,
}

impl From<Range<Vec<u8>>> for Span {
    fn from(keys: Range<Vec<u8>>) -> Self {
        Self { start: keys.start, end: Some(keys.end), ..Self::default() }
    }
}

pub(crate) type Row = (Vec<u8>, Vec<u8>);

pub(crate) trait Rows: Send + Sync {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Shows `visit` each row in turn, for as long as it returns true.
    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()>;

    fn first(&self, family: Family, span: Span, limit: usize) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.visit(family, span, &mut |key, value| {
            rows.push((key.into(), value.into()));
            rows.len() < limit
        })?;
        rows.truncate(limit);
        Ok(rows)
    }
}

pub(crate) type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> bool + 'a;

/// Takes the changes of one atomic write.
pub(crate) trait Batch {
    fn put(&mut self, family: Family, key: &[u8], value: &[u8]);
    fn delete(&mut self, family: Family, key: &[u8]);
    fn delete_range(&mut self, family: Family, keys: Range<&[u8]>);
}

/// Writes the rows of a snapshot into files for [`Engine::ingest`]. They come family by family, each in order.
pub(crate) trait TableWriter: Send {
    fn put(&mut self, family: Family, key: &[u8], value: &[u8]) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

/// A table file of a log.
#[derive(Clone)]
pub(crate) struct LogFile {
    pub(crate) name: String,
    pub(crate) bytes: u64,
    pub(crate) indexes: RangeInclusive<u64>,
}

/// The entries of one range that are not pinned.
pub(crate) struct Doomed {
    pub(crate) indexes: RangeInclusive<u64>,
    /// In order.
    pub(crate) pinned: Vec<u64>,
}

impl Doomed {
    fn covers(&self, key: &[u8]) -> bool {
        index_of(key).is_some_and(|index| {
            self.indexes.contains(&index) && self.pinned.binary_search(&index).is_err()
        })
    }
}

pub(crate) trait Engine: Rows {
    /// Writes what `fill` gives, about `bytes` of it, as one stamped record. Does not sync.
    fn write(&self, stamp: Stamp, bytes: usize, fill: &mut dyn FnMut(&mut dyn Batch))
    -> Result<()>;
    /// The number of the last change written.
    fn sequence(&self) -> u64;
    /// Makes every write so far durable.
    fn sync(&self) -> Result<()>;
    /// The rows as they are now. [`rewrite`](Self::rewrite) and expiry may still take some away.
    fn freeze(&self) -> Box<dyn Rows>;

    /// The shards that have a family for their log.
    fn shard_logs(&self) -> Vec<ShardId>;
    /// Durably gives a shard one, unless it has it.
    fn add_log(&self, shard: ShardId) -> Result<()>;

    fn log_files(&self, scope: Scope) -> Result<Vec<LogFile>>;
    /// Changes whenever they may have, and costs less than listing them.
    fn log_version(&self, scope: Scope) -> u64;
    /// How much of the log is in no table file yet.
    fn unflushed_log_bytes(&self, scope: Scope) -> u64;
    /// Puts at least a shard's rows into table files, or for the root all that is written.
    fn flush(&self, scope: Scope) -> Result<()>;
    /// Replaces the log's files in a range with one that lacks the doomed entries.
    fn rewrite(&self, scope: Scope, doomed: Doomed) -> Result<()>;
    /// Lets these rows go, whenever it suits.
    fn set_expiry(&self, scope: Scope, expiry: Expiry);

    fn table_writer(&self, folder: &Path) -> Box<dyn TableWriter>;
    /// Durably adds the rows that a [`TableWriter`] has left in `folder`. Nothing else may write meanwhile.
    fn ingest(&self, scope: Scope, folder: &Path) -> Result<()>;

    /// Of a shard's log, or for the root of everything.
    fn stats(&self, scope: Scope) -> DiskStats;
}

/// Makes and opens engines of one kind, each in a `folder` of its own.
pub(crate) trait Driver: Debug + Send + Sync {
    fn create(&self, folder: &Path, options: &Options) -> Result<()>;
    /// Fails if synced data is lost. `marked` is known to be synced, and `disk` has stamped every write.
    fn survey(&self, folder: &Path, disk: Option<u64>, marked: u64) -> Result<Survey>;
    /// Torn tails must be gone by now. All that it finds is durable afterwards.
    fn open(&self, folder: &Path, disk: u64, options: &Options) -> Result<Box<dyn Engine>>;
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

//! Makes a RocksDB that opens out of one that does not, in a folder of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use holdfast_model::ShardId;
use rocksdb::WriteBatch;

use super::{operations, sift::Sieve};
use crate::{
    engine::{
        Family,
        rocks::{self, Database},
    },
    error::{Error, Result},
    wal::{files, manifest::Manifest, records, writes},
};

/// Above any file number that a repair gives out, or RocksDB would take the WALs for spent.
const WALS_AFTER_REPAIR: u64 = 1 << 40;

pub(super) struct Scratch {
    pub(super) rocks: Database,
    pub(super) sieve: Sieve,
    /// Those that have a family.
    pub(super) shards: Vec<ShardId>,
    /// The highest index that a write in the WALs has, for each log.
    pub(super) last_in_wals: BTreeMap<Family, u64>,
}

impl Scratch {
    /// Changes nothing in `source`. Given a `disk`, only writes with its stamp count.
    pub(super) fn build(source: &Path, folder: &Path, disk: Option<u64>) -> Result<Self> {
        Self::by_manifest(source, folder, disk)
            .map_or_else(|| Self::by_repair(source, folder, disk), Ok)
    }

    fn by_manifest(source: &Path, folder: &Path, disk: Option<u64>) -> Option<Self> {
        let (path, edits) = files::manifest(source).ok()?;
        let (manifest, tables) = (Manifest::read(&edits), files::numbered(source, "sst").ok()?);
        let wals = files::wals(source, manifest.oldest_wal, disk).ok()?;
        let first = wals.iter().flat_map(|wal| &wal.writes).next();
        let fits = manifest.tables.iter().all(|number| tables.contains_key(number))
            && first.is_some_and(|write| !write.adjoins || write.first <= manifest.flushed + 1);
        // Tables that a manifest with lost edits does not list may be the only copy of their rows.
        if !fits && tables.keys().any(|number| !manifest.tables.contains(number)) {
            return None;
        }
        link_tables(source, folder).ok()?;
        fs::copy(source.join("CURRENT"), folder.join("CURRENT")).ok()?;
        fs::write(folder.join(path.file_name()?), &edits[..manifest.whole]).ok()?;
        // It fails if the manifest has lost the edit that added a family.
        Self::with_wals(source, folder, disk, &manifest, 0).ok()
    }

    fn by_repair(source: &Path, folder: &Path, disk: Option<u64>) -> Result<Self> {
        link_tables(source, folder)?;
        let mut options = options();
        if !files::numbered(folder, "sst")?.is_empty() {
            Database::repair(&options, folder)?;
        }
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        let mut shards = BTreeSet::from_iter(rocks::shard_logs_in(folder).unwrap_or_default());
        for path in files::numbered(source, "log")?.into_values() {
            for (_, write) in writes::read(&fs::read(path)?, disk) {
                shards.extend(operations::all_in(&write).filter_map(|it| it.family()?.shard()));
            }
        }
        drop(Database::open_cf_with_opts(&options, folder, families(&Vec::from_iter(shards)))?);
        let flushed = Manifest::read(&files::manifest(folder)?.1).flushed;
        let manifest = Manifest { flushed, ..Manifest::default() };
        Self::with_wals(source, folder, disk, &manifest, WALS_AFTER_REPAIR)
    }

    fn with_wals(
        source: &Path,
        folder: &Path,
        disk: Option<u64>,
        manifest: &Manifest,
        renumber_by: u64,
    ) -> Result<Self> {
        let shards = rocks::shard_logs_in(folder)?;
        let open = || {
            Database::open_cf_with_opts_for_read_only(&options(), folder, families(&shards), false)
        };
        let wals = files::numbered(source, "log")?.split_off(&manifest.oldest_wal);
        let numbers = numbers(&open()?, &shards);
        let (mut sieve, mut last_in_wals) = (Sieve::new(manifest.flushed), BTreeMap::new());
        for (number, path) in wals {
            let (wal, mut sifted) = (fs::read(path)?, Vec::new());
            for (_, bytes) in writes::read(&wal, disk).filter(|it| sieve.keeps(&it.0, &it.1)) {
                let puts =
                    operations::all_in(&bytes).filter_map(|it| it.family().zip(it.index_put()));
                for (log, index) in puts.filter(|(family, _)| family.is_log()) {
                    last_in_wals
                        .entry(log)
                        .and_modify(|last| *last = index.max(*last))
                        .or_insert(index);
                }
                let write = operations::renumbered(&bytes, |family| numbers.get(&family).copied());
                let unknown = || Error::Damaged("a write is to a family that is lost".into());
                records::append(&mut sifted, &write.ok_or_else(unknown)?);
            }
            fs::write(files::wal_path(folder, number + renumber_by), sifted)?;
        }
        let rocks = open()?;
        Ok(Self { rocks, sieve, shards, last_in_wals })
    }
}

/// The bindings tell a family's number only by what they write.
fn numbers(db: &Database, shards: &[ShardId]) -> BTreeMap<Family, u32> {
    let numbered = rocks::families(shards).into_iter().filter_map(|family| {
        let mut batch = WriteBatch::default();
        batch.delete_cf(&rocks::handle(db, family), []);
        Some((family, operations::all_in(batch.data()).next()?.number?))
    });
    numbered.collect()
}

/// Starts `folder` anew with the tables of `source`. RocksDB never writes to a table, so links do.
fn link_tables(source: &Path, folder: &Path) -> Result<()> {
    _ = fs::remove_dir_all(folder);
    // It will hold users' secrets.
    fs::DirBuilder::new().mode(0o700).create(folder)?;
    for path in files::numbered(source, "sst")?.into_values() {
        fs::hard_link(&path, folder.join(path.file_name().unwrap_or_default()))?;
    }
    Ok(())
}

/// A bad table fails only the reads that need it.
fn options() -> rocksdb::Options {
    let mut options = rocksdb::Options::default();
    options.set_paranoid_checks(false);
    options.set_max_open_files(256);
    options.set_skip_stats_update_on_db_open(true);
    options.set_disable_auto_compactions(true);
    options.set_compression_type(rocksdb::DBCompressionType::None);
    options
}

fn families(shards: &[ShardId]) -> Vec<(&'static str, rocksdb::Options)> {
    rocks::families(shards).into_iter().map(|family| (family.name(), options())).collect()
}

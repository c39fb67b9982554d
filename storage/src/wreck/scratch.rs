//! Makes a RocksDB that opens out of one that does not, in a folder of its own.

use std::{fs, os::unix::fs::DirBuilderExt, path::Path};

use rocksdb::{WriteBatch, WriteBatchIteratorCf};

use super::sift::Sieve;
use crate::{
    engine::{
        index_of,
        rocks::{self, Database},
    },
    error::Result,
    wal::{files, manifest::Manifest, records, writes},
};

/// Above any file number that a repair gives out, or RocksDB would take the WALs for spent.
const WALS_AFTER_REPAIR: u64 = 1 << 40;

pub(super) struct Scratch {
    pub(super) rocks: Database,
    pub(super) sieve: Sieve,
    /// The highest index that a write in the WALs has.
    pub(super) last_in_wals: Option<u64>,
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
        drop(Database::open_cf_with_opts(&options, folder, families(folder))?);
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
        let (mut sieve, mut last) = (Sieve::new(manifest.flushed), LastIndex(None));
        for (number, path) in files::numbered(source, "log")?.split_off(&manifest.oldest_wal) {
            let (wal, mut sifted) = (fs::read(path)?, Vec::new());
            for (_, bytes) in writes::read(&wal, disk).filter(|it| sieve.keeps(&it.0, &it.1)) {
                WriteBatch::from_data(&bytes).iterate_cf(&mut last);
                records::append(&mut sifted, &bytes);
            }
            fs::write(files::wal_path(folder, number + renumber_by), sifted)?;
        }
        let rocks =
            Database::open_cf_with_opts_for_read_only(&options(), folder, families(folder), false)?;
        Ok(Self { rocks, sieve, last_in_wals: last.0 })
    }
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

fn families(folder: &Path) -> Vec<(&'static str, rocksdb::Options)> {
    let families = rocks::families(&rocks::shard_logs_in(folder).unwrap_or_default());
    families.into_iter().map(|family| (family.name(), options())).collect()
}

struct LastIndex(Option<u64>);

impl WriteBatchIteratorCf for LastIndex {
    fn put_cf(&mut self, family: u32, key: &[u8], _: &[u8]) {
        if family == 1 {
            self.0 = self.0.max(index_of(key));
        }
    }

    fn delete_cf(&mut self, _: u32, _: &[u8]) {}

    fn merge_cf(&mut self, _: u32, _: &[u8], _: &[u8]) {}
}

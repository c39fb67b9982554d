//! Copies one store's state, and the entries that it pins, into another. Neither side holds more than a
//! chunk in memory.
//!
//! The receiver builds table files in a folder of their own, where a crash leaves only litter. Renaming that
//! folder to `install` is the commit point: from then on the install is finished, by the next `open` if need be.

use std::{
    fs, io, mem,
    ops::{Bound, Range},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use parking_lot::RwLockReadGuard;
use rocksdb::{Cache, IngestExternalFileOptions, ReadOptions, Snapshot, SstFileWriter, WriteBatch};

use crate::{
    Error, Options, Read, Result, Store,
    db::{self, Family},
    dir,
    reclaim::Pins,
    rows::{bounded, first_rows, visit_rows},
    table::{Raw, RawRow, RawValue},
};

const CHUNK_BYTES: usize = 256 << 10;
const FILE_BYTES: u64 = 32 << 20;
const STAGING_PREFIX: &str = "incoming-";
const INSTALL_FOLDER: &str = "install";
const META_FILE: &str = "meta";

/// The state, frozen. Nothing is reclaimed while it lives.
pub struct Export<'a> {
    store: &'a Store,
    snapshot: Snapshot<'a>,
    _no_reclaim: RwLockReadGuard<'a, ()>,
}

impl Export<'_> {
    /// Feeds `sink` the state, and the pinned entries from `first_entry` on, until it returns false. Tells
    /// whether it reached the end. A receiver already has every pinned entry that it has applied.
    pub fn stream(&self, first_entry: u64, sink: impl FnMut(Bytes) -> bool) -> Result<bool> {
        let db = &self.store.db;
        let mut chunks = Chunker { sink, chunk: Vec::new(), open: true };
        for family in [Family::State, Family::Expiring] {
            visit_rows(db, family, self.frozen(ReadOptions::default()), |key, value| {
                chunks.push(family, key, value)
            })?;
        }
        let mut from = Bound::Included(first_entry);
        loop {
            let pins = self.scan::<Pins>((from, Bound::Unbounded), 1024)?;
            let Some((last, _)) = pins.last() else { return Ok(chunks.flush()) };
            from = Bound::Excluded(*last);
            for (index, _) in pins {
                let key = index.to_be_bytes();
                let missing = || Error::Bug(format!("pinned entry {index} is missing"));
                let entry = db.check(self.raw_get(Family::Log, &key)?.ok_or_else(missing))?;
                if !chunks.push(Family::Log, &key, &entry) {
                    return Ok(false);
                }
            }
        }
    }

    fn frozen(&self, mut options: ReadOptions) -> ReadOptions {
        options.set_snapshot(&self.snapshot);
        options.fill_cache(false);
        options
    }
}

impl Raw for Export<'_> {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        let db = &self.store.db;
        let options = self.frozen(ReadOptions::default());
        Ok(db.check(db.rocks.get_cf_opt(db.family(family), key, &options))?.map(RawValue::from_vec))
    }

    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>> {
        first_rows(&self.store.db, family, self.frozen(bounded(keys)), limit)
    }
}

/// A chunk is a run of these.
#[derive(serde::Serialize, serde::Deserialize)]
struct Row<'a> {
    family: Family,
    #[serde(serialize_with = "as_bytes")]
    key: &'a [u8],
    #[serde(serialize_with = "as_bytes")]
    value: &'a [u8],
}

fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

struct Chunker<F> {
    sink: F,
    chunk: Vec<u8>,
    open: bool,
}

impl<F: FnMut(Bytes) -> bool> Chunker<F> {
    fn push(&mut self, family: Family, key: &[u8], value: &[u8]) -> bool {
        postcard::to_io(&Row { family, key, value }, &mut self.chunk)
            .expect("writing to memory cannot fail");
        if self.chunk.len() >= CHUNK_BYTES { self.flush() } else { self.open }
    }

    fn flush(&mut self) -> bool {
        let chunk = mem::take(&mut self.chunk);
        self.open = self.open && (chunk.is_empty() || (self.sink)(chunk.into()));
        self.open
    }
}

/// A received snapshot, on disk and not yet installed. Dropping it deletes its files.
#[derive(Debug)]
pub struct Staged {
    folder: PathBuf,
}

impl Drop for Staged {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}

impl Store {
    /// Freezes the state for copying.
    pub fn export(&self) -> Result<Export<'_>> {
        let no_reclaim = self.reclaimer.export_gate.read();
        let _no_install = self.install_gate.read();
        self.write_state()?;
        Ok(Export { store: self, snapshot: self.db.rocks.snapshot(), _no_reclaim: no_reclaim })
    }

    /// Writes the chunks of an [`Export`] beside the store. A failure here does not fault it.
    pub fn stage(&self, chunks: impl IntoIterator<Item = io::Result<Bytes>>) -> io::Result<Staged> {
        let staged = Staged {
            folder: self.db.shard_dir.join(format!("{STAGING_PREFIX}{:x}", rand::random::<u64>())),
        };
        fs::create_dir(&staged.folder)?;
        write_tables(&staged.folder, chunks).map_err(io::Error::other)?;
        Ok(staged)
    }

    /// Replaces the state with `staged`, and sets the [`meta`](Self::meta) values given, atomically and
    /// durably. Entries that the snapshot carries overwrite those with the same index; the rest stay.
    pub fn install(&self, staged: Staged, meta: &[(&str, &[u8])]) -> Result<()> {
        let no_reader = self.install_gate.write();
        self.sync_state()?;
        let meta = postcard::to_stdvec(meta).expect("names and bytes are plain data");
        self.db.check(dir::replace_file(&staged.folder, META_FILE, &meta))?;
        self.db
            .check(dir::rename_durably(&staged.folder, &self.db.shard_dir.join(INSTALL_FOLDER)))?;
        self.db.check(self.finish_install())?;
        // A survey may be waiting to read, with the lock that `forget` needs.
        drop(no_reader);
        self.reclaimer.forget();
        Ok(())
    }

    /// Finishes an install that a crash interrupted, and clears away transfers that never got that far.
    pub(crate) fn recover_snapshots(&self) -> Result<()> {
        if self.db.shard_dir.join(INSTALL_FOLDER).exists() {
            self.finish_install()?;
        }
        Ok(files_starting_with(&self.db.shard_dir, STAGING_PREFIX)?
            .iter()
            .try_for_each(fs::remove_dir_all)?)
    }

    /// Safe to repeat from any point.
    fn finish_install(&self) -> Result<()> {
        let (db, folder) = (&self.db, self.db.shard_dir.join(INSTALL_FOLDER));
        let mut clear = WriteBatch::default();
        for family in [Family::State, Family::Expiring] {
            clear.delete_range_cf(db.family(family), [u8::MIN], [u8::MAX]);
        }
        self.log.write_queued()?;
        // Ingesting takes sequence numbers. The WAL that is open meanwhile must hold no lower ones, which would pass
        // for stale blocks. So the flush begins a new one, and nothing is written to that until the end.
        let mut turn = self.log.journal.turn();
        turn.write_state(clear)?;
        self.log.journal.sync()?;
        db.rocks.flush_cf(db.family(Family::State))?;
        for family in [Family::Log, Family::State, Family::Expiring] {
            let files = files_starting_with(&folder, family.name())?;
            let mut options = IngestExternalFileOptions::default();
            // A repeat clears the state again, so only the entries can be given away.
            options.set_move_files(family == Family::Log);
            if !files.is_empty() {
                db.rocks.ingest_external_file_cf_opts(db.family(family), &options, files)?;
            }
        }
        drop(turn);
        let mut batch = WriteBatch::default();
        for (name, value) in
            postcard::from_bytes::<Vec<(&str, &[u8])>>(&fs::read(folder.join(META_FILE))?)?
        {
            batch.put(name, value);
        }
        self.log.write_synced(batch)?;
        self.log.forget_tail();
        let spent = Staged { folder: db.shard_dir.join(format!("{STAGING_PREFIX}spent")) };
        Ok(dir::rename_durably(&folder, &spent.folder)?)
    }
}

fn write_tables(folder: &Path, chunks: impl IntoIterator<Item = io::Result<Bytes>>) -> Result<()> {
    let tuning = Family::ALL
        .map(|family| db::family_options(family, &Options::default(), &Cache::new_lru_cache(0)));
    let mut current: Option<(Family, SstFileWriter<'_>)> = None;
    let mut files = 0u64;
    for chunk in chunks {
        let chunk = chunk?;
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            let row: Row<'_>;
            (row, rest) = postcard::take_from_bytes(rest)?;
            if let Some((_, mut full)) = current
                .take_if(|(family, file)| *family != row.family || file.file_size() >= FILE_BYTES)
            {
                full.finish()?;
            }
            let (_, file) = match &mut current {
                Some(open) => open,
                None => {
                    let file = SstFileWriter::create(&tuning[row.family as usize]);
                    files += 1;
                    file.open(folder.join(format!("{}-{files:06}.sst", row.family.name())))?;
                    current.insert((row.family, file))
                }
            };
            file.put(row.key, row.value)?;
        }
    }
    Ok(current.map_or(Ok(()), |(_, mut last)| last.finish())?)
}

fn files_starting_with(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::{DataDir, Expiring, Expiry, Table};

    struct Recent;

    impl Table for Recent {
        const ID: u8 = 100;
        const EXPIRING: bool = true;
        type Key = u64;
        type Value = Expiring<()>;
    }

    #[test]
    fn rows_do_not_expire_from_under_an_export() {
        let dir = tempfile::tempdir().unwrap();
        let store = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
        let row = Expiring { written_ms: 5, value: () };
        let mut txn = store.txn();
        txn.put::<Recent>(&1, &row);
        txn.commit().unwrap();
        let expire = || {
            store.set_expiry(Expiry { horizons: HashMap::from([(1, 9)]), next_scope: 2 }).unwrap();
            let family = store.db.family(Family::Expiring);
            store.db.rocks.compact_range_cf(family, None::<&[u8]>, None::<&[u8]>);
        };

        let export = store.export().unwrap();
        expire();
        assert_eq!(export.get::<Recent>(&1).unwrap(), Some(row));
        drop(export);
        expire();
        assert_eq!(store.read().get::<Recent>(&1).unwrap(), None);
    }
}

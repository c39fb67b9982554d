//! The open store: the one type through which the log and the state are reached.

use std::{
    ops::{Range, RangeBounds},
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rocksdb::WriteBatch;

use crate::{
    DataDir, DiskStats, Error, Expiry, Identity, LogEntry, Note, Options, Read, Result, Table, Txn,
    db::{Db, Family},
    journal::Journal,
    log::Log,
    reclaim::{Pins, Reclaimer},
    rows::{bounded, first_rows},
    table::{self, Raw, RawRow, RawValue},
    unwritten::Unwritten,
};

/// One shard's log and state. See the [crate documentation](crate).
pub struct Store {
    pub(crate) db: Arc<Db>,
    pub(crate) log: Arc<Log>,
    pub(crate) reclaimer: Reclaimer,
    pub(crate) unwritten: Mutex<Unwritten>,
    /// Taken exclusively while a snapshot replaces the state, so that no reader sees half of it.
    pub(crate) install_gate: RwLock<()>,
    flusher: Option<JoinHandle<()>>,
    /// Last, so that the directory stays locked until RocksDB has closed.
    dir: DataDir,
}

impl Store {
    pub(crate) fn open(dir: DataDir, identity: Identity, options: &Options) -> Result<Self> {
        let journal = Journal::open(&dir.shard_dir(), identity, options)?;
        let db = Arc::clone(&journal.db);
        let log = Arc::new(Log::new(journal, options));
        let flusher = thread::Builder::new().name("flusher".into()).spawn({
            let log = Arc::clone(&log);
            move || log.flush_until_closed()
        })?;
        let (reclaimer, unwritten, install_gate) = Default::default();
        let store =
            Self { db, log, reclaimer, unwritten, install_gate, flusher: Some(flusher), dir };
        store.recover_snapshots()?;
        Ok(store)
    }

    /// Whose data this is. Does not block.
    pub fn identity(&self) -> Identity {
        self.log.journal.identity()
    }

    /// Records, durably, the cluster that this node belongs to.
    pub fn set_cluster(&self, cluster: u64) -> Result<()> {
        self.log.journal.set_cluster(cluster)
    }

    /// The data directory.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Whether a damaged store was set aside in this directory, and is still there.
    pub fn replaces_damaged(&self) -> bool {
        self.dir.last_set_aside().is_some()
    }

    /// Appends entries without blocking. They can be read at once; `on_synced` runs, on the flusher thread
    /// and in the order of the calls, once they are durable.
    pub fn append(
        &self,
        entries: Vec<LogEntry>,
        on_synced: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        self.log.append(entries, Box::new(on_synced));
    }

    /// Durably removes the entries from `index` on.
    pub fn truncate_from(&self, index: u64) -> Result<()> {
        self.log.truncate_from(index)
    }

    /// The stored entry with the highest index.
    pub fn last_entry(&self) -> Result<Option<LogEntry>> {
        self.log.last()
    }

    /// The stored entries in `indexes`, up to the one that reaches `max_bytes`. Reclaimed ones are absent.
    pub fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<LogEntry>> {
        self.log.entries(indexes, max_bytes)
    }

    /// [`entries`](Self::entries), if they are in memory. Does not block.
    pub fn cached_entries(&self, indexes: Range<u64>, max_bytes: usize) -> Option<Vec<LogEntry>> {
        self.log.cached_entries(indexes, max_bytes)
    }

    /// The payload of an entry that was pinned when the caller last looked. `None` if it has since been
    /// unpinned and reclaimed, and empty if it was lost in a [`Wreck`](crate::Wreck).
    pub fn payload(&self, index: u64) -> Result<Option<Bytes>> {
        let reader = self.read();
        let payload = self.log.payload(index)?;
        if payload.is_none() && reader.is_pinned(index)? {
            return Err(self.fail(Error::Bug(format!("pinned entry {index} is missing"))));
        }
        Ok(payload)
    }

    /// [`payload`](Self::payload), if it is in memory. Does not block.
    pub fn cached_payload(&self, index: u64) -> Option<Bytes> {
        self.log.cached_payload(index)
    }

    /// A value that is this node's alone, such as its vote. Snapshots neither carry nor replace these.
    pub fn meta(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.db.check(self.db.rocks.get(name))
    }

    /// Durably sets a [`meta`](Self::meta) value, behind all that was appended or committed so far.
    pub fn put_meta(&self, name: &str, value: &[u8]) -> Result<()> {
        self.write_state()?;
        let mut batch = WriteBatch::default();
        batch.put(name, value);
        self.log.write_synced(batch)
    }

    /// Sets a [`meta`](Self::meta) value without an fsync. A power cut may leave an earlier one.
    pub fn put_meta_unsynced(&self, name: &str, value: &[u8]) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(name, value);
        self.log.journal.turn().write(batch)
    }

    /// Opens the note with this name, which is this node's alone.
    pub fn note(&self, name: &str) -> Result<Note> {
        Ok(Note::open(&self.db.shard_dir, name)?)
    }

    /// Begins a change to the state.
    pub fn txn(&self) -> Txn<'_> {
        Txn::new(self)
    }

    /// Reads the state as last committed. Each call on the reader may see a later commit than the one before.
    /// Drop it before calling the store again: a snapshot install waits for it.
    pub fn read(&self) -> Reader<'_> {
        Reader { store: self, _no_install: self.install_gate.read() }
    }

    /// Lets compaction drop expired rows. `expiry` must follow from state that is already committed.
    /// Does nothing during an export or while space is being reclaimed, so call it now and then.
    pub fn set_expiry(&self, expiry: Expiry) -> Result<()> {
        // A crash must not bring back a state that still needs the rows.
        self.sync_state()?;
        // An export's state is older, and needs them too.
        if let Some(_no_export) = self.reclaimer.export_gate.try_write() {
            *self.db.expiry.write() = expiry;
        }
        Ok(())
    }

    /// Faults the store over something that its user found, such as a gap in the log. Returns the error.
    pub fn fail(&self, error: Error) -> Error {
        self.db.fail(error)
    }

    /// Calls `handler` on the first fault, at once if there has been one.
    pub fn on_fault(&self, handler: impl FnOnce(Error) + Send + 'static) {
        self.db.on_fault(Box::new(handler));
    }

    /// Figures for an operator.
    pub fn stats(&self) -> DiskStats {
        self.db.stats()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // After a failure the log replays what this would have written.
        _ = self.write_state();
        self.log.close();
        // A callback on the flusher thread may itself have held the last reference.
        if let Some(flusher) =
            self.flusher.take().filter(|flusher| flusher.thread().id() != thread::current().id())
        {
            _ = flusher.join();
        }
    }
}

/// Reads the committed state.
pub struct Reader<'a> {
    store: &'a Store,
    _no_install: RwLockReadGuard<'a, ()>,
}

impl Reader<'_> {
    /// Whether any row still points into this entry.
    pub fn is_pinned(&self, index: u64) -> Result<bool> {
        Ok(self.get::<Pins>(&index)?.is_some())
    }

    /// The last `limit` rows in `range`, from the last to the first.
    pub fn scan_back<T: Table>(
        &self,
        range: impl RangeBounds<T::Key>,
        limit: usize,
    ) -> Result<Vec<(T::Key, T::Value)>> {
        let Some(keys) = table::encode_range::<T>(range) else { return Ok(Vec::new()) };
        let (db, mut rows) = (self.written()?, Vec::new());
        let mut cursor =
            db.rocks.raw_iterator_cf_opt(db.family(table::family::<T>()), bounded(keys));
        cursor.seek_to_last();
        while let Some((key, value)) = cursor.item().filter(|_| rows.len() < limit) {
            rows.push((key.into(), value.into()));
            cursor.prev();
        }
        db.check(cursor.status())?;
        table::decode_rows::<T>(&rows)
    }

    fn written(&self) -> Result<&Db> {
        self.store.write_state().map(|()| &*self.store.db)
    }
}

impl Raw for Reader<'_> {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        let db = self.written()?;
        Ok(db.check(db.rocks.get_cf(db.family(family), key))?.map(RawValue::from_vec))
    }

    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>> {
        first_rows(self.written()?, family, bounded(keys), limit)
    }
}

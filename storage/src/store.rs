//! The open store: the one type through which the log and the state are reached.

use std::{
    io,
    ops::Range,
    sync::Arc,
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use prometheus_client::registry::Registry;

use crate::{
    disk::Disk,
    engine::{DiskStats, Expiry, Family, Rows},
    entry::LogEntry,
    error::{Error, Result},
    files::Space,
    flusher::Flusher,
    gauges::Gauges,
    identity::Identity,
    journal::Journal,
    log::Log,
    note::Note,
    options::Options,
    payload::Payload,
    reader::Reader,
    reclaim::Reclaimer,
    scrub::{self, ScrubCursor},
    snapshot::{self, Export, Staged, Staging},
    state::State,
    txn::Txn,
};

/// One shard's log and state. See the [crate documentation](crate).
pub struct Store {
    pub(crate) state: Arc<State>,
    pub(crate) reclaimer: Reclaimer,
    replaces_damaged: bool,
    flusher: Option<JoinHandle<()>>,
}

impl Store {
    pub(crate) fn open(
        disk: &Disk,
        journal: Journal,
        replaces_damaged: bool,
        options: &Options,
    ) -> Result<Self> {
        let state = Arc::new(State::new(Arc::new(Log::new(journal, disk.body_sizes, options))));
        snapshot::recover(&state.db, &state.log)?;
        state.log.shelf.bodies.take_stock()?;
        Ok(Self {
            flusher: (disk.start_flusher)(Flusher::new(Arc::clone(&state.log)))?,
            reclaimer: Reclaimer::new(Arc::clone(&state)),
            state,
            replaces_damaged,
        })
    }

    /// Whose data this is. Does not block.
    pub fn identity(&self) -> Identity {
        self.state.log.journal.identity()
    }

    /// Records, durably, the cluster that this node belongs to.
    pub fn set_cluster(&self, cluster: u64) -> Result<()> {
        self.state.log.journal.set_cluster(cluster)
    }

    /// The room on its file system.
    pub fn space(&self) -> io::Result<Space> {
        self.state.db.files.space(&self.state.db.shard_dir)
    }

    /// Whether a damaged store was lying aside in this directory when this one was opened.
    pub fn replaces_damaged(&self) -> bool {
        self.replaces_damaged
    }

    /// Appends entries without blocking. They can be read at once; `on_synced` runs, on the flusher thread
    /// and in the order of the calls, once they are durable.
    pub fn append(
        &self,
        entries: Vec<LogEntry>,
        on_synced: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        self.state.log.append(entries, Box::new(on_synced));
    }

    /// Makes all that is appended or committed durable, without waiting for the flusher.
    pub fn sync(&self) -> Result<()> {
        self.state.sync()
    }

    /// Durably removes the entries from `index` on.
    pub fn truncate_from(&self, index: u64) -> Result<()> {
        self.state.log.truncate_from(index)
    }

    /// The stored entry with the highest index. It may be missing if it has been purged.
    pub fn last_entry(&self) -> Result<Option<LogEntry>> {
        self.state.log.last()
    }

    /// The stored entries in `indexes`, up to the one that reaches `max_bytes`. Reclaimed ones are absent.
    pub fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<LogEntry>> {
        self.state.log.entries(indexes, max_bytes)
    }

    /// [`entries`](Self::entries), if they are in memory. Does not block.
    pub fn cached_entries(&self, indexes: Range<u64>, max_bytes: usize) -> Option<Vec<LogEntry>> {
        self.state.log.cached_entries(indexes, max_bytes)
    }

    /// The payload of an entry that was pinned when the caller last looked. `None` if it has since been
    /// unpinned and reclaimed, and empty if it was lost in a [`Wreck`](crate::Wreck).
    pub fn payload(&self, index: u64) -> Result<Option<Bytes>> {
        self.state.db.check(self.payload_in_parts(index)?.map(|it| it.whole()).transpose())
    }

    /// [`payload`](Self::payload), without reading a large one yet. [Fail](Self::fail) the store if that goes wrong.
    pub fn payload_in_parts(&self, index: u64) -> Result<Option<Payload>> {
        let reader = self.read();
        let payload = self.state.log.payload(index)?;
        if payload.is_none() && reader.is_pinned(index)? {
            return Err(self.fail(Error::Bug(format!("pinned entry {index} is missing"))));
        }
        Ok(payload)
    }

    /// [`payload`](Self::payload), if it is in memory. Does not block.
    pub fn cached_payload(&self, index: u64) -> Option<Bytes> {
        self.state.log.cached_payload(index)
    }

    /// A value that is this node's alone, such as its vote. Snapshots neither carry nor replace these.
    pub fn meta(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.state.db.get(Family::Meta, name.as_bytes())
    }

    /// Durably sets a [`meta`](Self::meta) value, behind all that was appended or committed so far.
    pub fn put_meta(&self, name: &str, value: &[u8]) -> Result<()> {
        self.state.write()?;
        self.state.log.write_synced(|batch| batch.put(Family::Meta, name.as_bytes(), value))
    }

    /// Sets a [`meta`](Self::meta) value without an fsync. A power cut may leave an earlier one.
    pub fn put_meta_unsynced(&self, name: &str, value: &[u8]) -> Result<()> {
        self.state
            .log
            .journal
            .turn()
            .write(0, |batch| batch.put(Family::Meta, name.as_bytes(), value))
    }

    /// Opens the note with this name, which is this node's alone.
    pub fn note(&self, name: &str) -> Result<Note> {
        Ok(Note::open(&*self.state.db.files, &self.state.db.shard_dir.join(name))?)
    }

    /// Begins a change to the state.
    pub fn txn(&self) -> Txn<'_> {
        Txn::new(&self.state)
    }

    /// Reads the state as last committed. Each call on the reader may see a later commit than the one before.
    /// Drop it before calling the store again: a snapshot install waits for it.
    pub fn read(&self) -> Reader<'_> {
        Reader::new(&self.state)
    }

    /// Lets compaction drop expired rows. `expiry` must follow from state that is already committed.
    /// Does nothing during an export or while space is being reclaimed, so call it now and then.
    pub fn set_expiry(&self, expiry: Expiry) -> Result<()> {
        self.reclaimer.set_expiry(expiry)
    }

    /// How far the log must be purged for [`reclaim`](Self::reclaim) to free all that is worth freeing among
    /// the entries up to `applied`. Call it every few seconds.
    pub fn reclaimable_through(&self, applied: u64) -> Result<Option<u64>> {
        self.reclaimer.reclaimable_through(applied)
    }

    /// Frees unpinned entries up to `purged`, which Raft no longer needs, and merges the small files that
    /// remain. Does nothing during an export.
    pub fn reclaim(&self, purged: u64) -> Result<()> {
        self.reclaimer.reclaim(purged)
    }

    /// Verifies the checksums of about `max_bytes`. Returns where to go on, or `None` at the end.
    pub fn scrub(&self, from: ScrubCursor, max_bytes: usize) -> Result<Option<ScrubCursor>> {
        scrub::scrub(&self.state.db, &self.state.log.shelf, from, max_bytes)
    }

    /// Freezes the state for copying, with the pinned entries from `first_entry` on. A receiver already has every
    /// pinned entry that it has applied.
    pub fn export(&self, first_entry: u64) -> Result<Export> {
        Export::begin(&self.state, self.reclaimer.reprieve(), first_entry)
    }

    /// Begins to write the chunks of an [`Export`] beside the store.
    pub fn stage(&self) -> io::Result<Staging> {
        Staging::begin(&self.state.db, &self.state.log.shelf.bodies)
    }

    /// Replaces the state with `staged`, and sets the [`meta`](Self::meta) values given, atomically and
    /// durably. Entries that the snapshot carries overwrite those with the same index; the rest stay.
    pub fn install(&self, staged: Staged, meta: &[(&str, &[u8])]) -> Result<()> {
        snapshot::install(&self.state, staged, meta)?;
        // Only now, since a survey may have been waiting to read, with the lock that this needs.
        self.reclaimer.forget();
        Ok(())
    }

    /// Faults the store over something that its user found, such as a gap in the log. Returns the error.
    pub fn fail(&self, error: Error) -> Error {
        self.state.db.fail(error)
    }

    /// Calls `handler` on the first fault, at once if there has been one.
    pub fn on_fault(&self, handler: impl FnOnce(Error) + Send + 'static) {
        self.state.db.on_fault(Box::new(handler));
    }

    /// Figures for an operator.
    pub fn stats(&self) -> DiskStats {
        self.state.log.stats()
    }

    /// Adds the store's metrics. Gathering them may block.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.state.log.journal.fsyncs.register(
            registry,
            "fsync",
            "How long each fsync of the log took",
        );
        registry.register_collector(Box::new(Gauges(Arc::downgrade(&self.state.log))));
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // After a failure the log replays what this would have written.
        _ = self.state.write();
        self.state.log.close();
        // A callback on the flusher thread may itself have held the last reference.
        if let Some(flusher) =
            self.flusher.take().filter(|flusher| flusher.thread().id() != thread::current().id())
        {
            _ = flusher.join();
        }
    }
}

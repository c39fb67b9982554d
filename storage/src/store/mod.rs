//! The open store: the one type through which the log and the state are reached.

mod shards;

use std::{
    io,
    ops::Range,
    sync::{Arc, OnceLock},
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use prometheus_client::registry::Registry;

use self::shards::Held;
use crate::{
    db::Db,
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
    shelf::Caches,
    snapshot::{self, Export, Staged, Staging},
    spool::Spool,
    state::State,
    txn::Txn,
};

/// The log and the state of the root, or of one shard. See the [crate documentation](crate).
pub struct Store {
    pub(crate) state: Arc<State>,
    pub(crate) reclaimer: Reclaimer,
    /// Its id, if it is a shard's.
    replica: Option<u64>,
    held: Held,
    commons: Arc<Commons>,
}

/// What the stores of a node share. The last of them to go ends the flusher.
struct Commons {
    spool: Arc<Spool>,
    caches: Arc<Caches>,
    replaces_damaged: bool,
    sequence_at_open: u64,
    flusher: OnceLock<JoinHandle<()>>,
}

impl Store {
    pub(crate) fn open(
        disk: &Disk,
        journal: Journal,
        replaces_damaged: bool,
        options: &Options,
    ) -> Result<Self> {
        let (db, sequence_at_open) = (Arc::clone(&journal.db), journal.synced());
        let spool = Arc::new(Spool::new(journal, disk.body_sizes, options));
        let commons = Commons {
            spool: Arc::clone(&spool),
            caches: Arc::new(Caches::new(options)),
            replaces_damaged,
            sequence_at_open,
            flusher: OnceLock::new(),
        };
        let root = Self::on(db, Arc::new(commons), None)?;
        root.take_stock_of_shards()?;
        spool.bodies.take_stock()?;
        if let Some(thread) = (disk.start_flusher)(Flusher::new(spool))? {
            root.commons.flusher.get_or_init(|| thread);
        }
        Ok(root)
    }

    fn on(db: Arc<Db>, commons: Arc<Commons>, replica: Option<u64>) -> Result<Self> {
        let log = Log::new(db, Arc::clone(&commons.spool), Arc::clone(&commons.caches));
        let state = Arc::new(State::new(Arc::new(log)));
        snapshot::recover(&state.db, &state.log)?;
        commons.spool.bodies.read_register(&state.db)?;
        let reclaimer = Reclaimer::new(Arc::clone(&state));
        Ok(Self { state, reclaimer, replica, held: Held::default(), commons })
    }

    /// Whose data this is. A shard's has the id of its replica for a disk. Does not block.
    pub fn identity(&self) -> Identity {
        let node = self.commons.spool.journal.identity();
        Identity { disk: self.replica.unwrap_or(node.disk), ..node }
    }

    /// How far the writes of the whole node are synced. It never shrinks, also across restarts. Does not block.
    pub fn synced_sequence(&self) -> u64 {
        self.commons.spool.journal.synced()
    }

    /// What the node held when it was opened. Below an earlier [`synced_sequence`](Self::synced_sequence), data is lost.
    pub fn sequence_at_open(&self) -> u64 {
        self.commons.sequence_at_open
    }

    /// Records, durably, the cluster that this node belongs to.
    pub fn set_cluster(&self, cluster: u64) -> Result<()> {
        self.commons.spool.journal.set_cluster(cluster)
    }

    /// The room on its file system.
    pub fn space(&self) -> io::Result<Space> {
        self.state.db.files.space(&self.commons.spool.journal.db.shard_dir)
    }

    /// Whether a damaged store was lying aside in this directory when this one was opened.
    pub fn replaces_damaged(&self) -> bool {
        self.commons.replaces_damaged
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
        self.state.log.turn().write(0, |batch| batch.put(Family::Meta, name.as_bytes(), value))
    }

    /// Opens the note with this name, which is this node's alone.
    pub fn note(&self, name: &str) -> Result<Note> {
        self.state.db.healthy()?;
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

    /// Verifies the checksums of about `max_bytes` of its own, not its shards'. Returns where to go on, or `None` at the end.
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

    /// The first fault, if there has been one. The next start knows of damage that this has returned.
    pub fn fault(&self) -> Option<Error> {
        self.state.db.fault()
    }

    /// Calls `handler` on the first fault, at once if there has been one.
    pub fn on_fault(&self, handler: impl FnOnce(Error) + Send + 'static) {
        self.state.db.on_fault(Box::new(handler));
    }

    /// Figures for an operator: the whole node's on the root, and on a shard those of its log.
    pub fn stats(&self) -> DiskStats {
        self.state.log.stats()
    }

    /// Adds the metrics of the root's store, which are the whole node's. Gathering them may block.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.commons.spool.journal.fsyncs.register(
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
    }
}

impl Drop for Commons {
    fn drop(&mut self) {
        self.spool.close();
        // A callback on the flusher thread may itself have held the last reference.
        if let Some(flusher) =
            self.flusher.take().filter(|flusher| flusher.thread().id() != thread::current().id())
        {
            _ = flusher.join();
        }
    }
}

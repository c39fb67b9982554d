//! The log: appended in memory at once, then written and fsynced in groups by one thread. Invariants:
//! - An entry is readable from the moment `append` returns: it leaves the tail cache only once written.
//! - Entries reach RocksDB in the order appended, whichever thread writes them.
//! - A callback reports success only after an fsync that began after its entries were written.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use crate::{
    bodies::{
        Bodies, Filling, Sizes,
        register::{self, Update},
    },
    db::Db,
    engine::{Batch, DiskStats, Family},
    entry::{LogEntry, LogRow},
    error::Result,
    journal::Journal,
    options::Options,
    payload::Payload,
    shelf::Shelf,
};

pub(crate) type OnSynced = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
struct Tail {
    recent: BTreeMap<u64, LogEntry>,
    recent_weight: usize,
    unwritten: Vec<LogEntry>,
    unsynced: Vec<OnSynced>,
    closed: bool,
}

impl Tail {
    /// Drops the oldest cached entries, up to the last one `written`, until the rest fit.
    fn evict(&mut self, written: u64, capacity: usize) {
        while self.recent_weight > capacity
            && let Some(oldest) =
                self.recent.first_entry().filter(|oldest| *oldest.key() <= written)
        {
            self.recent_weight -= oldest.remove().weight();
        }
    }
}

pub(crate) struct Log {
    pub(crate) journal: Journal,
    db: Arc<Db>,
    tail: Mutex<Tail>,
    tail_capacity: usize,
    has_work: Condvar,
    /// Held by whoever writes what has been appended.
    filling: Mutex<Filling>,
    pub(crate) shelf: Shelf,
}

impl Log {
    pub(crate) fn new(journal: Journal, sizes: Sizes, options: &Options) -> Self {
        let db = Arc::clone(&journal.db);
        let bodies = Bodies::new(Arc::clone(&db), sizes);
        Self {
            journal,
            tail: Mutex::default(),
            tail_capacity: options.share(16),
            has_work: Condvar::new(),
            filling: Mutex::new(bodies.filling()),
            shelf: Shelf::new(Arc::clone(&db), bodies, options),
            db,
        }
    }

    pub(crate) fn append(&self, entries: Vec<LogEntry>, on_synced: OnSynced) {
        let mut tail = self.tail.lock();
        for entry in &entries {
            tail.recent_weight += entry.weight();
            tail.recent_weight -=
                tail.recent.insert(entry.index, entry.clone()).map_or(0, |old| old.weight());
        }
        tail.unwritten.extend(entries);
        tail.unsynced.push(on_synced);
        drop(tail);
        self.has_work.notify_one();
    }

    /// Writes what has been appended. It syncs the large payloads, but not the write-ahead log.
    pub(crate) fn write_queued(&self) -> Result<()> {
        self.write_through(u64::MAX)
    }

    pub(crate) fn has_written(&self, index: u64) -> bool {
        self.tail.lock().unwritten.first().is_none_or(|first| first.index > index)
    }

    /// [`write_queued`](Self::write_queued), unless the entries up to `index` are written. It may wait for the fsync
    /// of a body file, but not for one of the write-ahead log.
    pub(crate) fn write_through(&self, index: u64) -> Result<()> {
        self.db.healthy()?;
        let is_waiting = || !self.has_written(index);
        // Whoever has the lock may be writing them.
        let filling = is_waiting().then(|| self.filling.lock()).filter(|_| is_waiting());
        filling.map_or(Ok(()), |mut filling| self.write_with(&mut filling))
    }

    fn write_with(&self, filling: &mut Filling) -> Result<()> {
        self.db.healthy()?;
        let entries = self.tail.lock().unwritten.clone();
        let Some(last) = entries.last().map(|last| last.index) else { return Ok(()) };
        let least = self.shelf.bodies.sizes.least_body;
        let rows = entries.into_iter().map(|it| LogRow::from(it).slimmed(least, filling));
        let rows: Vec<LogRow> = self.db.check(rows.collect::<Result<_, _>>())?;
        let (update, mut value) = (self.db.check(filling.settle())?, Vec::new());
        self.journal.turn().write(rows.iter().map(LogRow::weight).sum(), |batch| {
            for row in &rows {
                row.encode(&mut value);
                batch.put(Family::Log, &row.index.to_be_bytes(), &value);
            }
            update.fill(batch);
        })?;
        self.shelf.bodies.note(&update);
        let mut tail = self.tail.lock();
        tail.unwritten.drain(..rows.len());
        tail.evict(last, self.tail_capacity);
        Ok(())
    }

    pub(crate) fn stats(&self) -> DiskStats {
        DiskStats { body_bytes: self.shelf.bodies.bytes(), ..self.db.engine.stats() }
    }

    /// Appends no more bodies to this file.
    pub(crate) fn close_file(&self, number: u64) {
        self.filling.lock().close(number);
    }

    /// Makes all that is appended or written durable.
    pub(crate) fn sync(&self) -> Result<()> {
        self.write_queued()?;
        self.journal.sync()
    }

    /// Writes what `fill` gives behind everything appended so far, and makes it durable and marked.
    pub(crate) fn write_synced(&self, fill: impl FnMut(&mut dyn Batch)) -> Result<()> {
        self.write_queued()?;
        self.journal.turn().write(0, fill)?;
        self.sync()?;
        self.journal.mark()
    }

    /// Blocks until an append waits for its fsync, or the log is closed.
    pub(crate) fn wait_for_work(&self, until: Option<Instant>) {
        let mut tail = self.tail.lock();
        let idle = |tail: &mut Tail| tail.unsynced.is_empty() && !tail.closed;
        match until {
            Some(until) => _ = self.has_work.wait_while_until(&mut tail, idle, until),
            None => self.has_work.wait_while(&mut tail, idle),
        }
    }

    /// Moves the appends that wait for an fsync to `waiting`. Tells whether they are the last.
    pub(crate) fn take_waiting(&self, waiting: &mut Vec<OnSynced>) -> bool {
        let mut tail = self.tail.lock();
        waiting.append(&mut tail.unsynced);
        tail.closed
    }

    pub(crate) fn close(&self) {
        self.tail.lock().closed = true;
        self.has_work.notify_one();
    }

    pub(crate) fn truncate_from(&self, index: u64) -> Result<()> {
        self.write_queued()?;
        let Some(last) = self.shelf.last_index()?.filter(|last| *last >= index) else {
            return Ok(());
        };
        let [start, end] = [index, last + 1].map(u64::to_be_bytes);
        let bodies = register::places(&*self.db, &(index..=last), usize::MAX)?;
        let places = bodies.into_iter().map(|(index, _)| (index, None)).collect();
        let (update, _no_reader) = (Update { places, ..Update::default() }, self.shelf.rearrange());
        self.write_synced(|batch| {
            batch.delete_range(Family::Log, &start..&end);
            update.fill(batch);
        })?;
        let mut tail = self.tail.lock();
        tail.recent_weight -=
            tail.recent.split_off(&index).values().map(LogEntry::weight).sum::<usize>();
        Ok(())
    }

    /// Forgets the cached entries, which an installed snapshot may have replaced.
    pub(crate) fn forget_tail(&self) {
        let mut tail = self.tail.lock();
        tail.recent = tail.unwritten.iter().map(|entry| (entry.index, entry.clone())).collect();
        tail.recent_weight = tail.recent.values().map(LogEntry::weight).sum();
    }

    pub(crate) fn last(&self) -> Result<Option<LogEntry>> {
        self.write_queued()?;
        self.shelf.last_index()?.map_or(Ok(None), |last| self.shelf.entry(last))
    }

    pub(crate) fn cached_entries(
        &self,
        indexes: Range<u64>,
        max_bytes: usize,
    ) -> Option<Vec<LogEntry>> {
        if indexes.is_empty() {
            return Some(Vec::new());
        }
        let tail = self.tail.lock();
        tail.recent.contains_key(&indexes.start).then(|| {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for entry in tail.recent.range(indexes).map(|(_, entry)| entry) {
                bytes += entry.weight();
                entries.push(entry.clone());
                if bytes >= max_bytes {
                    break;
                }
            }
            entries
        })
    }

    pub(crate) fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<LogEntry>> {
        if let Some(entries) = self.cached_entries(indexes.clone(), max_bytes) {
            return Ok(entries);
        }
        self.write_queued()?;
        self.shelf.entries(indexes, max_bytes)
    }

    pub(crate) fn cached_payload(&self, index: u64) -> Option<Bytes> {
        let recent = self.tail.lock().recent.get(&index).map(|entry| entry.payload.clone());
        recent.or_else(|| self.shelf.cached_payload(index))
    }

    pub(crate) fn payload(&self, index: u64) -> Result<Option<Payload>> {
        let cached = self.cached_payload(index);
        cached.map_or_else(|| self.shelf.payload(index), |it| Ok(Some(it.into())))
    }
}

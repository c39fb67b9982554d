//! The log: appended in memory at once, then written and fsynced in groups by one thread. Invariants:
//! - An entry is readable from the moment `append` returns: it leaves the tail cache only once written.
//! - Entries reach RocksDB in the order appended, whichever thread writes them.
//! - A callback reports success only after an fsync that began after its entries were written.

use std::{
    collections::BTreeMap,
    mem,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use quick_cache::{Weighter, sync::Cache};
use rocksdb::{ReadOptions, WriteBatch};

use crate::{
    Error, Options, Result,
    db::{Db, Family},
    journal::Journal,
    rows::{bounded, visit_rows},
};

const MARK_INTERVAL: Duration = Duration::from_secs(1);

/// One entry of the log. The two parts are kept apart so that neither is copied to join them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// Its position.
    pub index: u64,
    /// What the Raft layer says about it.
    pub header: Bytes,
    /// What the state machine is given.
    pub payload: Bytes,
}

impl LogEntry {
    /// Its size, with an allowance for keeping track of it.
    fn weight(&self) -> usize {
        self.header.len() + self.payload.len() + 192
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(
            &u32::try_from(self.header.len()).expect("headers are small").to_be_bytes(),
        );
        out.extend_from_slice(&self.header);
        out.extend_from_slice(&self.payload);
    }

    pub(crate) fn decode(key: &[u8], value: &[u8]) -> Result<Self> {
        let parts = value.split_first_chunk().and_then(|(length, rest)| {
            let (header, payload) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            Some((index_of(key)?, header, payload))
        });
        let (index, header, payload) =
            parts.ok_or_else(|| Error::Bug("a log entry does not decode".into()))?;
        Ok(Self {
            index,
            header: Bytes::copy_from_slice(header),
            payload: Bytes::copy_from_slice(payload),
        })
    }
}

pub(crate) fn index_of(key: &[u8]) -> Option<u64> {
    key.try_into().ok().map(u64::from_be_bytes)
}

#[derive(Clone)]
struct ByLength;

impl Weighter<u64, Bytes> for ByLength {
    fn weight(&self, _: &u64, payload: &Bytes) -> u64 {
        payload.len() as u64 + 128
    }
}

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
    /// Payloads that consumers of a backlog have read. Those are committed, so they never change.
    older: Cache<u64, Bytes, ByLength>,
}

impl Log {
    pub(crate) fn new(journal: Journal, options: &Options) -> Self {
        Self {
            db: Arc::clone(&journal.db),
            journal,
            tail: Mutex::default(),
            tail_capacity: options.share(16),
            has_work: Condvar::new(),
            older: Cache::with_weighter(64, options.share(16) as u64, ByLength),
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

    /// Writes what has been appended, without an fsync. Apply calls this too, rather than wait for a flusher
    /// that a slow fsync may be holding up.
    pub(crate) fn write_queued(&self) -> Result<()> {
        let mut turn = self.journal.turn();
        self.db.healthy()?;
        let entries = mem::take(&mut self.tail.lock().unwritten);
        if let Some(last) = entries.last() {
            let mut batch =
                WriteBatch::with_capacity_bytes(entries.iter().map(LogEntry::weight).sum());
            let (family, mut value) = (self.db.family(Family::Log), Vec::new());
            for entry in &entries {
                entry.encode(&mut value);
                batch.put_cf(family, entry.index.to_be_bytes(), &value);
            }
            turn.write(batch)?;
            self.tail.lock().evict(last.index, self.tail_capacity);
        }
        Ok(())
    }

    /// Makes all that is appended or written durable.
    pub(crate) fn sync(&self) -> Result<()> {
        self.write_queued()?;
        self.journal.sync()
    }

    /// Writes `batch` behind everything appended so far, and makes it durable and marked.
    pub(crate) fn write_synced(&self, batch: WriteBatch) -> Result<()> {
        self.write_queued()?;
        self.journal.turn().write(batch)?;
        self.sync()?;
        self.journal.mark()
    }

    /// The body of the flusher thread. Whatever is appended during one fsync shares the next.
    pub(crate) fn flush_until_closed(&self) {
        let mut mark_due = None;
        loop {
            let (waiting, closed) = self.wait_for_work(mark_due);
            if !waiting.is_empty() {
                let synced = self.sync();
                mark_due.get_or_insert_with(|| Instant::now() + MARK_INTERVAL);
                waiting.into_iter().for_each(|on_synced| on_synced(synced.clone()));
            }
            if mark_due.take_if(|due| closed || *due <= Instant::now()).is_some() {
                // A failure faults the store.
                _ = self.journal.mark();
            }
            if closed {
                return;
            }
        }
    }

    fn wait_for_work(&self, until: Option<Instant>) -> (Vec<OnSynced>, bool) {
        let mut tail = self.tail.lock();
        let idle = |tail: &mut Tail| tail.unsynced.is_empty() && !tail.closed;
        match until {
            Some(until) => _ = self.has_work.wait_while_until(&mut tail, idle, until),
            None => self.has_work.wait_while(&mut tail, idle),
        }
        (mem::take(&mut tail.unsynced), tail.closed)
    }

    pub(crate) fn close(&self) {
        self.tail.lock().closed = true;
        self.has_work.notify_one();
    }

    pub(crate) fn truncate_from(&self, index: u64) -> Result<()> {
        let Some(last) = self.last()?.filter(|last| last.index >= index) else { return Ok(()) };
        let mut batch = WriteBatch::default();
        batch.delete_range_cf(
            self.db.family(Family::Log),
            index.to_be_bytes(),
            (last.index + 1).to_be_bytes(),
        );
        self.write_synced(batch)?;
        let mut tail = self.tail.lock();
        tail.recent_weight -=
            tail.recent.split_off(&index).values().map(LogEntry::weight).sum::<usize>();
        Ok(())
    }

    /// Forgets the cached entries, which an installed snapshot may have replaced.
    pub(crate) fn forget_tail(&self) {
        let _no_write_in_flight = self.journal.turn();
        let mut tail = self.tail.lock();
        tail.recent = tail.unwritten.iter().map(|entry| (entry.index, entry.clone())).collect();
        tail.recent_weight = tail.recent.values().map(LogEntry::weight).sum();
    }

    pub(crate) fn last(&self) -> Result<Option<LogEntry>> {
        self.write_queued()?;
        let mut rows = self.db.rocks.raw_iterator_cf(self.db.family(Family::Log));
        rows.seek_to_last();
        self.db.check(rows.status())?;
        self.db.check(rows.item().map(|(key, value)| LogEntry::decode(key, value)).transpose())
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
        let mut options =
            bounded(indexes.start.to_be_bytes().into()..indexes.end.to_be_bytes().into());
        options.fill_cache(false);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        visit_rows(&self.db, Family::Log, options, |key, value| {
            bytes += value.len();
            entries.push(LogEntry::decode(key, value));
            bytes < max_bytes
        })?;
        self.db.check(entries.into_iter().collect::<Result<_>>())
    }

    pub(crate) fn cached_payload(&self, index: u64) -> Option<Bytes> {
        let recent = self.tail.lock().recent.get(&index).map(|entry| entry.payload.clone());
        recent.or_else(|| self.older.get(&index))
    }

    pub(crate) fn payload(&self, index: u64) -> Result<Option<Bytes>> {
        if let Some(payload) = self.cached_payload(index) {
            return Ok(Some(payload));
        }
        let (key, mut options) = (index.to_be_bytes(), ReadOptions::default());
        options.fill_cache(false);
        let stored = self.db.check(self.db.rocks.get_pinned_cf_opt(
            self.db.family(Family::Log),
            key,
            &options,
        ))?;
        let Some(value) = stored else { return Ok(None) };
        let payload = self.db.check(LogEntry::decode(&key, &value))?.payload;
        self.older.insert(index, payload.clone());
        Ok(Some(payload))
    }
}

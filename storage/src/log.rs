//! The log: appended in memory at once, then written and fsynced in groups by one thread. Invariants:
//! - An entry is readable from the moment `append` returns: it leaves the tail cache only once written.
//! - Entries reach RocksDB in the order appended, whichever thread writes them.
//! - A callback reports success only after an fsync that began after its entries were written.

use std::{collections::BTreeMap, mem, ops::Range, sync::Arc, time::Instant};

use bytes::{Buf, Bytes};
use parking_lot::{Condvar, Mutex};
use quick_cache::{Weighter, sync::Cache};

use crate::{
    db::Db,
    engine::{Batch, Family, Rows, Span, index_of},
    error::{Error, Result},
    journal::Journal,
    options::Options,
};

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

    pub(crate) fn decode(key: &[u8], value: Vec<u8>) -> Result<Self> {
        let mut payload = Bytes::from(value);
        let length = payload.try_get_u32().ok().map(|length| length as usize);
        let parts = index_of(key).zip(length.filter(|length| *length <= payload.len()));
        let (index, length) =
            parts.ok_or_else(|| Error::Bug("a log entry does not decode".into()))?;
        Ok(Self { index, header: payload.split_to(length), payload })
    }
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
            let mut value = Vec::new();
            turn.write(entries.iter().map(LogEntry::weight).sum(), |batch| {
                for entry in &entries {
                    entry.encode(&mut value);
                    batch.put(Family::Log, &entry.index.to_be_bytes(), &value);
                }
            })?;
            self.tail.lock().evict(last.index, self.tail_capacity);
        }
        Ok(())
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
        let Some(last) = self.last()?.filter(|last| last.index >= index) else { return Ok(()) };
        let [start, end] = [index, last.index + 1].map(u64::to_be_bytes);
        self.write_synced(|batch| batch.delete_range(Family::Log, &start..&end))?;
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
        let last =
            self.db.first(Family::Log, Span { backwards: true, ..Span::default() }, 1)?.pop();
        self.db.check(last.map(|(key, value)| LogEntry::decode(&key, value)).transpose())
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
        let keys = indexes.start.to_be_bytes().into()..indexes.end.to_be_bytes().into();
        let (mut entries, mut bytes) = (Vec::new(), 0);
        self.db.visit(Family::Log, Span { once: true, ..keys.into() }, &mut |key, value| {
            bytes += value.len();
            entries.push(LogEntry::decode(key, value.into()));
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
        let key = index.to_be_bytes();
        let Some(value) = self.db.get(Family::Log, &key)? else { return Ok(None) };
        let payload = self.db.check(LogEntry::decode(&key, value))?.payload;
        self.older.insert(index, payload.clone());
        Ok(Some(payload))
    }
}

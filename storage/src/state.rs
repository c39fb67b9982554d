//! The state as last committed: what RocksDB has, and the changes that it has yet to get.
//!
//! The log can replay the state, so its rows may wait in memory. There a queue's end is written once for
//! hundreds of sends, and a lease that is soon acknowledged is never written at all. Invariants:
//! - They go out whole, in one batch, behind the entries that they rest on. So RocksDB always has the state as of
//!   some commit, and no row survives a crash that its entry did not.
//! - Only transactions look in here. Whatever else reads or relies on the state has them written first.

use std::{
    collections::BTreeSet,
    mem,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock};

use crate::{
    changes::{Changes, RawKey},
    db::Db,
    engine::{Family, Rows},
    error::Result,
    fetched::Fetched,
    log::Log,
    table::{RawRow, RawValue},
};

/// Apply pauses while they are written, for a few milliseconds at this size.
const MAX_ROWS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;
/// Bounds what a start after a crash has to replay.
const MAX_AGE: Duration = Duration::from_millis(250);
/// The limits are so many times higher while writing would have to wait for the log, which a slow disk holds up.
const PATIENCE: u8 = 4;

#[derive(Default)]
struct Unwritten {
    changes: Changes,
    fetched: Fetched,
    /// Of all values noted, also those since replaced.
    bytes: usize,
    since: Option<Instant>,
    /// The last entry that must be written first.
    rests_on: u64,
}

impl Unwritten {
    /// Whether it has reached so many times a limit.
    fn is_due(&self, times: u8) -> bool {
        self.changes.len() >= MAX_ROWS * usize::from(times)
            || self.bytes >= MAX_BYTES * usize::from(times)
            || self.since.is_some_and(|since| since.elapsed() >= MAX_AGE * times.into())
    }
}

pub(crate) struct State {
    pub(crate) db: Arc<Db>,
    pub(crate) log: Arc<Log>,
    /// Taken exclusively while a snapshot replaces the state, so that no reader sees half of it.
    pub(crate) install_gate: RwLock<()>,
    /// Entries that have lost their last pin, until reclaiming takes note.
    pub(crate) unpinned: Mutex<BTreeSet<u64>>,
    unwritten: Mutex<Unwritten>,
    /// The sequence number at which it was last written.
    written_at: AtomicU64,
}

impl State {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        let (install_gate, unpinned, unwritten, written_at) = Default::default();
        Self { db: Arc::clone(&log.db), log, install_gate, unpinned, unwritten, written_at }
    }

    /// A row as last committed.
    pub(crate) fn get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        self.db.present()?;
        let (mut unwritten, raw) = (self.unwritten.lock(), RawKey::from(key));
        if let Some(known) =
            unwritten.changes.get(family, &raw).or_else(|| unwritten.fetched.get(&raw))
        {
            return Ok(known);
        }
        let stored = self.db.get(family, key)?.map(RawValue::from_vec);
        // An expiring row that is missing is as a rule asked for once.
        if family == Family::State || stored.is_some() {
            unwritten.fetched.make_room(|| self.log.spool.tails().len());
            unwritten.fetched.insert(raw, stored.as_deref());
        }
        Ok(stored)
    }

    /// The first `limit` rows in `keys`, as they are with the changes of an open transaction.
    pub(crate) fn scan(
        &self,
        own: &Changes,
        family: Family,
        keys: Range<Vec<u8>>,
        limit: usize,
    ) -> Result<Vec<RawRow>> {
        let earlier = &self.unwritten.lock().changes;
        let mut rows: Vec<RawRow> = own.written(family, keys.clone()).take(limit).collect();
        let unwritten = earlier.written(family, keys.clone());
        rows.extend(unwritten.filter(|(key, _)| !own.touches(family, key)).take(limit));
        let enough = rows.len().saturating_add(limit);
        self.db.visit(family, keys.into(), &mut |key, value| {
            if !own.touches(family, key) && !earlier.touches(family, key) {
                rows.push((key.into(), value.into()));
            }
            rows.len() < enough
        })?;
        rows.sort_unstable();
        rows.truncate(limit);
        Ok(rows)
    }

    pub(crate) fn commit(&self, changes: &Changes, rests_on: u64) -> Result<()> {
        self.db.healthy()?;
        let mut unwritten = self.unwritten.lock();
        unwritten.bytes += unwritten.changes.record_all(changes);
        unwritten.rests_on = unwritten.rests_on.max(rests_on);
        unwritten.since.get_or_insert_with(Instant::now);
        let times = if self.log.has_written(unwritten.rests_on) { 1 } else { PATIENCE };
        if unwritten.is_due(times) { self.write_out(&mut unwritten) } else { Ok(()) }
    }

    /// Gives RocksDB all that is committed. Does not fsync.
    pub(crate) fn write(&self) -> Result<()> {
        self.write_out(&mut self.unwritten.lock())
    }

    /// Makes all that is appended or committed durable.
    pub(crate) fn sync(&self) -> Result<()> {
        self.write()?;
        self.log.sync()
    }

    /// Whether what RocksDB has of it is durable.
    pub(crate) fn is_synced(&self) -> bool {
        self.written_at.load(Relaxed) <= self.log.spool.journal.synced()
    }

    fn write_out(&self, unwritten: &mut Unwritten) -> Result<()> {
        if unwritten.since.is_some() {
            self.log.write_through(unwritten.rests_on)?;
            self.log.turn().write_state(|batch| unwritten.changes.fill(batch))?;
            self.written_at.store(self.db.engine.sequence(), Relaxed);
            let Unwritten { changes, mut fetched, .. } = mem::take(unwritten);
            changes.all().for_each(|(key, value)| fetched.update(key, value));
            unwritten.fetched = fetched;
        }
        Ok(())
    }

    /// Forgets what was read, since the rows have been replaced.
    pub(crate) fn forget(&self) {
        self.unwritten.lock().fetched = Fetched::default();
    }
}

//! The state as last committed: what RocksDB has, and the changes that it has yet to get.
//!
//! The log can replay the state, so its rows may wait in memory. There a queue's end is written once for
//! hundreds of sends, and a lease that is soon acknowledged is never written at all. Invariants:
//! - They go out whole, in one batch, behind every entry appended so far. So RocksDB always has the state as of
//!   some commit, and no row survives a crash that its entry did not.
//! - Only transactions look in here. Whatever else reads or relies on the state has them written first.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock};

use crate::{
    changes::Changes,
    db::Db,
    engine::{Family, Rows},
    error::Result,
    log::Log,
    table::{RawKey, RawRow, RawValue},
};

/// Apply pauses while they are written, for a few milliseconds at this size.
const MAX_ROWS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;
/// Bounds what a start after a crash has to replay.
const MAX_AGE: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Unwritten {
    changes: Changes,
    /// What transactions have found in RocksDB since it last changed, so that a topic's row is fetched once.
    fetched: HashMap<RawKey, Option<RawValue>>,
    /// Of all values noted, also those since replaced.
    bytes: usize,
    since: Option<Instant>,
}

impl Unwritten {
    fn is_due(&self) -> bool {
        // Not their sum. A lease that was written is fetched and deleted, and to count it twice would bring on
        // the next write, of the leases granted meanwhile, and so on.
        self.changes.len().max(self.fetched.len()) >= MAX_ROWS
            || self.bytes >= MAX_BYTES
            || self.since.is_some_and(|since| since.elapsed() >= MAX_AGE)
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
}

impl State {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        let (install_gate, unpinned, unwritten) = Default::default();
        Self { db: Arc::clone(&log.journal.db), log, install_gate, unpinned, unwritten }
    }

    /// A row as last committed.
    pub(crate) fn get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        let mut unwritten = self.unwritten.lock();
        if let Some(known) =
            unwritten.changes.get(family, key).or_else(|| unwritten.fetched.get(key).cloned())
        {
            return Ok(known);
        }
        let stored = self.db.get(family, key)?.map(RawValue::from_vec);
        // An expiring row is as a rule asked for once, and then written.
        if family == Family::State {
            unwritten.bytes += stored.as_ref().map_or(0, RawValue::len);
            unwritten.fetched.insert(key.into(), stored.clone());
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

    pub(crate) fn commit(&self, changes: &Changes) -> Result<()> {
        self.db.healthy()?;
        let mut unwritten = self.unwritten.lock();
        unwritten.bytes += unwritten.changes.record_all(changes);
        unwritten.since.get_or_insert_with(Instant::now);
        if unwritten.is_due() { self.write_out(&mut unwritten) } else { Ok(()) }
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

    fn write_out(&self, unwritten: &mut Unwritten) -> Result<()> {
        if unwritten.since.is_some() {
            self.log.write_queued()?;
            self.log.journal.turn().write_state(|batch| unwritten.changes.fill(batch))?;
        }
        *unwritten = Unwritten::default();
        Ok(())
    }
}

//! Committed changes that RocksDB has yet to get.
//!
//! The log can replay the state, so its rows may wait in memory. There a queue's end is written once for
//! hundreds of sends, and a lease that is soon acknowledged is never written at all. Invariants:
//! - They go out whole, in one batch, behind every entry appended so far. So RocksDB always has the state as of
//!   some commit, and no row survives a crash that its entry did not.
//! - Only transactions look in here. Whatever else reads or relies on the state has them written first.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{
    Changes, Result, Store,
    db::Family,
    table::{RawKey, RawValue},
};

/// Apply pauses while they are written, for a few milliseconds at this size.
const MAX_ROWS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;
/// Bounds what a start after a crash has to replay.
const MAX_AGE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Unwritten {
    pub(crate) changes: Changes,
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

impl Store {
    /// A row as last committed.
    pub(crate) fn committed_row(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        let (db, mut unwritten) = (&self.db, self.unwritten.lock());
        if let Some(known) =
            unwritten.changes.get(family, key).or_else(|| unwritten.fetched.get(key).cloned())
        {
            return Ok(known);
        }
        let stored = db.check(db.rocks.get_cf(db.family(family), key))?.map(RawValue::from_vec);
        // An expiring row is as a rule asked for once, and then written.
        if family == Family::State {
            unwritten.bytes += stored.as_ref().map_or(0, RawValue::len);
            unwritten.fetched.insert(key.into(), stored.clone());
        }
        Ok(stored)
    }

    pub(crate) fn commit(&self, changes: &Changes) -> Result<()> {
        self.db.healthy()?;
        let mut unwritten = self.unwritten.lock();
        unwritten.bytes += unwritten.changes.record_all(changes);
        unwritten.since.get_or_insert_with(Instant::now);
        if unwritten.is_due() { self.write_out(&mut unwritten) } else { Ok(()) }
    }

    /// Gives RocksDB all that is committed. Does not fsync.
    pub(crate) fn write_state(&self) -> Result<()> {
        self.write_out(&mut self.unwritten.lock())
    }

    /// Makes all that is appended or committed durable.
    pub(crate) fn sync_state(&self) -> Result<()> {
        self.write_state()?;
        self.log.sync()
    }

    fn write_out(&self, unwritten: &mut Unwritten) -> Result<()> {
        if unwritten.since.is_some() {
            self.log.write_queued()?;
            self.log.journal.turn().write_state(unwritten.changes.to_batch(&self.db))?;
        }
        *unwritten = Unwritten::default();
        Ok(())
    }
}

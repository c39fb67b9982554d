//! Builds the tables that format 1 did not keep. It runs within the first entry of format 2, so every replica
//! builds them from the same state, and a kill leaves either all of them or none.

use std::ops::Bound;

use holdfast_storage::{Read, Result};

use super::{Apply, ROWS_AT_ONCE};
use crate::{
    rules::FORMAT,
    run_clock::RunClock,
    tables::{Clock, Halves, Ledgers, Offsets, Subscriptions, TimerRow, Timers},
};

impl Apply<'_, '_> {
    pub(super) fn upgrade(&mut self, previous_time_ms: u64) -> Result<()> {
        (self.totals.format, self.totals.upgraded_ms) = (FORMAT, previous_time_ms);
        // Nobody can tell how much of the time since the last entry the cluster ran.
        self.txn.put::<Clock>(&(), &RunClock::unbroken(previous_time_ms).advanced(0, self.now_ms));
        for ((group, topic), subscription) in self.txn.scan::<Subscriptions>(.., usize::MAX)? {
            self.make_contact(&group, &subscription.topic)?;
            if let Some(mut ledger) = self.txn.get::<Ledgers>(&subscription.ledger)? {
                ledger.subscription = subscription.id;
                self.txn.put::<Ledgers>(&subscription.ledger, &ledger);
            }
            for (key, row) in self.txn.scan_prefix::<Offsets>(&subscription.id, usize::MAX)? {
                let queue = self.queue(topic, key.1)?;
                if row.offset > queue.max {
                    let row = row.moved_to(queue.min).overshot(row.offset, queue.max);
                    self.txn.put::<Offsets>(&key, &row);
                }
            }
        }
        for (locator, half) in self.txn.scan::<Halves>(.., usize::MAX)? {
            self.put_half(locator, &half);
            self.count_pending(half.pending, |counts| counts.add_half(half.pending.bytes))?;
        }
        let mut from = Bound::Unbounded;
        loop {
            let timers = self.txn.scan::<Timers>((from, Bound::Unbounded), ROWS_AT_ONCE)?;
            let Some((last, _)) = timers.last() else { return Ok(()) };
            from = Bound::Excluded(*last);
            for (_, TimerRow { pending, .. }) in timers {
                self.count_pending(pending, |counts| counts.add_delayed(pending.bytes))?;
            }
        }
    }
}

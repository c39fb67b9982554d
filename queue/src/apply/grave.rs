//! Clears away what deleted things leave behind, a bounded number of rows at a time.

use holdfast_model::{Locator, Offset, QueueId};
use holdfast_storage::{Read, Table};

use super::{Applied, Apply, ROWS_AT_ONCE};
use crate::{
    command::Reply,
    tables::{
        Blocked, Chains, Convoys, Grave, Graves, Halves, Held, Leases, Runs, TimerRow, Timers,
    },
};

impl Apply<'_, '_> {
    pub(super) fn bury(&mut self, grave: Grave) -> u64 {
        let id = self.next_id();
        self.txn.put::<Graves>(&id, &grave);
        id
    }

    pub(super) fn clear_grave(&mut self, id: u64) -> Applied {
        let Some(grave) = self.txn.get::<Graves>(&id)? else { return Ok(Reply::Done) };
        let rest = match grave {
            Grave::Runs(topic, queue, end) => self
                .clear::<Runs>(
                    (topic, queue, end),
                    (topic, QueueId(u32::MAX), Offset(0)),
                    |apply, key, run| {
                        apply.txn.delete::<Runs>(key);
                        apply.free_bytes(run.owner, run.bytes)?;
                        Ok(apply.txn.unpin(run.entry)?)
                    },
                )?
                .map(|(topic, queue, end)| Grave::Runs(topic, queue, end)),
            Grave::Timers(topic, due_ms, locator, purged_by) => {
                let end = |apply: &mut Self, key: &(u64, Locator), timer: TimerRow| {
                    let is_later = purged_by > 0 && key.1.entry() > purged_by;
                    if timer.pending.topic == topic && !is_later {
                        apply.end_timer(*key, timer, false)?;
                    }
                    Ok(())
                };
                let rest =
                    self.clear::<Timers>((due_ms, locator), (u64::MAX, Locator::LAST), end)?;
                self.totals.timer_purges.retain(|it| rest.is_some() || *it != (topic, purged_by));
                rest.map(|(due_ms, locator)| Grave::Timers(topic, due_ms, locator, purged_by))
            }
            Grave::Halves(topic, locator) => self
                .clear::<Halves>(locator, Locator::LAST, |apply, locator, half| {
                    if half.pending.topic == topic {
                        apply.end_half(*locator, &half, false)
                    } else {
                        Ok(())
                    }
                })?
                .map(|locator| Grave::Halves(topic, locator)),
            Grave::Leases(ledger, lease) => self
                .clear::<Leases>((ledger, lease), (ledger, u64::MAX), |apply, key, lease| {
                    apply.txn.delete::<Leases>(key);
                    apply.totals.leases -= 1;
                    if let Some(order_key) = lease.message.key {
                        apply.txn.delete::<Chains>(&(ledger, order_key));
                        apply.txn.delete::<Convoys>(&(ledger, order_key));
                    }
                    Ok(apply.txn.unpin(lease.message.locator.entry())?)
                })?
                .map(|(ledger, lease)| Grave::Leases(ledger, lease)),
            Grave::Blocked(ledger, key, place) => self
                .clear::<Blocked>(
                    (ledger, key, place),
                    (ledger, u64::MAX, u64::MAX),
                    |apply, key, blocked| {
                        apply.txn.delete::<Blocked>(key);
                        Ok(apply.txn.unpin(blocked.message.locator.entry())?)
                    },
                )?
                .map(|(ledger, key, place)| Grave::Blocked(ledger, key, place)),
            Grave::Purged(topic, queue, end) => {
                (!self.cut_until(topic, queue, end, &mut { ROWS_AT_ONCE })?).then_some(grave)
            }
            Grave::Held(topic, source, key) => self
                .clear::<Held>((topic, source, key), (topic, u64::MAX, u64::MAX), Self::let_go)?
                .map(|(topic, source, key)| Grave::Held(topic, source, key)),
            Grave::PurgedLeases(_, ledger, before_ms) => {
                self.purge_leases(ledger, before_ms)?;
                None
            }
        };
        match rest {
            Some(rest) => self.txn.put::<Graves>(&id, &rest),
            None => self.txn.delete::<Graves>(&id),
        }
        // Other graves may be waiting.
        Ok(Reply::Unfinished)
    }

    /// Shows `clear` the first rows of `from..=to`, and returns the key to go on from.
    fn clear<T: Table>(
        &mut self,
        from: T::Key,
        to: T::Key,
        mut clear: impl FnMut(&mut Self, &T::Key, T::Value) -> Applied<()>,
    ) -> Applied<Option<T::Key>> {
        let mut rows = self.txn.scan::<T>(from..=to, ROWS_AT_ONCE + 1)?.into_iter();
        rows.by_ref().take(ROWS_AT_ONCE).try_for_each(|(key, value)| clear(self, &key, value))?;
        Ok(rows.next().map(|(key, _)| key))
    }
}

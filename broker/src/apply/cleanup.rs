//! Deleting in bulk, a bounded number of rows at a time: retention, and what deleted things leave behind.

use std::collections::BTreeSet;

use holdfast_storage::{Read, Table};

use super::{Applied, Apply};
use crate::{
    Locator, Offset, QueueId, TopicName,
    command::Reply,
    read::runs_from,
    tables::{
        Blocked, Chains, Grave, Graves, Halves, Leases, Queues, Runs, Timers, TopicRow, Topics,
    },
};

const ROWS_AT_ONCE: usize = 1024;

impl Apply<'_, '_> {
    pub(super) fn trim(&mut self, topics: &[TopicName]) -> Applied {
        let mut budget = ROWS_AT_ONCE;
        for name in topics {
            if let Some(topic) = self.txn.get::<Topics>(name)? {
                self.trim_topic(topic, &mut budget)?;
            }
        }
        Ok(if budget == 0 { Reply::Unfinished } else { Reply::Done })
    }

    /// Takes the topic's oldest messages, whichever queue they are in, until it is within its retention.
    fn trim_topic(&mut self, topic: TopicRow, budget: &mut usize) -> Applied<()> {
        let queues = self.txn.scan_prefix::<Queues>(&topic.id, usize::MAX)?;
        let mut bytes: u64 = queues.iter().map(|(_, row)| row.bytes).sum();
        let mut by_age: BTreeSet<_> =
            queues.iter().filter_map(|((_, queue), row)| Some((row.oldest_ms?, *queue))).collect();
        while *budget > 0
            && let Some((oldest_ms, queue)) = by_age.pop_first()
            && topic.is_over_retention(oldest_ms, bytes, self.now_ms)
        {
            *budget -= 1;
            let wanted = if topic.is_too_old(oldest_ms, self.now_ms) {
                u64::MAX
            } else {
                topic.excess_bytes(bytes)
            };
            let (freed, oldest_ms) = self.trim_first_run(topic, queue, wanted)?;
            bytes -= freed;
            by_age.extend(oldest_ms.map(|oldest_ms| (oldest_ms, queue)));
        }
        Ok(())
    }

    /// Frees about `wanted` bytes, up to one run. Returns the bytes freed and the queue's new oldest time.
    fn trim_first_run(
        &mut self,
        topic: TopicRow,
        queue: QueueId,
        wanted: u64,
    ) -> Applied<(u64, Option<u64>)> {
        let mut row = self.queue(topic.id, queue)?;
        let mut runs = runs_from(self.txn, topic.id, queue, row.min, 2)?.into_iter();
        let missing =
            || holdfast_storage::Error::Bug("a queue that is not empty has no run".into());
        let (end, mut run) = runs.next().ok_or_else(missing)?;
        let messages =
            usize::try_from(wanted.div_ceil(run.mean_bytes().max(1))).unwrap_or(usize::MAX);
        let freed = if messages < run.slots.len() {
            let freed = run.mean_bytes() * messages as u64;
            run.slots.drain(..messages);
            run.bytes -= freed;
            row.min = run.start(end);
            self.txn.put::<Runs>(&(topic.id, queue, end), &run);
            freed
        } else {
            (row.min, row.oldest_ms) = (end, runs.next().map(|(_, next)| next.stored_ms));
            self.txn.delete::<Runs>(&(topic.id, queue, end));
            self.txn.unpin(run.entry)?;
            run.bytes
        };
        row.bytes -= freed;
        self.txn.put::<Queues>(&(topic.id, queue), &row);
        Ok((freed, row.oldest_ms))
    }

    pub(super) fn bury(&mut self, grave: Grave) {
        let id = self.next_id();
        self.txn.put::<Graves>(&id, &grave);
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
                        Ok(apply.txn.unpin(run.entry)?)
                    },
                )?
                .map(|(topic, queue, end)| Grave::Runs(topic, queue, end)),
            Grave::Timers(topic, due_ms, locator) => self
                .clear::<Timers>(
                    (due_ms, locator),
                    (u64::MAX, Locator::LAST),
                    |apply, key, pending| {
                        if pending.topic == topic {
                            apply.txn.delete::<Timers>(key);
                            apply.txn.unpin(key.1.entry())?;
                        }
                        Ok(())
                    },
                )?
                .map(|(due_ms, locator)| Grave::Timers(topic, due_ms, locator)),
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
                    lease
                        .message
                        .key
                        .inspect(|order_key| apply.txn.delete::<Chains>(&(ledger, *order_key)));
                    Ok(apply.txn.unpin(lease.message.locator.entry())?)
                })?
                .map(|(ledger, lease)| Grave::Leases(ledger, lease)),
            Grave::Blocked(ledger, key, place) => self
                .clear::<Blocked>(
                    (ledger, key, place),
                    (ledger, u64::MAX, u64::MAX),
                    |apply, key, message| {
                        apply.txn.delete::<Blocked>(key);
                        Ok(apply.txn.unpin(message.locator.entry())?)
                    },
                )?
                .map(|(ledger, key, place)| Grave::Blocked(ledger, key, place)),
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

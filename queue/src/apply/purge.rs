//! Deletes a topic's messages, read or not, and keeps the topic. What is too much for one entry is buried.

use holdfast_model::{LedgerId, Locator, Offset, Purged, QueueId, TopicId, TopicName};
use holdfast_storage::Read;

use super::{Applied, Apply, ROWS_AT_ONCE, mirror::check_unmirrored};
use crate::{
    command::{Purge, Reply},
    missing::no_such_topic,
    read::home_of,
    retention::{Cutter, Limits},
    tables::{
        Grave, Graves, Halves, Ledgers, PendingCounts, Placed, Placement, Queues, Subscriptions,
        Timers, TopicRow, Topics,
    },
};

impl Apply<'_, '_> {
    pub(super) fn purge(&mut self, Purge { topic: name, id, before, unacked }: Purge) -> Applied {
        let topic = self.txn.get::<Topics>(&name)?.filter(|topic| topic.id == id);
        let topic = topic.ok_or_else(|| no_such_topic(&name))?;
        check_unmirrored(&name, topic)?;
        self.txn.put::<Topics>(&name, &TopicRow { purged_by: self.index, ..topic });
        let (mut purged, mut budget) = (Purged::default(), ROWS_AT_ONCE);
        for ((_, queue), row) in self.txn.scan_prefix::<Queues>(&id, usize::MAX)? {
            let end = before.as_ref().map_or(row.max, |(_, ends)| {
                ends.get(queue.0 as usize).copied().unwrap_or_default().min(row.max)
            });
            purged.messages += end.since(row.min) as u64;
            if !self.cut_until(id, queue, end, &mut budget)? {
                self.bury(Grave::Purged(id, queue, end));
            }
        }
        let before_ms = before.map(|(time_ms, _)| time_ms);
        purged.unacked = self.purge_ledgers((&name, id), before_ms)?.unwrap_or(unacked);
        if before_ms.is_none()
            && let Some((pending, next_ms)) =
                self.txn.get::<PendingCounts>(&id)?.zip(self.totals.next_timer_ms)
        {
            purged.delayed = pending.delayed;
            self.totals.timer_purges.push((id, self.index));
            let grave = self.bury(Grave::Timers(id, next_ms, Locator::default(), self.index));
            self.clear_grave(grave)?;
        }
        Ok(Reply::Purged(purged))
    }

    /// Returns how many messages the topic's groups lose, if that is known yet.
    fn purge_ledgers(
        &mut self,
        (name, topic): (&TopicName, TopicId),
        before_ms: Option<u64>,
    ) -> Applied<Option<u64>> {
        let (mut budget, mut forgotten, mut is_known) = (ROWS_AT_ONCE as u64, 0, true);
        for group in self.audience(name)? {
            let key = (group, topic);
            let Some(mut subscription) = self.txn.get::<Subscriptions>(&key)? else { continue };
            let ledger = subscription.ledger;
            let rows = self.txn.get::<Ledgers>(&ledger)?.map_or(0, |it| it.open + it.blocked);
            if rows <= budget {
                budget -= rows;
                forgotten += self.purge_leases(ledger, before_ms.unwrap_or(u64::MAX))?;
            } else if let Some(before_ms) = before_ms {
                // Not what is stored from now on, whatever time was asked for.
                self.bury(Grave::PurgedLeases(topic, ledger, before_ms.min(self.now_ms)));
                is_known = false;
            } else {
                self.renew_ledger(&mut subscription, &key.0, topic)?;
                self.txn.put::<Subscriptions>(&key, &subscription);
                forgotten += rows;
            }
        }
        Ok(is_known.then_some(forgotten))
    }

    pub(super) fn purge_leases(&mut self, ledger: LedgerId, before_ms: u64) -> Applied<u64> {
        self.forget_leases(ledger, &|it| it.message.stored_ms < before_ms)
    }

    /// Whether a purge has taken a message, or is about to.
    pub(super) fn is_purged(&self, topic: TopicRow, placement: Placement) -> Applied<bool> {
        let Placement { locator, queue, state } = placement;
        if locator.entry() > topic.purged_by {
            return Ok(false);
        }
        let offset = match state {
            Placed::Queued(offset) => offset,
            Placed::DueAt(due_ms) if self.txn.get::<Timers>(&(due_ms, locator))?.is_some() => {
                return Ok(self.totals.has_purged_timer(topic.id, locator));
            }
            Placed::Half if self.txn.get::<Halves>(&locator)?.is_some() => return Ok(false),
            Placed::DueAt(_) | Placed::Half => match home_of(self.txn, topic.id, locator)? {
                Some((_, offset, _)) => offset,
                None => return Ok(true),
            },
        };
        let takes_it = |(_, grave): &(u64, Grave)| match *grave {
            Grave::Purged(of, from, end) => (of, from) == (topic.id, queue) && offset < end,
            _ => false,
        };
        Ok(offset < self.queue(topic.id, queue)?.min
            || self.txn.scan::<Graves>(.., usize::MAX)?.iter().any(takes_it))
    }

    /// Returns whether the queue has nothing left before `end`.
    pub(super) fn cut_until(
        &mut self,
        topic: TopicId,
        queue: QueueId,
        end: Offset,
        budget: &mut usize,
    ) -> Applied<bool> {
        // Its topic may have been deleted since.
        let Some(row) = self.txn.get::<Queues>(&(topic, queue))? else { return Ok(true) };
        let cutter = Cutter::new(topic, vec![(queue, row)], Limits::NONE_KEPT, |_| end, 64);
        let taken = self.carry_out(topic, cutter, budget)?;
        Ok(taken.last().map_or(row.min, |(_, offsets)| offsets.end) >= end)
    }
}

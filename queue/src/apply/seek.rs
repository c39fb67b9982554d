//! Moving a group. What it had taken from the queues that move, and not finished, is forgotten: from the new
//! offsets on it comes again, once. A message that its queue no longer has is kept, since no seek could bring it back.

use holdfast_model::{LedgerId, Move, Offset, QueueId, Sought, TopicId};
use holdfast_storage::Read;

use super::{Applied, Apply, lease::Ledger};
use crate::{
    command::{Consumption, Reply},
    tables::{
        Action, Assignments, Blocked, Chains, Leases, OffsetRow, Offsets, SubscriptionRow,
        Subscriptions, Topics,
    },
    trace::Trail,
    unacked::{Moving, Unacked},
};

type Forgets<'a> = dyn Fn(Unacked) -> bool + 'a;

impl Apply<'_, '_> {
    pub(super) fn seek(
        &mut self,
        of: &Consumption,
        targets: Vec<(QueueId, Offset)>,
        every_queue: bool,
    ) -> Applied {
        let queues = targets.iter().map(|(queue, _)| *queue);
        let topic = self.topic_with_queues(&of.topic, queues.clone())?;
        let mut subscription = self.placed_subscription(of, topic.id)?;
        let queues = queues.map(|queue| Ok((queue, self.queue(topic.id, queue)?)));
        let moving = Moving { queues: queues.collect::<Applied<_>>()?, every_queue };
        let (mut forgotten, mut kept) = (0, 0);
        if self.rules.seeks_clear_their_queues {
            (forgotten, kept) = moving.count(self.txn, subscription.ledger)?;
        }
        if every_queue && kept == 0 {
            self.renew_ledger(&mut subscription, &of.group, topic.id)?;
        } else if self.rules.seeks_clear_their_queues {
            self.forget_leases(subscription.ledger, &|unacked| moving.forgets(unacked))?;
        }
        let moves = self.move_group(of, topic.id, &subscription, targets)?;
        Ok(Reply::Sought(Sought { moves, forgotten, kept }))
    }

    /// Stores offsets so that running consumers follow.
    pub(super) fn move_group(
        &mut self,
        of: &Consumption,
        topic: TopicId,
        subscription: &SubscriptionRow,
        targets: Vec<(QueueId, Offset)>,
    ) -> Applied<Vec<Move>> {
        self.txn.put::<Subscriptions>(&(of.group.clone(), topic), subscription);
        let (generation, mut assignment) =
            (self.next_id(), self.txn.get::<Assignments>(&subscription.id)?);
        let mut moves = Vec::new();
        for (queue, offset) in targets {
            let offset = self.within_queue(topic, queue, offset)?;
            let before =
                self.txn.get::<Offsets>(&(subscription.id, queue))?.map(|stored| stored.offset);
            self.txn.put::<Offsets>(
                &(subscription.id, queue),
                &OffsetRow { offset, generation, unseen_seek: true, ..OffsetRow::default() },
            );
            if let Some((_, assigned)) =
                assignment.as_mut().and_then(|row| row.queues.get_mut(queue.0 as usize))
            {
                *assigned = generation;
            }
            let (trail, from) =
                (Trail::new(subscription.id, topic, queue), before.unwrap_or_default());
            self.note_range(trail, from..offset, Action::Jumped, 0);
            self.note_range(trail, offset..from, Action::Rewound, 0);
            moves.push(Move { queue, before, after: offset });
        }
        if let Some(mut assignment) = assignment {
            assignment.version = generation;
            self.txn.put::<Assignments>(&subscription.id, &assignment);
        }
        Ok(moves)
    }

    /// Returns how many it forgot.
    pub(super) fn forget_leases(&mut self, id: LedgerId, forgets: &Forgets<'_>) -> Applied<u64> {
        let Some(mut ledger) = self.ledger(id)? else { return Ok(0) };
        let before = ledger.row.open + ledger.row.blocked;
        // The blocked go first, or one of them would be leased in the place of the one before it.
        for ((_, key), _) in self.txn.scan_prefix::<Chains>(&id, usize::MAX)? {
            self.thin_chain(&mut ledger, key, forgets)?;
        }
        for ((_, number), lease) in self.txn.scan_prefix::<Leases>(&id, usize::MAX)? {
            if forgets(lease.unacked()) {
                self.finish(&mut ledger, number, &lease)?;
            }
        }
        ledger.row.jammed.clear();
        self.save_ledger(&ledger);
        Ok(before - ledger.row.open - ledger.row.blocked)
    }

    /// Drops what is forgotten from behind an order key, and closes the gaps.
    pub(super) fn thin_chain(
        &mut self,
        ledger: &mut Ledger,
        key: u64,
        forgets: &Forgets<'_>,
    ) -> Applied<()> {
        let blocked = self.txn.scan_prefix::<Blocked>(&(ledger.id, key), usize::MAX)?;
        if !blocked.iter().any(|(_, row)| forgets(row.unacked())) {
            return Ok(());
        }
        let ((_, _, first), _) = blocked[0];
        let mut kept = first..first;
        for (place, row) in &blocked {
            self.txn.delete::<Blocked>(place);
            if forgets(row.unacked()) {
                self.txn.unpin(row.message.locator.entry())?;
                ledger.row.blocked -= 1;
            } else {
                self.txn.put::<Blocked>(&(ledger.id, key, kept.end), row);
                kept.end += 1;
            }
        }
        self.txn.put::<Chains>(&(ledger.id, key), &kept);
        Ok(())
    }

    pub(super) fn saw_seek(&mut self, of: &Consumption, queue: QueueId, offset: Offset) -> Applied {
        if let Some(topic) = self.txn.get::<Topics>(&of.topic)?
            && let Some(subscription) =
                self.txn.get::<Subscriptions>(&(of.group.clone(), topic.id))?
            && let Some(stored) = self.txn.get::<Offsets>(&(subscription.id, queue))?
            && (stored.offset == offset || !stored.unseen_seek && !stored.doubts(offset))
        {
            self.txn.put::<Offsets>(
                &(subscription.id, queue),
                &OffsetRow { trusted_end: None, ..stored.moved_to(stored.offset) },
            );
        }
        Ok(Reply::Done)
    }
}

//! Has a group give up one message, at an operator's wish.

use holdfast_model::{Code, Error};
use holdfast_storage::Read;

use super::{Applied, Apply, steps::Cause};
use crate::{
    command::{Reply, Skip, Whereabouts},
    tables::{Action, Blocked, Leasable, Leases, Offsets, Subscriptions, Timers},
    trace::Trail,
    unacked::Unacked,
};

fn has_moved_on() -> Error {
    Code::Conflict.because("the message has moved on meanwhile: look at it again")
}

impl Apply<'_, '_> {
    pub(super) fn skip(&mut self, skip: &Skip) -> Applied {
        let Skip { of, queue, offset, found, .. } = skip;
        let topic = self.topic(&of.topic)?.id;
        let subscription = self.txn.get::<Subscriptions>(&(of.group.clone(), topic))?;
        let subscription = subscription.ok_or_else(has_moved_on)?;
        let mut ledger = self.ledger_of(of, topic)?;
        let trail = ledger.trail(*queue);
        let is_it = |it: &Leasable| (it.queue, it.offset) == (*queue, *offset);
        let queued = self.messages(topic, *queue, *offset, 1)?.pop();
        let queued = queued.map(|message| Unacked { message, is_stray: false });
        match *found {
            Whereabouts::Leased(number) => {
                let lease = self.txn.get::<Leases>(&(ledger.id, number))?;
                let lease = lease.filter(|it| is_it(&it.message)).ok_or_else(has_moved_on)?;
                self.give_up(skip, trail, lease.unacked(), lease.attempts)?;
                self.finish(&mut ledger, number, &lease)?;
            }
            Whereabouts::Blocked(key) => {
                let chain = self.txn.scan_prefix::<Blocked>(&(ledger.id, key), usize::MAX)?;
                let row = chain.into_iter().find(|(_, row)| is_it(&row.message) && !row.is_stray);
                self.give_up(skip, trail, row.ok_or_else(has_moved_on)?.1.unacked(), 0)?;
                self.thin_chain(&mut ledger, key, &|it| is_it(&it.message) && !it.is_stray)?;
                ledger.row.jammed.clear();
            }
            Whereabouts::Next => {
                let place =
                    self.txn.get::<Offsets>(&(subscription.id, *queue))?.unwrap_or_default();
                let is_next = place.offset.max(self.queue(topic, *queue)?.min) == *offset;
                self.give_up(skip, trail, queued.filter(|_| is_next).ok_or_else(has_moved_on)?, 0)?;
                self.move_group(of, topic, &subscription, vec![(*queue, offset.plus(1))])?;
            }
            Whereabouts::Copy(handle, attempts) => {
                let queued = queued.ok_or_else(has_moved_on)?;
                let key = (handle.due_ms, handle.locator);
                let timer = self.txn.get::<Timers>(&key)?.ok_or_else(has_moved_on)?;
                self.end_timer(key, timer, false)?;
                self.give_up(skip, trail, queued, attempts)?;
            }
        }
        self.save_ledger(&ledger);
        Ok(Reply::Done)
    }

    fn give_up(&mut self, skip: &Skip, trail: Trail, it: Unacked, attempts: u32) -> Applied<()> {
        if skip.dead_letter {
            let cause = Cause::Operator { returns_as_copy: skip.returns_as_copy };
            return self.append_dead_letter((&skip.of.group, trail), it, attempts, cause);
        }
        if !it.is_stray {
            self.note_one(trail, skip.offset, Action::Skipped, attempts);
        }
        Ok(())
    }
}

//! Ending leases: acks and retries.

use holdfast_model::{
    Code, GroupName, LedgerId, Offset, QueueId, Receipt, Settlement, TopicId, limits::millis,
};
use holdfast_storage::{Expiring, Read};

use super::{Applied, Apply, lease::Ledger, reply, steps::Cause};
use crate::{
    command::{Consumption, Reply},
    tables::{Action, Handovers, Holder, LeaseRow, Leases, NO_TOPIC},
    unacked::Unacked,
};

impl Apply<'_, '_> {
    pub(super) fn settle(
        &mut self,
        group: &GroupName,
        receipts: Vec<Receipt>,
        settlement: Settlement,
    ) -> Applied {
        let mut results = Vec::with_capacity(receipts.len());
        for receipts in receipts.chunk_by(|one, next| one.ledger == next.ledger) {
            let (mut ledger, mut changed) = (self.ledger(receipts[0].ledger)?, false);
            for receipt in receipts {
                let settled = reply(self.settle_one(ledger.as_mut(), group, *receipt, settlement))?;
                changed |= matches!(settled, Ok(true));
                results.push(settled.map(drop));
            }
            if let Some(ledger) = ledger.filter(|_| changed) {
                self.save_ledger(&ledger);
            }
        }
        Ok(Reply::Settled(results))
    }

    /// Returns whether it changed a lease, which a repeat does not.
    fn settle_one(
        &mut self,
        ledger: Option<&mut Ledger>,
        group: &GroupName,
        receipt: Receipt,
        settlement: Settlement,
    ) -> Applied<bool> {
        let stale = |why: &str| {
            Err(Code::StaleReceipt.because(format_args!("the receipt is stale: {why}")).into())
        };
        let Some(ledger) = ledger else {
            return stale("the group was moved or deleted, or the topic deleted");
        };
        if ledger.row.group != *group || receipt.lease >= ledger.row.next_lease {
            return Err(Code::InvalidReceipt
                .because(format_args!("the receipt is not one of group {group}"))
                .into());
        }
        let key = (ledger.id, receipt.lease);
        let lease = self.txn.get::<Leases>(&key)?;
        match (lease, lease.and_then(|lease| lease.holder), settlement) {
            (Some(lease), ..) if lease.deliveries != receipt.delivery => {
                return stale("the message was delivered again");
            }
            (Some(lease), _, Settlement::Ack) => {
                self.note_lease(ledger, &lease, Action::Acked);
                self.finish(ledger, receipt.lease, &lease)?;
            }
            (Some(lease), _, Settlement::DeadLetter) => {
                self.dead_letter(ledger, receipt.lease, &lease, Cause::Failed)?
            }
            (Some(lease), Some(_), Settlement::Nack(_))
                if lease.attempts >= ledger.settings.max_attempts =>
            {
                self.dead_letter(ledger, receipt.lease, &lease, Cause::Failed)?;
            }
            (Some(lease), Some(_), Settlement::Nack(delay)) => {
                let visible_ms = self.after(
                    delay.map_or_else(|| ledger.settings.delay_after_ms(lease.attempts), millis),
                );
                self.txn.put::<Leases>(&key, &LeaseRow { visible_ms, holder: None, ..lease });
                self.note_lease(ledger, &lease, Action::Failed);
            }
            (Some(lease), Some(_), Settlement::Release(delay)) => {
                let (attempts, visible_ms) = (lease.attempts - 1, self.after(millis(delay)));
                self.txn
                    .put::<Leases>(&key, &LeaseRow { attempts, visible_ms, holder: None, ..lease });
                self.note_lease(ledger, &lease, Action::Released);
            }
            (Some(lease), Some(holder), Settlement::Extend(duration)) => {
                // A consumer whose leases are renewed for it asks for this only to fail a message.
                if holder.renewable || !self.error(None).is_empty() {
                    self.note_lease(ledger, &lease, Action::Failed);
                }
                let holder = Some(Holder { renewable: false, request: None, ..holder });
                self.txn.put::<Leases>(
                    &key,
                    &LeaseRow { visible_ms: self.after(millis(duration)), holder, ..lease },
                );
            }
            (_, _, Settlement::Extend(_)) => return stale("the lease has ended"),
            (None, ..) | (_, None, Settlement::Nack(_) | Settlement::Release(_)) => {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn renew(&mut self, receipts: Vec<Receipt>, lease_ms: u64) -> Applied {
        let mut renewed = Vec::new();
        for receipt @ Receipt { ledger, lease: number, delivery } in receipts {
            if let Some(lease) = self.txn.get::<Leases>(&(ledger, number))?
                && lease.deliveries == delivery
                && lease.holder.is_some_and(|holder| holder.renewable)
            {
                self.txn.put::<Leases>(
                    &(ledger, number),
                    &LeaseRow { visible_ms: self.after(lease_ms), ..lease },
                );
                renewed.push(receipt);
            }
        }
        Ok(Reply::Renewed(renewed))
    }

    pub(super) fn expire_leases(&mut self, leases: Vec<(LedgerId, u64)>) -> Applied {
        let mut reply = Reply::Done;
        for (id, number) in leases {
            if let Some(mut ledger) = self.ledger(id)?
                && let Some(lease) = self.txn.get::<Leases>(&(id, number))?
                && lease.visible_ms <= self.now_ms
                && lease.holder.is_some_and(|holder| holder.last_attempt)
            {
                self.dead_letter(&mut ledger, number, &lease, Cause::Lapsed)?;
                self.save_ledger(&ledger);
                reply = Reply::Unfinished;
            }
        }
        Ok(reply)
    }

    pub(super) fn retry(
        &mut self,
        of: &Consumption,
        queue: QueueId,
        offset: Offset,
        attempts: u32,
    ) -> Applied {
        let topic = self.topic_with_queues(&of.topic, [queue])?.id;
        let Some(message) = self.messages(topic, queue, offset, 1)?.pop() else {
            return Err(Code::NotFound
                .because(format_args!("queue {} has no offset {}", queue.0, offset.0))
                .into());
        };
        let mut ledger = self.ledger_of(of, topic)?;
        let (trail, unacked) = (ledger.trail(queue), Unacked { message, is_stray: false });
        let handover = (NO_TOPIC, ledger.id, message.locator);
        if let Some(number) = self.remembered(self.txn.get::<Handovers>(&handover)?)
            && self.txn.get::<Leases>(&(ledger.id, number))?.is_some()
        {
            // It is among the retries already.
        } else if attempts >= ledger.settings.max_attempts {
            self.append_dead_letter((&of.group, trail), unacked, attempts, Cause::Failed)?;
        } else {
            self.check_room_for_lease(&ledger)?;
            if self.rules.tracks_letters {
                let number = Expiring { written_ms: self.now_ms, value: ledger.row.next_lease };
                self.txn.put::<Handovers>(&handover, &number);
            }
            let visible_ms = self.after(ledger.settings.delay_after_ms(attempts));
            self.take(&mut ledger, unacked, attempts, visible_ms)?;
            self.note_one(trail, offset, Action::Failed, attempts);
            self.save_ledger(&ledger);
        }
        Ok(Reply::Done)
    }

    pub(super) fn ledger_of(&mut self, of: &Consumption, topic: TopicId) -> Applied<Ledger> {
        let id = self.subscription(of, topic)?.ledger;
        Ok(self
            .ledger(id)?
            .ok_or_else(|| holdfast_storage::Error::Bug("a subscription has no ledger".into()))?)
    }

    pub(super) fn check_room_for_lease(&self, ledger: &Ledger) -> Applied<()> {
        if !self.has_room(ledger) {
            let (group, open) = (&ledger.row.group, ledger.row.open);
            let fault = format!(
                "group {group} has {open} unacked messages in the topic, which is the limit"
            );
            return Err(Code::LimitReached.because(fault).into());
        }
        Ok(())
    }
}

//! Both ends of a [crossing](crate::crossing).

use holdfast_model::{GroupName, Locator, QueueId, ShardId, TopicName};
use holdfast_storage::{Expiring, Read, Result};

use super::{Applied, Apply, ROWS_AT_ONCE};
use crate::{
    command::{Arrival, Consumption, Reply},
    crossing::{Destination, PassageRow},
    missing::no_such_topic,
    tables::{Arrivals, Crossing, Departures, FailedAs, Leasable, Passages},
    unacked::Unacked,
};

impl Apply<'_, '_> {
    pub(super) fn depart(&mut self, to: Destination, crossing: &Crossing) -> Result<()> {
        crossing.locator().map_or(Ok(()), |locator| self.txn.pin(locator.entry()))?;
        let last = self.next_id();
        let passage = self.txn.get::<Passages>(&to)?;
        let passage = passage.unwrap_or(PassageRow { first: last, delivered: last - 1, last });
        self.txn.put::<Passages>(&to, &PassageRow { last, ..passage });
        self.txn.insert::<Departures>(&(to, last), crossing);
        Ok(())
    }

    pub(super) fn note_delivered(&mut self, to: Destination, through: u64, keep: bool) -> Applied {
        let Some(mut passage) = self.txn.get::<Passages>(&to)? else { return Ok(Reply::Done) };
        passage.delivered = passage.delivered.max(through);
        if !keep && passage.first <= through {
            let keys = (to.clone(), passage.first)..=(to.clone(), through);
            for (key, crossing) in self.txn.scan::<Departures>(keys, ROWS_AT_ONCE)? {
                crossing.locator().map_or(Ok(()), |locator| self.txn.unpin(locator.entry()))?;
                self.txn.delete::<Departures>(&key);
                passage.first = key.1 + 1;
            }
        }
        match passage.first > passage.last {
            true => self.txn.delete::<Passages>(&to),
            false => self.txn.put::<Passages>(&to, &passage),
        }
        Ok(Reply::Done)
    }

    /// A refusal leaves what was taken before it.
    pub(super) fn arrive(&mut self, arrival: Arrival) -> Applied {
        let mut slots = self.next_slot..;
        self.next_slot += arrival.messages();
        let Arrival { from, to, crossings } = arrival;
        let key = (to, from);
        let taken = self.txn.get::<Arrivals>(&key)?.unwrap_or(0);
        for (ticket, crossing) in crossings {
            let slot = crossing.locator().and_then(|_| u16::try_from(slots.next()?).ok());
            if ticket > taken {
                self.take_in(&key.0, crossing, Locator::new(self.index, slot.unwrap_or(0)))?;
                self.txn.put::<Arrivals>(&key, &ticket);
            }
        }
        Ok(Reply::Done)
    }

    /// Takes in the letters that left for a topic before it was made on this very shard, so that later ones do not
    /// overtake them. Tells whether none is left. The courier's copies of them are then known for repeats.
    pub(super) fn take_in_own_letters(&mut self, to: &Destination) -> Applied<bool> {
        let Some(passage) = self.txn.get::<Passages>(to)? else { return Ok(true) };
        let key = (to.clone(), ShardId::of_index(self.index));
        let mut taken = self.txn.get::<Arrivals>(&key)?.unwrap_or(0).max(passage.delivered);
        let tickets = (to.clone(), taken + 1)..=(to.clone(), u64::MAX);
        for ((_, ticket), crossing) in self.txn.scan::<Departures>(tickets, ROWS_AT_ONCE)? {
            let Crossing::Letter { message: Leasable { locator, .. }, .. } = crossing else {
                break;
            };
            self.take_in(to, crossing, locator)?;
            self.txn.put::<Arrivals>(&key, &ticket);
            taken = ticket;
        }
        Ok(taken >= passage.last)
    }

    fn take_in(&mut self, to: &Destination, crossing: Crossing, copy: Locator) -> Applied<()> {
        match (to, crossing) {
            (_, Crossing::Event(actor, change)) => Ok(self.record(actor, change)?),
            (Destination::Queue(name, _), Crossing::Letter { message, origin, owner }) => {
                let (topic, failed) = (self.topic(name)?, message.locator);
                let group = name.failed_by().ok_or_else(|| no_such_topic(name))?;
                let letter = Leasable { locator: copy, ..message };
                if let Some(offset) =
                    self.store_letter((&group, topic), letter, failed, origin, owner)?
                {
                    let row = Expiring { written_ms: self.now_ms, value: failed };
                    self.txn.put::<FailedAs>(&(topic.id, offset), &row);
                }
                self.flush_appends();
                Ok(())
            }
            (Destination::Queue(name, _), Crossing::Replay { group, message, failed }) => {
                self.take_back(&group, name, Leasable { locator: copy, ..message }, failed)
            }
            (Destination::AuditTrail, _) => Ok(()),
        }
    }

    /// The lease is of the original if its queue still has that, so that it is known again should it fail.
    fn take_back(
        &mut self,
        group: &GroupName,
        name: &TopicName,
        copy: Leasable,
        failed: Locator,
    ) -> Applied<()> {
        let topic = self.topic(name)?.id;
        if !self.has_group(group)? {
            return Ok(());
        }
        let queued = self.messages(topic, copy.queue, copy.offset, 1)?.pop();
        let original = queued.filter(|it| it.locator == failed);
        let message = Leasable { locator: original.unwrap_or(copy).locator, ..copy };
        self.lease_letter(
            &Consumption::new(group, name),
            topic,
            Unacked { message, is_stray: original.is_none() },
        )
    }

    /// For a topic that is deleted.
    pub(super) fn forget_arrivals(&mut self, name: &TopicName) -> Result<()> {
        let key = |queue| (Destination::Queue(name.clone(), QueueId(queue)), Default::default());
        for (key, _) in self.txn.scan::<Arrivals>(key(0)..key(u32::MAX), usize::MAX)? {
            self.txn.delete::<Arrivals>(&key);
        }
        Ok(())
    }
}

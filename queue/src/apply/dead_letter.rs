//! Dead letters. A message is among a group's letters once, until that letter is replayed or dropped.

use std::ops::Range;

use holdfast_model::{Code, GroupName, Locator, Offset, QueueId, TopicId};
use holdfast_storage::{Expiring, Read, Result};

use super::{Applied, Apply, lease::Ledger, reply};
use crate::{
    command::{Consumption, DetachLetters, Reply, Requeue},
    tables::{
        Detached, Homes, Leasable, LeaseRow, Letters, Origins, Pending, Replays, Run, Runs, Topics,
    },
    unacked::Unacked,
};

const QUEUE: QueueId = QueueId(0);

impl Apply<'_, '_> {
    pub(super) fn dead_letter(
        &mut self,
        ledger: &mut Ledger,
        number: u64,
        lease: &LeaseRow,
    ) -> Applied<()> {
        self.append_dead_letter(&ledger.row.group, &lease.message)?;
        self.finish(ledger, number, lease)
    }

    /// The letter points at the same body. Its topic is created even past the limit, rather than lose it.
    pub(super) fn append_dead_letter(
        &mut self,
        group: &GroupName,
        message: &Leasable,
    ) -> Applied<()> {
        let name = group.dead_letter_topic();
        let known = self.txn.get::<Topics>(&name)?;
        if known.is_none() {
            self.charge_for_letters(group)?;
        }
        let topic = known.map_or_else(|| self.create_topic(&name, 1), Ok)?.id;
        if self.waiting_letter(topic, message.locator)?.is_none() {
            let pending = Pending { topic, queue: QUEUE, bytes: message.bytes };
            let owner = self.owner_of_letters(group)?;
            self.store_bytes(owner, message.bytes)?;
            let offset = self.append(message.locator, pending, owner, 0)?;
            if self.rules.tracks_letters {
                self.note_letter(topic, message.locator, offset);
                let origin =
                    Expiring { written_ms: self.now_ms, value: (message.queue, message.offset) };
                self.txn.put::<Origins>(&(topic, offset), &origin);
            }
            self.dead_letters += 1;
        }
        Ok(())
    }

    pub(super) fn note_letter(&mut self, topic: TopicId, failed: Locator, offset: Offset) {
        let row = Expiring { written_ms: self.now_ms, value: offset };
        self.txn.put::<Letters>(&(topic, failed), &row);
    }

    /// The letter of the message that failed with this locator, unless it has been replayed or dropped.
    pub(super) fn waiting_letter(&self, topic: TopicId, failed: Locator) -> Result<Option<Offset>> {
        // A row that some replica may have dropped is older than the topic's oldest letter.
        let first = self.waiting_letters(topic)?.start;
        let row = self.txn.get::<Letters>(&(topic, failed))?;
        Ok(row.map(|row| row.value).filter(|offset| *offset >= first))
    }

    pub(super) fn waiting_letters(&self, topic: TopicId) -> Result<Range<Offset>> {
        let (replayed, queue) = (self.txn.get::<Replays>(&topic)?, self.queue(topic, QUEUE)?);
        Ok(replayed.unwrap_or_default().max(queue.min)..queue.max)
    }

    /// Stops early at a letter that cannot be delivered. Replays nothing if another replay came first.
    pub(super) fn replay(
        &mut self,
        group: &GroupName,
        from: Offset,
        letters: Vec<Option<Requeue>>,
    ) -> Applied {
        let topic = self.topic(&group.dead_letter_topic())?.id;
        let start = self.waiting_letters(topic)?.start;
        let mut replayed = 0;
        for letter in letters.into_iter().filter(|_| start == from) {
            let Some(message) = self.messages(topic, QUEUE, from.plus(replayed), 1)?.pop() else {
                break;
            };
            match reply(
                letter.map_or(Ok(()), |origin| self.requeue(group, topic, message, origin)),
            )? {
                Ok(()) => replayed += 1,
                Err(refusal) if replayed == 0 => return Err(refusal.into()),
                Err(_) => break,
            }
        }
        self.txn.put::<Replays>(&topic, &start.plus(replayed));
        Ok(Reply::Letters(replayed))
    }

    fn requeue(
        &mut self,
        group: &GroupName,
        letters: TopicId,
        letter: Leasable,
        origin: Requeue,
    ) -> Applied<()> {
        let topic = match self.txn.get::<Topics>(&origin.topic)? {
            Some(topic) => topic,
            None if !self.rules.tracks_letters => return Ok(()),
            None => {
                let fault = format!(
                    "the next dead letter came from topic {}, which has been deleted, so it is kept: create \
                     the topic again, or drop the letter",
                    origin.topic
                );
                return Err(Code::TopicNotFound.because(fault).into());
            }
        };
        let mut ledger = self.ledger_of(&Consumption::new(group, &origin.topic), topic.id)?;
        self.check_room_for_lease(&ledger)?;
        let message =
            Leasable { queue: origin.queue, offset: origin.offset, key: origin.key, ..letter };
        let is_original = match self.messages(topic.id, origin.queue, origin.offset, 1)?.pop() {
            // A letter that has been detached has a locator of its own.
            Some(queued) => {
                queued.locator == letter.locator
                    || self.waiting_letter(letters, queued.locator)? == Some(letter.offset)
            }
            None => false,
        };
        let is_stray = !is_original && self.rules.tracks_letters;
        self.take(&mut ledger, Unacked { message, is_stray }, 0, self.now_ms)?;
        self.save_ledger(&ledger);
        Ok(())
    }

    pub(super) fn drop_letters(&mut self, group: &GroupName, until: Offset) -> Applied {
        let topic = self.topic(&group.dead_letter_topic())?.id;
        let waiting = self.waiting_letters(topic)?;
        let until = until.clamp(waiting.start, waiting.end);
        self.txn.put::<Replays>(&topic, &until);
        Ok(Reply::Letters(until.since(waiting.start)))
    }

    pub(super) fn detach_letters(&mut self, entry: u64, letters: &DetachLetters) -> Applied {
        let DetachLetters { group, topic, runs, until } = letters;
        let exists =
            self.txn.get::<Topics>(&group.dead_letter_topic())?.is_some_and(|it| it.id == *topic);
        for copied in runs {
            let first_slot = self.next_slot;
            self.next_slot += copied.end.since(copied.start);
            let key = (*topic, QUEUE, copied.end);
            // Retention may have taken the run meanwhile, or its first letters.
            let Some(run) = self.txn.get::<Runs>(&key)?.filter(|_| exists) else { continue };
            let slots =
                (first_slot..self.next_slot).skip(run.start(copied.end).since(copied.start));
            let slots =
                slots.map(|slot| u16::try_from(slot).expect("an entry's messages are limited"));
            self.txn.pin(entry)?;
            self.txn.unpin(run.entry)?;
            self.txn.put::<Runs>(&key, &Run { entry, slots: slots.collect(), ..run });
            let home = Expiring { written_ms: self.now_ms, value: () };
            self.txn.put::<Homes>(&(*topic, entry, QUEUE, copied.end), &home);
        }
        if exists && self.txn.get::<Detached>(topic)?.is_none_or(|before| before < *until) {
            self.txn.put::<Detached>(topic, until);
        }
        Ok(Reply::Done)
    }
}

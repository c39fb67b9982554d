//! Dead letters. A message is among a group's letters once, until that letter is replayed or dropped.

use std::ops::Range;

use holdfast_model::{GroupName, Locator, Offset, QueueId, TopicId, TopicName, UserId};
use holdfast_storage::{Expiring, Read, Result};

use super::{Applied, Apply, lease::Ledger, reply, steps::Cause};
use crate::{
    command::{Consumption, DetachLetters, Reply, Requeue},
    crossing::Destination,
    letters::Waiting,
    missing::no_topic_for_letter,
    read::home_of,
    tables::{
        Action, Crossing, Detached, FailedAs, Homes, Leasable, LeaseRow, Letters, NO_TOPIC,
        OriginRow, Origins, Pending, Replays, Run, Runs, TopicRow, Topics,
    },
    trace::Trail,
    unacked::Unacked,
};

const QUEUE: QueueId = QueueId(0);

impl Apply<'_, '_> {
    pub(super) fn dead_letter(
        &mut self,
        ledger: &mut Ledger,
        number: u64,
        lease: &LeaseRow,
        cause: Cause,
    ) -> Applied<()> {
        let of = (&ledger.row.group, ledger.trail(lease.message.queue));
        self.append_dead_letter(of, lease.unacked(), lease.attempts, cause)?;
        self.finish(ledger, number, lease)
    }

    /// The letter points at the same body. Its topic is created even past the limit, rather than lose it.
    pub(super) fn append_dead_letter(
        &mut self,
        (group, trail): (&GroupName, Trail),
        Unacked { message, is_stray }: Unacked,
        attempts: u32,
        cause: Cause,
    ) -> Applied<()> {
        if !is_stray {
            self.note_death(trail, message.offset, attempts, cause);
        }
        let name = group.dead_letter_topic();
        let origin = self.origin((message.queue, message.offset), attempts, cause).value;
        let owner = self.owner_of_letters(group)?;
        let (stored_here, there) =
            (self.txn.get::<Topics>(&name)?, Destination::Queue(name.clone(), QUEUE));
        let must_cross = match stored_here {
            Some(_) => !self.take_in_own_letters(&there)?,
            None => self.is_foreign(&name)?,
        };
        if must_cross {
            return Ok(self.depart(there, &Crossing::Letter { message, origin, owner })?);
        }
        let topic = match stored_here {
            Some(topic) => topic,
            None => {
                self.charge_for_letters(group)?;
                self.create_topic(&name, TopicRow::new(NO_TOPIC, 1))?
            }
        };
        self.store_letter((group, topic), message, message.locator, origin, owner).map(drop)
    }

    /// Returns its offset, unless the message that `failed` has a letter already.
    pub(super) fn store_letter(
        &mut self,
        (group, topic): (&GroupName, TopicRow),
        Leasable { locator, bytes, .. }: Leasable,
        failed: Locator,
        origin: OriginRow,
        owner: UserId,
    ) -> Applied<Option<Offset>> {
        if topic.is_mirrored {
            self.stop_following(group)?;
        }
        if self.waiting_letter(topic.id, failed)?.is_some() {
            return Ok(None);
        }
        self.store_bytes(owner, bytes)?;
        let offset =
            self.append(locator, Pending { topic: topic.id, queue: QUEUE, bytes }, owner, 0)?;
        if self.rules.tracks_letters {
            self.note_letter(topic.id, failed, offset);
            self.txn.put::<Origins>(
                &(topic.id, offset),
                &Expiring { written_ms: self.now_ms, value: origin },
            );
        }
        self.dead_letters += 1;
        Ok(Some(offset))
    }

    pub(super) fn note_letter(&mut self, topic: TopicId, failed: Locator, offset: Offset) {
        let row = Expiring { written_ms: self.now_ms, value: offset };
        self.txn.put::<Letters>(&(topic, failed), &row);
    }

    /// The letter of the message that failed with this locator, unless it has been replayed or dropped.
    pub(super) fn waiting_letter(&self, topic: TopicId, failed: Locator) -> Result<Option<Offset>> {
        // A row that some replica may have dropped is older than the topic's oldest letter.
        let waiting = self.waiting_letters(topic)?;
        let row = self.txn.get::<Letters>(&(topic, failed))?;
        // One beyond the end has just been appended.
        Ok(row.map(|row| row.value).filter(|it| waiting.has(*it) || *it >= waiting.span().end))
    }

    pub(super) fn waiting_letters(&self, topic: TopicId) -> Result<Waiting> {
        let taken = self.txn.get::<Replays>(&topic)?.unwrap_or_default();
        Ok(Waiting::of(&taken, self.queue(topic, QUEUE)?))
    }

    /// Passes over the letters that another command took first. Stops early at one that cannot be delivered.
    pub(super) fn replay(
        &mut self,
        group: &GroupName,
        mut letters: Vec<(Offset, Option<Requeue>)>,
    ) -> Applied {
        let topic = self.topic(&group.dead_letter_topic())?.id;
        let (waiting, mut replayed) = (self.waiting_letters(topic)?, Vec::new());
        letters.retain(|(offset, _)| waiting.has(*offset));
        let all = letters.iter().map(|(offset, _)| *offset..offset.plus(1));
        waiting.clone().without(all).check_gaps()?;
        for (offset, origin) in letters {
            let Some(letter) = self.messages(topic, QUEUE, offset, 1)?.pop() else { break };
            match reply(origin.map_or(Ok(()), |origin| self.requeue(group, topic, letter, origin)))?
            {
                Ok(()) => replayed.push(offset..offset.plus(1)),
                Err(refusal) if replayed.is_empty() => return Err(refusal.into()),
                Err(_) => break,
            }
        }
        let count = replayed.len();
        self.txn.put::<Replays>(&topic, &waiting.without(replayed).row());
        Ok(Reply::Letters(count))
    }

    /// Replays nothing if another replay came first.
    pub(super) fn replay_from(
        &mut self,
        group: &GroupName,
        from: Offset,
        letters: Vec<Option<Requeue>>,
    ) -> Applied {
        let topic = self.topic(&group.dead_letter_topic())?.id;
        let is_first = self.waiting_letters(topic)?.span().start == from;
        self.replay(group, (from.0..).map(Offset).zip(letters).filter(|_| is_first).collect())
    }

    fn requeue(
        &mut self,
        group: &GroupName,
        letters: TopicId,
        letter: Leasable,
        origin: Requeue,
    ) -> Applied<()> {
        let message =
            Leasable { queue: origin.queue, offset: origin.offset, key: origin.key, ..letter };
        let topic =
            match self.txn.get::<Topics>(&origin.topic)?.filter(|it| it.part.has(origin.queue)) {
                Some(topic) => topic,
                // The proposer has seen that the topic exists.
                None if self.has_neighbours()? => {
                    let failed = self.txn.get::<FailedAs>(&(letters, letter.offset))?;
                    let failed = failed.map_or(letter.locator, |row| row.value);
                    let replay = Crossing::Replay { group: group.clone(), message, failed };
                    return Ok(
                        self.depart(Destination::Queue(origin.topic, origin.queue), &replay)?
                    );
                }
                None if !self.rules.tracks_letters => return Ok(()),
                None => return Err(no_topic_for_letter(&origin.topic).into()),
            };

        let is_original = match self.messages(topic.id, origin.queue, origin.offset, 1)?.pop() {
            // A letter that has been detached has a locator of its own.
            Some(queued) => {
                queued.locator == letter.locator
                    || self.waiting_letter(letters, queued.locator)? == Some(letter.offset)
            }
            None => false,
        };
        let is_stray = !is_original && self.rules.tracks_letters;
        self.lease_letter(
            &Consumption::new(group, &origin.topic),
            topic.id,
            Unacked { message, is_stray },
        )
    }

    pub(super) fn lease_letter(
        &mut self,
        of: &Consumption,
        topic: TopicId,
        letter: Unacked,
    ) -> Applied<()> {
        let mut ledger = self.ledger_of(of, topic)?;
        self.check_room_for_lease(&ledger)?;
        self.take(&mut ledger, letter, 0, self.now_ms)?;
        if !letter.is_stray {
            self.note_one(
                ledger.trail(letter.message.queue),
                letter.message.offset,
                Action::Replayed,
                0,
            );
        }
        self.save_ledger(&ledger);
        Ok(())
    }

    pub(super) fn drop_letters(
        &mut self,
        group: &GroupName,
        offsets: Vec<Range<Offset>>,
    ) -> Applied {
        let topic = self.topic(&group.dead_letter_topic())?.id;
        let waiting = self.waiting_letters(topic)?;
        let left = waiting.clone().without(offsets);
        left.check_gaps()?;
        self.txn.put::<Replays>(&topic, &left.row());
        Ok(Reply::Letters(waiting.count() - left.count()))
    }

    pub(super) fn detach_letters(
        &mut self,
        sent_to: Option<&TopicName>,
        letters: &DetachLetters,
    ) -> Applied {
        let (DetachLetters { group, topic, runs, until }, entry) = (letters, self.index);
        let source = sent_to.map_or(Ok(None), |name| self.txn.get::<Topics>(name))?;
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
            for letter in run.messages(copied.end, copied.start) {
                source.map_or(Ok(()), |source| self.keep_origin(*topic, source.id, letter))?;
            }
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

    /// A letter of format 1 shows where it came from only by the locator that it is about to lose.
    fn keep_origin(
        &mut self,
        topic: TopicId,
        source: TopicId,
        (letter, failed): (Offset, Locator),
    ) -> Result<()> {
        if self.txn.get::<Origins>(&(topic, letter))?.is_none()
            && let Some((queue, offset, _)) = home_of(self.txn, source, failed)?
        {
            let value = OriginRow { queue, offset, ..OriginRow::default() };
            self.txn.put::<Origins>(&(topic, letter), &Expiring { written_ms: self.now_ms, value });
            if self.waiting_letter(topic, failed)?.is_none() {
                self.note_letter(topic, failed, letter);
            }
        }
        Ok(())
    }
}

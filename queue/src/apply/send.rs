//! Storing a send. It is taken for a repeat only on a sure sign: when in doubt, it is stored.

use std::cmp::Ordering;

use holdfast_model::{
    Code, Locator, Offset, QueueId, Result, Sequence, TopicName, UserId,
    limits::{self, PRODUCER_WINDOW},
    text_hash,
};
use holdfast_storage::{Expiring, Read};

use super::{Applied, Apply, mirror::check_unmirrored};
use crate::{
    command::{Parcel, Release, Reply, Route, Send},
    missing::{check_queue, just_changed, no_such_topic},
    tables::{
        Answers, HalfRow, KeyQueues, MEMORY_MS, NO_TOPIC, Pending, PendingCounts, Placed,
        Placement, ProducerRow, Producers, TimerRow, Timers, TopicRow, Topics, Turns,
    },
};

#[derive(Debug, PartialEq)]
enum Turn {
    Next,
    Repeat,
}

/// Places a numbered request against what is known of its producer.
fn turn_of(Sequence { epoch, number, .. }: Sequence, known: Option<ProducerRow>) -> Result<Turn> {
    let next = match known.map(|known| (epoch.cmp(&known.epoch), known.next)) {
        None if number == 0 => 0,
        None => {
            return Err(
                Code::ProducerExpired.because("the producer is unknown, or was silent for an hour")
            );
        }
        Some((Ordering::Less, _)) => {
            return Err(Code::ProducerExpired.because("the producer has a later epoch"));
        }
        Some((Ordering::Equal, next)) => next,
        Some((Ordering::Greater, _)) => 0,
    };
    match next.checked_sub(number) {
        Some(0) => Ok(Turn::Next),
        Some(1..=PRODUCER_WINDOW) => Ok(Turn::Repeat),
        Some(_) => Err(Code::Conflict
            .because(format_args!("request {number} was stored too long ago to be answered"))),
        None => {
            Err(Code::SequenceGap
                .because(format_args!("request {number} came before request {next}")))
        }
    }
}

fn queue_of(route: Route, topic: TopicRow, turn: &mut u32) -> QueueId {
    let writable = topic.layout().write_queues;
    QueueId(match route {
        Route::Queue(queue) => queue.0,
        Route::KeyHash(hash) => topic.queue_of_key(hash).0,
        Route::Priority(priority) => priority.min(writable - 1),
        Route::NextInTurn if topic.priorities => 0,
        Route::NextInTurn => {
            let queue;
            (queue, *turn) = topic.part.in_turn(*turn, writable);
            queue.0
        }
    })
}

impl Apply<'_, '_> {
    pub(super) fn send(&mut self, index: u64, name: &TopicName, send: &Send) -> Applied {
        let first_slot = self.next_slot;
        self.next_slot += send.parcels.len();
        let topic_hash = if self.rules.binds_producers { text_hash(name.as_str()) } else { 0 };
        if let Some(sequence) = send.sequence
            && let Some(placements) = self.repeated(sequence, topic_hash)?
        {
            return Ok(Reply::Placed(placements.into_iter().map(|first| (first, true)).collect()));
        }
        let topic = self.admit(name, send)?;
        let known_turn = self.txn.get::<Turns>(&topic.id)?;
        let mut turn = known_turn.unwrap_or(0);
        let mut placed = Vec::with_capacity(send.parcels.len());
        for (slot, parcel) in (first_slot..).zip(&send.parcels) {
            if let Some(earlier) = self.duplicate_of(topic, send.repeats, parcel)? {
                placed.push((earlier, true));
                continue;
            }
            let locator =
                Locator::new(index, u16::try_from(slot).expect("an entry's messages are limited"));
            let placement = self.place(name, topic, locator, parcel, &mut turn)?;
            self.index(topic, send.repeats, parcel, placement)?;
            placed.push((placement, false));
        }
        if known_turn != Some(turn) {
            self.txn.put::<Turns>(&topic.id, &turn);
        }
        if let Some(Sequence { producer, epoch, number }) = send.sequence {
            let written_ms = self.now_ms;
            let value = ProducerRow { epoch, next: number + 1, topic: topic_hash };
            self.txn.put::<Producers>(&(NO_TOPIC, producer), &Expiring { written_ms, value });
            let answer = Expiring { written_ms, value: placed.iter().map(|(it, _)| *it).collect() };
            self.txn.put::<Answers>(&(NO_TOPIC, producer, number % PRODUCER_WINDOW), &answer);
        }
        Ok(Reply::Placed(placed))
    }

    /// The first answer to this request, if it has been stored before.
    fn repeated(&self, sequence: Sequence, topic_hash: u64) -> Applied<Option<Vec<Placement>>> {
        let known = self.remembered(self.txn.get::<Producers>(&(NO_TOPIC, sequence.producer))?);
        if known.is_some_and(|known| ![0, topic_hash].contains(&known.topic)) {
            let fault =
                "this producer id is in use on another topic: give each topic one of its own";
            return Err(Code::Conflict.because(fault).into());
        }
        if turn_of(sequence, known)? == Turn::Next {
            return Ok(None);
        }
        let answer = self.txn.get::<Answers>(&(
            NO_TOPIC,
            sequence.producer,
            sequence.number % PRODUCER_WINDOW,
        ))?;
        let forgotten =
            || Code::Conflict.because("the request was stored too long ago to be answered");
        Ok(Some(self.remembered(answer).ok_or_else(forgotten)?))
    }

    /// A row of the scope [`NO_TOPIC`], unless some replica may have dropped it.
    pub(super) fn remembered<V>(&self, row: Option<Expiring<V>>) -> Option<V> {
        row.filter(|row| row.written_ms + MEMORY_MS > self.now_ms).map(|row| row.value)
    }

    /// Makes every check that can refuse the send, and then creates its topic if need be.
    fn admit(&mut self, name: &TopicName, send: &Send) -> Applied<TopicRow> {
        let mut existing = self.txn.get::<Topics>(name)?;
        if let Some(topic) = existing.filter(|topic| topic.is_mirrored) {
            // A group's own topic is sent to by its consumers.
            name.owner()
                .map_or(check_unmirrored(name, topic), |group| self.stop_following(&group))?;
            existing = self.txn.get::<Topics>(name)?;
        }
        // No group would read a queue that is beyond both counts.
        let queues = existing
            .map(|topic| topic.layout().read_queues.max(topic.layout().write_queues))
            .or(send.create_with)
            .ok_or_else(|| no_such_topic(name))?;
        existing.map_or(Ok(()), |topic| topic.permission.check_write(name))?;
        if existing.is_some_and(|topic| !self.is_ready_for(topic, send)) {
            return Err(just_changed(name).into());
        }
        let mut halves = 0;
        for parcel in &send.parcels {
            if let Route::Queue(queue) = parcel.route {
                check_queue(name, queues, queue)?;
            }
            match parcel.release {
                Release::AtMs(due_ms) => {
                    let delay =
                        std::time::Duration::from_millis(due_ms.saturating_sub(self.now_ms));
                    limits::check_duration("the delay", delay, limits::DELAY)?;
                }
                Release::OnCommit { .. } => halves += 1,
                Release::Now | Release::AfterMs(_) => {}
            }
        }
        self.check_room_for_halves(existing, halves)?;
        self.check_room_for_bytes(&send.parcels)?;
        let mut topic = existing.map_or_else(|| self.found_topic(name, queues), Ok)?;
        // A priority that its receivers ignored would look just like one that works.
        let has_priority = send.parcels.iter().any(|it| matches!(it.route, Route::Priority(_)));
        if has_priority && !topic.priorities && name.owner().is_none() {
            topic.priorities = true;
            self.txn.put::<Topics>(name, &topic);
        }
        Ok(topic)
    }

    /// A node whose metadata is older than this copy may have sent what belongs on another shard.
    fn is_ready_for(&self, topic: TopicRow, send: &Send) -> bool {
        let belongs = |parcel: &Parcel| {
            let queue = queue_of(parcel.route, topic, &mut 0);
            queue.0 >= topic.queues || topic.part.has(queue)
        };
        topic.paused_until_ms <= self.now_ms
            && (topic.part.others == 0 || send.parcels.iter().all(belongs))
    }

    pub(super) fn check_room_for_halves(&self, topic: Option<TopicRow>, more: u64) -> Applied<()> {
        let (open, limit) = match (self.rules.shared_limits, topic.filter(|_| more > 0)) {
            (Some(shared), _) => (self.totals.halves, shared.halves),
            (None, Some(topic)) => (
                self.txn.get::<PendingCounts>(&topic.id)?.unwrap_or_default().half,
                limits::OPEN_TRANSACTIONS,
            ),
            (None, None) => return Ok(()),
        };
        if open + more > limit {
            let fault = format!(
                "{} transactions of the topic would be undecided; the limit is {limit}",
                open + more
            );
            return Err(Code::LimitReached.because(fault).into());
        }
        Ok(())
    }

    fn place(
        &mut self,
        name: &TopicName,
        topic: TopicRow,
        locator: Locator,
        parcel: &Parcel,
        turn: &mut u32,
    ) -> Applied<Placement> {
        let kept_in = self.queue_of_copied_key(topic, parcel.route)?;
        let queue = kept_in.unwrap_or_else(|| queue_of(parcel.route, topic, turn));
        let pending = Pending { topic: topic.id, queue, bytes: parcel.bytes };
        let owner = self.payer.user;
        self.store_bytes(owner, parcel.bytes)?;
        let state = match &parcel.release {
            Release::Now => Placed::Queued(self.append(locator, pending, owner, 0)?),
            Release::AfterMs(delay_ms) => self.delay(locator, pending, self.after(*delay_ms))?,
            Release::AtMs(due_ms) => self.delay(locator, pending, self.now_ms.max(*due_ms))?,
            Release::OnCommit { producer_group, first_check_ms } => {
                let (topic, producer_group) = (name.clone(), producer_group.to_string());
                let (stored_ms, next_check_ms) = (self.now_ms, self.after(*first_check_ms));
                self.txn.pin(locator.entry())?;
                let half = HalfRow {
                    pending,
                    topic,
                    producer_group,
                    stored_ms,
                    next_check_ms,
                    checks: 0,
                    owner,
                };
                self.put_half(locator, &half);
                self.totals.halves += 1;
                self.count_pending(pending, |counts| counts.add_half(pending.bytes))?;
                Placed::Half
            }
        };
        if let (Some(_), Placed::Queued(offset)) = (kept_in, state) {
            self.note_key(topic, parcel.route, (queue, offset));
        }
        Ok(Placement { locator, queue, state })
    }

    /// An order key stays in its source's queue for as long as that has a message of it.
    fn queue_of_copied_key(&self, topic: TopicRow, route: Route) -> Applied<Option<QueueId>> {
        if let (1.., Route::KeyHash(key)) = (topic.copied_ms, route)
            && let Some(Expiring { value: (queue, offset), .. }) = self.txn.get::<KeyQueues>(&(topic.id, key))?
            // A row that some replica may have dropped is of a message that is gone.
            && offset >= self.queue(topic.id, queue)?.min
        {
            return Ok(Some(queue).filter(|it| it.0 < topic.layout().write_queues));
        }
        Ok(None)
    }

    pub(super) fn note_key(&mut self, topic: TopicRow, route: Route, value: (QueueId, Offset)) {
        if let Route::KeyHash(key) = route
            && queue_of(route, topic, &mut 0) != value.0
        {
            self.txn
                .put::<KeyQueues>(&(topic.id, key), &Expiring { written_ms: self.now_ms, value });
        }
    }

    fn delay(&mut self, locator: Locator, pending: Pending, due_ms: u64) -> Applied<Placed> {
        self.count_pending(pending, |counts| counts.add_delayed(pending.bytes))?;
        self.txn.pin(locator.entry())?;
        self.set_timer((due_ms, locator), pending, self.payer.user);
        Ok(Placed::DueAt(due_ms))
    }

    pub(super) fn set_timer(
        &mut self,
        (due_ms, locator): (u64, Locator),
        pending: Pending,
        owner: UserId,
    ) {
        self.txn.put::<Timers>(&(due_ms, locator), &TimerRow { pending, owner, retry_of: None });
        *self.timer_floor = (due_ms, locator).min(*self.timer_floor);
        self.totals.next_timer_ms =
            Some(self.totals.next_timer_ms.map_or(due_ms, |next_ms| next_ms.min(due_ms)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numbered_request_at_each_edge_of_the_window() {
        let known = Some(ProducerRow { epoch: 2, next: 20, topic: 0 });
        for (case, known, epoch, number, want) in [
            ("first ever", None, 0, 0, Ok(Turn::Next)),
            ("forgotten", None, 0, 5, Err(Code::ProducerExpired)),
            ("next", known, 2, 20, Ok(Turn::Next)),
            ("gap", known, 2, 21, Err(Code::SequenceGap)),
            ("latest again", known, 2, 19, Ok(Turn::Repeat)),
            ("oldest remembered", known, 2, 4, Ok(Turn::Repeat)),
            ("too old", known, 2, 3, Err(Code::Conflict)),
            ("new epoch", known, 3, 0, Ok(Turn::Next)),
            ("new epoch with a gap", known, 3, 1, Err(Code::SequenceGap)),
            ("straggler of an old epoch", known, 1, 20, Err(Code::ProducerExpired)),
        ] {
            assert_eq!(
                turn_of(Sequence { producer: 1, epoch, number }, known).map_err(|error| error.code),
                want,
                "{case}"
            );
        }
    }
}

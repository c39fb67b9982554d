//! Listing, replaying and dropping a group's dead letters.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

use holdfast_model::{
    Code, Filter, GroupName, Message, Need, Offset, Outgoing, QueueId, Repeats, Result, Stored,
    TopicId, limits,
};
use holdfast_queue::{
    command::{Command, Requeue, expect_reply},
    letters::Waiting,
    missing::no_topic_for_letter,
    read::{Scan, runs_from},
    tables::{FailedAs, OriginRow, Origins},
    view::{Reach, View},
};
use holdfast_storage::{Read, Store};
use serde::{Deserialize, Serialize};

use super::Local;
use crate::session::SendRequest;

/// A dead letter that has been neither replayed nor dropped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    /// With its place in the dead-letter topic.
    pub stored: Stored,
    /// Its place in the topic that it failed in, which [`Stored::origin`] names, if that is known.
    pub origin: Option<(QueueId, Offset)>,
    /// How often it was tried. 0: never, or not known.
    pub attempts: u32,
    /// Why it was given up.
    pub error: String,
    /// A classic consumer looks only in its retry topic.
    pub(crate) returns_as_copy: bool,
}

/// What a replay or a drop did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LettersTaken {
    /// Dead letters taken by this call.
    pub taken: usize,
    /// Dead letters that are still waiting.
    pub remaining: usize,
}

impl Local<'_> {
    pub(crate) async fn dead_letters(
        &self,
        group: &GroupName,
        mut from: Offset,
        max_messages: usize,
    ) -> Result<Vec<DeadLetter>> {
        let (max_messages, name) =
            (limits::check_max_messages(max_messages)?, group.dead_letter_topic());
        loop {
            let (topic, waiting) = self.waiting_for(Need::CONSUME, group).await?;
            let waiting = waiting.without([Offset(0)..from]);
            let mut letters = self.read_letters(topic, waiting.ranges(), max_messages).await?;
            let Some(last) = letters.last() else { return Ok(Vec::new()) };
            from = last.offset.plus(1);
            letters.retain(|letter| self.permit_reading(&name, letter).is_ok());
            if !letters.is_empty() {
                return self.with_origins(topic, letters).await;
            }
        }
    }

    /// Whoever's they are. The caller needs `right` in the group, and to at least one of its topics.
    async fn waiting_for(&self, right: Need<'_>, group: &GroupName) -> Result<(TopicId, Waiting)> {
        let (need, name) = (right.within(group), group.dead_letter_topic());
        let permit = |view: &View| match self.authenticate(view)?.map(|user| &user.grants) {
            Some(grants) if !need.is_met_by(grants) => Err(self.forbidden(need, grants)),
            Some(grants)
                if view.reach(grants, right, group) == Reach::None
                    && !right.on(&name).is_met_by_name(grants) =>
            {
                Err(self.forbidden(need, grants))
            }
            _ => Ok(()),
        };
        self.waiting(group, permit).await
    }

    /// The first letters of these ranges. It ends where a reply must.
    async fn read_letters(
        &self,
        topic: TopicId,
        ranges: &[Range<Offset>],
        most: usize,
    ) -> Result<Vec<Stored>> {
        let (mut letters, mut bytes) = (Vec::new(), 0);
        let mut ranges = VecDeque::from_iter(ranges.iter().cloned());
        while let Some(offsets) = ranges.pop_front() {
            let (max_messages, filter) = (most - letters.len(), Filter::default());
            let scan =
                Scan { topic, queue: QueueId(0), offsets: offsets.clone(), max_messages, filter };
            let scanned = match letters.is_empty() {
                true => self.scan_for_reply(scan).await?,
                false => self.shard.scan_apart(scan, &self.tab).await?,
            };
            let is_first = letters.is_empty();
            for letter in scanned.messages {
                if is_first {
                    bytes += self.reply_bytes(&letter);
                } else if !self.make_room(&mut bytes, &letter).await? {
                    return Ok(letters);
                }
                letters.push(letter);
            }
            if letters.len() == most || scanned.next == offsets.start {
                break;
            }
            // A scan also ends where the cache does.
            if scanned.next < offsets.end {
                ranges.push_front(scanned.next..offsets.end);
            }
        }
        Ok(letters)
    }

    pub(crate) async fn with_origins(
        &self,
        topic: TopicId,
        letters: Vec<Stored>,
    ) -> Result<Vec<DeadLetter>> {
        let offsets: Vec<_> = letters.iter().map(|letter| letter.offset).collect();
        let read = move |store: &Store| {
            offsets.into_iter().map(|it| store.read().get::<Origins>(&(topic, it))).collect()
        };
        let (rows, mut described): (Vec<_>, _) = (self.shard.on_disk(read).await?, Vec::new());
        for (stored, row) in letters.into_iter().zip(rows) {
            described.push(match row.map(|row| row.value) {
                Some(OriginRow { queue, offset, attempts, error, returns_as_copy }) => DeadLetter {
                    stored,
                    origin: Some((queue, offset)),
                    attempts,
                    error,
                    returns_as_copy,
                },
                // A letter of format 1, or a copy whose original was gone.
                None => {
                    let locator = stored.message.first_failed().unwrap_or(stored.locator);
                    let source = Some(stored.origin()).filter(|it| {
                        self.shard.view().topics.get(it).is_none_or(|it| it.id != topic)
                    });
                    let origin = match source {
                        Some(source) => self.session.place_of(&source, locator).await?,
                        None => None,
                    };
                    let attempts = stored.message.redeliveries;
                    DeadLetter {
                        stored,
                        origin,
                        attempts,
                        error: String::new(),
                        returns_as_copy: false,
                    }
                }
            });
        }
        Ok(described)
    }

    pub(crate) async fn replay_dead_letters(
        &self,
        group: &GroupName,
        chosen: Option<Vec<Offset>>,
        max_messages: usize,
    ) -> Result<LettersTaken> {
        let max_messages =
            limits::check_max_messages(max_messages)?.min(limits::REPLAY_MESSAGES as usize);
        let (topic, waiting) = self.waiting_for(Need::ADMINISTER, group).await?;
        let ranges = match chosen {
            Some(chosen) => {
                singly(&chosen)?.into_iter().filter(|it| waiting.has(it.start)).collect()
            }
            None => waiting.ranges().to_vec(),
        };
        let mut letters = self.read_letters(topic, &ranges, max_messages).await?;
        let is_foreign = |letter: &Stored| {
            self.has_right(Need::ADMINISTER.on(&letter.origin()).within(group)).is_err()
        };
        match letters.iter().position(is_foreign) {
            Some(0) => {
                let fault = "the oldest dead letter is of a topic that the user may not administer";
                return Err(Code::Forbidden.because(fault));
            }
            foreign => letters.truncate(foreign.unwrap_or(usize::MAX)),
        }
        waiting.without(letters.iter().map(|it| it.offset..it.offset.plus(1))).check_gaps()?;
        let (mut origins, mut copies, mut entered) = (Vec::new(), Vec::new(), BTreeSet::new());
        for DeadLetter { stored: letter, origin, returns_as_copy, .. } in
            self.with_origins(topic, letters).await?
        {
            // What a classic consumer has given up is a copy already.
            if returns_as_copy || letter.sent_to == group.dead_letter_topic() {
                origins.push((letter.offset, None));
                let message = self.copy_for_replay((topic, letter), origin).await?;
                copies.push(Outgoing { message, ..Outgoing::default() });
                continue;
            }
            let ready = match entered.insert(letter.sent_to.clone()) {
                true => self.session.ready_for_leases(group, &letter.sent_to, true).await,
                false => Ok(()),
            };
            match ready {
                Ok(()) => {}
                Err(_) if !origins.is_empty() => break,
                Err(error) if error.code == Code::TopicNotFound => {
                    return Err(no_topic_for_letter(&letter.sent_to));
                }
                Err(error) => return Err(error),
            }
            // A letter of format 1 whose original is gone keeps its place in the dead-letter topic.
            let (queue, offset) = origin.unwrap_or((letter.queue, letter.offset));
            let requeue =
                Requeue { key: letter.order_key_hash(), topic: letter.sent_to, queue, offset };
            origins.push((letter.offset, Some(requeue)));
        }
        let has_copies = !copies.is_empty();
        if has_copies {
            let copies = SendRequest::new(group.retry_topic(), copies);
            self.session.send(SendRequest { repeats: Repeats::Never, ..copies }).await?;
        }
        let is_futile = origins.is_empty();
        let replay = Command::Replay { group: group.clone(), letters: origins };
        let taken = self.take_letters(group, (!is_futile).then_some(replay)).await;
        // `unavailable` would have the call repeated, and the copies with it.
        taken.map_err(|error| match error.code {
            Code::Unavailable if has_copies => Code::OutcomeUnknown
                .because("the letters were sent again, and may still be listed as dead"),
            _ => error,
        })
    }

    async fn copy_for_replay(
        &self,
        (letters, letter): (TopicId, Stored),
        origin: Option<(QueueId, Offset)>,
    ) -> Result<Message> {
        let mut message = Message { redeliveries: 0, ..letter.message };
        let source = self.shard.view().topics.get(&letter.sent_to).map(|topic| topic.id);
        if letter.sent_to.owner().is_none() {
            message.properties.insert(Message::RETRY_TOPIC.into(), letter.sent_to.to_string());
            // A letter that has crossed shards, or has been detached, has a locator of its own.
            let crossed = self
                .shard
                .on_disk(move |store| store.read().get::<FailedAs>(&(letters, letter.offset)));
            if let Some(failed) = crossed.await? {
                message.set_first_failed(failed.value);
            } else if let Some((topic, (queue, offset))) = source.zip(origin) {
                let find = move |store: &Store| runs_from(&store.read(), topic, queue, offset, 1);
                let run = self.shard.on_disk(find).await?.pop();
                let first = run.and_then(|(end, run)| run.messages(end, offset).next());
                first.filter(|it| it.0 == offset).inspect(|it| message.set_first_failed(it.1));
            }
        }
        Ok(message)
    }

    pub(crate) async fn drop_dead_letters(
        &self,
        group: &GroupName,
        until: Offset,
        chosen: &[Offset],
        dry_run: bool,
    ) -> Result<LettersTaken> {
        let offsets = [vec![Offset(0)..until], singly(chosen)?].concat();
        let permit = |_: &View| {
            self.has_right(Need::ADMINISTER.within(group))?;
            self.has_right(Need::ADMINISTER.on(&group.dead_letter_topic()))
        };
        let (_, waiting) = self.waiting(group, permit).await?;
        let left = waiting.clone().without(offsets.clone());
        left.check_gaps()?;
        let (taken, remaining) = (waiting.count() - left.count(), left.count());
        if dry_run || taken == 0 {
            return Ok(LettersTaken { taken, remaining });
        }
        // Not what has become a letter since the caller asked.
        let end = waiting.span().end;
        let offsets = offsets.into_iter().map(|range| range.start..range.end.min(end)).collect();
        self.take_letters(group, Some(Command::DropLetters { group: group.clone(), offsets })).await
    }

    async fn take_letters(
        &self,
        group: &GroupName,
        command: Option<Command>,
    ) -> Result<LettersTaken> {
        let taken = match command {
            Some(it) => expect_reply!(
                self.submit_and_deliver(self.audited(self.traced(it))).await?,
                Letters
            ),
            None => 0,
        };
        let left = self.shard.view().dead_letters(group);
        Ok(LettersTaken { taken, remaining: left.map_or(0, |(_, waiting)| waiting.count()) })
    }

    async fn waiting(
        &self,
        group: &GroupName,
        permit: impl Fn(&View) -> Result<()>,
    ) -> Result<(TopicId, Waiting)> {
        self.current(|view| {
            permit(&self.metadata())?;
            view.dead_letters(group)
                .map_or_else(|| self.metadata().group(group).map(|_| Default::default()), Ok)
        })
        .await
    }
}

/// A range for each offset, in order.
fn singly(chosen: &[Offset]) -> Result<Vec<Range<Offset>>> {
    limits::check_size("the number of offsets", chosen.len(), limits::REPLAY_MESSAGES as usize)?;
    let chosen: BTreeSet<_> = chosen.iter().filter(|it| it.0 < u64::MAX).collect();
    Ok(chosen.into_iter().map(|offset| *offset..offset.plus(1)).collect())
}

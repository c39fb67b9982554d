//! Listing, replaying and dropping a group's dead letters.

use std::ops::Range;

use holdfast_model::{
    Code, Filter, GroupName, Message, Need, Offset, Outgoing, QueueId, Repeats, Result, Stored,
    TopicId, TopicName, limits,
};
use holdfast_queue::{
    command::{Command, Requeue, expect_reply},
    read::Scan,
    tables::Origins,
    view::{Reach, View},
};
use holdfast_storage::Read;

use super::{SendRequest, Session};

/// What a replay or a drop did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LettersTaken {
    /// Dead letters taken by this call.
    pub taken: usize,
    /// Dead letters that are still waiting.
    pub remaining: usize,
}

impl Session {
    /// The dead letters that have not been replayed, from offset `from` of the dead-letter topic on. Only those of
    /// topics that the caller may consume.
    pub async fn dead_letters(
        &self,
        group: &GroupName,
        mut from: Offset,
        max_messages: usize,
    ) -> Result<Vec<Stored>> {
        let (max_messages, topic) =
            (limits::check_max_messages(max_messages)?, group.dead_letter_topic());
        loop {
            let mut letters =
                self.waiting_letters(Need::CONSUME, group, from, max_messages).await?;
            let Some(last) = letters.last() else { return Ok(letters) };
            from = last.offset.plus(1);
            letters.retain(|letter| self.permit_reading(&topic, letter).is_ok());
            if !letters.is_empty() {
                return Ok(letters);
            }
        }
    }

    /// Whoever's they are. The caller needs `right` in the group, and to at least one of its topics.
    async fn waiting_letters(
        &self,
        right: Need<'_>,
        group: &GroupName,
        from: Offset,
        max_messages: usize,
    ) -> Result<Vec<Stored>> {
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
        let Some((topic, offsets)) = self.unreplayed(group, permit).await? else {
            return Ok(Vec::new());
        };
        let offsets = offsets.start.max(from)..offsets.end;
        let scan =
            Scan { topic, queue: QueueId(0), offsets, max_messages, filter: Filter::default() };
        Ok(self.scan_for_reply(scan).await?.messages)
    }

    /// Delivers the oldest dead letters again, to this group alone and with their attempts reset. It stops at a
    /// letter of a topic that the caller may not administer.
    pub async fn replay_dead_letters(
        &self,
        group: &GroupName,
        max_messages: usize,
    ) -> Result<LettersTaken> {
        let max_messages =
            limits::check_max_messages(max_messages)?.min(limits::REPLAY_MESSAGES as usize);
        let mut letters =
            self.waiting_letters(Need::ADMINISTER, group, Offset(0), max_messages).await?;
        let is_foreign = |letter: &Stored| {
            self.has_right(&self.shard.view(), Need::ADMINISTER.on(&letter.origin()).within(group))
                .is_err()
        };
        match letters.iter().position(is_foreign) {
            Some(0) => {
                let fault = "the oldest dead letter is of a topic that the user may not administer";
                return Err(Code::Forbidden.because(fault));
            }
            foreign => letters.truncate(foreign.unwrap_or(usize::MAX)),
        }
        let mut replayed = 0;
        if let Some(from) = letters.first().map(|first| first.offset) {
            let (mut origins, mut copies) = (Vec::new(), Vec::new());
            for letter in letters {
                // A classic consumer's dead letter is a copy, and that consumer looks in its retry topic.
                if letter.sent_to == group.dead_letter_topic() {
                    copies.push(Outgoing {
                        message: Message { redeliveries: 0, ..letter.message },
                        ..Outgoing::default()
                    });
                    origins.push(None);
                } else {
                    let is_orphan = !self.shard.view().topics.contains_key(&letter.sent_to);
                    origins.push(Some(self.origin_of(group, letter).await?));
                    // Apply stops there, and the copies behind it would be sent by every attempt.
                    if is_orphan {
                        break;
                    }
                }
            }
            if !copies.is_empty() {
                self.send(SendRequest {
                    repeats: Repeats::Never,
                    ..SendRequest::new(group.retry_topic(), copies)
                })
                .await?;
            }
            let replay = Command::Replay { group: group.clone(), from, letters: origins };
            replayed = expect_reply!(self.submit(self.audited(replay)).await?, Letters);
        }
        Ok(self.letters_taken(group, replayed))
    }

    /// Gives up the dead letters before offset `until` of the dead-letter topic. Safe to repeat.
    pub async fn drop_dead_letters(
        &self,
        group: &GroupName,
        until: Offset,
    ) -> Result<LettersTaken> {
        let mut dropped = 0;
        let permit = |view: &View| {
            self.has_right(view, Need::ADMINISTER.within(group))?;
            self.has_right(view, Need::ADMINISTER.on(&group.dead_letter_topic()))
        };
        if self.unreplayed(group, permit).await?.is_some() {
            let command = Command::DropLetters { group: group.clone(), until };
            dropped = expect_reply!(self.submit(self.audited(command)).await?, Letters);
        }
        Ok(self.letters_taken(group, dropped))
    }

    fn letters_taken(&self, group: &GroupName, taken: usize) -> LettersTaken {
        let left = self.shard.view().dead_letters(group);
        LettersTaken { taken, remaining: left.map_or(0, |(_, it)| it.end.since(it.start)) }
    }

    async fn unreplayed(
        &self,
        group: &GroupName,
        permit: impl Fn(&View) -> Result<()>,
    ) -> Result<Option<(TopicId, Range<Offset>)>> {
        self.current(|view| {
            permit(view)?;
            let letters = view.dead_letters(group);
            if letters.is_none() {
                view.group(group)?;
            }
            Ok(letters)
        })
        .await
    }

    /// A letter of format 1 whose original is gone keeps its place in the dead-letter topic.
    async fn origin_of(&self, group: &GroupName, letter: Stored) -> Result<Requeue> {
        let id_of = |name: &TopicName| self.shard.view().topics.get(name).map(|topic| topic.id);
        let key = (id_of(&group.dead_letter_topic()).unwrap_or_default(), letter.offset);
        let noted = self.shard.on_disk(move |store| store.read().get::<Origins>(&key)).await?;
        let original = match (noted, id_of(&letter.sent_to)) {
            (None, Some(topic)) => self.shard.place_of(topic, letter.locator).await?,
            (noted, _) => noted.map(|row| row.value),
        };
        let (queue, offset) = original.unwrap_or((letter.queue, letter.offset));
        Ok(Requeue { key: letter.order_key_hash(), topic: letter.sent_to, queue, offset })
    }
}

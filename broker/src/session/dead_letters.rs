//! Listing and replaying a group's dead letters.

use std::ops::Range;

use super::{SendRequest, Session};
use crate::{
    Filter, GroupName, Message, Need, Offset, Outgoing, QueueId, Result, Stored,
    command::{Command, Requeue, expect_reply},
    ids::TopicId,
    limits,
    read::Scan,
};

/// Replayed in one call, so that one apply stays short.
const REPLAY_MESSAGES: usize = 1024;

/// What a replay did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replayed {
    /// Dead letters taken by this call.
    pub replayed: usize,
    /// Dead letters still to replay.
    pub remaining: usize,
}

impl Session {
    /// The dead letters that have not been replayed, from offset `from` of the dead-letter topic on.
    pub async fn dead_letters(
        &self,
        group: &GroupName,
        from: Offset,
        max_messages: usize,
    ) -> Result<Vec<Stored>> {
        let max_messages = limits::check_max_messages(max_messages)?;
        let Some((topic, offsets)) = self.unreplayed(Need::CONSUME.within(group), group).await?
        else {
            return Ok(Vec::new());
        };
        let offsets = offsets.start.max(from)..offsets.end;
        let scan =
            Scan { topic, queue: QueueId(0), offsets, max_messages, filter: Filter::default() };
        Ok(self.scan_for_reply(scan).await?.messages)
    }

    /// Delivers the oldest dead letters again, to this group alone and with their attempts reset.
    pub async fn replay_dead_letters(
        &self,
        group: &GroupName,
        max_messages: usize,
    ) -> Result<Replayed> {
        self.authorize(Need::ADMINISTER.within(group)).await?;
        let letters =
            self.dead_letters(group, Offset(0), max_messages.min(REPLAY_MESSAGES)).await?;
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
                    origins.push(Some(self.origin_of(letter).await?));
                }
            }
            if !copies.is_empty() {
                self.send(SendRequest {
                    redelivery: true,
                    ..SendRequest::new(group.retry_topic(), copies)
                })
                .await?;
            }
            let replay = Command::Replay { group: group.clone(), from, letters: origins };
            replayed =
                expect_reply!(self.broker.writer.submit(replay, self.deadline()).await?, Replayed);
        }
        let left = self.broker.view().dead_letters(group);
        Ok(Replayed {
            replayed,
            remaining: left.map_or(0, |(_, offsets)| offsets.end.since(offsets.start)),
        })
    }

    async fn unreplayed(
        &self,
        need: Need<'_>,
        group: &GroupName,
    ) -> Result<Option<(TopicId, Range<Offset>)>> {
        self.current(|view| {
            self.permit(view, need)?;
            let letters = view.dead_letters(group);
            if letters.is_none() {
                view.group(group)?;
            }
            Ok(letters)
        })
        .await
    }

    /// Where retention has taken the original, the letter keeps its place in the dead-letter topic.
    async fn origin_of(&self, letter: Stored) -> Result<Requeue> {
        let source = self.broker.view().topics.get(&letter.sent_to).map(|topic| topic.id);
        let original = match source {
            Some(topic) => self.broker.place_of(topic, letter.locator).await?,
            None => None,
        };
        let (queue, offset) = original.unwrap_or((letter.queue, letter.offset));
        Ok(Requeue { key: letter.order_key_hash(), topic: letter.sent_to, queue, offset })
    }
}

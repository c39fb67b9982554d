//! Where a group starts. A start position applies only to its first contact with a topic's name: from then on,
//! a queue in which it has no offset is read from the beginning.

use std::time::Duration;

use holdfast_model::{
    FilterText, GroupName, Need, Offset, Position, QueueId, Result, TopicId, TopicName,
    limits::millis,
};
use holdfast_queue::{
    FIRST_CONTACT_MS,
    command::{Command, Consumption},
    tables::TopicRow,
    view::View,
};
use serde::{Deserialize, Serialize};

use super::Local;

/// RocketMQ starts a new group at the beginning of a queue whose first message is still in memory, and every
/// quick start relies on it. An age does the same, and is the same on every node.
const YOUNG_MS: u64 = millis(Duration::from_hours(1));
/// A shard that subscribes a group within this time of its enrolment does so for the same request.
const PROMPT_MS: u64 = 1000;

/// Where a group that is new to a topic wants to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// Exactly there.
    At(Position),
    /// At the beginning of a queue whose first message is kept and under an hour old, and else at its end.
    Recent,
}

impl Local<'_> {
    pub(crate) async fn resume_offset(
        &self,
        group: &GroupName,
        topic: &TopicName,
        queue: QueueId,
        start: Option<Start>,
    ) -> Result<Option<Offset>> {
        let look = |view: &View| {
            let reported = self.stored_offset(view, group, topic, queue)?;
            let row = view.topic(topic)?;
            let place = view.offset(group, row.id, queue).map(|stored| stored.offset);
            let stored = if start.is_some() { place } else { reported };
            // A caller that chooses its own start would skip all that has come since the group began on other shards.
            let of = Consumption::new(group, topic);
            let is_late =
                start.is_none() && self.missed_since(&of, row, FIRST_CONTACT_MS).is_some();
            let is_new = self.is_first_contact(view, group, row.id) && !is_late;
            let offset = stored.or((!is_new).then(|| view.queue(row.id, queue).min));
            Ok((row, offset, view.subscription(group, row.id).is_some()))
        };
        let (row, offset, is_subscribed) = self.current(look).await?;
        if offset.is_some() || is_subscribed && start.is_none() {
            return Ok(offset);
        }
        self.enter(&Consumption::new(group, topic), row, start, None).await?;
        Ok(look(&self.shard.view())?.1)
    }

    pub(crate) async fn find_start(
        &self,
        topic: &TopicName,
        queue: QueueId,
        start: Start,
    ) -> Result<Offset> {
        self.resolve_start(self.current_topic(topic, queue).await?, queue, start).await
    }

    /// Stores `start` for this shard's queues, if the group is new to them.
    pub(crate) async fn begin(
        &self,
        group: &GroupName,
        topic: &TopicName,
        start: Start,
    ) -> Result<()> {
        let look = |view: &View| {
            self.permit(Need::CONSUME.on(topic).within(group))?;
            let row = view.topic(topic)?;
            Ok((row, self.is_first_contact(view, group, row.id)))
        };
        if self.confirmed(look).await?.1
            && let (row, true) = self.current(look).await?
        {
            self.enter(&Consumption::new(group, topic), row, Some(start), None).await?;
        }
        Ok(())
    }

    pub(crate) fn is_first_contact(&self, view: &View, group: &GroupName, topic: TopicId) -> bool {
        let subscription = view.subscription(group, topic);
        subscription.is_none_or(|known| self.shard.now_ms(view) < known.first_contact_until_ms)
    }

    /// Subscribes the group. Apply takes `start` only if this still is its first contact.
    pub(crate) async fn enter(
        &self,
        of: &Consumption,
        topic: TopicRow,
        start: Option<Start>,
        filter: Option<FilterText>,
    ) -> Result<()> {
        let mut offsets = Vec::new();
        if let Some(start) = start {
            let missed_since = self
                .missed_since(of, topic, PROMPT_MS)
                .filter(|_| matches!(start, Start::Recent | Start::At(Position::Latest)));
            for queue in topic.queue_ids().filter(|it| topic.part.has(*it)) {
                let mut offset = self.resolve_start(topic.id, queue, start).await?;
                if let Some(time_ms) = missed_since {
                    offset =
                        offset.min(self.resolve(topic.id, queue, Position::Time(time_ms)).await?);
                }
                offsets.push((queue, offset));
            }
        }
        let subscribe = Command::Subscribe { of: of.clone(), filter, start: offsets };
        self.submit(subscribe).await.map(drop)
    }

    /// When the group began in a spread topic, if that is over `grace_ms` ago. This shard may have been out of reach then, and
    /// the end of its queues would skip what has come since.
    fn missed_since(&self, of: &Consumption, topic: TopicRow, grace_ms: u64) -> Option<u64> {
        let metadata = self.metadata();
        let began_ms =
            metadata.contact(&of.group, &of.topic).filter(|_| topic.part.others > 0)?.seen_ms;
        (self.root().now_ms(&metadata) > began_ms + grace_ms).then_some(began_ms)
    }

    async fn resolve_start(&self, topic: TopicId, queue: QueueId, start: Start) -> Result<Offset> {
        match start {
            Start::At(position) => self.resolve(topic, queue, position).await,
            Start::Recent => {
                let view = self.shard.view();
                let row = view.queue(topic, queue);
                let is_young = is_young(row.min, row.oldest_ms, self.shard.now_ms(&view));
                Ok(if is_young { row.min } else { row.max })
            }
        }
    }
}

fn is_young(oldest_kept: Offset, first_ms: Option<u64>, now_ms: u64) -> bool {
    oldest_kept == Offset(0) && first_ms.is_none_or(|ms| now_ms.saturating_sub(ms) < YOUNG_MS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn which_queues_a_new_group_reads_from_the_start() {
        for (case, oldest_kept, first_ms, want) in [
            ("never used", 0, None, true),
            ("just under an hour old", 0, Some(6_400_001), true),
            ("an hour old", 0, Some(6_400_000), false),
            ("stored by a clock that is ahead", 0, Some(10_000_001), true),
            ("trimmed", 1, None, false),
        ] {
            assert_eq!(is_young(Offset(oldest_kept), first_ms, 10_000_000), want, "{case}");
        }
    }
}

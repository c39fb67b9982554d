//! Deleting a topic's messages, and keeping the topic.

use std::time::Duration;

use holdfast_model::{GroupName, Need, Offset, Position, Purged, Result, TopicName};
use holdfast_queue::{
    command::{Command, Purge, expect_reply},
    tables::Grave,
    unacked::each_unacked,
    view::View,
};
use holdfast_storage::Store;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Local;

const POLL: Duration = Duration::from_millis(20);

/// What a purge deletes, and from whom.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PurgeOutcome {
    /// The counts.
    pub purged: Purged,
    /// The groups that had yet to finish some of the messages, and how many. Only those that the caller may see.
    pub unfinished: Vec<(GroupName, u64)>,
}

impl Local<'_> {
    pub(crate) async fn purge(
        &self,
        name: &TopicName,
        before_ms: Option<u64>,
        dry_run: bool,
    ) -> Result<PurgeOutcome> {
        let permitted =
            |view: &View| self.permit(Need::ADMINISTER.on(name)).and_then(|()| view.topic(name));
        let (topic, mut ends) = (self.current(permitted).await?, Vec::new());
        for queue in topic.queue_ids() {
            let position = before_ms.map_or(Position::Latest, Position::Time);
            ends.push(self.resolve(topic.id, queue, position).await?);
        }
        let (mut purged, mut groups) = {
            let view = self.shard.view();
            let from = |group: Option<&GroupName>| -> u64 {
                let count = |(queue, end): (_, &Offset)| {
                    let place = group.and_then(|group| view.offset(group, topic.id, queue));
                    end.since(place.unwrap_or_default().offset.max(view.queue(topic.id, queue).min))
                };
                topic.queue_ids().zip(&ends).map(count).sum::<usize>() as u64
            };
            let delayed = if before_ms.is_none() { view.pending(topic.id).delayed } else { 0 };
            let groups = view.audience(name).filter_map(|group| {
                Some((group.clone(), from(Some(group)), view.subscription(group, topic.id)?.ledger))
            });
            (Purged { messages: from(None), delayed, unacked: 0 }, groups.collect::<Vec<_>>())
        };
        let count = move |store: &Store| {
            for (_, unfinished, ledger) in &mut groups {
                each_unacked(&store.read(), *ledger, |it| {
                    let goes = u64::from(before_ms.is_none_or(|ms| it.message.stored_ms < ms));
                    (*unfinished, purged.unacked) = (*unfinished + goes, purged.unacked + goes);
                })?;
            }
            Ok((purged, groups))
        };
        let (purged, groups) = self.shard.on_disk(count).await?;
        let is_shown = |(group, messages): &(GroupName, u64)| {
            *messages > 0 && self.has_right(Need::ANY.within(group)).is_ok()
        };
        let unfinished = groups.into_iter().map(|(group, messages, _)| (group, messages));
        let mut outcome =
            PurgeOutcome { purged, unfinished: unfinished.filter(is_shown).collect() };
        if dry_run {
            return Ok(outcome);
        }
        let (before, unacked) = (before_ms.map(|time_ms| (time_ms, ends)), outcome.purged.unacked);
        let purge = Command::Purge(Purge { topic: name.clone(), id: topic.id, before, unacked });
        outcome.purged = expect_reply!(self.submit_and_deliver(self.audited(purge)).await?, Purged);
        let is_ours = |grave: &Grave| match grave {
            Grave::Purged(id, ..) | Grave::PurgedLeases(id, ..) | Grave::Timers(id, ..) => {
                *id == topic.id
            }
            _ => false,
        };
        let deadline = self.deadline();
        while self.shard.view().graves.values().any(is_ours) && Instant::now() < deadline {
            sleep(POLL).await;
        }
        Ok(outcome)
    }
}

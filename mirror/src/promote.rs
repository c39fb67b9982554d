//! Opens topics to their new producers, once the old ones have stopped and all is copied.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use holdfast_client::proto::PromoteRequest;
use tokio::time::{Instant, sleep};

use crate::{
    round::{Mirror, Round},
    selection::{Selection, owner},
    survey::{SourceTopic, Survey},
};

/// For what is left to copy. More is a running mirror's work.
const PATIENCE: Duration = Duration::from_secs(20);

impl Mirror {
    /// Checks that nothing is sent to the source's topics for `quiet`, copies what is left, and promotes them all or
    /// none. Returns what an operator should know.
    pub async fn promote(&mut self, topics: &[String], quiet: Duration) -> Result<Vec<String>> {
        let all = Selection { topics: topics.into(), ..Selection::default() };
        let groups: BTreeSet<_> =
            self.own(&self.standing().await?).groups.into_iter().map(|it| it.group).collect();
        let first = self.source.survey(&all).await?;
        let strangers = first.groups.keys().filter(|it| !groups.contains(*it));
        let mut warnings: Vec<_> = strangers
            .map(|it| format!("group {it} is not mirrored: here it would begin as a new one"))
            .collect();
        self.options.selection = Selection { only_groups: Some(groups), ..all };
        // RocketMQ's may be on a broker that is down.
        let is_deleted =
            |it: &String| self.source.as_holdfast().is_some() && !first.topics.contains_key(it);
        let (deleted, kept): (Vec<_>, Vec<_>) = topics.iter().cloned().partition(is_deleted);
        warnings.extend(deleted.iter().map(|it| format!("the source has deleted topic {it}")));
        let topics = &kept;

        let (_, before) = self.catch_up(topics).await?;
        sleep(quiet).await;
        let now = self.source.survey(&self.options.selection).await?;
        self.check_quiet(topics, &before, &now).await?;
        let (round, last) = self.catch_up(topics).await?;
        self.check_quiet(topics, &before, &last).await?;
        for topic in topics.iter().filter(|it| owner(it).is_none()) {
            let copied =
                self.topics[topic].lanes.iter().filter(|it| it.group.is_none()).map(|it| &it.name);
            ensure!(
                copied.eq(last.topics[topic].queues().map(|it| &it.name)),
                "the source's queues of topic {topic} have changed since the copy began, so producers would pick other \
                 queues for their keys here: let the groups finish the topic, and add --force"
            );
        }
        for topic in topics.iter().chain(&deleted) {
            self.writer.client.promote(PromoteRequest { topic: topic.clone() }).await?;
        }
        let is_ours = |need: &&String| {
            last.groups
                .keys()
                .any(|group| need.starts_with(&format!("consumers of group {group} ")))
        };
        warnings.extend(round.needs.iter().filter(is_ours).map(|need| {
            format!("{need} to the source: what they finish there from now on comes again here")
        }));
        Ok(warnings)
    }

    async fn catch_up(&mut self, topics: &[String]) -> Result<(Round, Survey)> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (round, survey) = self.round(&self.standing().await?).await?;
            if let Some(gone) = topics.iter().find(|it| !survey.topics.contains_key(*it)) {
                bail!("the source does not have topic {gone}: promote it alone, by force");
            }
            ensure!(round.problems.is_empty(), round.problems.join("; "));
            if round.is_complete() {
                return Ok((round, survey));
            }
            let remaining = round.remaining();
            ensure!(
                Instant::now() < deadline,
                "{remaining} messages are yet to be copied: let the mirror catch up"
            );
        }
    }

    async fn check_quiet(&self, topics: &[String], before: &Survey, now: &Survey) -> Result<()> {
        for topic in topics {
            let was_sent_to = match before.topics.get(topic).zip(now.topics.get(topic)) {
                Some((before, now)) => self.was_sent_to(before, now).await?,
                None => true,
            };
            ensure!(
                !was_sent_to,
                "the source still gets messages for topic {topic}: stop its producers first"
            );
        }
        Ok(())
    }

    /// Messages that have fallen due, or were committed, do not count.
    async fn was_sent_to(&self, before: &SourceTopic, now: &SourceTopic) -> Result<bool> {
        let waited: BTreeSet<_> = before.waiters.iter().map(|it| it.key).collect();
        for lane in now.queues() {
            let since =
                before.lane(&lane.name).map_or(lane.oldest, |it| it.offsets.end)..lane.offsets.end;
            if self.source.has_direct(lane, since, &waited).await? {
                return Ok(true);
            }
        }
        Ok(now.waiters.iter().any(|it| !waited.contains(&it.key)))
    }
}

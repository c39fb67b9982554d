//! Creating, changing and deleting topics.

use std::time::Duration;

use holdfast_model::{
    Code, Existence, GroupName, Locator, Offset, Permission, QueueId, TopicChange, TopicId,
    TopicName,
    limits::{self, millis},
};
use holdfast_storage::{Read, SHARD};

use super::{Applied, Apply, check_room, usage::Item};
use crate::{
    command::Reply,
    missing::{check_queue, no_such_topic},
    tables::{
        Detached, Footprint, Grave, PendingCounts, Queues, Replays, Subscriptions, TopicRow,
        Topics, Turns,
    },
};

const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(120);

/// Answers a request to create a topic that exists.
fn same_topic(name: &TopicName, topic: TopicRow, change: TopicChange) -> Applied {
    if topic.changed(change) != topic {
        let fault = format!("topic {name} exists with other settings, and was left as it is");
        return Err(Code::Conflict.because(fault).into());
    }
    Ok(Reply::Done)
}

impl Apply<'_, '_> {
    pub(super) fn topic(&self, name: &TopicName) -> Applied<TopicRow> {
        Ok(self.txn.get::<Topics>(name)?.ok_or_else(|| no_such_topic(name))?)
    }

    pub(super) fn topic_with_queues(
        &self,
        name: &TopicName,
        queues: impl IntoIterator<Item = QueueId>,
    ) -> Applied<TopicRow> {
        let topic = self.topic(name)?;
        queues.into_iter().try_for_each(|queue| check_queue(name, topic.queues, queue))?;
        Ok(topic)
    }

    /// Creates a topic that a caller has asked for, if there is room for it.
    pub(super) fn found_topic(&mut self, name: &TopicName, queues: u32) -> Applied<TopicRow> {
        check_room("topics", self.totals.topics, limits::NAMED_THINGS)?;
        self.charge_for_queues(name, 1, queues)?;
        self.create_topic(name, queues)
    }

    /// A queue costs a row, and one more for each group that has an offset in it.
    fn charge_for_queues(&mut self, name: &TopicName, topics: u64, queues: u32) -> Applied<()> {
        let rows = u64::from(queues) * (1 + self.audience(name)?.len() as u64);
        self.charge(Item::Topic(name), Footprint { topics, groups: 0, rows })
    }

    pub(super) fn create_topic(&mut self, name: &TopicName, queues: u32) -> Applied<TopicRow> {
        let topic = TopicRow {
            id: TopicId(self.next_id()),
            shard: SHARD,
            queues,
            keyed_queues: queues,
            retention_ms: limits::DEFAULT_RETENTION_MS,
            retention_bytes: 0,
            dedup_window_ms: millis(DEFAULT_DEDUP_WINDOW),
            dedup_classic: false,
            default_age_by_choice: false,
            read_queues: 0,
            write_queues: 0,
            permission: Permission::default(),
            priorities: false,
            purged_by: 0,
            is_mirrored: false,
            copied_ms: 0,
            has_foreign_ids: false,
            former_periods: (0, 0),
        };
        self.totals.topics += 1;
        self.txn.put::<Topics>(name, &topic);
        self.txn.put::<Turns>(&topic.id, &0);
        self.start_audience(name, topic, 0)?;
        Ok(topic)
    }

    pub(super) fn put_topic(&mut self, name: &TopicName, change: TopicChange) -> Applied {
        let old = match (self.txn.get::<Topics>(name)?, change.existence) {
            (Some(topic), Existence::Absent) => return same_topic(name, topic, change),
            (Some(topic), _) => topic,
            (None, Existence::Present) => return Err(no_such_topic(name).into()),
            (None, _) => {
                let default_queues =
                    if name.owner().is_some() { 1 } else { limits::DEFAULT_QUEUES };
                self.found_topic(name, change.least_queues().unwrap_or(default_queues))?
            }
        };
        let topic = self.keeping_windows(old, old.changed(change));
        if topic.queues < old.queues {
            let fault = format!(
                "topic {name} has {} queues, and cannot shrink to {}",
                old.queues, topic.queues
            );
            return Err(Code::Conflict.because(fault).into());
        }
        if !old.is_mirrored {
            self.check_narrowing(name, old, topic)?;
        }
        if topic.queues > old.queues {
            self.charge_for_queues(name, 0, topic.queues - old.queues)?;
        }
        self.txn.put::<Topics>(name, &topic);
        if topic.queues > old.queues {
            self.start_audience(name, topic, old.queues)?;
        }
        if topic.assigned_queues() != old.assigned_queues() {
            self.groups_of(topic.id)?.iter().try_for_each(|group| self.rebalance(group, name))?;
        }
        Ok(Reply::Done)
    }

    pub(super) fn delete_topic(&mut self, name: &TopicName) -> Applied {
        let topic = self.topic(name)?;
        self.groups_of(topic.id)?
            .iter()
            .try_for_each(|group| self.delete_subscription(group, topic.id))?;
        for (key, _) in self.txn.scan_prefix::<Queues>(&topic.id, usize::MAX)? {
            self.txn.delete::<Queues>(&key);
        }
        self.forget_sources(topic.id)?;
        self.txn.delete::<Topics>(name);
        self.txn.delete::<Turns>(&topic.id);
        self.txn.delete::<Replays>(&topic.id);
        self.txn.delete::<Detached>(&topic.id);
        self.txn.delete::<PendingCounts>(&topic.id);
        self.refund(Item::Topic(name))?;
        self.totals.topics -= 1;
        self.bury(Grave::Runs(topic.id, QueueId(0), Offset(0)));
        if let Some(next_ms) = self.totals.next_timer_ms {
            self.bury(Grave::Timers(topic.id, next_ms, Locator::default(), 0));
        }
        if self.totals.halves > 0 {
            self.bury(Grave::Halves(topic.id, Locator::default()));
        }
        Ok(Reply::Done)
    }

    pub(super) fn groups_of(&self, topic: TopicId) -> Applied<Vec<GroupName>> {
        let subscriptions = self.txn.scan::<Subscriptions>(.., usize::MAX)?.into_iter();
        Ok(subscriptions.filter(|((_, of), _)| *of == topic).map(|((group, _), _)| group).collect())
    }
}

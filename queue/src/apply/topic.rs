//! Creating, changing and deleting topics.

use holdfast_model::{
    Code, Existence, GroupName, Locator, Offset, QueueId, TopicChange, TopicId, TopicName, limits,
};
use holdfast_storage::Read;

use super::{Applied, Apply, check_room, usage::Item};
use crate::{
    command::Reply,
    missing::{check_queue, just_changed, no_such_topic},
    tables::{
        Detached, Footprint, Grave, NO_TOPIC, PendingCounts, Queues, Replays, Subscriptions,
        TopicRow, Topics, Turns,
    },
};

/// As long as the write that is to follow may take.
const PAUSE_MS: u64 = 5000;

/// Answers a request to create a topic that exists.
pub(super) fn same_topic(name: &TopicName, topic: TopicRow, change: TopicChange) -> Applied {
    if topic.changed(change) != topic {
        let fault = format!("topic {name} exists with other settings, and was left as it is");
        return Err(Code::Conflict.because(fault).into());
    }
    Ok(Reply::Done)
}

pub(super) fn check_growth(name: &TopicName, old: TopicRow, new: TopicRow) -> Applied<()> {
    if new.queues < old.queues {
        let fault =
            format!("topic {name} has {} queues, and cannot shrink to {}", old.queues, new.queues);
        return Err(Code::Conflict.because(fault).into());
    }
    Ok(())
}

pub(super) fn queues_of_new(name: &TopicName) -> u32 {
    if name.owner().is_some() { 1 } else { limits::DEFAULT_QUEUES }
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
        if self.is_foreign(name)? {
            return Err(just_changed(name).into());
        }
        check_room("topics", self.totals.topics, limits::NAMED_THINGS)?;
        self.charge_for_queues(name, 1, queues)?;
        self.create_topic(name, TopicRow::new(NO_TOPIC, queues))
    }

    /// A queue costs a row, and one more for each group that has an offset in it.
    pub(super) fn charge_for_queues(
        &mut self,
        name: &TopicName,
        topics: u64,
        queues: u32,
    ) -> Applied<()> {
        if queues == 0 {
            return Ok(());
        }
        let rows = u64::from(queues) * (1 + self.audience(name)?.len() as u64);
        self.charge(Item::Topic(name), Footprint { topics, groups: 0, rows })
    }

    /// Gives it its id.
    pub(super) fn create_topic(&mut self, name: &TopicName, topic: TopicRow) -> Applied<TopicRow> {
        let topic = TopicRow { id: TopicId(self.next_id()), ..topic };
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
                self.found_topic(name, change.least_queues().unwrap_or(queues_of_new(name)))?
            }
        };
        let new = old.changed(change);
        self.check_topic(name, change)?;
        self.charge_for_queues(name, 0, new.queues - old.queues)?;
        self.change_topic(name, old, new).map(|()| Reply::Done)
    }

    pub(super) fn check_topic(&self, name: &TopicName, change: TopicChange) -> Applied {
        let old = self.topic(name)?;
        check_growth(name, old, old.changed(change))?;
        if !old.is_mirrored {
            self.check_narrowing(name, old, old.changed(change))?;
        }
        Ok(Reply::Done)
    }

    /// In a shard, ahead of a change that it will hear of only later. It ends by itself, since its caller may die.
    pub(super) fn pause_topic(&mut self, name: &TopicName) -> Applied {
        let paused = TopicRow { paused_until_ms: self.now_ms + PAUSE_MS, ..self.topic(name)? };
        self.txn.put::<Topics>(name, &paused);
        Ok(Reply::Done)
    }

    pub(super) fn change_topic(
        &mut self,
        name: &TopicName,
        old: TopicRow,
        new: TopicRow,
    ) -> Applied<()> {
        let topic = self.keeping_windows(old, new);
        self.txn.put::<Topics>(name, &topic);
        if topic.queues > old.queues {
            self.start_audience(name, topic, old.queues)?;
        }
        if topic.assigned_queues() != old.assigned_queues() {
            self.groups_of(topic.id)?.iter().try_for_each(|group| self.rebalance(group, name))?;
        }
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, name: &TopicName) -> Applied {
        if self.unlist(name)? {
            return Ok(Reply::Done);
        }
        let topic = self.topic(name)?;
        self.forget_arrivals(name)?;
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

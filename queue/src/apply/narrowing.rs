//! Refuses a change of a topic's counts that would hide messages from its groups, or let a key's messages overtake.

use std::ops::Range;

use holdfast_model::{Code, GroupName, QueueId, TopicChange, TopicId, TopicName};
use holdfast_storage::Read;

use super::{Applied, Apply};
use crate::{
    command::Reply,
    tables::{Groups, Offsets, PendingCounts, Subscriptions, TopicRow},
};

impl Apply<'_, '_> {
    /// In a shard, which gets the change only later. A send in between would void the check.
    pub(super) fn prepare_narrowing(&mut self, name: &TopicName, change: TopicChange) -> Applied {
        self.check_topic(name, change)?;
        let topic = self.topic(name)?;
        match topic.narrows_to(&topic.changed(change)) {
            (false, false) => Ok(Reply::Done),
            _ => self.pause_topic(name),
        }
    }

    pub(super) fn check_narrowing(
        &self,
        name: &TopicName,
        old: TopicRow,
        new: TopicRow,
    ) -> Applied<()> {
        let (was_read, is_read) = (old.layout().read_queues, new.layout().read_queues);
        let (hides, moves_keys) = old.narrows_to(&new);
        if !hides && !moves_keys {
            return Ok(());
        }
        let refuse =
            |why: &str| Err(Code::Conflict.because(format_args!("topic {name} {why}")).into());
        let groups = self.groups_of(old.id)?;
        if hides && self.txn.get::<PendingCounts>(&old.id)?.is_some() {
            return refuse("has delayed or undecided messages, which fewer read queues could hide");
        }
        if hides && groups.is_empty() && self.has_backlog(None, old.id, is_read..was_read)? {
            return refuse("has messages beyond the new read count, and no group has read them");
        }
        for group in &groups {
            if hides && self.has_backlog(Some(group), old.id, is_read..was_read)? {
                return refuse(&format!(
                    "has messages beyond the new read count that group {group} has not read"
                ));
            }
            let is_fifo = self.txn.get::<Groups>(group)?.is_some_and(|settings| settings.fifo);
            if moves_keys && is_fifo && self.has_backlog(Some(group), old.id, 0..old.queues)? {
                return refuse(&format!(
                    "would move its order keys to other queues: make it read-only until group {group} has caught up"
                ));
            }
        }
        Ok(())
    }

    fn has_backlog(
        &self,
        group: Option<&GroupName>,
        topic: TopicId,
        queues: Range<u32>,
    ) -> Applied<bool> {
        let subscription =
            group.map(|group| self.txn.get::<Subscriptions>(&(group.clone(), topic)));
        let subscription = subscription.transpose()?.flatten();
        for queue in queues.map(QueueId) {
            let place = subscription.as_ref().map(|it| self.txn.get::<Offsets>(&(it.id, queue)));
            let (place, stored) = (place.transpose()?.flatten(), self.queue(topic, queue)?);
            if place.unwrap_or_default().offset.max(stored.min) < stored.max {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

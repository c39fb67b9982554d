//! A copy in memory of the small tables, so that a request needs no disk to learn where it stands.
//!
//! It changes only in [`Publisher`], from rows that apply has committed, and under one lock, so a reader sees
//! the state between two batches of entries.

mod holders;
mod leases;
mod publish;
mod reach;
pub(crate) mod reached;
mod recent_runs;

use std::{collections::BTreeMap, ops::Range, time::Instant};

pub(crate) use self::{
    holders::{Holders, Overdue},
    leases::Window,
    publish::Publisher,
    reach::Reach,
};
use self::{leases::LeaseIndex, recent_runs::RecentRuns};
use crate::{
    AccessKey, Code, Error, GroupName, GroupSettings, Member, MemberId, Offset, Pendings, QueueId,
    Result, TopicName,
    ids::{LedgerId, SubscriptionId, TopicId, UserId},
    limits,
    run_clock::RunClock,
    tables::{
        AssignmentRow, ContactRow, Grave, LedgerRow, OffsetRow, QueueRow, RefusalRow,
        SubscriptionRow, TopicRow, TotalsRow, UsageRow, UserRow,
    },
};

#[derive(Default)]
pub(crate) struct View {
    /// The time of the last entry applied since the node started; 0 before the first.
    pub(crate) log_time_ms: u64,
    published_at: Option<Instant>,
    pub(crate) totals: TotalsRow,
    pub(crate) topics: BTreeMap<TopicName, TopicRow>,
    queues: BTreeMap<(TopicId, QueueId), QueueRow>,
    pub(crate) recent_runs: RecentRuns,
    pub(crate) groups: BTreeMap<GroupName, GroupSettings>,
    subscriptions: BTreeMap<(GroupName, TopicId), SubscriptionRow>,
    pub(crate) offsets: BTreeMap<(SubscriptionId, QueueId), OffsetRow>,
    pub(crate) members: BTreeMap<(GroupName, MemberId), Member>,
    pub(crate) assignments: BTreeMap<SubscriptionId, AssignmentRow>,
    pub(crate) ledgers: BTreeMap<LedgerId, LedgerRow>,
    pub(crate) leases: LeaseIndex,
    replays: BTreeMap<TopicId, Offset>,
    pub(crate) users: BTreeMap<AccessKey, UserRow>,
    pub(crate) graves: BTreeMap<u64, Grave>,
    pub(crate) clock: RunClock,
    contacts: BTreeMap<(GroupName, TopicName), ContactRow>,
    audiences: BTreeMap<(TopicName, GroupName), ()>,
    pending: BTreeMap<TopicId, Pendings>,
    pub(crate) refusals: BTreeMap<GroupName, Vec<RefusalRow>>,
    detached: BTreeMap<TopicId, Offset>,
    usages: BTreeMap<UserId, UsageRow>,
}

pub(crate) fn no_such_topic(name: &TopicName) -> Error {
    Code::TopicNotFound.because(format_args!("there is no topic {name}"))
}

pub(crate) fn no_such_group(name: &GroupName) -> Error {
    Code::GroupNotFound.because(format_args!("there is no group {name}"))
}

pub(crate) fn check_queue(name: &TopicName, queues: u32, QueueId(queue): QueueId) -> Result<()> {
    if queue >= queues {
        let last = queues - 1;
        return Err(Code::QueueNotFound
            .because(format_args!("topic {name} has queues 0 to {last}, not {queue}")));
    }
    Ok(())
}

impl View {
    /// Log time, had it run on since the last entry. It corrects a node whose own clock is behind.
    pub(crate) fn extrapolated_time_ms(&self) -> u64 {
        self.log_time_ms
            + self.published_at.map_or(0, |at| limits::millis(at.elapsed()).saturating_sub(1))
    }

    pub(crate) fn topic(&self, name: &TopicName) -> Result<TopicRow> {
        self.topics.get(name).copied().ok_or_else(|| no_such_topic(name))
    }

    pub(crate) fn topic_with_queue(&self, name: &TopicName, queue: QueueId) -> Result<TopicRow> {
        let topic = self.topic(name)?;
        check_queue(name, topic.queues, queue).map(|()| topic)
    }

    pub(crate) fn queue(&self, topic: TopicId, queue: QueueId) -> QueueRow {
        self.queues.get(&(topic, queue)).copied().unwrap_or_default()
    }

    /// The queues that have ever had a message.
    pub(crate) fn queues_of(&self, topic: TopicId) -> impl Iterator<Item = (QueueId, &QueueRow)> {
        self.queues
            .range((topic, QueueId(0))..=(topic, QueueId(u32::MAX)))
            .map(|((_, queue), row)| (*queue, row))
    }

    /// When a topic's oldest message was stored, and the size of all its messages.
    pub(crate) fn extent(&self, topic: TopicId) -> (Option<u64>, u64) {
        let oldest_ms = self.queues_of(topic).filter_map(|(_, queue)| queue.oldest_ms).min();
        (oldest_ms, self.queues_of(topic).map(|(_, queue)| queue.bytes).sum())
    }

    pub(crate) fn pending(&self, topic: TopicId) -> Pendings {
        self.pending.get(&topic).copied().unwrap_or_default()
    }

    pub(crate) fn usage(&self, user: UserId) -> UsageRow {
        self.usages.get(&user).copied().unwrap_or_default()
    }

    pub(crate) fn contact(&self, group: &GroupName, topic: &TopicName) -> Option<ContactRow> {
        self.contacts.get(&(group.clone(), topic.clone())).copied()
    }

    pub(crate) fn contacts_of<'a>(
        &'a self,
        group: &'a GroupName,
    ) -> impl Iterator<Item = (&'a TopicName, &'a ContactRow)> {
        let from_first = self.contacts.range((group.clone(), TopicName::lowest())..);
        from_first.take_while(move |((of, _), _)| of == group).map(|((_, topic), row)| (topic, row))
    }

    pub(crate) fn audience<'a>(
        &'a self,
        topic: &'a TopicName,
    ) -> impl Iterator<Item = &'a GroupName> {
        let from_first = self.audiences.range((topic.clone(), GroupName::lowest())..);
        from_first.take_while(move |((of, _), _)| of == topic).map(|((_, group), _)| group)
    }

    pub(crate) fn group(&self, name: &GroupName) -> Result<&GroupSettings> {
        self.groups.get(name).ok_or_else(|| no_such_group(name))
    }

    pub(crate) fn subscription(
        &self,
        group: &GroupName,
        topic: TopicId,
    ) -> Option<&SubscriptionRow> {
        self.subscriptions.get(&(group.clone(), topic))
    }

    pub(crate) fn subscriptions_of(
        &self,
        group: &GroupName,
    ) -> impl Iterator<Item = &SubscriptionRow> {
        self.subscriptions
            .range((group.clone(), TopicId(0))..=(group.clone(), TopicId(u64::MAX)))
            .map(|(_, row)| row)
    }

    pub(crate) fn offset(
        &self,
        group: &GroupName,
        topic: TopicId,
        queue: QueueId,
    ) -> Option<OffsetRow> {
        self.offsets.get(&(self.subscription(group, topic)?.id, queue)).copied()
    }

    pub(crate) fn reported_offset(
        &self,
        group: &GroupName,
        topic: TopicId,
        queue: QueueId,
    ) -> Option<Offset> {
        self.offset(group, topic, queue).map(|row| row.reported(self.queue(topic, queue).max))
    }

    pub(crate) fn member(&self, group: &GroupName, member: &MemberId) -> Option<&Member> {
        self.members.get(&(group.clone(), member.clone()))
    }

    pub(crate) fn members_of<'a>(
        &'a self,
        group: &'a GroupName,
    ) -> impl Iterator<Item = &'a Member> {
        let from_first = self.members.range((group.clone(), MemberId::lowest())..);
        from_first.take_while(move |((of, _), _)| of == group).map(|(_, member)| member)
    }

    /// A group's dead-letter topic, and its offsets that have not been replayed.
    pub(crate) fn dead_letters(&self, group: &GroupName) -> Option<(TopicId, Range<Offset>)> {
        let topic = self.topics.get(&group.dead_letter_topic())?.id;
        let (queue, replayed) =
            (self.queue(topic, QueueId(0)), self.replays.get(&topic).copied().unwrap_or_default());
        Some((topic, queue.min.max(replayed)..queue.max))
    }

    /// The dead letters that are waiting and may still pin their neighbours, with their group and topic.
    pub(crate) fn attached_letters(
        &self,
    ) -> impl Iterator<Item = (GroupName, TopicId, Range<Offset>)> {
        let from_first = self.topics.range(GroupName::lowest().dead_letter_topic()..);
        let names =
            from_first.map(|(name, _)| name).take_while(|name| name.as_str().starts_with('%'));
        names.filter_map(|name| {
            let group = name.failed_by()?;
            let (topic, waiting) = self.dead_letters(&group)?;
            let start = waiting.start.max(self.detached.get(&topic).copied().unwrap_or_default());
            (start < waiting.end).then_some((group, topic, start..waiting.end))
        })
    }
}

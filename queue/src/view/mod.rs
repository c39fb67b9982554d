//! A copy in memory of the small tables, so that a request needs no disk to learn where it stands.
//!
//! It changes only by the rows that apply has committed, a batch of entries at a time.

mod absorb;
mod copies;
mod holders;
mod leases;
mod reach;
pub mod reached;
mod recent_runs;
mod traffic;

use std::{collections::BTreeMap, ops::Range};

use holdfast_meta::{NodeRow, Plan, ShardRow};
use holdfast_model::{
    AccessKey, GroupName, GroupSettings, LedgerId, Member, MemberId, Offset, Pendings, Protocol,
    QueueId, Result, ShardId, SubscriptionId, Topic, TopicId, TopicName, UserId,
};

pub use self::{
    absorb::{News, Wakeups},
    holders::{Holders, Overdue},
    leases::{LeaseIndex, Window},
    reach::Reach,
    traffic::{Amount, Flow, Traffic},
};
use self::{recent_runs::RecentRuns, traffic::Flows};
use crate::{
    catalog::Roster,
    crossing::{Destination, PassageRow},
    letters::Waiting,
    mirroring::{MirrorRow, MirroredGroupRow, SourceRow},
    missing::{check_queue, no_such_group, no_such_topic},
    run_clock::RunClock,
    tables::{
        AssignmentRow, ContactRow, Grave, LedgerRow, Listing, OffsetRow, QueueRow, RefusalRow,
        ReplayRow, SubscriptionRow, TopicRow, TotalsRow, UsageRow, UserRow,
    },
};

#[derive(Default)]
pub struct View {
    /// The time of the last entry applied since the node started; 0 before the first.
    pub log_time_ms: u64,
    /// The index of that entry.
    pub log_index: u64,
    pub totals: TotalsRow,
    pub topics: BTreeMap<TopicName, TopicRow>,
    queues: BTreeMap<(TopicId, QueueId), QueueRow>,
    pub recent_runs: RecentRuns,
    pub flows: Flows,
    pub groups: BTreeMap<GroupName, GroupSettings>,
    subscriptions: BTreeMap<(GroupName, TopicId), SubscriptionRow>,
    pub offsets: BTreeMap<(SubscriptionId, QueueId), OffsetRow>,
    pub members: BTreeMap<(GroupName, MemberId), Member>,
    pub assignments: BTreeMap<SubscriptionId, AssignmentRow>,
    pub ledgers: BTreeMap<LedgerId, LedgerRow>,
    pub leases: LeaseIndex,
    replays: BTreeMap<TopicId, ReplayRow>,
    pub users: BTreeMap<AccessKey, UserRow>,
    pub graves: BTreeMap<u64, Grave>,
    pub clock: RunClock,
    contacts: BTreeMap<(GroupName, TopicName), ContactRow>,
    audiences: BTreeMap<(TopicName, GroupName), ()>,
    pending: BTreeMap<TopicId, Pendings>,
    pub refusals: BTreeMap<GroupName, Vec<RefusalRow>>,
    detached: BTreeMap<TopicId, Offset>,
    mirrors: BTreeMap<(TopicId, String), MirrorRow>,
    pub mirrored_groups: BTreeMap<GroupName, MirroredGroupRow>,
    pub sources: BTreeMap<String, SourceRow>,
    usages: BTreeMap<UserId, UsageRow>,
    /// By the group's name. Not those who administer everything.
    founders: BTreeMap<String, UserId>,
    pub plan: Option<Plan>,
    pub shards: BTreeMap<ShardId, ShardRow>,
    pub nodes: BTreeMap<u32, NodeRow>,
    pub catalog: BTreeMap<TopicName, Listing>,
    pub rosters: BTreeMap<GroupName, Roster>,
    pub passages: BTreeMap<Destination, PassageRow>,
}

impl View {
    pub fn topic(&self, name: &TopicName) -> Result<TopicRow> {
        self.topics.get(name).copied().ok_or_else(|| no_such_topic(name))
    }

    /// A topic's settings, wherever it is stored.
    pub fn settings(&self, name: &TopicName) -> Result<TopicRow> {
        self.catalog.get(name).map_or_else(|| self.topic(name), |listing| Ok(listing.topic))
    }

    /// Whether this group stores topics: it is a shard, or the metadata group that is shard 0 too.
    pub fn stores_topics(&self) -> bool {
        self.plan.is_none_or(|plan| plan.has_own_topics)
    }

    /// Whether a node is to be removed, and has no seat left.
    pub fn is_drained(&self, node: u32) -> bool {
        self.nodes.get(&node).is_some_and(|row| row.is_draining)
            && self.shards.values().flat_map(|row| &row.seats).all(|seat| seat.node != node)
    }

    /// Whether new topics go to shards that are groups of their own.
    pub fn is_sharded(&self) -> bool {
        self.plan.is_some_and(|plan| plan.shards > u16::from(plan.has_own_topics))
    }

    /// Where a shard's topics are. `None`: in this group, which also answers for a shard that does not exist.
    pub fn home(&self, shard: ShardId) -> Option<ShardId> {
        Some(shard).filter(|it| self.shards.contains_key(it))
    }

    pub fn topic_with_queue(&self, name: &TopicName, queue: QueueId) -> Result<TopicRow> {
        let topic = self.topic(name)?;
        check_queue(name, topic.queues, queue).map(|()| topic)
    }

    pub fn queue(&self, topic: TopicId, queue: QueueId) -> QueueRow {
        self.queues.get(&(topic, queue)).copied().unwrap_or_default()
    }

    /// The queues that have ever had a message.
    pub fn queues_of(&self, topic: TopicId) -> impl Iterator<Item = (QueueId, &QueueRow)> {
        self.queues
            .range((topic, QueueId(0))..=(topic, QueueId(u32::MAX)))
            .map(|((_, queue), row)| (*queue, row))
    }

    /// When a topic's oldest message was stored, and the size of all its messages.
    pub fn extent(&self, topic: TopicId) -> (Option<u64>, u64) {
        let oldest_ms = self.queues_of(topic).filter_map(|(_, queue)| queue.oldest_ms).min();
        (oldest_ms, self.queues_of(topic).map(|(_, queue)| queue.bytes).sum())
    }

    pub fn describe_topic(&self, name: &TopicName, topic: TopicRow) -> Topic {
        let queues = topic.queue_ids().map(|queue| self.queue(topic.id, queue));
        let pending = self.pending(topic.id);
        Topic {
            name: name.clone(),
            id: topic.id,
            queues: queues.clone().map(|queue| queue.min..queue.max).collect(),
            layout: topic.layout(),
            retention_ms: topic.retention_ms,
            retention_bytes: topic.retention_bytes,
            dedup_window_ms: topic.dedup_window_ms,
            retention_default: topic.has_default_retention(),
            dedup_classic: topic.dedup_classic,
            stored_bytes: queues.map(|queue| queue.bytes).sum::<u64>() + pending.bytes,
            pending,
            is_mirrored: topic.is_mirrored,
            shards: vec![topic.shard],
            unavailable: false,
        }
    }

    /// By source.
    pub fn mirrors_of(&self, topic: TopicId) -> impl Iterator<Item = (&String, &MirrorRow)> {
        let later = self.mirrors.range((topic, String::new())..);
        later.take_while(move |((of, _), _)| *of == topic).map(|((_, source), row)| (source, row))
    }

    pub fn pending(&self, topic: TopicId) -> Pendings {
        self.pending.get(&topic).copied().unwrap_or_default()
    }

    pub fn usage(&self, user: UserId) -> UsageRow {
        self.usages.get(&user).copied().unwrap_or_default()
    }

    pub fn usages(&self) -> impl Iterator<Item = (UserId, &UsageRow)> {
        self.usages.iter().map(|(user, usage)| (*user, usage))
    }

    pub fn contact(&self, group: &GroupName, topic: &TopicName) -> Option<ContactRow> {
        self.contacts.get(&(group.clone(), topic.clone())).copied()
    }

    pub fn contacts_of<'a>(
        &'a self,
        group: &'a GroupName,
    ) -> impl Iterator<Item = (&'a TopicName, &'a ContactRow)> {
        let from_first = self.contacts.range((group.clone(), TopicName::lowest())..);
        from_first.take_while(move |((of, _), _)| of == group).map(|((_, topic), row)| (topic, row))
    }

    pub fn audience<'a>(&'a self, topic: &'a TopicName) -> impl Iterator<Item = &'a GroupName> {
        let from_first = self.audiences.range((topic.clone(), GroupName::lowest())..);
        from_first.take_while(move |((of, _), _)| of == topic).map(|((_, group), _)| group)
    }

    pub fn group(&self, name: &GroupName) -> Result<&GroupSettings> {
        self.groups.get(name).ok_or_else(|| no_such_group(name))
    }

    pub fn subscription(&self, group: &GroupName, topic: TopicId) -> Option<&SubscriptionRow> {
        self.subscriptions.get(&(group.clone(), topic))
    }

    pub fn subscriptions_of(&self, group: &GroupName) -> impl Iterator<Item = &SubscriptionRow> {
        self.subscriptions
            .range((group.clone(), TopicId(0))..=(group.clone(), TopicId(u64::MAX)))
            .map(|(_, row)| row)
    }

    pub fn offset(&self, group: &GroupName, topic: TopicId, queue: QueueId) -> Option<OffsetRow> {
        self.offsets.get(&(self.subscription(group, topic)?.id, queue)).copied()
    }

    pub fn reported_offset(
        &self,
        group: &GroupName,
        topic: TopicId,
        queue: QueueId,
    ) -> Option<Offset> {
        self.offset(group, topic, queue).map(|row| row.reported(self.queue(topic, queue).max))
    }

    /// The native member that a queue is assigned to.
    pub fn owner(&self, group: &GroupName, topic: &TopicName, queue: QueueId) -> Option<MemberId> {
        let subscription = self.subscription(group, self.topics.get(topic)?.id)?;
        self.assignments.get(&subscription.id)?.queues.get(queue.0 as usize)?.0.clone()
    }

    pub fn member(&self, group: &GroupName, member: &MemberId) -> Option<&Member> {
        self.members.get(&(group.clone(), member.clone()))
    }

    pub fn members_of<'a>(&'a self, group: &'a GroupName) -> impl Iterator<Item = &'a Member> {
        let from_first = self.members.range((group.clone(), MemberId::lowest())..);
        from_first.take_while(move |((of, _), _)| of == group).map(|(_, member)| member)
    }

    /// Whether the cluster can know how far a group has come. It cannot for broadcast consumers, present or gone.
    pub fn knows_progress(
        &self,
        metadata: &Self,
        group: &GroupName,
        name: &TopicName,
        topic: TopicId,
    ) -> bool {
        let is_known = |it: &SubscriptionRow| {
            let mut offsets = self.offsets.range((it.id, QueueId(0))..=(it.id, QueueId(u32::MAX)));
            offsets.next().is_some()
                || !it.filters.is_empty()
                || self.assignments.contains_key(&it.id)
                || self.ledgers.get(&it.ledger).is_some_and(|ledger| ledger.next_lease > 0)
        };
        let mut members =
            metadata.members_of(group).filter(|it| it.subscriptions.contains_key(name)).peekable();
        match members.peek() {
            Some(_) => !members.all(Member::broadcasts),
            None => self.subscription(group, topic).is_some_and(is_known),
        }
    }

    /// Whether a group's consumers of a topic are classic ones, which take no leases.
    pub fn pulls_classically(
        &self,
        metadata: &Self,
        group: &GroupName,
        name: &TopicName,
        topic: TopicId,
    ) -> bool {
        // Only receives note filters, and only native members are assigned queues.
        let has_had_others =
            |it: &SubscriptionRow| !it.filters.is_empty() || self.assignments.contains_key(&it.id);
        metadata.contact(group, &group.retry_topic()).is_some()
            && !self.groups.get(group).is_some_and(|it| it.leased_topics.contains(name))
            && self.members_of(group).all(|member| member.protocol == Protocol::Classic)
            && !self.subscription(group, topic).is_some_and(has_had_others)
    }

    /// A group's dead-letter topic, and the letters that wait there.
    pub fn dead_letters(&self, group: &GroupName) -> Option<(TopicId, Waiting)> {
        let topic = self.topics.get(&group.dead_letter_topic())?.id;
        let (queue, taken) = (self.queue(topic, QueueId(0)), self.replays.get(&topic));
        Some((topic, Waiting::of(taken.unwrap_or(&ReplayRow::default()), queue)))
    }

    /// The dead letters that are waiting and may still pin their neighbours, with their group and topic.
    pub fn attached_letters(&self) -> impl Iterator<Item = (GroupName, TopicId, Range<Offset>)> {
        let from_first = self.topics.range(GroupName::lowest().dead_letter_topic()..);
        let names =
            from_first.map(|(name, _)| name).take_while(|name| name.as_str().starts_with('%'));
        names.filter_map(|name| {
            let group = name.failed_by()?;
            let (topic, waiting) = self.dead_letters(&group).map(|(id, it)| (id, it.span()))?;
            let start = waiting.start.max(self.detached.get(&topic).copied().unwrap_or_default());
            (start < waiting.end).then_some((group, topic, start..waiting.end))
        })
    }
}

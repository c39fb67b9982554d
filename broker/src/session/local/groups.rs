//! A group's settings and offsets.

use std::collections::BTreeSet;

use holdfast_model::{
    Code, Fence, FilterText, GroupName, GroupSettings, LedgerId, Locator, Member, MemberId, Need,
    Offset, QueueId, Result, Right, ShardId, SubscriptionId, TopicId, TopicName, limits,
};
use holdfast_queue::{
    command::{Command, Consumption},
    tables::TopicRow,
    trace::Standing,
    view::{Reach, View},
};
use serde::{Deserialize, Serialize};

use super::Local;
use crate::{Refusal, session::local::receive::FILTER_NOTE_MS, shards::out_of_reach};

/// A group's new place in a queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    /// Created if it is missing.
    pub group: GroupName,
    /// The oldest message that it has not finished.
    pub offset: Offset,
    /// What the commit must not overwrite.
    pub fence: Fence,
}

/// A group, with who is in it and how far behind it is.
#[derive(Clone, Debug)]
pub struct GroupInfo {
    /// Its name.
    pub name: GroupName,
    /// Its settings.
    pub settings: GroupSettings,
    /// By id.
    pub members: Vec<Member>,
    /// By name.
    pub topics: Vec<GroupTopic>,
    /// Dead letters that have not been replayed. 0 for a caller who may not see all of the group's topics.
    pub dead_letters: u64,
    /// Messages that retention took before the group had, in topics since deleted too.
    pub missed: u64,
    /// What its consumers were refused lately, and may not have shown.
    pub refusals: Vec<Refusal>,
    /// A shard that it uses and that did not answer. Its topics are missing, and the counts are too low.
    pub out_of_reach: Option<ShardId>,
}

/// A group's progress in one topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupTopic {
    /// The topic.
    pub topic: TopicName,
    /// Every queue of it.
    pub queues: Vec<GroupQueue>,
    /// Messages that are leased, waiting for a retry, or waiting behind an order key.
    pub unacked: u64,
    /// The filters in use. More than one means that consumers disagree.
    pub filters: Vec<FilterText>,
    /// Messages that retention took before the group had.
    pub missed: u64,
    /// Whether the topic keeps messages past their age for this group.
    pub holds_back: bool,
    /// The age of the oldest message that the group has not finished.
    pub lag_ms: u64,
    /// That message. Left out of listings.
    pub oldest: Option<Oldest>,
    pub(crate) id: TopicId,
    pub(crate) subscription: Option<SubscriptionId>,
    /// `None` while it has no lease.
    pub(crate) ledger: Option<LedgerId>,
    /// Whether the group has copies waiting in its retry topic, of this topic or another.
    pub(crate) has_copies: bool,
    /// Not so for broadcast consumers.
    pub(crate) knows_progress: bool,
}

/// The oldest message of a topic that a group has not finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Oldest {
    /// Empty if the caller may not read the message.
    pub id: String,
    /// Its queue.
    pub queue: QueueId,
    /// Its place there.
    pub offset: Offset,
    /// When it took that place.
    pub stored_at_ms: u64,
    /// Who has it, and when it is tried again.
    pub standing: Standing,
    /// The messages that wait behind its order key or, if it is the next of its queue, behind it there.
    pub behind: u64,
    pub(crate) locator: Locator,
}

/// A group's progress in one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupQueue {
    /// The queue.
    pub queue: QueueId,
    /// The stored offset.
    pub offset: Option<Offset>,
    /// The next offset to be written.
    pub max_offset: Offset,
    /// Messages kept that the group has yet to be given, with those that wait behind an order key.
    pub lag: u64,
    /// The native member that it is assigned to.
    pub owner: Option<MemberId>,
}

/// What one shard has of a group.
#[derive(Serialize, Deserialize)]
pub(crate) struct GroupPart {
    pub(crate) group: GroupName,
    pub(crate) topics: Vec<GroupTopic>,
    pub(crate) dead_letters: u64,
    pub(crate) missed: u64,
}

/// How closely groups are looked at.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Depth {
    /// As the replica knows them, also without a leader.
    Known,
    Current,
    /// With each topic's oldest unfinished message.
    Diagnosed,
}

impl Local<'_> {
    /// As far as the caller has the right given with each group to its topics. It has taken the root's barrier.
    pub(crate) async fn group_parts(
        &self,
        groups: &[(GroupName, Right)],
        depth: Depth,
    ) -> Result<Vec<GroupPart>> {
        if depth != Depth::Known {
            self.catch_up().await?;
        }
        let mut parts: Vec<_> =
            groups.iter().map(|(group, right)| self.group_part(group, *right)).collect();
        if depth != Depth::Diagnosed {
            return self.measured(parts).await;
        }
        futures::future::try_join_all(parts.drain(..).map(|part| self.diagnosed(part))).await
    }

    /// One look for each group, so that apply never waits for more than one.
    fn group_part(&self, name: &GroupName, right: Right) -> GroupPart {
        let (view, metadata) = (self.shard.view(), self.metadata());
        let right = Need { right: Some(right), ..Need::ANY };
        let (is_whole, now_ms) = (self.reach(right, name) == Reach::All, self.shard.now_ms(&view));
        let may_see =
            |topic: &TopicName| self.may_see_in_group(&metadata, (name, is_whole), right.on(topic));
        let members = self.visible_members(&metadata, name, may_see);
        let subscribed = view.subscriptions_of(name).map(|subscription| &subscription.topic);
        let topics: BTreeSet<&TopicName> = subscribed
            .chain(members.iter().flat_map(|member| member.subscriptions.keys()))
            .collect();
        let topics = topics.into_iter().filter(|topic| may_see(topic)).filter_map(|topic| {
            let row = GroupTopic::of(
                (&view, &metadata),
                name,
                (topic, *view.topics.get(topic)?),
                &members,
                now_ms,
            );
            Some(GroupTopic { holds_back: self.shard.ageing.holds_back(name, topic), ..row })
        });
        let letters = view.dead_letters(name).filter(|_| is_whole);
        GroupPart {
            group: name.clone(),
            topics: topics.collect(),
            dead_letters: letters.map_or(0, |(_, waiting)| waiting.count() as u64),
            missed: view
                .contacts_of(name)
                .filter(|(topic, _)| may_see(topic))
                .map(|(_, it)| it.missed)
                .sum(),
        }
    }

    pub(crate) async fn commit_offset(
        &self,
        topic: &TopicName,
        queue: QueueId,
        commit: &Commit,
    ) -> Result<()> {
        let command = self.commit_command(topic, queue, commit)?;
        self.write(Need::CONSUME.on(topic).within(&commit.group), command).await.map(drop)
    }

    pub(crate) async fn commit_in_passing(
        &self,
        topic: &TopicName,
        queue: QueueId,
        commit: &Commit,
    ) -> Result<()> {
        let is_news = |view: &View| {
            let stored = self.stored_offset(view, &commit.group, topic, queue)?;
            Ok(match commit.fence {
                Fence::AnyOffset => {
                    stored.is_none()
                        && view.subscription(&commit.group, view.topic(topic)?.id).is_some()
                }
                _ => stored != Some(commit.offset),
            })
        };
        if self.confirmed(is_news).await? {
            drop(self.submit(self.commit_command(topic, queue, commit)?));
        }
        Ok(())
    }

    pub(crate) async fn offset(
        &self,
        group: &GroupName,
        topic: &TopicName,
        queue: QueueId,
    ) -> Result<Option<Offset>> {
        self.current(|view| self.stored_offset(view, group, topic, queue)).await
    }

    pub(crate) fn stored_offset(
        &self,
        view: &View,
        group: &GroupName,
        topic: &TopicName,
        queue: QueueId,
    ) -> Result<Option<Offset>> {
        self.permit(Need::CONSUME.on(topic).within(group))?;
        Ok(view.reported_offset(group, view.topic_with_queue(topic, queue)?.id, queue))
    }

    fn commit_command(
        &self,
        topic: &TopicName,
        queue: QueueId,
        commit: &Commit,
    ) -> Result<Command> {
        let Commit { group, offset, fence } = commit;
        if i64::try_from(offset.0).is_err() {
            let fault = format!("offset {} is above {}", offset.0, i64::MAX);
            return Err(Code::InvalidArgument.because(fault));
        }
        let (member, filter) = {
            let view = self.shard.view();
            let owner = || view.owner(group, topic, queue).filter(|_| *fence != Fence::None);
            let member = self.member_name().or_else(owner);
            let filter = filter_in_use(&view, group, member.as_ref(), topic);
            (member, filter.map(|it| it.clone().abridged(limits::REMARK_BYTES)))
        };
        let of = Consumption::new(group, topic);
        Ok(self.traced_as(
            member,
            filter,
            Command::Commit { of, queue, offset: *offset, fence: *fence },
        ))
    }
}

/// A member's own filter for a topic, or else the one on which all members agree. `None` if it matches everything.
fn filter_in_use<'v>(
    view: &'v View,
    group: &'v GroupName,
    member: Option<&MemberId>,
    topic: &TopicName,
) -> Option<&'v FilterText> {
    let own = member.and_then(|id| view.member(group, id)?.subscriptions.get(topic));
    let common = || {
        let mut all = view.members_of(group).filter_map(|it| it.subscriptions.get(topic));
        all.next().filter(|first| all.all(|other| other == *first))
    };
    own.or_else(common).filter(|filter| filter.sql || filter.text != "*")
}

impl GroupInfo {
    /// Fails if a shard is missing from it.
    pub fn whole(self) -> Result<Self> {
        self.out_of_reach.map_or(Ok(self), |shard| Err(out_of_reach(shard)))
    }

    /// The messages that it has yet to be given, over all its topics.
    pub fn lag(&self) -> u64 {
        self.topics.iter().flat_map(|topic| &topic.queues).map(|queue| queue.lag).sum()
    }

    /// The age of the oldest message that it has not finished.
    pub fn lag_ms(&self) -> u64 {
        self.topics.iter().map(|topic| topic.lag_ms).max().unwrap_or(0)
    }
}

impl GroupTopic {
    /// Those of the members, and those that receives have used lately.
    pub(crate) fn filters<'v>(
        view: &'v View,
        group: &GroupName,
        (name, topic): (&TopicName, TopicRow),
        members: impl Iterator<Item = &'v Member>,
        now_ms: u64,
    ) -> Vec<FilterText> {
        let noted = view.subscription(group, topic.id).into_iter().flat_map(|it| &it.filters);
        let lately = noted
            .filter(|(_, noted_ms)| noted_ms + 3 * FILTER_NOTE_MS > now_ms)
            .map(|(filter, _)| filter);
        let filters: BTreeSet<_> =
            lately.chain(members.filter_map(|it| it.subscriptions.get(name))).collect();
        filters.into_iter().cloned().collect()
    }

    /// Adds another shard's part of the topic.
    pub(crate) fn absorb(&mut self, other: Self) {
        self.queues.extend(other.queues);
        self.queues.sort_by_key(|it| it.queue);
        self.filters.extend(other.filters);
        self.filters.sort();
        self.filters.dedup();
        self.unacked += other.unacked;
        self.missed += other.missed;
        self.holds_back |= other.holds_back;
        self.lag_ms = self.lag_ms.max(other.lag_ms);
        self.oldest =
            self.oldest.take().into_iter().chain(other.oldest).min_by_key(|it| it.stored_at_ms);
    }

    fn of(
        (view, metadata): (&View, &View),
        group: &GroupName,
        (name, topic): (&TopicName, TopicRow),
        members: &[Member],
        now_ms: u64,
    ) -> Self {
        let subscription = view.subscription(group, topic.id);
        let knows_progress = view.knows_progress(metadata, group, name, topic.id);
        let broadcasts = !knows_progress && members.iter().any(Member::broadcasts);
        let queues = topic.queue_ids().filter(|it| topic.part.has(*it)).map(|queue| {
            let (row, stored) = (view.queue(topic.id, queue), view.offset(group, topic.id, queue));
            let owner = view.owner(group, name, queue);
            let lag = row.max.since(stored.unwrap_or_default().offset.max(row.min)) as u64;
            let lag = if broadcasts { 0 } else { lag };
            let offset = stored.map(|stored| stored.reported(row.max));
            GroupQueue { queue, offset, max_offset: row.max, lag, owner }
        });
        let ledger = subscription.and_then(|subscription| view.ledgers.get(&subscription.ledger));
        // A classic consumer's retries are delayed messages of its retry topic.
        let is_own = name.owner().is_some_and(|owner| owner == *group);
        let copies = if is_own { view.pending(topic.id).delayed } else { 0 };
        Self {
            topic: name.clone(),
            queues: queues.collect(),
            unacked: ledger.map_or(0, |ledger| ledger.open + ledger.blocked) + copies,
            lag_ms: 0,
            oldest: None,
            id: topic.id,
            subscription: subscription.map(|it| it.id),
            has_copies: (view.topics.get(&group.retry_topic()))
                .is_some_and(|retries| view.pending(retries.id).delayed > 0),
            knows_progress,
            ledger: subscription
                .map(|it| it.ledger)
                .filter(|_| ledger.is_some_and(|it| it.open > 0)),
            filters: Self::filters(view, group, (name, topic), members.iter(), now_ms),
            missed: view.contact(group, name).map_or(0, |contact| contact.missed),
            holds_back: false,
        }
    }
}

//! Who is in a group, and which queues each member has.

use std::{collections::BTreeSet, time::Duration};

use holdfast_model::{
    AccessKey, Assigned, Code, FilterText, GroupName, Member, MemberId, Need, Protocol, QueueId,
    Result, TopicName, limits,
};
use holdfast_queue::{
    command::{Command, Consumption, expect_reply},
    view::{Reach, View},
};
use tokio::time::{self, Instant};

use super::Session;

/// A node that last knew of a quorum longer ago than this takes a barrier before it reports an assignment.
const RECENT_CONTACT: Duration = Duration::from_millis(250);

/// A native member's queues in one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// Grows whenever any queue of the group changes hands or is sought.
    pub version: u64,
    /// The member's own.
    pub queues: Vec<Assigned>,
}

impl Session {
    /// Joins a group, or stays in it. This node vouches for the member for `lifetime`, and the member is removed
    /// about 3 s after no node does. Writes to the log only if the member is new or has changed.
    pub async fn join(&self, group: &GroupName, member: Member, lifetime: Duration) -> Result<()> {
        let mut member = member.for_the_record()?;
        self.authorize(Need::CONSUME.within(group)).await?;
        member.attributes.remove(Member::USER);
        member
            .attributes
            .extend(self.seat().map(|seat| (Member::USER.into(), seat.name.to_string())));
        let recorded = self.confirmed(|view| self.is_recorded(view, group, &member)).await?;
        self.shard.presence.vouch(group, &member.id, lifetime);
        // Native members may share a connection.
        if member.protocol != Protocol::Native {
            self.caller.connection.name(&member.id);
        }
        if !recorded {
            self.submit(Command::Join { group: group.clone(), member }).await?;
        }
        Ok(())
    }

    fn is_recorded(&self, view: &View, group: &GroupName, member: &Member) -> Result<bool> {
        self.permit_acting_for(view, group, &member.id)?;
        let mut recorded =
            view.member(group, &member.id).is_some_and(|stored| member.is_described_by(stored));
        for topic in member.subscriptions.keys() {
            self.permit(view, Need::CONSUME.on(topic).within(group))?;
            if member.protocol == Protocol::Native {
                let subscription = view.subscription(group, view.topic(topic)?.id);
                recorded &= subscription
                    .is_some_and(|subscription| view.assignments.contains_key(&subscription.id));
            }
        }
        Ok(recorded)
    }

    /// To replace or remove another user's member moves the queues of its topics.
    fn permit_acting_for(&self, view: &View, group: &GroupName, member: &MemberId) -> Result<()> {
        self.permit(view, Need::CONSUME.within(group))?;
        let may_consume =
            |topic| self.has_right(view, Need::CONSUME.on(topic).within(group)).is_ok();
        let another = view.member(group, member).filter(|member| !self.owns(member));
        match another.is_none_or(|member| match names_a_topic(member) {
            true => member.subscriptions.keys().all(may_consume),
            false => self.reach(view, Need::CONSUME, group) == Reach::All,
        }) {
            true => Ok(()),
            false => Err(Code::Forbidden
                .because(format_args!("that member of group {group} is another user's"))),
        }
    }

    fn owns(&self, member: &Member) -> bool {
        member.user() == self.seat().map(|seat| seat.name.as_str())
    }

    /// Stops vouching for a member whose connection has closed. It stays for as long as another node does.
    pub fn detach(&self, group: &GroupName, member: &MemberId) {
        self.shard.presence.withdraw(group, member);
    }

    /// Removes a member at once. Safe to repeat.
    pub async fn leave(&self, group: &GroupName, member: &MemberId) -> Result<()> {
        let leave = Command::Leave { members: vec![(group.clone(), member.clone())] };
        self.current(|view| self.permit_acting_for(view, group, member)).await?;
        self.submit(leave).await?;
        self.detach(group, member);
        Ok(())
    }

    /// The members with whom the caller's own share a group's queues, by id: the same on every node. One whose user
    /// may not read their topics would be left queues that nobody reads.
    pub async fn members(&self, group: &GroupName) -> Result<Vec<Member>> {
        self.current(|view| {
            self.permit(view, Need::CONSUME.within(group))?;
            let may_see = |topic: &TopicName| self.has_right(view, Need::CONSUME.on(topic)).is_ok();
            let mut members = self.visible_members(view, group, may_see);
            let own = members.iter().filter(|member| self.owns(member));
            let shared: BTreeSet<_> =
                own.flat_map(|member| member.subscriptions.keys()).cloned().collect();
            members.retain(|member| {
                let user =
                    member.user().and_then(|name| view.users.get(&AccessKey::new(name).ok()?));
                let may_read = |topic| {
                    user.is_none_or(|it| {
                        Need::CONSUME.on(topic).within(group).is_met_by(&it.grants)
                    })
                };
                self.owns(member) || shared.iter().all(may_read)
            });
            Ok(members)
        })
        .await
    }

    /// Without the subscriptions that the caller may not see, and without the members that have no others.
    pub(super) fn visible_members(
        &self,
        view: &View,
        group: &GroupName,
        may_see: impl Fn(&TopicName) -> bool,
    ) -> Vec<Member> {
        let sees_all = self.reach(view, Need::CONSUME, group) == Reach::All;
        let visible = |member: &Member| {
            let mut shown = member.clone();
            shown.subscriptions.retain(|topic, _| may_see(topic));
            let is_whole = sees_all && shown.subscriptions.len() == member.subscriptions.len();
            (is_whole || names_a_topic(&shown) || self.owns(member)).then_some(shown)
        };
        view.members_of(group).filter_map(visible).collect()
    }

    /// The different filters that a group's members have registered for a topic: at least one.
    pub async fn registered_filters(
        &self,
        group: &GroupName,
        topic: &TopicName,
    ) -> Result<BTreeSet<FilterText>> {
        self.confirmed(|view| {
            self.permit(view, Need::CONSUME.on(topic).within(group))?;
            let filters: BTreeSet<_> = view
                .members_of(group)
                .filter_map(|member| member.subscriptions.get(topic))
                .collect();
            if filters.is_empty() {
                return Err(Code::NotFound
                    .because(format_args!("no member of {group} subscribes to {topic}")));
            }
            Ok(filters.into_iter().cloned().collect())
        })
        .await
    }

    /// A native member's queues. If the version is still `known`, waits up to `wait` for them to change.
    pub async fn assignment(
        &self,
        group: &GroupName,
        member: &MemberId,
        topic: &TopicName,
        known: Option<u64>,
        wait: Duration,
    ) -> Result<Assignment> {
        let deadline = Instant::now() + wait.min(limits::WAIT);
        let mut changes = self.shard.group_changes.subscribe();
        let look = |view: &View| {
            self.permit(view, Need::CONSUME.on(topic).within(group))?;
            Ok(assignment_of(view, group, member, view.topic(topic)?.id))
        };
        let mut assignment = self.confirmed(look).await?;
        if known.is_none_or(|known| assignment.version < known) {
            return self.current(look).await;
        }
        // Most changes in a large group concern others, and answering all members for each is quadratic.
        let known_queues = (Some(assignment.version) == known).then(|| assignment.queues.clone());
        while known_queues.as_ref() == Some(&assignment.queues)
            && let Ok(change) = time::timeout_at(deadline, changes.recv()).await
        {
            if !change.is_ok_and(|changed| changed != *group) {
                assignment = self.confirmed(look).await?;
            }
        }
        // A member takes the answer as proof that it is still in the group. A node that is cut off serves for
        // seconds more, while the leader no longer hears it vouch, and is about to give the queues away.
        let in_touch = self.shard.replica.contact_age().is_some_and(|age| age <= RECENT_CONTACT);
        if in_touch { Ok(assignment) } else { self.current(look).await }
    }

    /// Takes or renews the queues that no other member holds, and returns them.
    pub async fn lock_queues(
        &self,
        group: &GroupName,
        member: &MemberId,
        topic: &TopicName,
        queues: Vec<QueueId>,
        duration: Duration,
    ) -> Result<Vec<QueueId>> {
        limits::check_size("the number of queues", queues.len(), limits::QUEUES as usize)?;
        let duration_ms = limits::check_duration("the lock", duration, limits::LEASE)?;
        let lock = Command::Lock {
            of: Consumption::new(group, topic),
            member: member.clone(),
            queues,
            duration_ms,
        };
        Ok(expect_reply!(self.write(Need::CONSUME.on(topic).within(group), lock).await?, Locked))
    }

    /// Releases those of the queues that the member holds.
    pub async fn unlock_queues(
        &self,
        group: &GroupName,
        member: &MemberId,
        topic: &TopicName,
        queues: Vec<QueueId>,
    ) -> Result<()> {
        self.lock_queues(group, member, topic, queues, Duration::ZERO).await.map(drop)
    }
}

/// A RocketMQ 5 member does not, and may be at work on any of its group's.
fn names_a_topic(member: &Member) -> bool {
    member.subscriptions.keys().any(|topic| topic.owner().is_none())
}

fn assignment_of(
    view: &View,
    group: &GroupName,
    member: &MemberId,
    topic: holdfast_model::TopicId,
) -> Assignment {
    let Some(row) = view
        .subscription(group, topic)
        .and_then(|subscription| view.assignments.get(&subscription.id))
    else {
        return Assignment::default();
    };
    let own = (0..).zip(&row.queues).filter(|(_, (owner, _))| owner.as_ref() == Some(member));
    let queues = own.map(|(queue, (_, generation))| Assigned {
        queue: QueueId(queue),
        generation: *generation,
    });
    Assignment { version: row.version, queues: queues.collect() }
}

//! Who is in a group, and which queues each member has.

use std::{collections::BTreeSet, time::Duration};

use futures::future::{join_all, select_all};
use holdfast_model::{
    AccessKey, Code, FilterText, GroupName, Member, MemberId, Need, Protocol, QueueId, Result,
    TopicName,
};
use holdfast_queue::{
    command::Command,
    view::{Reach, View},
};

use super::{
    Assignment, Session,
    route::{Home, Scope, home_of},
};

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
        self.commons().presence.vouch(group, &member.id, lifetime);
        // Native members may share a connection.
        if member.protocol != Protocol::Native {
            self.caller.connection.name(&member.id);
        }
        let assigned = member.subscriptions.keys().filter(|_| member.protocol == Protocol::Native);
        let assigned: Vec<_> = assigned.cloned().collect();
        if !recorded {
            self.submit(Command::Join { group: group.clone(), member }).await?;
        }
        let mut has_changed = !recorded;
        for topic in &assigned {
            has_changed |= self.enrol(Need::CONSUME.on(topic).within(group), true).await?;
        }
        if has_changed {
            self.spread_group(group, &self.homes_of_group(group)).await;
        }
        Ok(())
    }

    fn is_recorded(&self, view: &View, group: &GroupName, member: &Member) -> Result<bool> {
        self.permit_acting_for(view, group, &member.id)?;
        let mut recorded =
            view.member(group, &member.id).is_some_and(|stored| member.is_described_by(stored));
        for topic in member.subscriptions.keys() {
            self.permit(view, Need::CONSUME.on(topic).within(group))?;
            if member.protocol == Protocol::Native && !view.catalog.contains_key(topic) {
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
        self.commons().presence.withdraw(group, member);
    }

    /// Removes a member at once. Safe to repeat.
    pub async fn leave(&self, group: &GroupName, member: &MemberId) -> Result<()> {
        let leave = Command::Leave { members: vec![(group.clone(), member.clone())] };
        self.current(|view| self.permit_acting_for(view, group, member)).await?;
        self.submit(leave).await?;
        self.detach(group, member);
        self.spread_group(group, &self.homes_of_group(group)).await;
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
        let scope = Scope::of(topic).within(group).waiting(wait);
        let ask = |home, known| {
            self.at_home(home, scope, move |at| {
                at.assignment(group, member, topic, known, scope.left())
            })
        };
        self.over_topic(scope, |homes| async move {
            if let [home] = homes[..] {
                return ask(home, known).await;
            }
            let look = || async {
                let part = async |home: Home| Ok((home, ask(home, None).await?));
                self.those_not_lost(join_all(Vec::from_iter(homes.iter().copied().map(part))).await)
            };
            let mut parts = look().await?;
            if Some(joined(&parts).version) == known {
                let changes =
                    parts.iter().map(|(home, part)| Box::pin(ask(*home, Some(part.version))));
                // The next look tells of a failure too.
                _ = select_all(changes).await;
                parts = look().await?;
            }
            Ok(joined(&parts))
        })
        .await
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
        let (last, queues) = (queues.iter().copied().max().unwrap_or_default(), &queues);
        let scope = Scope::using(Need::CONSUME.on(topic).within(group)).up_to(last);
        self.over_topic(scope, |homes| async move {
            let locks = homes.iter().map(|home| {
                let own: Vec<_> =
                    queues.iter().copied().filter(|it| home_of(&homes, *it) == *home).collect();
                let is_needed = !own.is_empty() || homes.len() == 1;
                is_needed.then(|| {
                    self.at_home(*home, scope, move |at| {
                        at.lock_queues(group, member, topic, own.clone(), duration)
                    })
                })
            });
            let answers = join_all(Vec::from_iter(locks.flatten())).await;
            let locked = match duration.is_zero() {
                true => answers.into_iter().collect(),
                false => self.those_not_lost(answers),
            };
            Ok(locked?.concat())
        })
        .await
    }

    /// A member does without the queues of a lost shard, and goes on with those of the others.
    fn those_not_lost<T>(&self, mut answers: Vec<Result<T>>) -> Result<Vec<T>> {
        if answers.iter().any(Result::is_ok) {
            answers.retain(|it| !it.as_ref().is_err_and(|it| self.shards.is_beyond_all_nodes(it)));
        }
        answers.into_iter().collect()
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

/// A shard's versions count on from its first index.
fn joined(parts: &[(Home, Assignment)]) -> Assignment {
    let counted = |(home, part): &(Home, Assignment)| {
        part.version.saturating_sub(home.unwrap_or_default().first_index())
    };
    let mut queues = Vec::from_iter(parts.iter().flat_map(|(_, part)| part.queues.iter().copied()));
    queues.sort_by_key(|it| it.queue);
    Assignment { version: parts.iter().map(counted).sum(), queues }
}

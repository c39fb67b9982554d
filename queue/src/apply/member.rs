//! A group's members, the queues assigned to them, and the queues that they lock.

use std::collections::BTreeSet;

use holdfast_model::{GroupName, Member, MemberId, Protocol, QueueId, TopicName, limits};
use holdfast_storage::Read;

use super::{Applied, Apply, check_room, sharing::share_queues, usage::Item};
use crate::{
    command::{Consumption, Reply},
    tables::{AssignmentRow, Assignments, Catalog, LockRow, Locks, Members, Subscriptions, Topics},
};

/// The topics whose queues are assigned to this member.
fn assigned_topics(member: &Member) -> impl Iterator<Item = &TopicName> {
    member.subscriptions.keys().filter(|_| member.protocol == Protocol::Native)
}

/// The memory of a member, in rows of the size of an offset's.
fn rows_of(member: &Member) -> u64 {
    let filters = member.subscriptions.values().map(|filter| 2 + filter.text.len() / 64);
    (10 + member.id.as_str().len() / 32 + filters.sum::<usize>()) as u64
}

impl Apply<'_, '_> {
    pub(super) fn join(&mut self, group: &GroupName, member: &Member) -> Applied {
        let key = (group.clone(), member.id.clone());
        let before = self.txn.get::<Members>(&key)?;
        if before.is_none() {
            check_room(
                "members",
                self.txn.scan_prefix::<Members>(group, limits::MEMBERS)?.len() as u64,
                limits::MEMBERS as u64,
            )?;
        }
        self.group(group)?;
        // Its subscriptions may be refused too, and must be before it is a member.
        let has_share = self.payer.has_share;
        for name in assigned_topics(member).filter(|_| has_share) {
            if let Some(topic) = self.txn.get::<Topics>(name)? {
                self.subscription(&Consumption::new(group, name), topic.id)?;
            }
        }
        self.charge_up_to(Item::Member(group, &member.id), rows_of(member))?;
        self.txn.put::<Members>(&key, member);
        self.revise_group(group, &[])?;
        let topics: BTreeSet<_> = before.iter().chain([member]).flat_map(assigned_topics).collect();
        topics.into_iter().try_for_each(|topic| self.rebalance(group, topic))?;
        Ok(Reply::Done)
    }

    pub(super) fn leave(&mut self, members: Vec<(GroupName, MemberId)>) -> Applied {
        let mut affected = BTreeSet::new();
        for key in members {
            let Some(member) = self.txn.get::<Members>(&key)? else { continue };
            self.txn.delete::<Members>(&key);
            self.revise_group(&key.0, &[])?;
            self.refund(Item::Member(&key.0, &key.1))?;
            for topic in member.subscriptions.keys() {
                // Of a listed topic the shards note that, and the contact here tells when the group began.
                if self.txn.get::<Catalog>(topic)?.is_none() {
                    self.note_consumer(&key.0, topic)?;
                }
            }
            // Classic consumers trust a lock for its whole term, so theirs are left to run out.
            for topic in assigned_topics(&member) {
                self.release_locks(&key.0, topic, &member.id)?;
                affected.insert((key.0.clone(), topic.clone()));
            }
        }
        affected.iter().try_for_each(|(group, topic)| self.rebalance(group, topic))?;
        Ok(Reply::Done)
    }

    /// The group's members among whom the topic's queues are shared.
    pub(super) fn assignees(&self, group: &GroupName, name: &TopicName) -> Applied<Vec<MemberId>> {
        let members = self.txn.scan_prefix::<Members>(group, usize::MAX)?.into_iter();
        Ok(members
            .filter(|(_, member)| assigned_topics(member).any(|each| each == name))
            .map(|(_, member)| member.id)
            .collect())
    }

    /// Shares a topic's queues among the group's native members, giving each moved queue a new generation.
    pub(super) fn rebalance(&mut self, group: &GroupName, name: &TopicName) -> Applied<()> {
        let Some(topic) = self.txn.get::<Topics>(name)? else { return Ok(()) };
        let members = self.assignees(group, name)?;
        let subscription = self.subscription(&Consumption::new(group, name), topic.id)?;
        let mut queues = self.txn.get::<Assignments>(&subscription.id)?.unwrap_or_default().queues;
        queues.resize(topic.assigned_queues() as usize, (None, 0));
        let owners: Vec<_> = queues.iter().map(|(owner, _)| owner.clone()).collect();
        let version = self.next_id();
        for (queue, owner) in queues.iter_mut().zip(share_queues(&owners, &members)) {
            if queue.0 != owner {
                *queue = (owner, version);
            }
        }
        self.txn.put::<Assignments>(&subscription.id, &AssignmentRow { version, queues });
        self.txn.put::<Subscriptions>(&(group.clone(), topic.id), &subscription);
        Ok(())
    }

    pub(super) fn lock(
        &mut self,
        of: &Consumption,
        member: &MemberId,
        queues: Vec<QueueId>,
        duration_ms: u64,
    ) -> Applied {
        let topic = self.topic_with_queues(&of.topic, queues.iter().copied())?;
        let subscription = self.subscription(of, topic.id)?.id;
        let mut locked = Vec::new();
        for queue in queues {
            let key = (subscription, queue);
            if self
                .txn
                .get::<Locks>(&key)?
                .is_some_and(|lock| lock.holder != *member && lock.until_ms > self.now_ms)
            {
                continue;
            }
            match duration_ms {
                0 => self.txn.delete::<Locks>(&key),
                _ => self.txn.put::<Locks>(
                    &key,
                    &LockRow { holder: member.clone(), until_ms: self.after(duration_ms) },
                ),
            }
            locked.push(queue);
        }
        Ok(Reply::Locked(locked))
    }

    fn release_locks(
        &mut self,
        group: &GroupName,
        topic: &TopicName,
        member: &MemberId,
    ) -> Applied<()> {
        if let Some(topic) = self.txn.get::<Topics>(topic)?
            && let Some(subscription) = self.txn.get::<Subscriptions>(&(group.clone(), topic.id))?
        {
            let locks = self.txn.scan_prefix::<Locks>(&subscription.id, usize::MAX)?;
            locks
                .iter()
                .filter(|(_, lock)| lock.holder == *member)
                .for_each(|(key, _)| self.txn.delete::<Locks>(key));
        }
        Ok(())
    }
}

//! Which queues each member of a group has.

use std::time::Duration;

use holdfast_model::{Assigned, GroupName, MemberId, Need, QueueId, Result, TopicName, limits};
use holdfast_queue::{
    command::{Command, Consumption, expect_reply},
    tables::TopicRow,
    view::View,
};
use serde::{Deserialize, Serialize};
use tokio::time::{self, Instant};

use super::Local;

/// A node that last knew of a quorum longer ago than this takes a barrier before it reports an assignment.
const RECENT_CONTACT: Duration = Duration::from_millis(250);

/// A native member's queues in one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Grows whenever any queue of the group changes hands or is sought.
    pub version: u64,
    /// The member's own.
    pub queues: Vec<Assigned>,
}

impl Local<'_> {
    pub(crate) async fn assignment(
        &self,
        group: &GroupName,
        member: &MemberId,
        topic: &TopicName,
        known: Option<u64>,
        wait: Duration,
    ) -> Result<Assignment> {
        let deadline = Instant::now() + wait.min(limits::WAIT);
        let mut changes = self.shard.audience.group_changes.subscribe();
        let look = |view: &View| {
            self.permit_holding(Need::CONSUME.on(topic).within(group))?;
            Ok(assignment_of(view, group, member, view.topic(topic)?))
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
        let in_touch = [self.root(), &self.shard]
            .iter()
            .all(|it| it.replica.contact_age().is_some_and(|age| age <= RECENT_CONTACT));
        if in_touch { Ok(assignment) } else { self.current(look).await }
    }

    pub(crate) async fn lock_queues(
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
}

fn assignment_of(view: &View, group: &GroupName, member: &MemberId, topic: TopicRow) -> Assignment {
    let Some(row) = view
        .subscription(group, topic.id)
        .and_then(|subscription| view.assignments.get(&subscription.id))
    else {
        return Assignment::default();
    };
    let own = (0..).zip(&row.queues).filter(|(queue, (owner, _))| {
        owner.as_ref() == Some(member) && topic.part.has(QueueId(*queue))
    });
    let queues = own.map(|(queue, (_, generation))| Assigned {
        queue: QueueId(queue),
        generation: *generation,
    });
    Assignment { version: row.version, queues: queues.collect() }
}

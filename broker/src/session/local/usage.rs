//! What fills the disks, and how fast: by topic and by user.

use holdfast_model::{
    AccessKey, Grant, Need, QueueId, Result, Right, TopicId, TopicName, UserId, limits,
};
use holdfast_queue::{
    read::first_stored_at,
    tables::QueueRow,
    view::{Amount, Flow},
};
use holdfast_storage::Store;
use serde::{Deserialize, Serialize};

use super::Local;

/// The largest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Those on which the caller has any right.
    pub topics: Vec<TopicUsage>,
    /// All for one who administers or monitors everything, and else the caller's own.
    pub users: Vec<UserUsage>,
}

/// What a topic keeps, counting one copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicUsage {
    /// The topic.
    pub topic: TopicName,
    /// In all.
    pub stored_bytes: u64,
    /// The part that is delayed and half messages.
    pub pending_bytes: u64,
    /// The part that is past its 72 hours, and kept for a group. Reckoned from each queue's mean size.
    pub held_back_bytes: u64,
    /// What has taken an offset in the last minute.
    pub lately: Amount,
}

/// What a user's messages take, counting one copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserUsage {
    /// The user.
    pub user: AccessKey,
    /// With delayed messages, halves and dead letters.
    pub stored_bytes: u64,
    /// What has taken an offset in the last minute.
    pub lately: Amount,
}

impl Local<'_> {
    pub(crate) async fn usage(&self, is_current: bool) -> Result<Usage> {
        if is_current {
            self.catch_up().await?;
        }
        let (mut usage, mut overdue) = (Usage::default(), Vec::new());
        let cutoff_ms = {
            let (view, metadata) = (self.shard.view(), self.metadata());
            let Ok(caller) = self.authenticate(&metadata) else { return Ok(usage) };
            let cutoff_ms = self.shard.run_clock(&view).cutoff_ms(limits::DEFAULT_RETENTION_MS);
            let lately = |flow| view.flows.traffic(flow, self.shard.now_ms(&view))[0];
            let may = |need| self.has_right(need).is_ok();
            let shown = view
                .topics
                .iter()
                .filter(|(it, _)| may(Need::ANY.on(it)) || may(Need::MONITOR.on(it)));
            for (name, topic) in shown {
                let ((oldest_ms, bytes), pending) = (view.extent(topic.id), view.pending(topic.id));
                let has_aged = topic.has_default_retention() && topic.copied_ms < cutoff_ms;
                if has_aged && oldest_ms.is_some_and(|ms| ms < cutoff_ms) {
                    let queues = view.queues_of(topic.id).map(|(queue, row)| (queue, *row));
                    overdue.push((usage.topics.len(), topic.id, queues.collect::<Vec<_>>()));
                }
                usage.topics.push(TopicUsage {
                    topic: name.clone(),
                    stored_bytes: bytes + pending.bytes,
                    pending_bytes: pending.bytes,
                    held_back_bytes: 0,
                    lately: lately(Flow::StoredIn(topic.id)),
                });
            }
            let monitor = Grant { right: Right::Monitor, ..Grant::everything() };
            let sees_all =
                may(Need::ADMINISTER) || caller.is_some_and(|it| it.grants.contains(&monitor));
            for user in metadata.users.keys().filter(|it| sees_all || self.user_name() == Some(it))
            {
                let id = UserId::of(user.as_str());
                let (stored_bytes, lately) =
                    (view.usage(id).stored_bytes, lately(Flow::StoredBy(id)));
                usage.users.push(UserUsage { user: user.clone(), stored_bytes, lately });
            }
            cutoff_ms
        };
        for (at, topic, queues) in overdue {
            let reckon = move |store: &Store| bytes_before(store, topic, &queues, cutoff_ms);
            usage.topics[at].held_back_bytes = self.shard.on_disk(reckon).await?;
        }
        Ok(usage)
    }

    /// By each user who has stored anything here.
    pub(crate) async fn stored_bytes(&self, is_current: bool) -> Result<Vec<(UserId, u64)>> {
        if is_current {
            self.catch_up().await?;
        }
        Ok(self.shard.view().usages().map(|(user, usage)| (user, usage.stored_bytes)).collect())
    }
}

fn bytes_before(
    store: &Store,
    topic: TopicId,
    queues: &[(QueueId, QueueRow)],
    time_ms: u64,
) -> holdfast_storage::Result<u64> {
    let of_queue = |(queue, row): &(QueueId, QueueRow)| {
        let end = first_stored_at(store, topic, *queue, row.min..row.max, time_ms)?;
        Ok(row.bytes / (row.max.0 - row.min.0).max(1) * (end.0 - row.min.0))
    };
    queues.iter().map(of_queue).sum()
}

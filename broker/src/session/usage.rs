//! What is stored and consumed, summed over the shards.

use std::{cmp::Reverse, collections::BTreeMap};

use futures::future::join_all;
use holdfast_model::{Code, GroupName, Need, Result, TopicName, UserId};
use holdfast_queue::view::Traffic;
use holdfast_storage::Space;

use super::{Session, TopicUsage, Usage, UserUsage, route::Scope};

/// Figures over all topics and groups.
#[derive(Clone, Copy, Debug)]
pub struct Overview {
    /// What was stored lately.
    pub stored: Traffic,
    /// What was consumed lately. Its bytes are not known.
    pub consumed: Traffic,
    /// When the oldest message that is kept was stored.
    pub oldest_ms: Option<u64>,
    /// The messages that wait for their time.
    pub delayed: u64,
    /// Of this node's disk.
    pub space: Space,
}

impl Session {
    /// Names no topic or group, and so is for any user.
    pub async fn overview(&self) -> Result<Overview> {
        self.authorize(Need::ANY).await?;
        let space = self.root().on_disk(|store| Ok(store.space())).await?;
        let parts = self.as_known(&self.all_homes(), |at| at.totals()).await;
        Ok(Overview {
            stored: total(parts.iter().map(|it| it.stored)),
            consumed: total(parts.iter().map(|it| it.consumed)),
            oldest_ms: parts.iter().filter_map(|it| it.oldest_ms).min(),
            delayed: parts.iter().map(|it| it.delayed).sum(),
            space: space.map_err(|it| Code::Unavailable.because(it))?,
        })
    }

    /// What a topic has stored.
    pub async fn stored_traffic(&self, topic: &TopicName) -> Result<Traffic> {
        self.in_topic(Scope::of(topic), |at| at.stored_traffic(topic)).await.map(total)
    }

    /// What a group has consumed of a topic. Its bytes are reckoned from the mean size of the messages kept.
    pub async fn consumed_traffic(&self, group: &GroupName, topic: &TopicName) -> Result<Traffic> {
        self.in_topic(Scope::of(topic), |at| at.consumed_traffic(group, topic)).await.map(total)
    }

    /// With everything acknowledged so far.
    pub async fn usage(&self) -> Result<Usage> {
        self.current(|view| self.permit(view, Need::ANY)).await?;
        let mut homes = self.all_homes();
        // The root names the users, also where no shard has a topic.
        homes.extend((!homes.contains(&None)).then_some(None));
        self.on_all(&homes, Scope::any(), |at| at.usage(true)).await.map(joined)
    }

    /// As this node knows it, also without a leader. Empty for a caller without rights.
    pub async fn local_usage(&self) -> Usage {
        let mut homes = self.all_homes();
        homes.extend((!homes.contains(&None)).then_some(None));
        joined(self.as_known(&homes, |at| at.usage(false)).await)
    }

    /// For a shard without a majority, as one of its replicas last knew it. Without those that have none left.
    pub(super) async fn stored_by_users(&self) -> BTreeMap<UserId, u64> {
        let homes = self.all_homes();
        let parts = homes.iter().map(async |home| {
            let current = self.if_in_reach(*home, Scope::any(), |at| at.stored_bytes(true)).await;
            match current.ok().flatten() {
                None => self.if_known(*home, |at| at.stored_bytes(false)).await,
                current => current,
            }
        });
        let mut all = BTreeMap::new();
        for (user, bytes) in join_all(Vec::from_iter(parts)).await.into_iter().flatten().flatten() {
            *all.entry(user).or_default() += bytes;
        }
        all
    }
}

fn total(parts: impl IntoIterator<Item = Traffic>) -> Traffic {
    parts.into_iter().fold(Traffic::default(), |all, part| {
        std::array::from_fn(|span| all[span].plus(part[span]))
    })
}

fn joined(parts: Vec<Usage>) -> Usage {
    let (mut topics, mut users) =
        (BTreeMap::<_, TopicUsage>::new(), BTreeMap::<_, UserUsage>::new());
    for usage in parts {
        for part in usage.topics {
            let add = |all: &mut TopicUsage| {
                all.stored_bytes += part.stored_bytes;
                all.pending_bytes += part.pending_bytes;
                all.held_back_bytes += part.held_back_bytes;
                all.lately = all.lately.plus(part.lately);
            };
            topics.entry(part.topic.clone()).and_modify(add).or_insert(part);
        }
        for part in usage.users {
            let add = |all: &mut UserUsage| {
                all.stored_bytes += part.stored_bytes;
                all.lately = all.lately.plus(part.lately);
            };
            users.entry(part.user.clone()).and_modify(add).or_insert(part);
        }
    }
    let mut usage =
        Usage { topics: topics.into_values().collect(), users: users.into_values().collect() };
    usage.topics.sort_by_key(|topic| Reverse(topic.stored_bytes));
    usage.users.sort_by_key(|user| Reverse(user.stored_bytes));
    usage
}

//! The limits that something has reached, for health and metrics.

use std::collections::BTreeMap;

use holdfast_model::{AccessKey, GroupName, TopicName, UserId, limits};
use serde::{Deserialize, Serialize};

use super::View;
use crate::tables::Footprint;

/// The kinds of limit, as metrics name them.
pub const KINDS: [&str; 9] = [
    "topics",
    "groups",
    "users",
    "members",
    "unacked",
    "transactions",
    "stored_bytes",
    "connections",
    "user_share",
];

/// A limit that was reached, and whom that concerns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reached {
    pub kind: String,
    pub sentence: String,
    pub topic: Option<TopicName>,
    pub group: Option<GroupName>,
    pub user: Option<AccessKey>,
}

/// What only a running node knows of a user.
#[derive(Default)]
pub struct Load {
    pub connections: u64,
    pub holds_its_share: bool,
    /// In all shards.
    pub stored_bytes: u64,
}

fn reached(kind: &str, sentence: String) -> Reached {
    debug_assert!(KINDS.contains(&kind));
    Reached { kind: kind.into(), sentence, ..Reached::default() }
}

impl View {
    /// By the topics that this group stores.
    pub fn limits_reached_in_topics(&self) -> Vec<Reached> {
        let mut all = Vec::new();
        for ledger in self.ledgers.values().filter(|it| !it.has_room() || !it.jammed.is_empty()) {
            let Some(topic) = self.subscription(&ledger.group, ledger.topic).map(|it| &it.topic)
            else {
                continue;
            };
            let concerned = |it| Reached {
                topic: Some(topic.clone()),
                group: Some(ledger.group.clone()),
                ..reached("unacked", it)
            };
            all.extend(ledger.limit_reached(topic).map(concerned));
        }
        for (name, topic) in &self.topics {
            let halves = self.pending(topic.id).half;
            if halves >= limits::OPEN_TRANSACTIONS {
                let sentence =
                    format!("topic {name} has {halves} undecided transactions, which is the limit");
                all.push(Reached {
                    topic: Some(name.clone()),
                    ..reached("transactions", sentence)
                });
            }
        }
        all
    }

    /// By what the metadata group keeps.
    pub fn limits_reached(&self, load_of: impl Fn(UserId) -> Load) -> Vec<Reached> {
        let named = [
            ("topics", self.totals.topics),
            ("groups", self.totals.groups),
            ("users", self.users.len() as u64),
        ];
        let full = named.into_iter().filter(|(_, count)| *count >= limits::NAMED_THINGS);
        let mut all: Vec<_> = full
            .map(|(kind, count)| {
                reached(kind, format!("there are {count} {kind}, which is the limit"))
            })
            .collect();

        let mut members = BTreeMap::<_, usize>::new();
        self.members.keys().for_each(|(group, _)| *members.entry(group).or_default() += 1);
        for (group, count) in members.into_iter().filter(|(_, count)| *count >= limits::MEMBERS) {
            let sentence = format!("group {group} has {count} members, which is the limit");
            all.push(Reached { group: Some(group.clone()), ..reached("members", sentence) });
        }
        for (name, user) in &self.users {
            let id = UserId::of(name.as_str());
            let (footprint, Load { connections, holds_its_share, stored_bytes }) =
                (self.usage(id).footprint, load_of(id));
            let quota = user.quota.stored_bytes;
            // A send that would pass the quota is refused, so it is seldom reached exactly.
            let stored = (quota > 0 && stored_bytes >= quota - quota / 10).then(|| {
                (
                    "stored_bytes",
                    format!("has stored {stored_bytes} bytes, and its quota is {quota}"),
                )
            });
            let more = Footprint {
                topics: footprint.topics.min(1),
                groups: footprint.groups.min(1),
                rows: limits::QUEUES.into(),
            };
            let share = footprint.excess(more, &self.totals).map(|excess| ("user_share", excess));
            let most = user.quota.connections;
            let connected = (most > 0 && connections >= most).then(|| {
                ("connections", format!("has {connections} connections, and its quota is {most}"))
            });
            let holds = holds_its_share
                .then(|| ("user_share", "has its share of the pulls that this node holds".into()));
            for (kind, fact) in stored.into_iter().chain(connected).chain(share).chain(holds) {
                all.push(Reached {
                    user: Some(name.clone()),
                    ..reached(kind, format!("user {name} {fact}"))
                });
            }
        }
        all
    }
}

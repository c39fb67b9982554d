//! What is known of each node, and the choice between them.
//!
//! Nodes are only ever compared with each other. A call leaves its node when a healthier one
//! exists, so a client that is itself starved of CPU, and finds every node slow, stays where it is.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Error, proto::PingResponse};

/// A node that has heard no leader for this many Raft heartbeats is suspect.
pub(crate) const SUSPECT_AFTER_HEARTBEATS: u32 = 8;
/// One whose answer is overdue by this many is given up, as its followers would.
const SILENT_AFTER_HEARTBEATS: u32 = 5;

/// How long a node's last two pings took. One slow ping was a stall, but two are its distance.
#[derive(Default)]
pub(crate) struct RoundTrips([Option<Duration>; 2]);

impl RoundTrips {
    pub(crate) fn note(&mut self, trip: Duration) {
        self.0 = [self.0[1], Some(trip)];
    }

    /// How long the next may take before the node counts as silent.
    pub(crate) fn limit(&self, heartbeat: Duration) -> Duration {
        let usual = self.0.into_iter().flatten().min().unwrap_or_default();
        heartbeat * SILENT_AFTER_HEARTBEATS + usual * 2
    }
}

/// Which of the healthy nodes a client uses. Once it knows a topic's shard, it goes by that shard's replicas. Between
/// equals, each client makes its own random choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prefer {
    /// The leader, which saves every write and wake-up one hop.
    #[default]
    Leader,
    /// A follower, which takes reads off the leader.
    Followers,
    /// Any node.
    Any,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    /// In touch with a leader that has a quorum.
    Fresh,
    /// Answering, but without a leader.
    Adrift,
    /// Its first ping is under way.
    #[default]
    Unknown,
    Silent,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Standing {
    pub(crate) health: Health,
    pub(crate) leads: bool,
    /// The shards that it has a replica of, and whether it leads each.
    pub(crate) replicas: BTreeMap<u32, bool>,
    /// Set by a failed call, and higher for a later one. Cleared by a fresh ping.
    pub(crate) failure: Option<u64>,
    /// Why the last ping failed, if it did more than time out.
    pub(crate) refusal: Option<Error>,
    /// Why it must not be used, however healthy it is.
    pub(crate) barred: Option<Error>,
}

impl Standing {
    pub(crate) fn from_ping(ping: &PingResponse) -> Self {
        let limit =
            Duration::from_millis(ping.heartbeat_ms).saturating_mul(SUSPECT_AFTER_HEARTBEATS);
        let fresh = ping.contact_age_ms.is_some_and(|age| Duration::from_millis(age) <= limit);
        let health = if fresh { Health::Fresh } else { Health::Adrift };
        let mut replicas = BTreeMap::from_iter(ping.held_shards.iter().map(|id| (*id, false)));
        replicas.extend(ping.led_shards.iter().map(|id| (*id, true)));
        Self { health, replicas, leads: ping.leader == Some(ping.node), ..Self::default() }
    }

    /// Lower is better.
    pub(crate) fn rank(
        &self,
        prefer: Prefer,
        shard: Option<u32>,
    ) -> (bool, Health, Option<u64>, u8) {
        let role = shard.map_or(Some(self.leads), |shard| self.replicas.get(&shard).copied());
        let unwanted = match (role, prefer) {
            (None, _) => 2,
            (Some(false), Prefer::Leader) | (Some(true), Prefer::Followers) => 1,
            _ => 0,
        };
        (self.barred.is_some(), self.health, self.failure, unwanted)
    }
}

/// The index of the node to use next.
pub(crate) fn best(standings: &[Standing], prefer: Prefer, shard: Option<u32>) -> usize {
    (0..standings.len())
        .min_by_key(|&node| standings[node].rank(prefer, shard))
        .expect("a client has a node")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(leads: bool, contact_age_ms: Option<u64>) -> Standing {
        let leader = Some(if leads { 1 } else { 2 });

        Standing::from_ping(&PingResponse {
            node: 1,
            leader,
            contact_age_ms,
            heartbeat_ms: 50,
            ..PingResponse::default()
        })
    }

    #[test]
    fn distance_earns_a_node_time_and_a_stall_does_not() {
        for (trips, want) in
            [(&[][..], 250), (&[300], 850), (&[1, 9000], 252), (&[1, 300, 310], 850)]
        {
            let mut known = RoundTrips::default();
            trips.iter().for_each(|ms| known.note(Duration::from_millis(*ms)));
            assert_eq!(known.limit(Duration::from_millis(50)).as_millis(), want, "{trips:?}");
        }
    }

    #[test]
    fn health_counts_first_then_failures_then_preference() {
        let (leader, follower) = (|| node(true, Some(0)), || node(false, Some(400)));
        let failed = |at, standing| Standing { failure: Some(at), ..standing };
        let silent = Standing { health: Health::Silent, ..leader() };
        for (case, prefer, worse, better) in [
            ("leader wanted", Prefer::Leader, follower(), leader()),
            ("follower wanted", Prefer::Followers, leader(), follower()),
            ("leader cut off", Prefer::Leader, node(true, Some(401)), follower()),
            ("not serving", Prefer::Followers, node(false, None), leader()),
            ("frozen, in an election", Prefer::Leader, silent, node(false, Some(900))),
            ("leader just failed", Prefer::Leader, failed(1, leader()), follower()),
            ("both failed", Prefer::Leader, failed(2, leader()), failed(1, follower())),
        ] {
            assert_eq!(best(&[worse, better], prefer, None), 1, "{case}");
        }
    }

    #[test]
    fn a_shard_goes_by_its_own_replicas() {
        let with = |role: Option<bool>| Standing {
            replicas: role.map(|leads| (7, leads)).into_iter().collect(),
            ..node(role.is_none(), Some(0))
        };
        let nodes = [None, Some(false), Some(true)].map(with);
        assert_eq!(best(&nodes, Prefer::Leader, None), 0);
        assert_eq!(best(&nodes, Prefer::Leader, Some(7)), 2);
        assert_eq!(best(&nodes, Prefer::Followers, Some(7)), 1);
        assert_eq!(best(&nodes[..2], Prefer::Leader, Some(7)), 1);
        assert_eq!(best(&nodes, Prefer::Any, Some(7)), 1);
    }
}

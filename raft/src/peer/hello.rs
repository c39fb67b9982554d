//! The first frame on a peer connection, and the decision to take or refuse it.

use serde::{Deserialize, Serialize};

use crate::memory::{Marks, Tip};
use crate::types::{ClusterId, Group, LeaderId, MemberId};

/// Changes only when older releases could no longer follow.
pub(crate) const PROTOCOL: u32 = 3;

/// Never changes, so that every release can name the protocol that it refuses. Its payload is a [`Greeting`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) protocol: u32,
    pub(crate) group: Group,
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) from: MemberId,
    pub(crate) to: Callee,
    pub(crate) purpose: Purpose,
}

/// Whom a connection is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Callee {
    /// A node, whatever its disk. Such a connection carries introductions or is a trunk, and has nothing of the root's Raft.
    Node(u32),
    Member(MemberId),
}

impl Callee {
    pub(crate) fn node(self) -> u32 {
        match self {
            Self::Node(node) | Self::Member(MemberId { node, .. }) => node,
        }
    }
}

/// Each kind of traffic has a connection of its own, so that nothing small waits behind something large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Calls,
    Heartbeats,
    Appends,
    Forwarding,
    Snapshot,
    /// Carries pulses, calls between nodes, and all of the above for shards, but their snapshots.
    Trunk,
}

impl Purpose {
    pub(crate) fn is_a_leaders(self) -> bool {
        matches!(self, Self::Heartbeats | Self::Appends | Self::Snapshot)
    }
}

/// What each side says before anything else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub(crate) id: MemberId,
    pub(crate) boot: u64,
    pub(crate) heard: Marks,
    /// To a leader: what this node has applied, and a vote no older than the one under which it did.
    pub(crate) applied: Option<(Tip, LeaderId)>,
}

/// The answer to a [`Hello`].
pub(crate) type Welcome = Result<Greeting, String>;

/// The side that was called.
pub(crate) struct Host {
    pub(crate) me: MemberId,
    pub(crate) group: Group,
    /// `None` until it has a log: till then it has nothing to lose by joining another cluster.
    pub(crate) cluster: Option<ClusterId>,
    /// The only cluster that it may join.
    pub(crate) pinned: Option<ClusterId>,
}

/// Part of the refusal that a caller of another release gets.
pub(crate) const OTHER_PROTOCOL: &str = "speaks peer protocol";
/// Part of the refusal that a second process with a member's store gets.
pub(crate) const ALREADY_RUNNING: &str = "is already running";
/// Part of the refusal that a caller from another cluster gets.
pub(crate) const OTHER_CLUSTER: &str = "belongs to another cluster";

pub(crate) fn second_claimant(node: u32, first_at: &str) -> String {
    format!(
        "node {node} {ALREADY_RUNNING} at {first_at}, so this process has a copy of its data directory: stop it"
    )
}

impl Host {
    /// Checks a hello, and returns the cluster that this node joins by taking it, if any.
    pub(crate) fn admit(&self, hello: &Hello) -> Result<Option<ClusterId>, String> {
        let node = self.me.node;
        if hello.protocol != PROTOCOL {
            return Err(format!(
                "node {node} {OTHER_PROTOCOL} {PROTOCOL}, not {}: stop all nodes, and start them with one release",
                hello.protocol
            ));
        }
        if hello.to.node() != node {
            return Err(format!("this is node {node}, not node {}", hello.to.node()));
        }
        if hello.group != self.group {
            return Err(format!("node {node} has no {}", hello.group));
        }
        if let (Some(ours), Some(theirs)) = (self.cluster.or(self.pinned), hello.cluster)
            && ours != theirs
        {
            return Err(format!("node {node} {OTHER_CLUSTER}: {ours:016x}, not {theirs:016x}"));
        }
        match hello.to {
            Callee::Node(_) if hello.purpose == Purpose::Calls => Ok(None),
            Callee::Node(_)
                if hello.purpose == Purpose::Trunk && hello.cluster.and(self.cluster).is_some() =>
            {
                Ok(None)
            }
            Callee::Member(member) if member != self.me => {
                Err(format!("node {node} has a new disk"))
            }
            Callee::Member(_) if hello.cluster.is_some() => {
                Ok(hello.cluster.filter(|_| self.cluster.is_none()))
            }
            _ => Err("only members of a cluster may replicate".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use holdfast_model::ShardId;

    use super::*;

    #[test]
    fn who_is_admitted() {
        let me = MemberId { node: 2, disk: 7 };
        let to = Callee::Member(me);
        let good = || Hello {
            protocol: PROTOCOL,
            group: Group::ROOT,
            cluster: Some(5),
            from: 1.into(),
            to,
            purpose: Purpose::Appends,
        };
        let stranger = || Hello { to: Callee::Node(2), purpose: Purpose::Calls, ..good() };
        for (case, cluster, hello, want) in [
            ("a member", Some(5), good(), Ok(None)),
            ("named before it has a log", None, good(), Ok(Some(5))),
            ("an introduction binds nobody", None, stranger(), Ok(None)),
            ("a newcomer asks", Some(5), Hello { cluster: None, ..stranger() }, Ok(None)),
            ("a trunk", Some(5), Hello { purpose: Purpose::Trunk, ..stranger() }, Ok(None)),
            (
                "a trunk too soon",
                None,
                Hello { purpose: Purpose::Trunk, ..stranger() },
                Err("only members"),
            ),
            ("another protocol", Some(5), Hello { protocol: 9, ..good() }, Err("protocol")),
            (
                "another shard",
                Some(5),
                Hello { group: Group::of(ShardId(0)), ..good() },
                Err("shard"),
            ),
            ("another cluster", Some(6), good(), Err("another cluster")),
            ("another cluster asks", Some(6), stranger(), Err("another cluster")),
            (
                "another node",
                Some(5),
                Hello { to: Callee::Node(3), ..stranger() },
                Err("not node 3"),
            ),
            (
                "the old disk",
                None,
                Hello { to: Callee::Member(2.into()), ..good() },
                Err("new disk"),
            ),
            (
                "appends for any disk",
                Some(5),
                Hello { to: Callee::Node(2), ..good() },
                Err("only members"),
            ),
            (
                "appends from no cluster",
                Some(5),
                Hello { cluster: None, ..good() },
                Err("only members"),
            ),
        ] {
            match (Host { me, group: Group::ROOT, cluster, pinned: None }.admit(&hello), want) {
                (Ok(got), Ok(want)) => assert_eq!(got, want, "{case}"),
                (Err(got), Err(want)) => assert!(got.contains(want), "{case}: {got}"),
                (got, _) => panic!("{case}: {got:?}"),
            }
        }
        let pinned =
            |to| Host { me, group: Group::ROOT, cluster: None, pinned: Some(to) }.admit(&good());
        assert_eq!(pinned(5), Ok(Some(5)));
        assert!(pinned(6).is_err());
    }
}

//! What decisions are made from.

use std::{collections::BTreeMap, time::Duration};

use holdfast_model::ShardId;
use serde::{Deserialize, Serialize};

use crate::rows::{Plan, Seat, ShardRow};

/// How long a restart may take.
const RESTART: Duration = Duration::from_secs(30);

/// The cluster at one moment.
#[derive(Clone, Debug)]
pub struct Picture {
    /// What the operator has asked for.
    pub plan: Plan,
    /// The members.
    pub nodes: BTreeMap<u32, Node>,
    /// The shards that have a row.
    pub shards: BTreeMap<ShardId, Shard>,
}

/// A member of the cluster.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Its present disk.
    pub disk: u64,
    /// Nodes that name none count as one zone.
    pub zone: String,
    /// Whether it answers.
    pub liveness: Liveness,
    /// Whether it may be made a leader.
    pub willingness: Willingness,
    /// It is to be emptied.
    pub is_draining: bool,
    /// It is short of disk space.
    pub is_full: bool,
    /// It votes in the metadata group.
    pub votes: bool,
    /// The shards that it has yet to catch up on.
    pub behind: Vec<ShardId>,
}

/// Whether a node answers, or for how long it has not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Liveness {
    /// It answers.
    #[default]
    Up,
    /// For no longer than a restart takes.
    Silent,
    /// For so long that a move to it is called off.
    Down,
    /// For so long that its replicas are replaced.
    Lost,
}

/// A node's attitude to leading shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Willingness {
    /// It takes its share.
    #[default]
    Willing,
    /// It has only just started. It keeps what it leads, and is given no more.
    Warming,
    /// It is to lead nothing.
    Resting,
}

/// A shard, and what its leader says of it.
#[derive(Clone, Debug, Default)]
pub struct Shard {
    /// Where it is kept.
    pub row: ShardRow,
    /// The node that leads it with a majority.
    pub leader: Option<u32>,
    /// The size of one copy.
    pub bytes: u64,
}

impl Liveness {
    /// Of a node that does not answer.
    pub fn after(silence: Duration, replace_after: Duration) -> Self {
        match silence {
            _ if silence >= replace_after => Self::Lost,
            _ if silence >= RESTART => Self::Down,
            _ => Self::Silent,
        }
    }
}

impl Node {
    pub(crate) fn is_up(&self) -> bool {
        self.liveness == Liveness::Up
    }

    pub(crate) fn takes_replicas(&self) -> bool {
        self.is_up() && !self.is_draining && !self.is_full
    }

    /// Whether what it holds should go to another node.
    pub(crate) fn is_going(&self) -> bool {
        self.is_draining || self.liveness == Liveness::Lost
    }
}

impl Picture {
    /// The copies that each shard is to have.
    pub fn copies(&self) -> usize {
        self.plan.copies(self.nodes.values().filter(|node| !node.is_draining).count())
    }

    /// The node that has a seat's replica. `None` if that has gone, with its disk or its node.
    pub fn holder(&self, seat: &Seat) -> Option<&Node> {
        self.nodes.get(&seat.node).filter(|node| node.disk == seat.disk)
    }

    /// Whether a seat's replica exists, on a node that answers.
    pub fn is_up(&self, seat: &Seat) -> bool {
        self.holder(seat).is_some_and(Node::is_up)
    }

    /// How many of `others` are in the zone of `node`, itself aside.
    pub(crate) fn neighbours(&self, node: u32, others: impl IntoIterator<Item = u32>) -> usize {
        let zone = |id| self.nodes.get(&id).map(|node| &node.zone);
        let own = zone(node);
        others.into_iter().filter(|other| *other != node && zone(*other) == own).count()
    }
}

//! What the metadata group records of shards and nodes. The order of fields and variants is the on-disk format.

use holdfast_model::ShardId;
use serde::{Deserialize, Serialize};

/// What the operator has asked for. Without one, the metadata group stores the topics itself, as shard 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// How many shards there are. It only grows.
    pub shards: u16,
    /// The copies of each. `None`: three below five nodes, and five from then on.
    pub replicas: Option<u8>,
    /// The metadata group had topics before it had a plan, and so is shard 0, which has no row.
    pub has_own_topics: bool,
}

/// Where a shard is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRow {
    /// The index of the entry that last changed it. Apply sets it.
    pub version: u64,
    /// One for each replica. A node has one, or two while a former disk's is leaving.
    pub seats: Vec<Seat>,
    /// The first voters, until the shard has had a leader. The first of them stands first.
    pub founders: Vec<Seat>,
}

/// A replica's place in its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// The node that holds it.
    pub node: u32,
    /// The disk that the node had then.
    pub disk: u64,
    /// Random. A replica that is removed and added again gets another, since it has forgotten its vote.
    pub replica: u64,
    /// Whether it is coming or going.
    pub standing: Standing,
}

/// See [`Seat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It is being filled.
    Joining,
    /// It votes.
    Member,
    /// It is kept until the shard has committed a membership without it.
    Leaving,
}

/// What is known of a node besides its addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRow {
    /// Empty if it has named none.
    pub zone: String,
    /// It is to be removed, once its replicas have moved.
    pub is_draining: bool,
    /// It has been told to lead nothing.
    pub rest: Option<Rest>,
}

/// A time without leaderships, which an operator has given a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rest {
    /// The log time at which it began. Apply sets it.
    pub since_ms: u64,
    /// The node's run. A restart ends the rest.
    pub run: u64,
    /// The node that is to get what it leads.
    pub heir: Option<u32>,
}

/// A change to one part of a [`NodeRow`], so that the operator's and the governor's never undo each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeChange {
    /// Sets the zone.
    Zone(String),
    /// Starts a drain, or calls it off.
    Draining(bool),
    /// Starts a rest, or ends it.
    Rest(Option<Rest>),
    /// Deletes the row.
    Forget,
}

/// A change to these rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decree {
    /// Sets the plan, unless there is one.
    Found {
        /// As in [`Plan`].
        shards: u16,
        /// Likewise.
        replicas: Option<u8>,
    },
    /// Changes what is given, or sets the plan. Fewer shards are refused.
    Amend {
        /// As in [`Plan`].
        shards: Option<u16>,
        /// Likewise.
        replicas: Option<Option<u8>>,
    },
    /// Replaces a shard's row, if the stored one still has its version. That is 0 for a new shard.
    Seat(ShardId, ShardRow),
    /// Changes a node's row.
    Node(u32, NodeChange),
}

//! Topics and the cluster.

use holdfast_proto::v1 as proto;
use schemars::JsonSchema;
use serde::Serialize;

use super::each;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Topic {
    name: String,
    /// Another one for a topic that is made anew under this name.
    id: u64,
    queues: Vec<Queue>,
    read_queues: u32,
    write_queues: u32,
    #[schemars(extend("enum" = ["read-write", "read-only", "write-only", "closed"]))]
    permission: String,
    priorities: bool,
    retention_ms: u64,
    /// 72 hours, and then until every group has finished a message.
    retention_default: bool,
    retention_bytes: u64,
    dedup_window_ms: u64,
    dedup_classic: bool,
    /// Includes the pending messages.
    stored_bytes: u64,
    pending: Pending,
    /// It takes only the messages of its source, until it is promoted.
    mirrored: bool,
    /// How many shards it is spread over.
    shards: u32,
    /// In a list of topics: one of its shards did not answer, so its queues show as empty.
    unavailable: bool,
}

impl From<proto::Topic> for Topic {
    fn from(value: proto::Topic) -> Self {
        let proto::Topic {
            name,
            id,
            queues,
            read_queues,
            write_queues,
            permission,
            priorities,
            retention_ms,
            retention_default,
            retention_bytes,
            dedup_window_ms,
            dedup_classic,
            stored_bytes,
            pending,
            mirrored,
            shards,
            unavailable,
        } = value;
        let proto::topic::Pending { delayed, half, bytes } = pending.unwrap_or_default();
        Self {
            name,
            id,
            queues: each(queues),
            read_queues,
            write_queues,
            permission,
            priorities,
            retention_ms,
            retention_default,
            retention_bytes,
            dedup_window_ms,
            dedup_classic,
            stored_bytes,
            pending: Pending { delayed, half, bytes },
            mirrored,
            shards,
            unavailable,
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
struct Pending {
    delayed: u64,
    half: u64,
    bytes: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Queue {
    queue: u32,
    min_offset: u64,
    /// The next offset to be written.
    max_offset: u64,
    /// Null for a group's own topic that has not been used yet.
    shard: Option<u32>,
}

impl From<proto::topic::Queue> for Queue {
    fn from(value: proto::topic::Queue) -> Self {
        let proto::topic::Queue { queue, min_offset, max_offset, shard } = value;
        Self { queue, min_offset, max_offset, shard }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cluster {
    /// 16 hex digits. Null until the node has joined.
    cluster_id: Option<String>,
    node: u32,
    /// Of the metadata group.
    leader: Option<u32>,
    term: u64,
    held_pulls: u64,
    nodes: Vec<Node>,
    shards: Vec<Shard>,
    /// The copies of each shard that were asked for. Null: three below five nodes, and five from then on.
    replicas: Option<u32>,
    /// The copies that each shard is to have on the present nodes.
    copies: u32,
    /// Empty when the cluster is healthy.
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl From<proto::Cluster> for Cluster {
    fn from(value: proto::Cluster) -> Self {
        let proto::Cluster {
            node,
            leader,
            term,
            held_pulls,
            nodes,
            problems,
            warnings,
            cluster_id,
            shards,
            replicas,
            copies,
        } = value;
        let (nodes, shards) = (each(nodes), each(shards));
        Self {
            cluster_id,
            node,
            leader,
            term,
            held_pulls,
            nodes,
            shards,
            replicas,
            copies,
            problems,
            warnings,
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Shard {
    id: u32,
    /// Null while it has no majority.
    leader: Option<u32>,
    /// The nodes that have a copy, the leaving ones included.
    replicas: Vec<u32>,
    /// The nodes that are being given one.
    joining: Vec<u32>,
    /// The nodes that give theirs up, once the joining ones are filled.
    leaving: Vec<u32>,
    /// The size of one copy.
    stored_bytes: u64,
    /// How many topics have queues on it.
    topics: u32,
}

impl From<proto::cluster::Shard> for Shard {
    fn from(value: proto::cluster::Shard) -> Self {
        let proto::cluster::Shard { id, leader, replicas, joining, leaving, stored_bytes, topics } =
            value;
        Self { id, leader, replicas, joining, leaving, stored_bytes, topics }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Node {
    id: u32,
    role: String,
    address: String,
    peer_address: String,
    reachable: bool,
    /// Log entries that it has yet to apply.
    lag: u64,
    held_pulls: u64,
    version: String,
    /// Empty if it has named none.
    zone: String,
    /// It is removed once its replicas have moved.
    draining: bool,
}

impl From<proto::cluster::Node> for Node {
    fn from(value: proto::cluster::Node) -> Self {
        let proto::cluster::Node {
            id,
            role,
            address,
            peer_address,
            reachable,
            lag,
            held_pulls,
            version,
            zone,
            draining,
        } = value;
        Self {
            id,
            role,
            address,
            peer_address,
            reachable,
            lag,
            held_pulls,
            version,
            zone,
            draining,
        }
    }
}

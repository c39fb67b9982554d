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
}

impl From<proto::topic::Queue> for Queue {
    fn from(value: proto::topic::Queue) -> Self {
        let proto::topic::Queue { queue, min_offset, max_offset } = value;
        Self { queue, min_offset, max_offset }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cluster {
    /// 16 hex digits. Null until the node has joined.
    cluster_id: Option<String>,
    node: u32,
    leader: Option<u32>,
    term: u64,
    held_pulls: u64,
    nodes: Vec<Node>,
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
        } = value;
        Self { cluster_id, node, leader, term, held_pulls, nodes: each(nodes), problems, warnings }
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
        } = value;
        Self { id, role, address, peer_address, reachable, lag, held_pulls, version }
    }
}

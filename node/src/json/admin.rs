//! Topics, the cluster and its users.

use holdfast_proto::v1 as proto;
use serde::{Deserialize, Serialize};

use super::each;

#[derive(Debug, Serialize)]
pub(crate) struct Topic {
    name: String,
    queues: Vec<Queue>,
    retention_ms: u64,
    retention_default: bool,
    retention_bytes: u64,
    dedup_window_ms: u64,
    dedup_classic: bool,
    stored_bytes: u64,
    pending: Pending,
}

impl From<proto::Topic> for Topic {
    fn from(value: proto::Topic) -> Self {
        let proto::Topic {
            name,
            queues,
            retention_ms,
            retention_default,
            retention_bytes,
            dedup_window_ms,
            dedup_classic,
            stored_bytes,
            pending,
        } = value;
        let proto::topic::Pending { delayed, half, bytes } = pending.unwrap_or_default();
        Self {
            name,
            queues: each(queues),
            retention_ms,
            retention_default,
            retention_bytes,
            dedup_window_ms,
            dedup_classic,
            stored_bytes,
            pending: Pending { delayed, half, bytes },
        }
    }
}

#[derive(Debug, Serialize)]
struct Pending {
    delayed: u64,
    half: u64,
    bytes: u64,
}

#[derive(Debug, Serialize)]
pub(crate) struct Queue {
    queue: u32,
    min_offset: u64,
    max_offset: u64,
}

impl From<proto::topic::Queue> for Queue {
    fn from(value: proto::topic::Queue) -> Self {
        let proto::topic::Queue { queue, min_offset, max_offset } = value;
        Self { queue, min_offset, max_offset }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Cluster {
    cluster_id: Option<String>,
    node: u32,
    leader: Option<u32>,
    term: u64,
    held_pulls: u64,
    nodes: Vec<Node>,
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

#[derive(Debug, Serialize)]
pub(crate) struct Node {
    id: u32,
    role: String,
    address: String,
    peer_address: String,
    reachable: bool,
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

#[derive(Debug, Serialize)]
pub(crate) struct User {
    access_key: String,
    grants: Vec<Grant>,
}

impl From<proto::User> for User {
    fn from(value: proto::User) -> Self {
        let proto::User { access_key, grants } = value;
        Self { access_key, grants: each(grants) }
    }
}

/// The one reply that shows a secret.
#[derive(Debug, Serialize)]
pub(crate) struct NewUser {
    #[serde(flatten)]
    user: User,
    secret: String,
}

impl From<proto::CreateUserResponse> for NewUser {
    fn from(value: proto::CreateUserResponse) -> Self {
        let proto::CreateUserResponse { user, secret } = value;
        Self { user: user.unwrap_or_default().into(), secret }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Grant {
    right: Right,
    #[serde(default)]
    topics: String,
    #[serde(default)]
    groups: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Right {
    /// Send messages
    Produce,
    /// Read messages
    Consume,
    /// Produce, consume, and change settings
    Administer,
    /// A right that is newer than this program.
    #[serde(skip_deserializing)]
    #[value(skip)]
    Unknown,
}

impl From<proto::Grant> for Grant {
    fn from(grant: proto::Grant) -> Self {
        let right = match grant.right() {
            proto::Right::Produce => Right::Produce,
            proto::Right::Consume => Right::Consume,
            proto::Right::Administer => Right::Administer,
            proto::Right::Unspecified => Right::Unknown,
        };
        Self { right, topics: grant.topics, groups: grant.groups }
    }
}

impl From<Grant> for proto::Grant {
    fn from(Grant { right, topics, groups }: Grant) -> Self {
        Self { right: proto::Right::from(right).into(), topics, groups }
    }
}

impl From<Right> for proto::Right {
    fn from(right: Right) -> Self {
        match right {
            Right::Produce => Self::Produce,
            Right::Consume => Self::Consume,
            Right::Administer => Self::Administer,
            Right::Unknown => Self::Unspecified,
        }
    }
}

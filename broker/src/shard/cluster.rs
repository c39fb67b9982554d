//! The cluster, as this node's replica and its peers' reports show it.

use holdfast_model::ShardId;
use holdfast_raft::Role;

use super::Shard;
use crate::presence::Report;

/// The cluster as one node sees it.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// The node that is looking.
    pub node: u32,
    /// Whom it takes for the leader.
    pub leader: Option<u32>,
    /// Its Raft term.
    pub term: u64,
    /// The pulls and receives that it holds.
    pub held_pulls: usize,
    /// Every member, by id.
    pub nodes: Vec<Node>,
    /// Every shard, by id.
    pub shards: Vec<ShardInfo>,
    /// The copies of each that were asked for.
    pub replicas: Option<u8>,
    /// The copies that each is to have on these nodes.
    pub copies: usize,
    /// Why the cluster is not healthy. Empty when it is.
    pub problems: Vec<String>,
    /// What needs attention, though the cluster is healthy for all that.
    pub warnings: Vec<String>,
}

/// One member of the cluster. What is said of another node may be a second old.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its id.
    pub id: u32,
    /// Its part in Raft.
    pub role: Role,
    /// Where peers reach it.
    pub peer_address: String,
    /// Where clients reach it: one address for each listener.
    pub client_addresses: Vec<String>,
    /// Whether it has just answered.
    pub reachable: bool,
    /// Whether clients should be sent to it: it is reachable, serving, and not draining.
    pub takes_clients: bool,
    /// Entries that it has yet to apply.
    pub lag: u64,
    /// The pulls and receives that it holds.
    pub held_pulls: usize,
    /// Its release.
    pub version: String,
    /// Empty if it has named none.
    pub zone: String,
    /// It is removed once its replicas have moved.
    pub is_draining: bool,
}

/// Where a shard is kept.
#[derive(Clone, Debug, Default)]
pub struct ShardInfo {
    /// Its number.
    pub id: ShardId,
    /// The node that leads it with a majority.
    pub leader: Option<u32>,
    /// The nodes that have a copy, the leaving ones included.
    pub replicas: Vec<u32>,
    /// Those that are being given one.
    pub joining: Vec<u32>,
    /// Those that give theirs up.
    pub leaving: Vec<u32>,
    /// The size of one copy.
    pub stored_bytes: u64,
    /// How many topics have queues on it.
    pub topics: usize,
}

impl Shard {
    pub(crate) fn cluster(&self) -> Cluster {
        let (status, held_pulls) = (self.replica.status(), self.commons.holds.held());
        let view = self.view();
        let nodes = status.nodes.into_iter().map(|node| Node {
            held_pulls: if node.id == status.node {
                held_pulls
            } else {
                Report::decode(&node.report).held_pulls
            },
            takes_clients: Report::decode(&node.report).takes_clients,
            lag: node.lag,
            id: node.id,
            role: node.role,
            peer_address: node.peer_address,
            client_addresses: node.client_addresses,
            reachable: node.reachable,
            version: node.version,
            zone: view.nodes.get(&node.id).map(|row| row.zone.clone()).unwrap_or_default(),
            is_draining: view.nodes.get(&node.id).is_some_and(|row| row.is_draining),
        });
        let nodes: Vec<Node> = nodes.collect();
        let own = ShardInfo {
            leader: status.leader,
            replicas: nodes.iter().map(|node| node.id).collect(),
            stored_bytes: view.topics.values().map(|topic| view.extent(topic.id).1).sum(),
            topics: view.topics.len(),
            ..ShardInfo::default()
        };
        Cluster {
            shards: vec![own],
            replicas: view.plan.and_then(|plan| plan.replicas),
            copies: nodes.len(),
            node: status.node,
            leader: status.leader,
            term: status.term,
            held_pulls,
            nodes,
            problems: status.problems,
            warnings: Vec::new(),
        }
    }
}

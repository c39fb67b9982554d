//! The cluster, as this node's replica and its peers' reports show it.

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
}

impl Shard {
    pub(crate) fn cluster(&self) -> Cluster {
        let (status, held_pulls) = (self.replica.status(), self.holds.held());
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
        });
        let nodes = nodes.collect();
        Cluster {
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

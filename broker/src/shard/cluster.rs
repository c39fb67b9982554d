//! The cluster, as this node's replica and its peers' reports show it.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_meta::{self as meta, Picture, Standing};
use holdfast_model::ShardId;
use holdfast_raft::{NodeStatus, Role};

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
    pub(crate) fn nodes(&self) -> Vec<Node> {
        self.describe_nodes(self.replica.status().nodes)
    }

    fn describe_nodes(&self, members: Vec<NodeStatus>) -> Vec<Node> {
        let rows = self.view().nodes.clone();
        let describe = |node: NodeStatus| {
            let (report, row) = (Report::decode(&node.report), rows.get(&node.id));
            let zone = report.notice.map(|notice| notice.zone);
            let is_draining = row.is_some_and(|row| row.is_draining);
            Node {
                held_pulls: report.held_pulls,
                takes_clients: report.takes_clients && !is_draining,
                lag: node.lag,
                id: node.id,
                role: node.role,
                peer_address: node.peer_address,
                client_addresses: node.client_addresses,
                reachable: node.reachable,
                version: node.version,
                zone: zone.or_else(|| row.map(|row| row.zone.clone())).unwrap_or_default(),
                is_draining,
            }
        };
        members.into_iter().map(describe).collect()
    }

    pub(crate) fn cluster(&self) -> Cluster {
        let (status, held_pulls) = (self.replica.status(), self.commons.holds.held());
        let picture = self.survey_of(&status).map(|survey| survey.picture);
        let nodes = self.describe_nodes(status.nodes);
        let seated = picture.as_ref().filter(|it| it.plan.seated_shards().next().is_some());
        let mut problems = status.problems;
        problems.extend(picture.iter().flat_map(meta::problems));
        let mut shards = Vec::from_iter(self.own_topics(status.leader, &nodes));
        shards.extend(picture.iter().flat_map(|picture| self.seated_shards(picture)));
        Cluster {
            node: status.node,
            leader: status.leader,
            term: status.term,
            held_pulls,
            shards,
            replicas: picture.as_ref().and_then(|picture| picture.plan.replicas),
            copies: seated.map_or(nodes.len(), Picture::copies),
            nodes,
            problems,
            warnings: picture.iter().flat_map(meta::warnings).collect(),
        }
    }

    /// Shard 0, if the metadata group is that.
    fn own_topics(&self, leader: Option<u32>, nodes: &[Node]) -> Option<ShardInfo> {
        let (stored_bytes, view) = (self.load().bytes, self.view());
        (view.stores_topics() && !self.awaits_founding(&view)).then(|| ShardInfo {
            leader,
            replicas: nodes.iter().map(|node| node.id).collect(),
            stored_bytes,
            topics: view.topics.len(),
            ..ShardInfo::default()
        })
    }

    fn seated_shards(&self, picture: &Picture) -> Vec<ShardInfo> {
        let mut topics = BTreeMap::<ShardId, usize>::new();
        for id in self.view().catalog.values().flat_map(|listing| listing.shards()) {
            *topics.entry(*id).or_default() += 1;
        }
        let unfounded = meta::Shard::default();
        let describe = |id: ShardId| {
            let meta::Shard { row, leader, bytes } = picture.shards.get(&id).unwrap_or(&unfounded);
            let nodes = |standings: &[Standing]| {
                let nodes: BTreeSet<u32> = standings.iter().flat_map(|it| row.nodes(*it)).collect();
                Vec::from_iter(nodes)
            };
            ShardInfo {
                id,
                leader: *leader,
                replicas: nodes(&[Standing::Member, Standing::Leaving]),
                joining: nodes(&[Standing::Joining]),
                leaving: nodes(&[Standing::Leaving]),
                stored_bytes: *bytes,
                topics: topics.get(&id).copied().unwrap_or(0),
            }
        };
        picture.plan.seated_shards().map(describe).collect()
    }
}

//! The cluster as one node sees it.

use std::collections::HashSet;

use bytes::Bytes;

use crate::consensus::Consensus;
use crate::disk::{Disk, Disks};
use crate::members::parted_histories;
use crate::peer::Description;
use crate::survey::Survey;
use crate::types::{Member, MemberId};
use crate::view::by_node;

/// The cluster as one node sees it.
#[derive(Clone, Debug)]
pub struct Status {
    /// The node that was asked.
    pub node: u32,
    /// The leader, while this node is in contact with one.
    pub leader: Option<u32>,
    /// The Raft term.
    pub term: u64,
    /// The members, by id.
    pub nodes: Vec<NodeStatus>,
    /// What keeps the cluster from being healthy, in sentences. Empty when it is.
    pub problems: Vec<String>,
}

/// A member. What another node says of itself is about a second old.
#[derive(Clone, Debug)]
pub struct NodeStatus {
    /// Its number.
    pub id: u32,
    /// Its part in Raft.
    pub role: Role,
    /// The id of its disk, which is new whenever it starts empty.
    pub disk: u64,
    /// Where its peers reach it.
    pub peer_address: String,
    /// Where clients reach it, one address for each listener.
    pub client_addresses: Vec<String>,
    /// Whether it answered when last asked. If not, the fields below are empty.
    pub reachable: bool,
    /// The last entry that it has applied.
    pub applied: u64,
    /// How many entries it was behind this node when last asked. For this node, behind the furthest other.
    pub lag: u64,
    /// Whether it has less than its reserve free.
    pub disk_low: bool,
    /// Its release.
    pub version: String,
    /// What its reporter returned.
    pub report: Bytes,
}

/// A member's part in Raft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Orders the writes.
    Leader,
    /// Votes.
    Follower,
    /// Does not vote: it is being filled, or there are enough voters.
    Learner,
}

pub(crate) fn gather(
    consensus: &Consensus,
    survey: &Survey,
    disk: &Disk,
    failure: Option<String>,
    has_enough_voters: bool,
) -> Status {
    let (view, leader, own) = (consensus.view(), consensus.live_leader(), survey.describe());
    let mut problems: Vec<String> = failure.into_iter().chain(survey.standing()).collect();
    if leader.is_none() {
        problems.push("there is no leader".into());
    }
    if disk.verdict() == Disks::Full {
        problems.push("sends are refused for lack of disk space".into());
    }
    // Until it has caught up, a node's list of members may be out of date, or empty.
    if !own.serving {
        problems.push(format!("node {} is not serving", consensus.me.node));
    }
    let mut nodes = Vec::new();
    for (id, member) in by_node(view.membership()).into_values() {
        let role = match view.stored.get_joint_config().iter().all(|voters| voters.contains(&id)) {
            _ if leader == Some(id) => Role::Leader,
            true => Role::Follower,
            false => Role::Learner,
        };
        let seen =
            if id.node == consensus.me.node { Ok(own.clone()) } else { survey.sighting(id.node) };
        let parted = seen.iter().flat_map(|seen| &seen.parted).filter(|it| view.is_current(it));
        problems.extend(parted.map(|other| parted_histories(id.node, other.node)));
        problems.extend(problem_of(id, role == Role::Learner && !has_enough_voters, &seen));
        nodes.push(node_status(id, role, member, seen.ok()));
    }
    let mut said = HashSet::new();
    problems.retain(|problem| said.insert(problem.clone()));
    let furthest = nodes.iter().map(|node| node.applied).max().unwrap_or(0);
    if let Some(me) = nodes.iter_mut().find(|node| node.id == consensus.me.node) {
        me.lag = furthest - me.applied;
    }

    Status {
        node: consensus.me.node,
        leader: leader.map(|id| id.node),
        term: view.vote.leader_id.term,
        nodes,
        problems,
    }
}

fn problem_of(
    id: MemberId,
    is_to_vote: bool,
    seen: &Result<Description, String>,
) -> Option<String> {
    let what = match seen {
        Err(cause) => &format!("is unreachable: {cause}"),
        Ok(seen) if seen.id != id => "has lost its data, and is waiting to rejoin",
        Ok(Description { forgotten: Some(reason), .. }) => {
            &format!("has forgotten what it confirmed, and does not vote: {reason}")
        }
        Ok(seen) if seen.disk_low => "is nearly out of disk space",
        Ok(_) if is_to_vote => "is catching up, and does not vote yet",
        Ok(seen) if !seen.serving => "is not serving",
        Ok(_) => return None,
    };
    Some(format!("node {} {what}", id.node))
}

fn node_status(id: MemberId, role: Role, member: &Member, seen: Option<Description>) -> NodeStatus {
    let reachable = seen.is_some();
    let Description { applied, lag, disk_low, version, report, .. } = seen.unwrap_or_default();
    let Member { peer_address, client_addresses, .. } = member.clone();
    NodeStatus {
        id: id.node,
        role,
        disk: id.disk,
        disk_low,
        peer_address,
        client_addresses,
        reachable,
        applied,
        lag,
        version,
        report,
    }
}

//! Which nodes vote in the metadata group. Raft itself promotes learners while there are too few.

use std::collections::BTreeSet;

use crate::picture::Picture;

/// More would only slow the group's commits down.
pub const ROOT_VOTERS: usize = 5;

/// The voters to change to, one node at a time: no more than [`ROOT_VOTERS`], on nodes that stay, in many zones.
pub fn root_voters(picture: &Picture, leader: u32) -> Option<BTreeSet<u32>> {
    let nodes = &picture.nodes;
    let mut voters: BTreeSet<u32> =
        nodes.iter().filter(|(_, node)| node.votes).map(|(id, _)| *id).collect();
    let crowd =
        |node: u32, voters: &BTreeSet<u32>| picture.neighbours(node, voters.iter().copied());
    let out = voters.iter().copied().filter(|id| *id != leader).max_by_key(|id| {
        let node = &nodes[id];
        (node.is_going(), node.liveness, crowd(*id, &voters))
    })?;
    voters.remove(&out);
    if voters.len() < ROOT_VOTERS {
        let spares = nodes.iter().filter(|(_, node)| !node.votes && node.takes_replicas());
        let heir = spares.map(|(id, _)| *id).min_by_key(|id| crowd(*id, &voters))?;
        let spreads = nodes[&out].is_up() && crowd(heir, &voters) < crowd(out, &voters);
        if !spreads && !nodes[&out].is_going() {
            return None;
        }
        voters.insert(heir);
    }
    let up = voters.iter().filter(|id| nodes[id].is_up()).count();
    (2 * up > voters.len()).then_some(voters)
}

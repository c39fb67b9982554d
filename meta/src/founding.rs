//! Where new shards begin.

use holdfast_model::ShardId;

use crate::{
    leaders::Leaderships,
    picture::{Node, Picture, Willingness},
    rows::{Seat, ShardRow, Standing},
    shares::Shares,
};

/// A row for each shard of the plan that has none, with copies and first leaders spread evenly. None while too
/// few nodes are up for a majority.
pub fn found(picture: &Picture, mut new_replica: impl FnMut() -> u64) -> Vec<(ShardId, ShardRow)> {
    let (mut shares, mut leaderships) = (Shares::new(picture), Leaderships::fixed(picture));
    let mut founded = Vec::new();
    for shard in picture.plan.seated_shards().filter(|id| !picture.shards.contains_key(id)) {
        let nodes = choose(picture, &shares);
        let is_ready = |node: &Node| node.is_up() && !is_copying(picture, node);
        let up = Vec::from_iter(nodes.iter().copied().filter(|id| is_ready(&picture.nodes[id])));
        if 2 * up.len() <= nodes.len() {
            break;
        }
        nodes.iter().for_each(|node| shares.add(*node, 0));
        leaderships.assign(shard, up);
        founded.push((shard, nodes));
    }
    leaderships.even_out(usize::MAX);
    let rows = founded.into_iter().map(|(shard, mut nodes)| {
        nodes.sort_by_key(|node| Some(*node) != leaderships.leader(shard));
        let seat = |node| Seat {
            node,
            disk: picture.nodes[&node].disk,
            replica: new_replica(),
            standing: Standing::Member,
        };
        let seats: Vec<Seat> = nodes.into_iter().map(seat).collect();
        (shard, ShardRow { version: 0, founders: seats.clone(), seats })
    });
    rows.collect()
}

/// A new node starts no replica before it has the root, which takes long where that stores topics.
fn is_copying(picture: &Picture, node: &Node) -> bool {
    picture.plan.has_own_topics && !node.votes && node.willingness == Willingness::Warming
}

/// A node that is down or full comes last, but a shard never begins with fewer copies than it is to have.
fn choose(picture: &Picture, shares: &Shares) -> Vec<u32> {
    let mut chosen = Vec::new();
    for _ in 0..picture.copies() {
        let free = picture.nodes.iter().filter(|(id, it)| !it.is_draining && !chosen.contains(*id));
        let best = free.min_by_key(|(id, node)| {
            let neighbours = picture.neighbours(**id, chosen.iter().copied());
            (
                node.liveness,
                is_copying(picture, node),
                node.is_full,
                neighbours,
                shares.of(**id).replicas,
            )
        });
        chosen.extend(best.map(|(id, _)| *id));
    }
    chosen
}

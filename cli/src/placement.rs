//! What `holdfast cluster` says of shards and their copies.

use bytesize::ByteSize;
use holdfast_client::proto::{Cluster, cluster::Shard};

use crate::output::{self, row};

/// Such as `12 shards, with 3 copies of each`.
pub(crate) fn plan(cluster: &Cluster) -> String {
    let shards = output::count(cluster.shards.len() as u64, "shard");
    let copies = if cluster.copies == 1 { "copy" } else { "copies" };
    format!("{shards}, with {} {copies} of each", cluster.copies)
}

pub(crate) fn held_by(cluster: &Cluster, node: u32) -> impl Iterator<Item = &Shard> {
    cluster.shards.iter().filter(move |shard| shard.replicas.contains(&node))
}

pub(crate) fn table(cluster: &Cluster) -> String {
    let nodes = |nodes: &[u32]| nodes.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let rows = cluster.shards.iter().map(|shard| {
        row![
            shard.id,
            output::optional(shard.leader),
            nodes(&shard.replicas),
            nodes(&shard.joining),
            nodes(&shard.leaving),
            shard.topics,
            output::optional(shard.leader.map(|_| ByteSize(shard.stored_bytes)))
        ]
    });
    output::table("SHARD LEADER REPLICAS JOINING LEAVING TOPICS SIZE", rows)
}

/// What a draining node has left. No sizes: a line is shown whenever this changes.
pub(crate) fn drain(cluster: &Cluster, node: u32) -> String {
    let left = output::count(held_by(cluster, node).count() as u64, "replica");
    let moving = held_by(cluster, node).filter(|shard| shard.leaving.contains(&node)).count();
    output::line(format_args!("node {node} has {left} left, {moving} on the way"))
}

/// What keeps the cluster's nodes from adding capacity, if anything does.
pub(crate) fn advice(cluster: &Cluster) -> Option<String> {
    let (nodes, shards) = (cluster.nodes.len(), cluster.shards.len());
    if nodes <= 3 {
        None
    } else if shards == 1 {
        Some("the cluster has one shard, so more nodes add no capacity. `holdfast cluster update --shards 12 \
              --replicas 3` adds shards for new topics".into())
    } else if cluster.replicas.is_none() && cluster.copies > 3 {
        Some(format!(
            "with {nodes} nodes each shard gets 5 copies, and outlives the loss of any two nodes. `holdfast cluster \
             update --replicas 3` trades that for capacity: each node then stores {}% of the messages, not {}%",
            300 / nodes,
            500 / nodes
        ))
    } else if shards < nodes {
        Some(format!(
            "{shards} shards cannot keep {nodes} nodes busy. `holdfast cluster update --shards {}` adds shards for \
             new topics",
            2 * nodes
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_names_what_limits_the_capacity() {
        for (nodes, shards, replicas, copies, want) in [
            (3, 1, None, 3, ""),
            (4, 1, None, 4, "--shards 12"),
            (4, 12, None, 3, ""),
            (6, 12, None, 5, "50% of the messages, not 83%"),
            (6, 12, Some(5), 5, ""),
            (12, 12, Some(3), 3, ""),
            (13, 12, Some(3), 3, "--shards 26"),
        ] {
            let cluster = Cluster {
                nodes: vec![Default::default(); nodes],
                shards: vec![Default::default(); shards],
                replicas,
                copies,
                ..Cluster::default()
            };
            let advice = advice(&cluster).unwrap_or_default();
            assert!(
                advice.contains(want) && advice.is_empty() == want.is_empty(),
                "{nodes}: {advice}"
            );
        }
    }
}

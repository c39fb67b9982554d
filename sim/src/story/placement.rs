//! Where replicas must be once a cluster has been left alone for long enough.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use holdfast_client::{Client, proto};
use tokio::time::{Instant, sleep};

use crate::{
    plan::Cluster,
    trace,
    world::{Applied, Control, Group},
};

/// Moves are made at a limited rate.
const PATIENCE: Duration = Duration::from_secs(120);

/// Returns whether it has converged.
pub(super) async fn converge(control: &Control, client: &Client, cluster: &Cluster) -> bool {
    let deadline = Instant::now() + PATIENCE;
    let look = async || {
        let status = client.cluster().await?;
        check(cluster, &status, &control.world(|world| world.compare_states()).await)
    };
    while let Err(fault) = look().await {
        if Instant::now() > deadline {
            trace::fail("misplaced", format_args!("{fault:#}"));
            return false;
        }
        sleep(Duration::from_millis(500)).await;
    }
    true
}

fn check(cluster: &Cluster, status: &proto::Cluster, stored: &Applied) -> Result<()> {
    ensure!(status.problems.is_empty(), "{:?}", status.problems);
    let (nodes, shards) = (status.nodes.len(), status.shards.len());
    ensure!(nodes == cluster.nodes as usize, "there are {nodes} nodes");
    ensure!(shards == cluster.amended.shards.max(1) as usize, "there are {shards} shards");
    ensure!(status.nodes.iter().all(|node| !node.draining), "a node is being drained");

    let copies = cluster.amended.copies(cluster.nodes);
    let zone_of = |node: &u32| node.checked_rem(cluster.zones);
    let mut shares: BTreeMap<u32, u32> = (1..=cluster.nodes).map(|node| (node, 0)).collect();
    // Shard 0 of a cluster that was founded without shards is the metadata group.
    for shard in status.shards.iter().skip((cluster.layout.shards == 0).into()) {
        let seated: BTreeSet<u32> = shard.replicas.iter().copied().collect();
        let is_still = shard.joining.is_empty() && shard.leaving.is_empty();
        ensure!(is_still && shard.leader.is_some(), "{shard:?} has not settled");
        ensure!(seated.len() == copies as usize, "{shard:?} should have {copies} replicas");
        let zones: BTreeSet<_> = seated.iter().filter_map(zone_of).collect();
        ensure!(zones.len() == copies.min(cluster.zones) as usize, "{shard:?} is in {zones:?}");
        let holders = stored.get(&Group::Shard(shard.id)).cloned().unwrap_or_default();
        let is_stored = holders.keys().eq(&seated) && holders.values().all(Option::is_some);
        ensure!(is_stored, "{shard:?} is stored on {holders:?}");
        seated.iter().for_each(|node| *shares.entry(*node).or_default() += 1);
    }
    // Zones may be of different sizes, so only the nodes of one are compared.
    for (node, share) in &shares {
        let mut peers = shares.iter().filter(|(peer, _)| zone_of(peer) == zone_of(node));
        ensure!(peers.all(|(_, other)| *share <= other + 1), "the nodes hold {shares:?}");
    }
    Ok(())
}

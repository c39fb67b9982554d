//! An operator's commands that move replicas and leaders. Under another fault each of them may well fail.

use std::{convert::Infallible, time::Duration};

use holdfast_client::{Client, proto};
use tokio::time::{sleep, timeout};

use crate::{plan::Cluster, trace, world::peer_address};

/// How long the operator waits for a command, and for a node to be emptied.
const COMMAND: Duration = Duration::from_secs(3);
const EMPTYING: Duration = Duration::from_secs(12);
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Moves<'a> {
    pub(super) client: &'a Client,
    pub(super) cluster: &'a Cluster,
}

fn is_member(status: &proto::Cluster, node: u32) -> bool {
    status.nodes.iter().any(|it| it.id == node)
}

impl Moves<'_> {
    pub(super) async fn transfer(&self, to: u32) {
        let from = rand::random::<bool>().then(|| rand::random_range(1..=self.cluster.nodes));
        _ = timeout(COMMAND, self.client.transfer_leaderships(from, Some(to))).await;
    }

    /// It calls a drain off.
    pub(super) async fn add(&self, node: u32) {
        _ = timeout(COMMAND, self.client.add_node(node, &peer_address(node).to_string())).await;
    }

    pub(super) async fn remove(&self, node: u32, sees_it_through: bool) {
        _ = timeout(COMMAND, self.client.drain_node(node)).await;
        if sees_it_through {
            let is_gone = self.comes_to(|it| !is_member(it, node)).await;
            trace::count("nodes drained and removed", is_gone.into());
        }
    }

    /// Asks for more shards, for other copies, or for both.
    pub(super) async fn amend_some(&self) {
        // The first shards come with their copies, since the nodes' flags count only at the founding.
        let part = if self.cluster.layout.shards == 0 { 2 } else { rand::random_range(0..3) };
        self.amend(part != 0, part != 1).await;
    }

    async fn amend(&self, shards: bool, replicas: bool) -> bool {
        let shards = shards.then_some(self.cluster.amended.shards);
        let replicas = self.cluster.amended.replicas.filter(|_| replicas);
        matches!(timeout(COMMAND, self.client.update_cluster(shards, replicas)).await, Ok(Ok(_)))
    }

    /// Waits for the cluster to give up the replicas of a node that is down.
    pub(super) async fn await_replacement(&self, node: u32) {
        let is_empty = |status: &proto::Cluster| {
            let mut shards = status.shards.iter();
            shards.all(|it| !it.replicas.contains(&node) && !it.leaving.contains(&node))
        };
        trace::count("dead nodes replaced", self.comes_to(is_empty).await.into());
    }

    async fn comes_to(&self, state: impl Fn(&proto::Cluster) -> bool) -> bool {
        let reached = async {
            while !self.client.cluster().await.is_ok_and(|it| it.leader.is_some() && state(&it)) {
                sleep(LOOK_EVERY).await;
            }
        };
        timeout(EMPTYING, reached).await.is_ok()
    }

    /// Brings the cluster to its planned nodes and layout, whatever came of the commands so far.
    pub(super) async fn keep_completing(&self) -> Infallible {
        let mut is_amended = self.cluster.layout == self.cluster.amended;
        loop {
            is_amended = is_amended || self.amend(true, true).await;
            if let Ok(Ok(status)) = timeout(COMMAND, self.client.cluster()).await {
                let stays = |node| status.nodes.iter().any(|it| it.id == node && !it.draining);
                for node in (1..=self.cluster.nodes).filter(|it| !stays(*it)) {
                    self.add(node).await;
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

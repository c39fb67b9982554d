//! Three running nodes, of Holdfast or of a peer.

use std::path::Path;

use anyhow::{Context, Result, bail};
use holdfast_tests::{Cluster, Node};
use rustix::process::Signal;

use crate::{peers::PeerCluster, system::System, workload::Fault};

/// The one setting that is not a default. Only `holds` comes near it.
const ROOM_FOR_HOLDS: [&str; 2] = ["--max-held-pulls", "131072"];

pub(crate) enum Nodes {
    Holdfast(Cluster),
    Peer(PeerCluster),
}

impl Nodes {
    /// The links between `relayed` nodes can be cut.
    pub(crate) async fn start(system: System, dir: &Path, relayed: bool) -> Result<Self> {
        Ok(match system.client().filter(|_| !system.is_holdfast()) {
            Some(peer) => Self::Peer(PeerCluster::start(peer, system, dir).await?),
            None => {
                let builder = Cluster::builder(3).args(ROOM_FOR_HOLDS).dir(dir);
                let cluster = if relayed { builder.relayed() } else { builder }.start().await?;
                balanced(&cluster).await?;
                Self::Holdfast(cluster)
            }
        })
    }

    /// What a client is given to find the cluster.
    pub(crate) fn servers(&self) -> String {
        match self {
            Self::Holdfast(cluster) => cluster.servers().join(","),
            Self::Peer(cluster) => cluster.servers(),
        }
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        match self {
            Self::Holdfast(cluster) => cluster.nodes().iter().filter_map(Node::pid).collect(),
            Self::Peer(cluster) => cluster.pids(),
        }
    }

    /// How often a Holdfast node has fsynced its log, on average.
    pub(crate) async fn syncs(&self) -> Result<Option<f64>> {
        let Self::Holdfast(cluster) = self else { return Ok(None) };
        let mut total = 0.0;
        for node in cluster.nodes() {
            total += node.http().metric("holdfast_fsync_seconds_count").await?;
        }
        Ok(Some(total / cluster.nodes().len() as f64))
    }

    /// Fails the node at a client address. After SIGTERM, waits until it has exited.
    pub(crate) async fn fail(&self, address: &str, fault: Fault) -> Result<()> {
        let stranger = || format!("no node has the address {address}");
        match (self, fault) {
            (Self::Holdfast(cluster), _) => {
                let node =
                    cluster.nodes().iter().find(|node| node.address().to_string() == address);
                let node = node.with_context(stranger)?;
                let Fault::Signal(signal) = fault else { return cluster.isolate(node) };
                node.signal(signal);
                if signal == Signal::TERM {
                    node.exited().await?;
                }
            }
            (Self::Peer(_), Fault::CutOff) => bail!("a peer's nodes cannot be cut off"),
            (Self::Peer(cluster), Fault::Signal(signal)) => {
                let process = cluster.process_at(address).with_context(stranger)?;
                process.signal(signal);
                if signal == Signal::TERM {
                    process.exited().await?;
                }
            }
        }
        Ok(())
    }

    /// Starts the node that failed again, and waits until it has its part back.
    pub(crate) async fn restart(&mut self, address: &str) -> Result<()> {
        match self {
            Self::Holdfast(cluster) => {
                let failed = |node: &&Node| node.address().to_string() == address;
                cluster.nodes().iter().filter(failed).for_each(Node::kill);
                cluster.heal();
                cluster.start_all().await?;
                balanced(cluster).await
            }
            Self::Peer(cluster) => cluster.restart(address).await,
        }
    }
}

/// Waits until no leader is about to move, which would be measured as a gap or spare a fault its victim.
pub(crate) async fn balanced(cluster: &Cluster) -> Result<()> {
    cluster.balanced(&Vec::from_iter(cluster.nodes().iter().map(Node::id))).await
}

/// The most that a node which answers has seen, in the metadata group and the shards together.
pub(crate) async fn elections(cluster: &Cluster) -> f64 {
    let mut most = f64::NAN;
    for node in cluster.nodes() {
        let count = async |name| node.metric(name).await.unwrap_or(f64::NAN);
        let of_shards = count("holdfast_raft_shard_elections_total").await;
        most = most.max(count("holdfast_raft_elections_total").await + of_shards);
    }
    most
}

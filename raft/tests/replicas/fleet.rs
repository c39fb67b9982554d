//! Nodes that hold shards. Each runs on a thread of its own, so that it can be frozen.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, mpsc};

use futures::future::join_all;
use holdfast_model::ShardId;
use holdfast_raft::{Machine, Replica, Seating};
use tokio::runtime::{Builder, Runtime};

use crate::rig::{Lister, Node, Rig, eventually, metered};

/// The replicas of a seating, written as numbers: the units are the node, and the whole is the replica's id.
pub(crate) fn seating(version: u64, voters: &[u64], founders: &[u64]) -> Seating {
    let seats = |ids: &[u64]| ids.iter().map(|id| (node_of(*id), *id)).collect();
    Seating { version, voters: seats(voters), founders: seats(founders) }
}

fn node_of(replica: u64) -> u32 {
    (replica % 10).try_into().unwrap()
}

pub(crate) struct Fleet {
    pub(crate) rig: Rig,
    /// By shard and node.
    pub(crate) replicas: BTreeMap<(u16, u32), Node>,
    runtimes: BTreeMap<u32, Runtime>,
}

impl Fleet {
    pub(crate) async fn start(size: u32) -> Self {
        let (replicas, runtimes) = Default::default();
        let mut fleet = Self { rig: Rig::lay_out(size), replicas, runtimes };
        for id in 1..=size {
            fleet.run(id).await;
        }
        fleet.rig.settled().await;
        fleet
    }

    /// All that the nodes say to each other is added to `bytes`. They cannot be frozen.
    pub(crate) async fn metered(size: u32, bytes: &Arc<AtomicUsize>) -> Self {
        let mut rig = Rig::lay_out(size);
        let (direct, mut relayed) = (rig.peers(), rig.peers());
        for address in relayed.values_mut() {
            *address = metered(address.clone(), bytes.clone()).await;
        }
        for (id, address) in direct {
            let peers = (relayed.clone(), Some(address));
            rig.run_with(id, |config| (config.peers, config.peer_listen) = peers).await.unwrap();
        }
        rig.settled().await;
        Self { rig, replicas: BTreeMap::new(), runtimes: BTreeMap::new() }
    }

    /// Starts a node's root.
    pub(crate) async fn run(&mut self, id: u32) {
        let build = || Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let runtime = self.runtimes.entry(id).or_insert_with(build).handle().clone();
        self.rig.run_with(id, |config| config.runtime = Some(runtime)).await.unwrap();
    }

    pub(crate) fn root(&self, node: u32) -> &Replica {
        &self.rig.nodes[&node].replica
    }

    pub(crate) fn at(&self, shard: u16, node: u32) -> &Node {
        &self.replicas[&(shard, node)]
    }

    pub(crate) async fn hold(&mut self, shard: u16, replica: u64, seating: &Seating) {
        self.hold_with(shard, replica, seating, Lister).await;
    }

    pub(crate) async fn hold_with(
        &mut self,
        shard: u16,
        replica: u64,
        seating: &Seating,
        machine: impl Machine<Reply = u64>,
    ) {
        let root = &self.rig.nodes[&node_of(replica)];
        let store = root.store.open_shard(ShardId(shard), replica).unwrap();
        let started = root.replica.start_shard(store.clone(), seating.clone(), machine).await;
        let (running, proposer) = started.unwrap();
        self.replicas.insert((shard, node_of(replica)), Node { replica: running, proposer, store });
    }

    /// Founds shards, and waits until the first founder leads each.
    pub(crate) async fn found(&mut self, shards: std::ops::Range<u16>, founders: &[u64]) {
        for shard in shards.clone() {
            for replica in founders {
                self.hold(shard, *replica, &seating(1, founders, founders)).await;
            }
        }
        for shard in shards {
            // On a busy machine another may have won.
            self.leader(shard).await;
            let first = node_of(founders[0]);
            self.at(shard, first).replica.transfer_leader(Some(first)).await.unwrap();
        }
    }

    /// Stops a replica without handing over, and keeps its store.
    pub(crate) async fn release(&mut self, shard: u16, node: u32) {
        self.replicas.remove(&(shard, node)).unwrap().replica.shutdown().await;
    }

    pub(crate) async fn delete(&mut self, shard: u16, node: u32) {
        self.release(shard, node).await;
        self.rig.nodes[&node].store.remove_shard(ShardId(shard)).unwrap();
    }

    /// Closes a node's port and all its connections, without handing over.
    pub(crate) async fn kill(&mut self, node: u32) {
        self.rig.stop(node).await;
        self.replicas.retain(|(_, holder), _| *holder != node);
    }

    /// The node stands still until what this returns is dropped.
    pub(crate) fn freeze(&self, node: u32) -> mpsc::Sender<()> {
        let ((thaw, thawed), (report, frozen)) = (mpsc::channel(), mpsc::channel());
        self.runtimes[&node].spawn(async move {
            report.send(()).unwrap();
            _ = thawed.recv();
        });
        frozen.recv().unwrap();
        thaw
    }

    fn of(&self, shard: u16) -> impl Iterator<Item = (u32, &Node)> {
        self.replicas.range((shard, 0)..(shard + 1, 0)).map(|((_, node), it)| (*node, it))
    }

    pub(crate) fn reseat(&self, shard: u16, seating: &Seating) {
        self.of(shard).for_each(|(_, node)| node.replica.reseat(seating.clone()));
    }

    /// Waits until all running replicas of a shard serve under one leader.
    pub(crate) async fn leader(&self, shard: u16) -> u32 {
        eventually("a shard's leader", || {
            let (leader, _) = self.of(shard).find(|(_, node)| node.replica.is_leader())?;
            let follows = |it: &Replica| it.leader() == Some(leader) && *it.serving().borrow();
            self.of(shard).all(|(_, node)| follows(&node.replica)).then_some(leader)
        })
        .await
    }

    /// Waits until a leader has settled this version, and returns it.
    pub(crate) async fn settled(&self, shard: u16, version: u64) -> u32 {
        let leader = || self.of(shard).find(|(_, it)| it.replica.settled() == Some(version));
        eventually("a shard to settle", leader).await.0
    }

    /// Writes to all these shards at once, through `node`.
    pub(crate) async fn write(&self, shards: std::ops::Range<u16>, node: u32, text: &str) {
        for written in join_all(shards.map(|it| self.at(it, node).propose(text.to_owned()))).await {
            written.unwrap();
        }
    }

    pub(crate) async fn assert_all_list(&self, shard: u16, want: &[impl AsRef<str>]) {
        let want: Vec<&str> = want.iter().map(AsRef::as_ref).collect();
        for (id, node) in self.of(shard) {
            assert_eq!(node.list().await, want, "shard {shard} on node {id}");
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        std::mem::take(&mut self.runtimes).into_values().for_each(Runtime::shutdown_background);
    }
}

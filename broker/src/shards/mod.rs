//! The replicas that this node holds, and where the others are.

mod digest;
mod report;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use holdfast_meta::Standing;
use holdfast_model::{Code, Error, ShardId};
use holdfast_queue::view::View;
use holdfast_raft::{Role, Seating, StartError};
use holdfast_storage::Store;
use parking_lot::{Mutex, RwLock};
use tokio::{sync::mpsc, time::Instant};

pub(crate) use self::digest::Digests;
use crate::{presence::Report, shard::Shard};

/// A shard that has had no leader for so many heartbeats is no longer waited for.
const LOST_HEARTBEATS: u32 = 60;

pub(crate) struct Shards {
    pub(crate) root: Arc<Shard>,
    pub(crate) digests: Digests,
    held: RwLock<BTreeMap<ShardId, Arc<Shard>>>,
    avoided: Mutex<Vec<ShardId>>,
    /// Since when each has been without a leader.
    leaderless: Mutex<BTreeMap<ShardId, Instant>>,
    started: mpsc::UnboundedSender<Arc<Shard>>,
}

impl Shards {
    /// Also returns each replica that is started from now on.
    pub(crate) fn new(root: Shard) -> (Arc<Self>, mpsc::UnboundedReceiver<Arc<Shard>>) {
        let ((started, starts), root) = (mpsc::unbounded_channel(), Arc::new(root));
        let (digests, held, avoided, leaderless) = Default::default();
        let shards = Arc::new(Self { root, digests, held, avoided, leaderless, started });
        shards.answer_peers();
        (shards, starts)
    }

    pub(crate) fn node(&self) -> u32 {
        self.root.commons.config.raft.node
    }

    /// Without the root.
    pub(crate) fn held(&self) -> Vec<Arc<Shard>> {
        self.held.read().values().cloned().collect()
    }

    pub(crate) fn with_root(&self) -> Vec<Arc<Shard>> {
        [vec![Arc::clone(&self.root)], self.held()].concat()
    }

    pub(crate) fn get(&self, id: ShardId) -> Option<Arc<Shard>> {
        self.held.read().get(&id).cloned()
    }

    pub(crate) async fn start(
        &self,
        store: Arc<Store>,
        seating: Seating,
    ) -> Result<Arc<Shard>, StartError> {
        let shard = Arc::new(Shard::start_beside(&self.root, store, seating).await?);
        self.held.write().extend(shard.id.map(|id| (id, Arc::clone(&shard))));
        _ = self.started.send(Arc::clone(&shard));
        Ok(shard)
    }

    pub(crate) async fn stop(&self, id: ShardId) {
        let shard = self.held.write().remove(&id);
        if let Some(shard) = shard {
            shard.stop().await;
        }
    }

    /// The root goes last, since the others use its connections.
    pub(crate) async fn stop_all(&self) {
        self.root.stopping.cancel();
        let held = std::mem::take(&mut *self.held.write());
        join_all(held.values().map(|shard| shard.stop())).await;
        self.root.stop().await;
    }

    /// Sets which shards should get no new topics.
    pub(crate) fn avoid(&self, shards: Vec<ShardId>) {
        *self.avoided.lock() = shards;
    }

    pub(crate) fn avoided(&self) -> Vec<ShardId> {
        self.avoided.lock().clone()
    }

    /// The live nodes with a replica: the leader, the other members, and last those that are coming or going.
    pub(crate) fn holders(&self, metadata: &View, id: ShardId) -> Vec<u32> {
        let replica = &self.root.replica;
        let seats = metadata.shards.get(&id).into_iter().flat_map(|row| &row.seats);
        let mut seats: Vec<_> =
            seats.filter(|it| it.node == self.node() || replica.is_alive(it.node)).collect();
        let leader = replica.shard_leader(id);
        seats.sort_by_key(|seat| (seat.standing != Standing::Member, Some(seat.node) != leader));
        seats.into_iter().map(|seat| seat.node).collect()
    }

    /// Notes which shards have no leader, and which of this node's replicas others can stand in for.
    pub(crate) fn review(&self) {
        let (metadata, now) = (self.root.view(), Instant::now());
        let mut leaderless = self.leaderless.lock();
        for (id, row) in &metadata.shards {
            match self.root.replica.shard_leader(*id) {
                Some(_) => _ = leaderless.remove(id),
                None => _ = leaderless.entry(*id).or_insert(now),
            }
            let members: Vec<_> = row.nodes(Standing::Member).collect();
            if let Some(shard) = self.get(*id) {
                shard.set_retired(!members.is_empty() && !members.contains(&self.node()));
            }
        }
    }

    /// Whether a request has failed for a shard that is lost to the other nodes too, while this one serves the rest.
    pub(crate) fn is_beyond_all_nodes(&self, error: &Error) -> bool {
        let leaderless = Vec::from_iter(self.leaderless.lock().keys().copied());
        let is_dead = |id| self.is_lost(id) && !self.root.replica.is_shard_led(id);
        self.root.is_serving()
            && leaderless.into_iter().any(|id| is_dead(id) && *error == out_of_reach(id))
    }

    pub(crate) fn is_lost(&self, id: ShardId) -> bool {
        let patience = self.root.commons.config.raft.heartbeat * LOST_HEARTBEATS;
        self.leaderless.lock().get(&id).is_some_and(|since| since.elapsed() >= patience)
            && self.root.replica.shard_leader(id).is_none()
    }

    /// As with a full disk, a group goes by its majority.
    pub(crate) fn disks_are_short(&self, id: Option<ShardId>) -> bool {
        let row = id.and_then(|id| self.root.view().shards.get(&id).cloned());
        let voters = self.root.replica.status().nodes.into_iter().filter(|node| match &row {
            Some(row) => row.staying().any(|seat| seat.node == node.id),
            None => node.role != Role::Learner,
        });
        let disks: Vec<_> = voters
            .map(|node| node.reachable.then(|| Report::decode(&node.report).disk_short))
            .collect();
        let roomy = disks.iter().filter(|is_short| **is_short == Some(false)).count();
        disks.contains(&Some(true)) && roomy <= disks.len() / 2
    }
}

pub(crate) fn out_of_reach(id: ShardId) -> Error {
    Code::Unavailable
        .because(format_args!("shard {id} has no leader with a quorum that this node can reach"))
}

//! The handle on a running replica.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::stream::BoxStream;
use holdfast_model::ShardId;
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep};

use crate::backup::{Backup, Cut};
use crate::barrier::Barrier;
use crate::consensus::Consensus;
use crate::counters::Counters;
use crate::disk::{Disk, Disks};
use crate::error::{BackupError, CallError, MembershipError, Unavailable};
use crate::exchange::{Call, Exchange};
use crate::life::Life;
use crate::maintenance::Maintenance;
use crate::members::{Members, Seating, Steward};
use crate::metrics::Gauges;
use crate::monitor::Monitor;
use crate::peer::{Change, Trunks};
use crate::propose::Outbox;
use crate::shards::Shards;
use crate::status::{self, Status};
use crate::store::{BackupHeader, BackupPart, BackupWriter};
use crate::survey::Survey;

/// How long a shutdown waits for proposals that are under way.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// This node's part in the root, or in a shard. It runs until [`shutdown`](Self::shutdown), and its store stays open
/// until every clone is dropped.
#[derive(Clone)]
pub struct Replica(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) life: Life,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) counters: Counters,
    pub(crate) barrier: Arc<Barrier>,
    pub(crate) survey: Arc<Survey>,
    pub(crate) members: Arc<Members>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) maintenance: Arc<Maintenance>,
    /// One permit, held by the backup being taken.
    pub(crate) backups: Arc<Semaphore>,
    pub(crate) node: Node,
    /// Only on a shard's replica.
    pub(crate) steward: Option<Arc<Steward>>,
}

/// What all replicas of a node share.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) trunks: Arc<Trunks>,
    pub(crate) exchange: Arc<Exchange>,
    pub(crate) shards: Arc<Shards>,
}

/// What concerns shards.
impl Replica {
    /// A shard's leader, if the pulses tell of one that is alive and has a quorum. This node need not hold the shard.
    pub fn shard_leader(&self, shard: ShardId) -> Option<u32> {
        self.0.node.shards.detector.peers().leader(shard).map(|leader| leader.node_id.node)
    }

    /// Whether a replica of the shard tells of a leader, be it one that this node does not hear.
    pub fn is_shard_led(&self, shard: ShardId) -> bool {
        self.0.node.shards.detector.peers().is_led(shard)
    }

    /// Returns once the pulses show that a shard goes on without the replica on `node`, which this node still hears.
    pub async fn cut_off(&self, shard: ShardId, node: u32) {
        self.0.node.shards.detector.await_cut_off(shard, node).await;
    }

    /// How long ago a node's last pulse came, or else this node started. Zero for this node.
    pub fn silence_of(&self, node: u32) -> Duration {
        self.0.node.shards.detector.silence_of(node)
    }

    /// Whether a node is connected, and pulsing.
    pub fn is_alive(&self, node: u32) -> bool {
        self.0.node.shards.detector.is_alive(node)
    }

    /// Calls a node, which may be this one. The request is queued before this returns, so calls to one node arrive in
    /// order, and it is never repeated. There is no timeout: a call fails when the node is taken for dead. Dropping the
    /// future cancels it there.
    pub fn call(
        &self,
        node: u32,
        request: Bytes,
    ) -> impl Future<Output = Result<Bytes, CallError>> + Send + 'static + use<> {
        self.0.node.exchange.call(node, request)
    }

    /// The calls to this node.
    ///
    /// # Panics
    /// If they have been taken before.
    pub fn take_calls(&self) -> mpsc::UnboundedReceiver<Call> {
        self.0.node.exchange.take_calls()
    }

    /// On the root: learners are promoted only until there are so many voters, and the cluster may have 128 nodes.
    /// Every node must be told, each time that it starts.
    pub fn limit_voters(&self, most: usize) {
        *self.0.members.most_voters.lock() = Some(most);
    }

    /// On the root: makes these nodes the voters, and the others learners. If they are fewer than the
    /// [limit](Self::limit_voters), learners are promoted again.
    pub async fn set_voters(&self, nodes: BTreeSet<u32>) -> Result<(), MembershipError> {
        self.0.members.request(Change::Voters(nodes)).await
    }

    /// On a shard: has its leader move the membership there. Every replica should be told. An older version never
    /// undoes a newer one, on any leader.
    pub fn reseat(&self, seating: Seating) {
        if let Some(steward) = &self.0.steward {
            steward.reseat(seating);
        }
    }

    /// On a shard's leader: the version of its seating, once those voters are committed and there is no other member.
    pub fn settled(&self) -> Option<u64> {
        self.0.steward.as_ref()?.settled()
    }

    /// The last entry that this replica has applied.
    pub fn applied(&self) -> u64 {
        self.0.consensus.applied.borrow().index.unwrap_or(0)
    }
}

impl Replica {
    /// Returns once this node has applied and published all that was committed before the call. Waits out an
    /// election.
    pub async fn barrier(&self, deadline: Instant) -> Result<(), Unavailable> {
        self.0.barrier.pass(deadline).await
    }

    /// Whether this node leads, and has heard from a quorum lately. Never a ground for reading without a barrier.
    pub fn is_leader(&self) -> bool {
        self.0.consensus.is_leader()
    }

    /// The leader, while this node is in contact with one.
    pub fn leader(&self) -> Option<u32> {
        self.0.consensus.live_leader().map(|id| id.node)
    }

    /// On the leader, the time that it would stamp on a proposal now. Elsewhere, this node's own clock.
    pub fn cluster_time_ms(&self) -> u64 {
        self.0.consensus.cluster_time_ms()
    }

    /// How long ago this node last knew of a leader with a quorum, if it ever has.
    pub fn contact_age(&self) -> Option<Duration> {
        self.0.consensus.contact_age()
    }

    /// True once the node has caught up. False after 60 heartbeats without contact, while its disk is too
    /// full to follow the leader, and from the start of a shutdown. A shard's replica serves only while it votes.
    pub fn serving(&self) -> watch::Receiver<bool> {
        self.0.consensus.serving.subscribe()
    }

    /// The id of the cluster whose log this node has, once it has one.
    pub fn cluster_id(&self) -> Option<u64> {
        self.0.consensus.formed_cluster()
    }

    /// The Raft heartbeat.
    pub fn heartbeat(&self) -> Duration {
        self.0.consensus.config.heartbeat
    }

    /// The cluster as this node sees it.
    pub fn status(&self) -> Status {
        let Parts { consensus, survey, disk, life, members, .. } = &*self.0;
        let failure = life.failure.borrow().clone();
        status::gather(consensus, survey, disk, failure, members.has_enough_voters())
    }

    /// Sets what this node adds when it describes itself, which each peer asks for about once a second.
    /// `report` must not block.
    pub fn set_reporter(&self, report: impl Fn() -> Bytes + Send + Sync + 'static) {
        *self.0.survey.reporter.lock() = Some(Arc::new(report));
    }

    /// Sets how this node answers what any node [asks](Self::ask). `answer` may block.
    pub fn set_answerer(&self, answer: impl Fn(&[u8]) -> Option<Bytes> + Send + Sync + 'static) {
        *self.0.survey.answerer.lock() = Some(Arc::new(answer));
    }

    /// What a node, be it this one, answers. The question may reach it twice.
    pub async fn ask(&self, node: u32, question: Bytes) -> Option<Bytes> {
        self.0.survey.put_to(node, question).await
    }

    /// What each peer that answers has last reported, be it a member or not.
    pub fn reports(&self) -> Vec<(u32, Bytes)> {
        self.0.survey.reports()
    }

    /// Whether the peers have had their chance of a first report.
    pub fn has_asked_its_peers(&self) -> bool {
        self.0.survey.is_introduced()
    }

    /// On a shard's replica: whether another one serves, and is some heartbeats behind it. `None` on the root.
    pub fn has_straggler(&self) -> Option<bool> {
        let held = self.0.node.shards.get(self.0.consensus.group.shard()?);
        Some(held.is_some_and(|held| held.quiet.has_straggler()))
    }

    /// Whether there is disk space for sends.
    pub fn disks(&self) -> Disks {
        self.0.disk.verdict()
    }

    /// Whether this node has less than twice its reserve free.
    pub fn disk_short(&self) -> bool {
        self.0.disk.is_short()
    }

    /// Adds a node that is running with an empty data directory, or gives a member a new address. The node
    /// votes once it has caught up, which this waits a few seconds for.
    pub async fn add_node(&self, id: u32, peer_address: String) -> Result<(), MembershipError> {
        self.0.members.add_node(id, peer_address).await
    }

    /// Removes a node, unless those that remain and answer would be no quorum.
    pub async fn remove_node(&self, id: u32) -> Result<(), MembershipError> {
        self.0.members.remove_node(id).await
    }

    /// Makes the given node the leader, or else the follower that is furthest along.
    pub async fn transfer_leader(&self, to: Option<u32>) -> Result<(), MembershipError> {
        self.0.members.request(Change::Transfer(to)).await
    }

    /// Starts to read a state that includes all that was committed before the call.
    pub async fn cut(&self, deadline: Instant) -> Result<Cut, BackupError> {
        self.barrier(deadline).await.map_err(|_| BackupError::Unavailable)?;
        let Consensus { store, config, .. } = &*self.0.consensus;
        Cut::start(store, config.snapshot_rate).await.map_err(|_| BackupError::Unavailable)
    }

    /// On a root without shards: starts a backup that includes all that was committed before the call.
    pub async fn backup(&self, deadline: Instant) -> Result<Backup, BackupError> {
        let permit = self.0.backups.clone().try_acquire_owned().map_err(|_| BackupError::Busy)?;
        let cut = self.cut(deadline).await?;
        let file = BackupWriter::new(cut.header(), cut.into_parts());
        Ok(Backup { file, estimated_bytes: self.stored_bytes().await, _one_at_a_time: permit })
    }

    /// On the root: starts a backup of it and of so many `shards`, whose [`cut`](Self::cut)s the caller gathers.
    pub async fn backup_of(
        &self,
        shards: usize,
        parts: BoxStream<'static, io::Result<BackupPart>>,
    ) -> Result<Backup, BackupError> {
        let permit = self.0.backups.clone().try_acquire_owned().map_err(|_| BackupError::Busy)?;
        let applied = *self.0.consensus.applied.borrow();
        let header = BackupHeader::new(applied.format, applied.index, applied.time_ms);
        let held = self.0.consensus.store.open_shards().len().max(1);
        let estimated_bytes = self.stored_bytes().await / held as u64 * shards as u64;
        let file = BackupWriter::new(header, parts);
        Ok(Backup { file, estimated_bytes, _one_at_a_time: permit })
    }

    async fn stored_bytes(&self) -> u64 {
        let stats = self.0.consensus.store.run(|store| store.stats()).await;
        stats.table_bytes + stats.body_bytes + stats.memtable_bytes
    }

    /// Adds the replica's metrics. Their names lack the product's prefix, which the registry should have.
    pub fn register_metrics(&self, registry: &mut Registry) {
        let Parts { consensus, outbox, disk, counters, .. } = &*self.0;
        counters.register(registry);
        let (consensus, outbox, disk) = (Arc::downgrade(consensus), outbox.clone(), disk.clone());
        let shards = Arc::downgrade(&self.0.node.shards);
        registry.register_collector(Box::new(Gauges { consensus, shards, outbox, disk }));
    }

    /// Resolves, with the reason, if the replica stops by itself: its store failed, or its release is too old.
    pub async fn failed(&self) -> String {
        let mut failure = self.0.life.failure.subscribe();
        let reason = failure.wait_for(Option::is_some).await.expect("the replica holds the sender");
        reason.clone().unwrap_or_default()
    }

    /// Gives the leadership away, if this node has it, and stands for no further election. The root's does so for all
    /// the node's shards too.
    pub async fn hand_over(&self) {
        let Parts { monitor, node, steward, .. } = &*self.0;
        let shards = if steward.is_none() { node.shards.all() } else { Vec::new() };
        let monitors = shards.iter().map(|held| &held.quiet.monitor);
        join_all([monitor].into_iter().chain(monitors).map(|it| it.hand_over())).await;
    }

    /// Stops the replica, after a moment for the proposals that are under way. With the root's, those of shards that
    /// still run stop too, without that moment.
    pub async fn shutdown(&self) {
        let Parts { consensus, outbox, life, .. } = &*self.0;
        outbox.close();
        consensus.serving.send_replace(false);
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while outbox.bytes() > 0 && consensus.in_contact() && Instant::now() < deadline {
            sleep(Duration::from_millis(2)).await;
        }
        self.0.monitor.halt().await;
        life.tasks.close();
        life.tasks.wait().await;
        if self.0.steward.is_none() {
            self.0.maintenance.save_memory().await;
            // The reporter may well hold a clone of this replica.
            self.0.survey.reporter.lock().take();
        }
    }
}

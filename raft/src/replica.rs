//! The handle on a running replica.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::consensus::Core;
use crate::members::{self, Change};
use crate::{
    Backup, BackupError, MembershipError, Status, Unavailable, barrier, maintenance, metrics,
    monitor, status,
};

/// How long a shutdown waits for proposals that are under way.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// This node's part in the cluster. It runs until [`shutdown`](Self::shutdown), and its store stays open
/// until every clone is dropped.
#[derive(Clone)]
pub struct Replica {
    pub(crate) core: Arc<Core>,
}

impl Replica {
    /// Returns once this node has applied and published all that was committed before the call. Waits out an
    /// election.
    pub async fn barrier(&self, deadline: Instant) -> Result<(), Unavailable> {
        barrier::pass(&self.core, deadline).await
    }

    /// Whether this node leads, and has heard from a quorum lately. Never a ground for reading without a barrier.
    pub fn is_leader(&self) -> bool {
        self.core.is_leader()
    }

    /// The leader, while this node is in contact with one.
    pub fn leader(&self) -> Option<u32> {
        self.core.live_leader().map(|id| id.node)
    }

    /// On the leader, the time that it would stamp on a proposal now. Elsewhere, this node's own clock.
    pub fn cluster_time_ms(&self) -> u64 {
        self.core.cluster_time_ms()
    }

    /// How long ago this node last knew of a leader with a quorum, if it ever has.
    pub fn contact_age(&self) -> Option<Duration> {
        self.core.contact_age()
    }

    /// True once the node has caught up. False after 60 heartbeats without contact, while its disk is too
    /// full to follow the leader, and from the start of a shutdown.
    pub fn serving(&self) -> watch::Receiver<bool> {
        self.core.serving.subscribe()
    }

    /// The id of the cluster whose log this node has, once it has one.
    pub fn cluster_id(&self) -> Option<u64> {
        self.core.formed_cluster()
    }

    /// The Raft heartbeat.
    pub fn heartbeat(&self) -> Duration {
        self.core.config.heartbeat
    }

    /// The cluster as this node sees it.
    pub fn status(&self) -> Status {
        status::gather(&self.core)
    }

    /// Sets what this node adds when it describes itself, which each peer asks for about once a second.
    /// `report` must not block.
    pub fn set_reporter(&self, report: impl Fn() -> Bytes + Send + Sync + 'static) {
        *self.core.reporter.lock() = Some(Arc::new(report));
    }

    /// What each peer that answers has last reported, be it a member or not.
    pub fn reports(&self) -> Vec<(u32, Bytes)> {
        self.core.survey.reports()
    }

    /// Whether the peers have had their chance of a first report.
    pub fn has_asked_its_peers(&self) -> bool {
        self.core.survey.is_introduced()
    }

    /// Whether sends must be refused because no quorum has disk space for them.
    pub fn disk_full(&self) -> bool {
        self.core.disk.cluster_full()
    }

    /// Whether this node has less than twice its reserve free.
    pub fn disk_short(&self) -> bool {
        self.core.disk.is_short()
    }

    /// Adds a node that is running with an empty data directory, or gives a member a new address. The node
    /// votes once it has caught up, which this waits a few seconds for.
    pub async fn add_node(&self, id: u32, peer_address: String) -> Result<(), MembershipError> {
        members::add_node(&self.core, id, peer_address).await
    }

    /// Removes a node, unless those that remain and answer would be no quorum.
    pub async fn remove_node(&self, id: u32) -> Result<(), MembershipError> {
        members::remove_node(&self.core, id).await
    }

    /// Makes the given node the leader, or else the follower that is furthest along.
    pub async fn transfer_leader(&self, to: Option<u32>) -> Result<(), MembershipError> {
        members::request(&self.core, Change::Transfer(to)).await
    }

    /// Starts a backup that includes all that was committed before the call.
    pub async fn backup(&self, deadline: Instant) -> Result<Backup, BackupError> {
        Backup::start(&self.core, deadline).await
    }

    /// Adds the replica's metrics. Their names lack the product's prefix, which the registry should have.
    pub fn register_metrics(&self, registry: &mut Registry) {
        metrics::register(&self.core, registry);
    }

    /// Resolves, with the reason, if the replica stops by itself: its store failed, or its release is too old.
    pub async fn failed(&self) -> String {
        let mut failure = self.core.failure.subscribe();
        let reason = failure.wait_for(Option::is_some).await.expect("the core holds the sender");
        reason.clone().unwrap_or_default()
    }

    /// Gives the leadership away, if this node has it, and stands for no further election.
    pub async fn hand_over(&self) {
        self.core.retiring.store(true, Ordering::Relaxed);
        self.core.raft().runtime_config().elect(false);
        if self.is_leader()
            && !self.core.stop.is_cancelled()
            && let Err(error) = members::transfer(&self.core, None).await
        {
            tracing::debug!(%error, "did not hand the leadership over");
        }
    }

    /// Stops the replica, after a moment for the proposals that are under way.
    pub async fn shutdown(&self) {
        let core = &self.core;
        core.outbox.close();
        core.serving.send_replace(false);
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while core.outbox.bytes() > 0 && core.in_contact() && Instant::now() < deadline {
            sleep(Duration::from_millis(2)).await;
        }
        monitor::halt(core).await;
        core.tasks.close();
        core.tasks.wait().await;
        maintenance::save_memory(core).await;
        // The reporter may well hold a clone of this replica.
        core.reporter.lock().take();
    }
}

//! What the tasks of one replica share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use holdfast_storage::Store;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::barrier::Readers;
use crate::clock::{Clocks, wall_ms};
use crate::disk::Disk;
use crate::members::{Survey, by_node};
use crate::memory::{Marks, Memory};
use crate::metrics::Counters;
use crate::peer::Pool;
use crate::propose::Outbox;
use crate::store::Applied;
use crate::types::{ClusterId, Member, MemberId, Membership, Raft, StoredMembership, Types, Vote};
use crate::{Config, blocking};

pub(crate) type Reporter = Arc<dyn Fn() -> Bytes + Send + Sync>;

/// Who leads and who belongs, as far as this node knows.
#[derive(Clone, PartialEq)]
pub(crate) struct View {
    pub(crate) vote: Vote,
    /// The last leader heard of, who may since have fallen silent.
    pub(crate) leader: Option<MemberId>,
    pub(crate) stored: Arc<StoredMembership>,
}

impl View {
    pub(crate) fn membership(&self) -> &Membership {
        self.stored.membership()
    }

    /// Whether this is a member, and its node has not come back with a new disk.
    pub(crate) fn is_current(&self, id: &MemberId) -> bool {
        by_node(self.membership()).get(&id.node).is_some_and(|(current, _)| current == id)
    }

    /// Whether this node has any of a cluster's log.
    pub(crate) fn is_formed(&self) -> bool {
        self.stored.log_id().is_some()
    }
}

pub(crate) struct Core {
    pub(crate) config: Config,
    pub(crate) me: MemberId,
    pub(crate) shard: u32,
    pub(crate) store: Arc<Store>,
    /// Whether the store stands in for a damaged one.
    pub(crate) lost_data: bool,
    pub(crate) memory: Memory,
    /// Set before any task runs. openraft's network needs the core first.
    pub(crate) raft: OnceLock<Raft>,
    pub(crate) view: watch::Sender<View>,
    pub(crate) applied: watch::Sender<Applied>,
    pub(crate) serving: watch::Sender<bool>,
    /// Why the replica has stopped by itself, once it has.
    pub(crate) failure: watch::Sender<Option<String>>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) readers: Readers,
    pub(crate) clocks: Mutex<Clocks>,
    pub(crate) disk: Disk,
    pub(crate) pool: Pool,
    pub(crate) survey: Survey,
    pub(crate) counters: Counters,
    pub(crate) reporter: Mutex<Option<Reporter>>,
    /// Held by the leader while it changes the membership.
    pub(crate) changing: tokio::sync::Mutex<()>,
    /// One permit, held by the backup being taken.
    pub(crate) backups: Arc<Semaphore>,
    /// Set when the node is about to stop.
    pub(crate) retiring: AtomicBool,
    pub(crate) stop: CancellationToken,
    pub(crate) tasks: TaskTracker,
    /// The last moment at which some leader is known to have had a quorum.
    contact: Mutex<Option<Instant>>,
    /// Each node's peer address according to the membership.
    addresses: Mutex<BTreeMap<u32, String>>,
}

impl Core {
    pub(crate) fn new(config: Config, store: Arc<Store>, memory: Memory) -> Self {
        let identity = store.identity();
        let me = MemberId { node: identity.node, disk: identity.disk };
        Self {
            me,
            shard: identity.shard.into(),
            lost_data: store.replaces_damaged(),
            store,
            raft: OnceLock::new(),
            view: watch::Sender::new(View {
                vote: Vote::new(0, me),
                leader: None,
                stored: Arc::default(),
            }),
            applied: Default::default(),
            serving: Default::default(),
            failure: Default::default(),
            outbox: Arc::new(Outbox::new(me, memory.boot, config.proposal_bytes)),
            memory,
            readers: Default::default(),
            clocks: Mutex::new(Clocks::new(config.lost_contact())),
            disk: Default::default(),
            pool: Default::default(),
            survey: Default::default(),
            counters: Default::default(),
            reporter: Default::default(),
            changing: Default::default(),
            backups: Arc::new(Semaphore::new(1)),
            retiring: Default::default(),
            stop: Default::default(),
            tasks: Default::default(),
            contact: Default::default(),
            addresses: Default::default(),
            config,
        }
    }

    pub(crate) fn raft(&self) -> &Raft {
        self.raft.get().expect("no task runs before Raft is set")
    }

    /// Reads openraft's latest figures.
    pub(crate) fn inspect<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft().metrics().borrow_watched())
    }

    pub(crate) fn view(&self) -> View {
        self.view.borrow().clone()
    }

    /// Runs a task until it ends or the replica stops.
    pub(crate) fn spawn<F>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task(self.clone())));
    }

    /// Stops taking part, for good. The first reason given is kept.
    pub(crate) fn fail(&self, reason: impl ToString) {
        if self.failure.borrow().is_none() && !self.stop.is_cancelled() {
            let reason = reason.to_string();
            tracing::error!(%reason, "this node has stopped replicating");
            self.failure.send_replace(Some(reason));
        }
    }

    pub(crate) fn cluster(&self) -> Option<ClusterId> {
        self.store.identity().cluster
    }

    /// The cluster whose log this node has. Until it has one, it may yet join another.
    pub(crate) fn formed_cluster(&self) -> Option<ClusterId> {
        let is_formed = self.view.borrow().is_formed();
        self.cluster().filter(|_| is_formed)
    }

    pub(crate) async fn join(&self, cluster: ClusterId) -> holdfast_storage::Result<()> {
        if self.cluster() == Some(cluster) {
            return Ok(());
        }
        let store = self.store.clone();
        blocking(move || store.set_cluster(cluster)).await
    }

    /// What the membership should say about this node.
    pub(crate) fn own_record(&self) -> Member {
        Member {
            peer_address: self.config.peers.get(&self.me.node).cloned().unwrap_or_default(),
            client_addresses: self.config.client_addresses.clone(),
            newest_format: self.config.newest_format,
        }
    }

    pub(crate) fn note_address(&self, node: u32, address: &str) {
        self.addresses.lock().insert(node, address.into());
    }

    pub(crate) fn addresses_of(&self, node: u32) -> Vec<String> {
        let known =
            [self.addresses.lock().get(&node).cloned(), self.config.peers.get(&node).cloned()];
        let mut addresses: Vec<String> =
            known.into_iter().flatten().filter(|address| !address.is_empty()).collect();
        addresses.dedup();
        addresses
    }

    pub(crate) fn heard_from_leader(&self, quorum_age: Option<Duration>) {
        let mut contact = self.contact.lock();
        *contact = contact.max(quorum_age.and_then(|age| Instant::now().checked_sub(age)));
    }

    pub(crate) fn contact_age(&self) -> Option<Duration> {
        self.memory.check().ok()?;
        self.heard_from_leader(self.inspect(|metrics| {
            let alone = || {
                metrics
                    .membership_config
                    .get_joint_config()
                    .iter()
                    .flatten()
                    .all(|id| *id == self.me)
            };
            if metrics.state.is_leader() && alone() {
                return Some(Duration::ZERO);
            }
            metrics.last_quorum_acked.map(|acked| acked.elapsed())
        }));
        self.contact.lock().map(|contact| contact.elapsed())
    }

    pub(crate) fn contact_within(&self, limit: Duration) -> bool {
        self.contact_age().is_some_and(|age| age <= limit)
    }

    pub(crate) fn in_contact(&self) -> bool {
        self.contact_within(self.config.recent_contact())
    }

    /// Tests the store against what node `from` has heard, unless a leader with a quorum is keeping it up to date.
    /// Copies of several nodes may have made promises to each other, and those must not unseat the originals.
    pub(crate) fn answer_to(&self, from: u32, heard: &Marks) {
        let is_serving = *self.serving.borrow();
        if !(is_serving && self.in_contact()) {
            self.memory.answer_to(self.cluster(), from, heard);
        }
    }

    /// The leader, unless it has been silent or without a quorum for too long.
    pub(crate) fn live_leader(&self) -> Option<MemberId> {
        let leader = self.view.borrow().leader;
        leader.filter(|_| self.in_contact())
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.live_leader() == Some(self.me)
    }

    pub(crate) fn may_lead(&self) -> bool {
        !self.retiring.load(Ordering::Relaxed) && self.memory.check().is_ok()
    }

    pub(crate) fn cluster_time_ms(&self) -> u64 {
        if self.view().leader == Some(self.me) { self.stamp_ms() } else { wall_ms() }
    }

    /// The time for a new entry. Never this node's clock alone, even if it has yet to see that it leads.
    pub(crate) fn stamp_ms(&self) -> u64 {
        let view = self.view();
        let majority =
            self.clocks.lock().majority_ms(view.membership(), self.me, wall_ms(), Instant::now());
        majority.max(self.applied.borrow().time_ms)
    }
}

//! This node in its Raft group: who it is, who leads, whether it is in contact, and what time it is.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::VoteRequest;
use openraft::{Instant as _, RaftMetrics, ReadPolicy};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::clock::{Clocks, wall_ms};
use crate::config::Config;
use crate::memory::{Marks, Memory};
use crate::store::{Applied, StateMachine, StoreHandle};
use crate::types::{ClusterId, Group, LogId, Member, MemberId, Types, Vote};
use crate::view::View;

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

pub(crate) struct Consensus {
    pub(crate) config: Config,
    pub(crate) me: MemberId,
    pub(crate) group: Group,
    /// On a shard's replica: the root's, which knows the cluster and its addresses.
    root: Option<Arc<Self>>,
    pub(crate) store: StoreHandle,
    pub(crate) memory: Arc<Memory>,
    /// Set before any task runs. openraft's network needs all else first.
    pub(crate) raft: OnceLock<Raft>,
    pub(crate) view: watch::Sender<View>,
    pub(crate) applied: watch::Receiver<Applied>,
    pub(crate) serving: watch::Sender<bool>,
    pub(crate) clocks: Mutex<Clocks>,
    /// Set when the node is about to stop.
    retiring: AtomicBool,
    /// The last moment at which some leader is known to have had a quorum.
    contact: Mutex<Option<Instant>>,
    /// Each node's peer address according to the membership.
    addresses: Mutex<BTreeMap<u32, String>>,
}

impl Consensus {
    pub(crate) fn new(
        config: Config,
        store: StoreHandle,
        memory: Arc<Memory>,
        applied: watch::Receiver<Applied>,
        root: Option<Arc<Self>>,
    ) -> Self {
        let me = memory.me;
        Self {
            me,
            group: store.shard().map_or(Group::ROOT, Group::of),
            root,
            store,
            memory,
            raft: OnceLock::new(),
            view: watch::Sender::new(View {
                vote: Vote::new(0, me),
                leader: None,
                stored: Arc::default(),
            }),
            applied,
            serving: Default::default(),
            clocks: Mutex::new(Clocks::new(config.lost_contact())),
            retiring: Default::default(),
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

    /// How far each member's log is known to match, while this node leads.
    pub(crate) fn matched(&self) -> BTreeMap<MemberId, Option<LogId>> {
        self.inspect(|metrics| metrics.replication.clone()).unwrap_or_default()
    }

    pub(crate) fn root(&self) -> &Self {
        self.root.as_deref().unwrap_or(self)
    }

    /// Whether this is a shard's replica: see [`crate::quiet`].
    pub(crate) fn is_quiet(&self) -> bool {
        self.root.is_some()
    }

    pub(crate) fn cluster(&self) -> Option<ClusterId> {
        self.root().store.identity().cluster
    }

    /// The cluster whose log this node has. Until it has one, it may yet join another.
    pub(crate) fn formed_cluster(&self) -> Option<ClusterId> {
        let is_formed = self.root().view.borrow().is_formed();
        self.cluster().filter(|_| is_formed)
    }

    pub(crate) async fn join(&self, cluster: ClusterId) -> holdfast_storage::Result<()> {
        if self.cluster() == Some(cluster) {
            return Ok(());
        }
        self.store.run(move |store| store.set_cluster(cluster)).await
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

    /// Waits for the index to be applied here too. A new leader's first entry could otherwise be lost with it,
    /// and leave the reader waiting for an index that an idle cluster never reaches.
    pub(crate) async fn read_index_as_leader(&self) -> Option<u64> {
        // Nothing else would make up for a quiet leader's heartbeat that is lost.
        let repeat = async {
            loop {
                sleep(self.config.heartbeat).await;
                _ = self.raft().trigger().heartbeat().await;
            }
        };
        let confirmed = async {
            tokio::select! {
                biased;
                read = self.raft().ensure_linearizable(ReadPolicy::ReadIndex) => read.ok(),
                never = repeat, if self.is_quiet() => never,
            }
        };
        Some(timeout(self.config.call_timeout(), confirmed).await.ok()??.index())
    }

    /// Ends this node's leadership under `vote`, if it still has that. openraft steps down only for a higher vote, so
    /// it is given one for nobody, which any candidate of the next term outbids.
    pub(crate) async fn abdicate(&self, vote: Vote) {
        let request = VoteRequest {
            vote: Vote::new(vote.leader_id.term + 1, MemberId::NOBODY),
            last_log_id: Some(LogId::new(vote.leader_id, u64::MAX - 1)),
            leadership_transfer_from: Some(vote),
        };
        if self.view.borrow().vote == vote {
            _ = self.raft().vote(request).await;
        }
    }

    /// Stands for no further election.
    pub(crate) fn retire(&self) {
        self.retiring.store(true, Ordering::Relaxed);
        self.raft().runtime_config().elect(false);
    }

    pub(crate) fn may_lead(&self) -> bool {
        ![self, self.root()].iter().any(|it| it.retiring.load(Ordering::Relaxed))
            && self.memory.check().is_ok()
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

//! This node's replica of one Raft group: its view and its writer. Sessions and duties both work on it, and it knows
//! of neither.

mod ageing;
mod cluster;
mod copies;
mod leases;
mod read;
mod survey;
mod users;

use std::ops::DerefMut;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use holdfast_model::{Result, ShardId};
use holdfast_queue::{
    command::{Command, Reply},
    view::View,
};
use holdfast_raft::{Proposer, Replica, Seating, StartError};
use holdfast_storage::Store;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

pub use self::cluster::{Cluster, Node, ShardInfo};
pub(crate) use self::survey::Survey;
use self::{ageing::Ageing, users::UsersElsewhere};
use crate::view_lock::ViewGuard;
use crate::{
    commons::Commons,
    error::no_leader,
    machine::{Audience, Machine},
    writer::{Replies, Writer},
};

pub(crate) struct Shard {
    /// `None` for the root: the metadata group, which is shard 0 too in a cluster that began without shards.
    pub(crate) id: Option<ShardId>,
    pub(crate) commons: Arc<Commons>,
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Replica,
    pub(crate) writer: Writer,
    pub(crate) audience: Arc<Audience>,
    pub(crate) ageing: Ageing,
    pub(crate) stopping: CancellationToken,
    users_elsewhere: UsersElsewhere,
    /// Held while copies are adopted, so that a crowd proposes one change once.
    adopting: tokio::sync::Mutex<()>,
    /// It is about to be removed, and other replicas take its callers.
    is_retired: AtomicBool,
    serving: watch::Receiver<bool>,
}

impl Shard {
    pub(crate) async fn start_root(
        commons: Arc<Commons>,
        store: Arc<Store>,
    ) -> Result<Self, StartError> {
        let audience = Arc::new(Audience::new(Arc::clone(&commons)));
        let machine =
            Machine::new(Arc::clone(&store), Arc::clone(&audience), commons.config.memory / 32);
        let started =
            holdfast_raft::start(commons.config.raft.clone(), Arc::clone(&store), machine).await?;
        Ok(Self::new(store, audience, started, CancellationToken::new()))
    }

    pub(crate) async fn start_beside(
        root: &Self,
        store: Arc<Store>,
        seating: Seating,
    ) -> Result<Self, StartError> {
        let audience = Arc::new(Audience::new(Arc::clone(&root.commons)));
        let machine = Machine::new(
            Arc::clone(&store),
            Arc::clone(&audience),
            root.commons.config.memory / 128,
        );
        let started = root.replica.start_shard(Arc::clone(&store), seating, machine).await?;
        Ok(Self::new(store, audience, started, root.stopping.child_token()))
    }

    fn new(
        store: Arc<Store>,
        audience: Arc<Audience>,
        (replica, proposer): (Replica, Proposer<Replies>),
        stopping: CancellationToken,
    ) -> Self {
        let (id, commons) = (store.shard(), Arc::clone(&audience.commons));
        let (ageing, users_elsewhere, adopting, is_retired) = Default::default();
        Self {
            writer: Writer::start(proposer, replica.clone(), commons.budget.account()),
            serving: replica.serving(),
            id,
            commons,
            store,
            replica,
            audience,
            ageing,
            stopping,
            users_elsewhere,
            adopting,
            is_retired,
        }
    }

    /// Releases its held pulls, finishes the writes under way, and stops its duties and its replica.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.commons.holds.wake_all();
        self.writer.close(Instant::now() + self.commons.write_timeout()).await;
        self.replica.shutdown().await;
    }

    /// Never held across an `await`: apply waits for it. Whoever needs a shard's and the root's takes the root's last.
    pub(crate) fn view(&self) -> ViewGuard<'_> {
        self.audience.view.read()
    }

    /// The same for a caller who may have it already.
    pub(crate) fn view_again(&self) -> ViewGuard<'_> {
        self.audience.view.read_again()
    }

    /// For the cache of leases alone: the rest of the view is apply's.
    pub(crate) fn view_mut(&self) -> impl DerefMut<Target = View> {
        self.audience.view.write()
    }

    pub(crate) fn is_serving(&self) -> bool {
        *self.serving.borrow() && !self.stopping.is_cancelled()
    }

    pub(crate) fn takes_callers(&self) -> bool {
        self.is_serving() && !self.is_retired.load(Relaxed)
    }

    pub(crate) fn set_retired(&self, is_retired: bool) {
        if self.is_retired.swap(is_retired, Relaxed) != is_retired {
            self.commons.holds.wake_all();
        }
    }

    pub(crate) fn leads(&self) -> bool {
        self.replica.is_leader() && self.is_serving()
    }

    /// About what the next entry's time will be. Only a hint: apply decides what is due.
    pub(crate) fn now_ms(&self, view: &View) -> u64 {
        self.replica.cluster_time_ms().max(self.audience.log_clock.now_ms()).max(view.log_time_ms)
    }

    /// Returns once the view has everything that was acknowledged before the call.
    pub(crate) async fn barrier(&self, deadline: Instant) -> Result<()> {
        if !self.is_serving() {
            return Err(no_leader());
        }
        // Boxed, so that the many held pulls do not each carry room for it.
        Box::pin(self.replica.barrier(deadline)).await.map_err(|_| no_leader())
    }

    /// Writes on the broker's own behalf.
    pub(crate) async fn write(&self, command: Command) -> Result<Reply> {
        self.writer.submit(command, Instant::now() + self.commons.write_timeout()).await
    }
}

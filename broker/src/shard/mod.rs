//! This node's replica of the queue: its view, its writer and its holds. Sessions and duties both work on it, and
//! it knows of neither.

mod ageing;
mod cluster;
mod leases;
mod read;
mod users;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use holdfast_model::{GroupName, Result, TopicName};
use holdfast_queue::{
    command::{Command, Reply},
    view::View,
};
use holdfast_raft::{Replica, StartError};
use holdfast_storage::Store;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Notify, broadcast, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

pub use self::cluster::{Cluster, Node, ShardInfo};
use self::{ageing::Ageing, users::UsersElsewhere};
use crate::{
    Account, Budget, Config, Tab,
    clients::Clients,
    group_rates::GroupRates,
    hold::PullRequestHoldService,
    machine::{Audience, LogClock, Machine},
    metrics::{BudgetMetrics, LimitMetrics, Metrics},
    presence::{Presence, Report},
    tenants::Tenants,
    writer::Writer,
};

/// How often what falls due is looked for.
pub(crate) const TICK: Duration = Duration::from_millis(500);

pub(crate) struct Shard {
    pub(crate) config: Config,
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Replica,
    pub(crate) writer: Writer,
    pub(crate) budget: Budget,
    /// For work that is no connection's.
    account: Account,
    pub(crate) holds: Arc<PullRequestHoldService>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) group_rates: Arc<GroupRates>,
    users_elsewhere: UsersElsewhere,
    pub(crate) ageing: Ageing,
    pub(crate) missed: Arc<Mutex<BTreeMap<(GroupName, TopicName), u64>>>,
    pub(crate) group_changes: broadcast::Sender<GroupName>,
    pub(crate) relayed: broadcast::Sender<Bytes>,
    /// Signalled when the next timer's due time changes.
    pub(crate) timers_changed: Arc<Notify>,
    pub(crate) stopping: CancellationToken,
    pub(crate) draining: CancellationToken,
    pub(crate) metrics: Metrics,
    view: Arc<RwLock<View>>,
    log_clock: Arc<LogClock>,
    serving: watch::Receiver<bool>,
}

impl Shard {
    pub(crate) async fn start(config: Config, store: Arc<Store>) -> Result<Self, StartError> {
        let audience = Audience::new(config.max_held_pulls);
        let Audience {
            view,
            log_clock,
            holds,
            group_changes,
            relayed,
            timers_changed,
            metrics,
            missed,
            tenants,
        } = audience.clone();
        let machine = Machine::new(Arc::clone(&store), audience, config.memory / 32);
        let (replica, proposer) =
            holdfast_raft::start(config.raft.clone(), Arc::clone(&store), machine).await?;
        let (presence, group_rates) = (Arc::<Presence>::default(), Arc::<GroupRates>::default());
        let draining = CancellationToken::new();
        replica.set_reporter({
            let (holds, presence) = (Arc::clone(&holds), Arc::clone(&presence));
            let (replica, serving, draining) =
                (replica.clone(), replica.serving(), draining.clone());
            let (view, tenants, group_rates) =
                (Arc::clone(&view), Arc::clone(&tenants), Arc::clone(&group_rates));
            move || {
                let (has_users, applied_ms) = {
                    let view = view.read();
                    (!view.users.is_empty(), view.log_time_ms)
                };
                let report = Report {
                    held_pulls: holds.held(),
                    members: presence.vouched_for(),
                    takes_clients: *serving.borrow() && !draining.is_cancelled(),
                    disk_short: replica.disk_short(),
                    applied_age_ms: replica.cluster_time_ms().saturating_sub(applied_ms),
                    has_users,
                    connections: tenants.connections(),
                    group_rates: group_rates.spent(),
                };
                report.encode()
            }
        });
        let clients = Arc::new(Clients::new(config.raft.node));
        replica.set_answerer({
            let clients = Arc::clone(&clients);
            move |question| clients.answer(question)
        });
        let stopping = CancellationToken::new();
        let budget = Budget::new(config.memory, config.more_memory_for_holds);
        Ok(Self {
            writer: Writer::start(proposer, replica.clone(), budget.account()),
            account: budget.account(),
            budget,
            serving: replica.serving(),
            ageing: Ageing::default(),
            users_elsewhere: UsersElsewhere::default(),
            tenants,
            clients,
            group_rates,
            missed,
            config,
            store,
            replica,
            holds,
            presence,
            group_changes,
            relayed,
            timers_changed,
            stopping,
            draining,
            metrics,
            view,
            log_clock,
        })
    }

    pub(crate) fn register_metrics(&self, registry: &mut Registry) {
        self.replica.register_metrics(registry);
        self.store.register_metrics(registry);
        self.metrics.register(registry);
        self.holds.register_metrics(registry);
        registry.register_collector(Box::new(BudgetMetrics(self.budget.clone())));
        registry.register_collector(Box::new(LimitMetrics {
            view: Arc::clone(&self.view),
            tenants: Arc::clone(&self.tenants),
            max_held_pulls: self.config.max_held_pulls,
        }));
    }

    /// Never held across an `await`: apply waits for it.
    pub(crate) fn view(&self) -> RwLockReadGuard<'_, View> {
        self.view.read()
    }

    /// For the cache of leases alone: the rest of the view is apply's.
    pub(crate) fn view_mut(&self) -> RwLockWriteGuard<'_, View> {
        self.view.write()
    }

    pub(crate) fn own_tab(&self) -> Tab {
        self.account.open_tab(0).clone()
    }

    pub(crate) fn is_serving(&self) -> bool {
        *self.serving.borrow() && !self.stopping.is_cancelled()
    }

    pub(crate) fn leads(&self) -> bool {
        self.replica.is_leader() && self.is_serving()
    }

    /// About what the next entry's time will be. Only a hint: apply decides what is due.
    pub(crate) fn now_ms(&self, view: &View) -> u64 {
        self.replica.cluster_time_ms().max(self.log_clock.now_ms()).max(view.log_time_ms)
    }

    /// Long enough to wait out an election.
    pub(crate) fn write_timeout(&self) -> Duration {
        Duration::from_secs(5).max(self.replica.heartbeat() * 20)
    }

    /// Writes on the broker's own behalf.
    pub(crate) async fn write(&self, command: Command) -> Result<Reply> {
        self.writer.submit(command, Instant::now() + self.write_timeout()).await
    }
}

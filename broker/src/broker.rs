//! The broker of one node: its parts, and how they start and stop.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use holdfast_model::{GroupName, Result, TopicName};
use holdfast_queue::{
    command::{Command, Reply},
    view::View,
};
use holdfast_raft::{Replica, Role, StartError};
use holdfast_storage::Store;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Notify, broadcast, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Account, Admission, Budget, Connection, Credentials, Session, Tab,
    admission::UsersElsewhere,
    duties::{self, Ageing},
    group_rates::GroupRates,
    hold::PullRequestHoldService,
    logins::Logins,
    machine::{Audience, LogClock, Machine},
    metrics::{BudgetMetrics, LimitMetrics, Metrics},
    presence::{Presence, Report},
    session::{Checkers, LoggedRefusals, Receivers},
    tenants::Tenants,
    writer::Writer,
};

/// One node's settings. Apply reads none of them, so nodes may differ.
#[derive(Clone, Debug)]
pub struct Config {
    /// The node's place in its cluster.
    pub raft: holdfast_raft::Config,
    /// Whom it serves while there is no user.
    pub admission: Admission,
    /// Off: a pull that finds nothing waits 1 s, and nothing wakes it.
    pub long_polling: bool,
    /// Whether a send to an unknown topic creates it.
    pub auto_create_topics: bool,
    /// Pulls and receives that may wait at once, if there is memory for them.
    pub max_held_pulls: usize,
    /// The bytes that clients can make this node hold.
    pub memory: usize,
    /// Bytes on top of that, for held pulls alone.
    pub more_memory_for_holds: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            raft: holdfast_raft::Config::default(),
            admission: Admission::default(),
            long_polling: true,
            auto_create_topics: true,
            max_held_pulls: usize::MAX,
            memory: 256 << 20,
            more_memory_for_holds: 0,
        }
    }
}

/// The cluster as one node sees it.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// The node that is looking.
    pub node: u32,
    /// Whom it takes for the leader.
    pub leader: Option<u32>,
    /// Its Raft term.
    pub term: u64,
    /// The pulls and receives that it holds.
    pub held_pulls: usize,
    /// Every member, by id.
    pub nodes: Vec<Node>,
    /// Why the cluster is not healthy. Empty when it is.
    pub problems: Vec<String>,
    /// What needs attention, though the cluster is healthy for all that.
    pub warnings: Vec<String>,
}

/// One member of the cluster. What is said of another node may be a second old.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its id.
    pub id: u32,
    /// Its part in Raft.
    pub role: Role,
    /// Where peers reach it.
    pub peer_address: String,
    /// Where clients reach it: one address for each listener.
    pub client_addresses: Vec<String>,
    /// Whether it has just answered.
    pub reachable: bool,
    /// Whether clients should be sent to it: it is reachable, serving, and not draining.
    pub takes_clients: bool,
    /// Entries that it has yet to apply.
    pub lag: u64,
    /// The pulls and receives that it holds.
    pub held_pulls: usize,
    /// Its release.
    pub version: String,
}

/// A running broker. Cheap to clone.
#[derive(Clone)]
pub struct Broker(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Replica,
    pub(crate) writer: Writer,
    budget: Budget,
    /// For work that is no connection's.
    account: Account,
    pub(crate) holds: Arc<PullRequestHoldService>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) group_rates: Arc<GroupRates>,
    pub(crate) logins: Logins,
    pub(crate) users_elsewhere: UsersElsewhere,
    pub(crate) receivers: Receivers,
    pub(crate) checkers: Checkers,
    pub(crate) ageing: Ageing,
    pub(crate) refusals: LoggedRefusals,
    pub(crate) missed: Arc<Mutex<BTreeMap<(GroupName, TopicName), u64>>>,
    pub(crate) group_changes: broadcast::Sender<GroupName>,
    /// Signalled when the next timer's due time changes.
    pub(crate) timers_changed: Arc<Notify>,
    pub(crate) stopping: CancellationToken,
    draining: CancellationToken,
    pub(crate) metrics: Metrics,
    view: Arc<RwLock<View>>,
    log_clock: Arc<LogClock>,
    serving: watch::Receiver<bool>,
}

impl Broker {
    /// Starts the node's replica and its background work. Does not wait for a leader.
    pub async fn start(config: Config, store: Arc<Store>) -> Result<Self, StartError> {
        let audience = Audience::new(config.max_held_pulls);
        let Audience {
            view,
            log_clock,
            holds,
            group_changes,
            timers_changed,
            metrics,
            missed,
            tenants,
        } = audience.clone();
        let machine = Machine::new(Arc::clone(&store), audience);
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
        let stopping = CancellationToken::new();
        let budget = Budget::new(config.memory, config.more_memory_for_holds);
        let shared = Arc::new(Shared {
            writer: Writer::start(proposer, replica.clone(), budget.account()),
            account: budget.account(),
            budget,
            serving: replica.serving(),
            receivers: Receivers::default(),
            checkers: Checkers::default(),
            ageing: Ageing::default(),
            refusals: LoggedRefusals::default(),
            logins: Logins::default(),
            users_elsewhere: UsersElsewhere::default(),
            tenants,
            group_rates,
            missed,
            config,
            store,
            replica,
            holds,
            presence,
            group_changes,
            timers_changed,
            stopping,
            draining,
            metrics,
            view,
            log_clock,
        });
        duties::start(&shared);
        Ok(Self(shared))
    }

    /// A handle for one request, which takes its memory on `tab`. The credentials are checked by each operation.
    pub fn session_on(
        &self,
        tab: &Tab,
        connection: &Connection,
        credentials: Credentials,
    ) -> Session {
        Session::new(Arc::clone(&self.0), connection.clone(), credentials, tab.clone())
    }

    /// A handle for a caller in this process.
    pub fn session(&self, credentials: Credentials) -> Session {
        self.session_on(
            &self.0.own_tab(),
            &Connection::new(0, ([127, 0, 0, 1], 0).into()),
            credentials,
        )
    }

    /// The memory that front ends share out among their connections.
    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// The node's Raft replica: for whether it is serving, how fresh it is, and handing over.
    pub fn replica(&self) -> &Replica {
        &self.0.replica
    }

    /// The settings that it was started with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Whether any user exists, as far as this node knows.
    pub fn access_control_is_on(&self) -> bool {
        !self.0.view().users.is_empty()
    }

    /// Names each group whose members or assignment may have changed, as this node applies the change.
    pub fn group_changes(&self) -> broadcast::Receiver<GroupName> {
        self.0.group_changes.subscribe()
    }

    /// The cluster as this node sees it. Needs no leader.
    pub fn cluster(&self) -> Cluster {
        let (status, held_pulls) = (self.0.replica.status(), self.0.holds.held());
        let nodes = status.nodes.into_iter().map(|node| Node {
            held_pulls: if node.id == status.node {
                held_pulls
            } else {
                Report::decode(&node.report).held_pulls
            },
            takes_clients: Report::decode(&node.report).takes_clients,
            lag: node.lag,
            id: node.id,
            role: node.role,
            peer_address: node.peer_address,
            client_addresses: node.client_addresses,
            reachable: node.reachable,
            version: node.version,
        });
        let nodes = nodes.collect();
        Cluster {
            node: status.node,
            leader: status.leader,
            term: status.term,
            held_pulls,
            nodes,
            problems: status.problems,
            warnings: Vec::new(),
        }
    }

    /// Adds the metrics of the broker and its replica, with names that the registry is to prefix.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.replica.register_metrics(registry);
        self.0.store.register_metrics(registry);
        self.0.metrics.register(registry);
        self.0.holds.register_metrics(registry);
        registry.register_collector(Box::new(BudgetMetrics(self.0.budget.clone())));
        registry.register_collector(Box::new(LimitMetrics {
            view: Arc::clone(&self.0.view),
            tenants: Arc::clone(&self.0.tenants),
            max_held_pulls: self.0.config.max_held_pulls,
        }));
    }

    /// Tells every node, within about a second, to send no more clients here. This node goes on serving.
    pub fn start_draining(&self) {
        self.0.draining.cancel();
    }

    /// Whether [`start_draining`](Self::start_draining) has been called.
    pub fn is_draining(&self) -> bool {
        self.0.draining.is_cancelled()
    }

    /// Releases held pulls, finishes the writes under way, and stops the background work and the replica.
    pub async fn shutdown(&self) {
        self.0.stopping.cancel();
        self.0.holds.wake_all();
        self.0.checkers.close();
        self.0.writer.close(Instant::now() + self.0.write_timeout()).await;
        self.0.replica.shutdown().await;
    }
}

impl Shared {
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

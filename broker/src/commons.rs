//! What all of a node's replicas and callers share.

use std::sync::Arc;
use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use holdfast_model::{GroupName, TopicName};
use parking_lot::Mutex;
use tokio::{
    sync::broadcast,
    time::{self, Instant},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Account, Budget, Config, Tab, clients::Clients, group_rates::GroupRates,
    hold::PullRequestHoldService, metrics::Metrics, notice::Board, presence::Presence,
    tenants::Tenants,
};

/// How often what falls due is looked for.
pub(crate) const TICK: Duration = Duration::from_millis(500);

pub(crate) struct Commons {
    pub(crate) config: Config,
    pub(crate) budget: Budget,
    /// For work that is no connection's.
    account: Account,
    pub(crate) holds: PullRequestHoldService,
    pub(crate) presence: Presence,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) group_rates: GroupRates,
    /// What retention has taken unread since that was last logged.
    pub(crate) missed: Mutex<BTreeMap<(GroupName, TopicName), u64>>,
    pub(crate) relayed: broadcast::Sender<Bytes>,
    pub(crate) metrics: Metrics,
    pub(crate) board: Board,
    pub(crate) draining: CancellationToken,
    started: Instant,
}

impl Commons {
    pub(crate) fn new(config: Config) -> Self {
        let budget = Budget::new(config.memory, config.more_memory_for_holds);
        let (presence, tenants, group_rates, missed, metrics, draining) = Default::default();
        Self {
            account: budget.account(),
            holds: PullRequestHoldService::new(config.max_held_pulls),
            clients: Arc::new(Clients::new(config.raft.node)),
            relayed: broadcast::Sender::new(256),
            board: Board::default(),
            started: Instant::now(),
            config,
            budget,
            presence,
            tenants,
            group_rates,
            missed,
            metrics,
            draining,
        }
    }

    pub(crate) fn own_tab(&self) -> Tab {
        self.account.open_tab(0).clone()
    }

    /// Long enough to wait out an election.
    pub(crate) fn write_timeout(&self) -> Duration {
        Duration::from_secs(5).max(self.config.raft.heartbeat * 20)
    }

    /// Waits for the next tick. They are the same for all duties, so that an idle node wakes once for all its replicas.
    pub(crate) async fn tick(&self) {
        let ticks = self.started.elapsed().div_duration_f64(TICK).floor();
        time::sleep_until(self.started + TICK.mul_f64(ticks + 1.0)).await;
    }
}

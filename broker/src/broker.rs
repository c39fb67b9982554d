//! The broker of one node: its parts, and how they start and stop.

use std::sync::Arc;

use bytes::Bytes;
use holdfast_model::{AccessKey, Error, GroupName, QueueId, Result, Secret, ShardId, TopicName};
use holdfast_queue::command::UserChange;
use holdfast_raft::{Replica, StartError};
use holdfast_storage::Store;
use prometheus_client::registry::Registry;
use tokio::sync::{broadcast, watch};

use crate::{
    Budget, Cluster, Config, Connection, Credentials, Listed, Node, Session, Tab,
    commons::Commons,
    duties, governor,
    metrics::{BudgetMetrics, LimitMetrics},
    session::Desk,
    shard::Shard,
    shards::Shards,
};

/// A running broker. Cheap to clone.
#[derive(Clone)]
pub struct Broker {
    pub(crate) shards: Arc<Shards>,
    desk: Arc<Desk>,
}

impl Broker {
    /// Starts the node's replica and its background work. Does not wait for a leader.
    pub async fn start(config: Config, store: Arc<Store>) -> Result<Self, StartError> {
        let desk = Arc::<Desk>::default();
        let (shards, started) =
            Shards::new(Shard::start_root(Arc::new(Commons::new(config)), store).await?);
        duties::start(&shards, &desk, started);
        governor::start(&shards);
        Ok(Self { shards, desk })
    }

    /// A handle for one request, which takes its memory on `tab`. The credentials are checked by each operation.
    pub fn session_on(
        &self,
        tab: &Tab,
        connection: &Connection,
        credentials: Credentials,
    ) -> Session {
        Session::new(
            Arc::clone(&self.shards),
            Arc::clone(&self.desk),
            connection.clone(),
            credentials,
            tab.clone(),
        )
    }

    /// A handle for a caller in this process.
    pub fn session(&self, credentials: Credentials) -> Session {
        self.session_on(
            &self.shards.root.commons.own_tab(),
            &Connection::new(0, ([127, 0, 0, 1], 0).into()),
            credentials,
        )
    }

    /// Lists a connection among the clients.
    pub fn list(&self, connection: &Connection) -> Listed {
        self.shards.root.commons.clients.enter(connection.peer, Arc::clone(&connection.activity))
    }

    /// The memory that front ends share out among their connections.
    pub fn budget(&self) -> &Budget {
        &self.shards.root.commons.budget
    }

    /// The node's Raft replica: for whether it is serving, how fresh it is, and handing over.
    pub fn replica(&self) -> &Replica {
        &self.shards.root.replica
    }

    /// Turns true once the node has caught up since its start: with the metadata group, and with those of its shards
    /// that have a leader. In a new cluster, all must have one.
    pub fn started(&self) -> watch::Receiver<bool> {
        self.shards.root.commons.board.has_started.subscribe()
    }

    /// The settings that it was started with.
    pub fn config(&self) -> &Config {
        &self.shards.root.commons.config
    }

    /// Whether any user exists, as far as this node knows.
    pub fn access_control_is_on(&self) -> bool {
        !self.shards.root.view().users.is_empty()
    }

    /// Makes `user` an administrator of everything, with this secret. Only for whoever has the node's files.
    pub async fn recover_user(&self, user: AccessKey, secret: Secret) -> Result<()> {
        secret.check()?;
        self.shards.root.change_user_by_files(user, UserChange::Recover(secret)).await
    }

    /// Names each group whose members may have changed, as this node applies the change.
    pub fn group_changes(&self) -> broadcast::Receiver<GroupName> {
        self.shards.root.audience.group_changes.subscribe()
    }

    /// What any node [relays](Session::relay) from now on.
    pub fn relayed(&self) -> broadcast::Receiver<Bytes> {
        self.shards.root.commons.relayed.subscribe()
    }

    /// The members alone, which is cheaper than the whole [`cluster`](Self::cluster).
    pub fn nodes(&self) -> Vec<Node> {
        self.shards.root.nodes()
    }

    /// The cluster as this node sees it. Needs no leader.
    pub fn cluster(&self) -> Cluster {
        self.shards.root.cluster()
    }

    /// The shard of a listed topic's queue. Whoever has no queue gives a number of its own, so that callers spread out.
    pub fn shard_of(&self, topic: &TopicName, queue: u64) -> Option<ShardId> {
        let metadata = self.shards.root.view();
        let shards = metadata.catalog.get(topic)?.shards();
        shards.get(usize::try_from(queue % shards.len() as u64).ok()?).copied()
    }

    /// The shards that this node serves from a replica of its own, and whether it leads each.
    pub fn replicas(&self) -> Vec<(ShardId, bool)> {
        let serving = self.shards.held().into_iter().filter(|shard| shard.takes_callers());
        serving.filter_map(|shard| Some((shard.id?, shard.replica.is_leader()))).collect()
    }

    /// The live nodes that have a replica of a queue, or of any, leaders first. Empty unless the topic is listed.
    pub fn holders(&self, topic: &TopicName, queue: Option<QueueId>) -> Vec<u32> {
        let metadata = self.shards.root.view();
        let Some(listing) = metadata.catalog.get(topic) else { return Vec::new() };
        let shards = listing
            .shards()
            .iter()
            .filter(|it| queue.is_none_or(|queue| listing.shard_of(queue) == Some(**it)));
        shards.flat_map(|shard| self.shards.holders(&metadata, *shard)).collect()
    }

    /// Whether a request has failed for a shard that no node can serve, while this one serves the others.
    pub fn tells_of_lost_shard(&self, error: &Error) -> bool {
        self.shards.is_beyond_all_nodes(error)
    }

    /// Adds the metrics of the broker and its replica, with names that the registry is to prefix.
    pub fn register_metrics(&self, registry: &mut Registry) {
        let (root, shards) = (&self.shards.root, Arc::downgrade(&self.shards));
        root.replica.register_metrics(registry);
        root.store.register_metrics(registry);
        root.commons.metrics.register(registry);
        root.commons.holds.register_metrics(registry);
        registry.register_collector(Box::new(BudgetMetrics(root.commons.budget.clone())));
        let limits = move || {
            let Some(shards) = shards.upgrade() else { return Default::default() };
            let leases = shards.with_root().iter().map(|shard| shard.view().leases.size()).sum();
            (shards.limits_reached(&shards.all_digests()), leases)
        };
        registry.register_collector(Box::new(LimitMetrics(Box::new(limits))));
    }

    /// Tells every node, within about a second, to send no more clients here. This node goes on serving.
    pub fn start_draining(&self) {
        self.shards.root.commons.draining.cancel();
    }

    /// Whether [`start_draining`](Self::start_draining) has been called.
    pub fn is_draining(&self) -> bool {
        self.shards.root.commons.draining.is_cancelled()
    }

    /// Releases held pulls, finishes the writes under way, and stops the background work and the replica.
    pub async fn shutdown(&self) {
        self.desk.checkers.close();
        self.shards.stop_all().await;
    }
}

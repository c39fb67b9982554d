//! The broker of one node: its parts, and how they start and stop.

use std::sync::Arc;

use bytes::Bytes;
use holdfast_model::{AccessKey, GroupName, Result, Secret};
use holdfast_queue::command::UserChange;
use holdfast_raft::{Replica, StartError};
use holdfast_storage::Store;
use prometheus_client::registry::Registry;
use tokio::{sync::broadcast, time::Instant};

use crate::{
    Budget, Cluster, Config, Connection, Credentials, Listed, Session, Tab, duties, session::Desk,
    shard::Shard,
};

/// A running broker. Cheap to clone.
#[derive(Clone)]
pub struct Broker {
    pub(crate) shard: Arc<Shard>,
    desk: Arc<Desk>,
}

impl Broker {
    /// Starts the node's replica and its background work. Does not wait for a leader.
    pub async fn start(config: Config, store: Arc<Store>) -> Result<Self, StartError> {
        let desk = Arc::<Desk>::default();
        let shard = Arc::new(Shard::start(config, store).await?);
        duties::start(&shard, &desk);
        Ok(Self { shard, desk })
    }

    /// A handle for one request, which takes its memory on `tab`. The credentials are checked by each operation.
    pub fn session_on(
        &self,
        tab: &Tab,
        connection: &Connection,
        credentials: Credentials,
    ) -> Session {
        Session::new(
            Arc::clone(&self.shard),
            Arc::clone(&self.desk),
            connection.clone(),
            credentials,
            tab.clone(),
        )
    }

    /// A handle for a caller in this process.
    pub fn session(&self, credentials: Credentials) -> Session {
        self.session_on(
            &self.shard.own_tab(),
            &Connection::new(0, ([127, 0, 0, 1], 0).into()),
            credentials,
        )
    }

    /// Lists a connection among the clients.
    pub fn list(&self, connection: &Connection) -> Listed {
        self.shard.clients.enter(connection.peer, Arc::clone(&connection.activity))
    }

    /// The memory that front ends share out among their connections.
    pub fn budget(&self) -> &Budget {
        &self.shard.budget
    }

    /// The node's Raft replica: for whether it is serving, how fresh it is, and handing over.
    pub fn replica(&self) -> &Replica {
        &self.shard.replica
    }

    /// The settings that it was started with.
    pub fn config(&self) -> &Config {
        &self.shard.config
    }

    /// Whether any user exists, as far as this node knows.
    pub fn access_control_is_on(&self) -> bool {
        !self.shard.view().users.is_empty()
    }

    /// Makes `user` an administrator of everything, with this secret. Only for whoever has the node's files.
    pub async fn recover_user(&self, user: AccessKey, secret: Secret) -> Result<()> {
        secret.check()?;
        self.shard.change_user_by_files(user, UserChange::Recover(secret)).await
    }

    /// Names each group whose members or assignment may have changed, as this node applies the change.
    pub fn group_changes(&self) -> broadcast::Receiver<GroupName> {
        self.shard.group_changes.subscribe()
    }

    /// What any node [relays](Session::relay) from now on.
    pub fn relayed(&self) -> broadcast::Receiver<Bytes> {
        self.shard.relayed.subscribe()
    }

    /// The cluster as this node sees it. Needs no leader.
    pub fn cluster(&self) -> Cluster {
        self.shard.cluster()
    }

    /// Adds the metrics of the broker and its replica, with names that the registry is to prefix.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.shard.register_metrics(registry);
    }

    /// Tells every node, within about a second, to send no more clients here. This node goes on serving.
    pub fn start_draining(&self) {
        self.shard.draining.cancel();
    }

    /// Whether [`start_draining`](Self::start_draining) has been called.
    pub fn is_draining(&self) -> bool {
        self.shard.draining.is_cancelled()
    }

    /// Releases held pulls, finishes the writes under way, and stops the background work and the replica.
    pub async fn shutdown(&self) {
        self.shard.stopping.cancel();
        self.shard.holds.wake_all();
        self.desk.checkers.close();
        self.shard.writer.close(Instant::now() + self.shard.write_timeout()).await;
        self.shard.replica.shutdown().await;
    }
}

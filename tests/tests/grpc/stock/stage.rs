//! Where a scenario plays.

use anyhow::Result;
use holdfast_tests::{
    Cluster, Http,
    stock::{Client, Driver, Language, Seen, merged},
};
use serde_json::{Value, json};
use tokio::sync::Mutex;

/// Longer than any scenario, so that no lease lapses by chance.
pub(super) const LONG_LEASE_MS: u64 = 300_000;

/// Three nodes, and one language's clients.
pub(super) struct Stage {
    pub(super) language: Language,
    pub(super) driver: Driver,
    pub(super) cluster: Cluster,
    /// What its clients are given.
    pub(super) endpoints: String,
    /// Clients start one at a time: on a busy machine, several at once miss their own deadlines.
    starting: Mutex<()>,
}

impl Stage {
    pub(super) async fn start(language: Language, copies: u8) -> Result<Self> {
        // The examples use the usual port, which is free in a network of our own.
        let cluster =
            Cluster::builder(3).env("HOLDFAST_REPLICAS", copies.to_string()).each(|id, spec| {
                if id == 1 {
                    spec.listen.set_port(9876)
                }
            });
        let (driver, cluster) = (language.driver()?, cluster.start().await?);
        Ok(Self {
            endpoints: cluster.node(1).address().to_string(),
            starting: Mutex::default(),
            language,
            driver,
            cluster,
        })
    }

    /// Gives clients every node's address rather than the first one's.
    pub(super) fn with_every_address(self) -> Self {
        Self { endpoints: self.language.access_point(&self.cluster.servers()), ..self }
    }

    pub(super) fn http(&self) -> Http {
        self.cluster.node(1).http()
    }

    /// Starts a client of this `kind` for the topic `name`, and in the group `name`.
    pub(super) async fn client(
        &self,
        kind: &str,
        name: &str,
        options: Value,
    ) -> Result<Client<'_>> {
        let (endpoints, _turn) = (&self.endpoints, self.starting.lock().await);
        Client::start(&self.driver, kind, name, merged(json!({"endpoints": endpoints}), options))
            .await
    }

    pub(super) async fn producer(&self, name: &str) -> Result<Client<'_>> {
        self.client("producer", name, json!({})).await
    }

    /// A simple consumer whose group has its place. Some clients return from their start before that.
    pub(super) async fn simple(&self, name: &str, options: Value) -> Result<Client<'_>> {
        let consumer = self.client("simple", name, options).await?;
        assert_eq!(consumer.receive(LONG_LEASE_MS).await?, []);
        Ok(consumer)
    }
}

pub(super) fn bodies(seen: &[Seen]) -> Vec<&str> {
    seen.iter().map(|message| message.body.as_str()).collect()
}

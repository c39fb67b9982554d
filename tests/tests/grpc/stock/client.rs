//! Producers and consumers inside a driver.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use holdfast_tests::{Cluster, Http, in_time};
use serde::Deserialize;
use serde_json::{Value, from_value, json};
use tokio::sync::{Mutex, mpsc};

use super::{
    Language,
    driver::{Driver, merged},
};

/// Longer than any scenario, so that no lease lapses by chance.
pub(super) const LONG_LEASE_MS: u64 = 300_000;

/// Three nodes, and one language's clients.
pub(super) struct Stage {
    pub(super) driver: Driver,
    pub(super) cluster: Cluster,
    /// What its clients are given.
    pub(super) endpoints: String,
    /// Clients start one at a time: on a busy machine, several at once miss their own deadlines.
    starting: Mutex<()>,
}

pub(super) struct Client<'a> {
    driver: &'a Driver,
    name: String,
    topic: String,
    questions: Mutex<mpsc::UnboundedReceiver<Value>>,
}

/// A message as the application sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) struct Seen {
    pub(super) id: String,
    pub(super) body: String,
    pub(super) tag: String,
    pub(super) keys: BTreeSet<String>,
    pub(super) properties: BTreeMap<String, String>,
    pub(super) order_key: String,
    pub(super) attempt: u32,
}

/// A call of a listener or a transaction checker, which is waiting for its verdict.
#[derive(Deserialize)]
pub(super) struct Question {
    question: u64,
    pub(super) message: Seen,
}

impl Stage {
    pub(super) async fn start(language: Language) -> Result<Self> {
        // The examples use the usual port, which is free in a network of our own.
        let cluster = Cluster::builder(3).each(|id, spec| {
            if id == 1 {
                spec.listen.set_port(9876)
            }
        });
        let (driver, cluster) = (Driver::start(language)?, cluster.start().await?);
        Ok(Self {
            endpoints: cluster.node(1).address().to_string(),
            starting: Mutex::default(),
            driver,
            cluster,
        })
    }

    /// Gives clients every node's address rather than the first one's.
    pub(super) fn with_every_address(self) -> Self {
        Self { endpoints: self.driver.language.access_point(&self.cluster.servers()), ..self }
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

impl<'a> Client<'a> {
    pub(super) async fn start(
        driver: &'a Driver,
        kind: &str,
        topic: &str,
        options: Value,
    ) -> Result<Self> {
        let (name, questions) = driver.new_client();
        let client = Self { driver, name, topic: topic.into(), questions: questions.into() };
        client.call(kind, merged(json!({"group": topic, "wait_ms": 2000}), options)).await?;
        Ok(client)
    }

    pub(super) async fn call(&self, op: &str, fields: Value) -> Result<Value> {
        self.driver.call(&self.name, op, merged(json!({"topic": self.topic}), fields)).await
    }

    pub(super) async fn send(&self, message: Value) -> Result<Value> {
        self.call("send", message).await
    }

    pub(super) async fn receive(&self, invisible_ms: u64) -> Result<Vec<Seen>> {
        Ok(from_value(self.call("receive", json!({"invisible_ms": invisible_ms})).await?)?)
    }

    /// Receives until there are `count` messages or more, and sorts them by body.
    pub(super) async fn gather(&self, count: usize, invisible_ms: u64) -> Result<Vec<Seen>> {
        let gathering = async {
            let mut seen = Vec::new();
            while seen.len() < count {
                seen.extend(self.receive(invisible_ms).await?);
            }
            seen.sort_by(|one, other| one.body.cmp(&other.body));
            Ok(seen)
        };
        in_time(&format!("{count} messages arrive"), gathering).await?
    }

    pub(super) async fn ack(&self, message: &Seen) -> Result<()> {
        self.call("ack", json!({"id": message.id})).await.map(drop)
    }

    pub(super) async fn question(&self) -> Result<Question> {
        let asked =
            in_time("the client asks", async { self.questions.lock().await.recv().await }).await?;
        Ok(from_value(asked.context("the driver died")?)?)
    }

    pub(super) async fn answer(
        &self,
        Question { question, message }: Question,
        yes: bool,
    ) -> Result<Seen> {
        self.call("answer", json!({"question": question, "yes": yes})).await?;
        Ok(message)
    }

    /// Answers the next question.
    pub(super) async fn judge(&self, verdict: impl Fn(&Seen) -> bool) -> Result<Seen> {
        let question = self.question().await?;
        let yes = verdict(&question.message);
        self.answer(question, yes).await
    }
}

pub(super) fn bodies(seen: &[Seen]) -> Vec<&str> {
    seen.iter().map(|message| message.body.as_str()).collect()
}

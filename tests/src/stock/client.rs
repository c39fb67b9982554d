//! Producers and consumers inside a driver.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, from_value, json};
use tokio::sync::{Mutex, mpsc};

use super::driver::{Driver, merged};
use crate::in_time;

/// A producer or a consumer.
pub struct Client<'a> {
    driver: &'a Driver,
    name: String,
    topic: String,
    questions: Mutex<mpsc::UnboundedReceiver<Value>>,
}

/// A message as the application sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Seen {
    pub id: String,
    pub body: String,
    pub tag: String,
    pub keys: BTreeSet<String>,
    pub properties: BTreeMap<String, String>,
    pub order_key: String,
    pub attempt: u32,
}

/// A call of a listener or a transaction checker, which is waiting for its verdict.
#[derive(Deserialize)]
pub struct Question {
    question: u64,
    pub message: Seen,
}

impl<'a> Client<'a> {
    pub async fn start(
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

    pub async fn call(&self, op: &str, fields: Value) -> Result<Value> {
        self.driver.call(&self.name, op, merged(json!({"topic": self.topic}), fields)).await
    }

    pub async fn send(&self, message: Value) -> Result<Value> {
        self.call("send", message).await
    }

    pub async fn receive(&self, invisible_ms: u64) -> Result<Vec<Seen>> {
        Ok(from_value(self.call("receive", json!({"invisible_ms": invisible_ms})).await?)?)
    }

    /// Receives until there are `count` messages or more, and sorts them by body.
    pub async fn gather(&self, count: usize, invisible_ms: u64) -> Result<Vec<Seen>> {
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

    pub async fn ack(&self, message: &Seen) -> Result<()> {
        self.call("ack", json!({"id": message.id})).await.map(drop)
    }

    pub async fn question(&self) -> Result<Question> {
        in_time("the client asks", self.question_at_any_time()).await?
    }

    pub(super) async fn question_at_any_time(&self) -> Result<Question> {
        let asked = self.questions.lock().await.recv().await;
        Ok(from_value(asked.context("the driver died")?)?)
    }

    pub async fn answer(
        &self,
        Question { question, message }: Question,
        yes: bool,
    ) -> Result<Seen> {
        self.call("answer", json!({"question": question, "yes": yes})).await?;
        Ok(message)
    }

    /// Answers the next question.
    pub async fn judge(&self, verdict: impl Fn(&Seen) -> bool) -> Result<Seen> {
        let question = self.question().await?;
        let yes = verdict(&question.message);
        self.answer(question, yes).await
    }
}

//! The handles that a stock RocketMQ 5 client holds across the upgrade.

use anyhow::{Result, ensure};
use holdfast_tests::{
    eventually,
    stock::{Client, Driver, Seen},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Api, HOUR_MS};

const TOPIC: &str = "app-handles";

pub(crate) struct Handles<'a> {
    producer: Client<'a>,
    consumer: Client<'a>,
    leased: Vec<Seen>,
    recall_handle: Value,
}

impl<'a> Handles<'a> {
    /// `login` has the endpoints and the credentials.
    pub(crate) async fn store(api: &Api, driver: &'a Driver, login: &Value) -> Result<Self> {
        api.put(&format!("topics/{TOPIC}"), json!({})).await?;
        api.post(&format!("groups/{TOPIC}/seek"), json!({"topic": TOPIC, "to": "earliest"}))
            .await?;
        let producer = Client::start(driver, "producer", TOPIC, login.clone()).await?;
        let consumer = Client::start(driver, "simple", TOPIC, login.clone()).await?;
        producer.send(json!({"body": "leased"})).await?;
        producer.send(json!({"body": "half", "transaction": "open"})).await?;
        let due_ms = Timestamp::now().as_millisecond().cast_unsigned() + HOUR_MS;
        let mut delayed = producer.send(json!({"body": "recalled", "due_ms": due_ms})).await?;
        let leased = consumer.gather(1, HOUR_MS).await?;
        Ok(Self { producer, consumer, leased, recall_handle: delayed["recall_handle"].take() })
    }

    pub(crate) async fn redeem(&self, api: &Api) -> Result<()> {
        // Each client connects again in its own time.
        eventually("the old receipt is taken", || self.consumer.ack(&self.leased[0])).await?;
        assert_eq!(api.get(&format!("groups/{TOPIC}")).await?["topics"][0]["unacked"], 0);
        let recall = json!({"recall_handle": self.recall_handle});
        eventually("the old handle is taken", || self.producer.call("recall", recall.clone()))
            .await?;
        // A check that came before the upgrade has waited for this answer.
        assert_eq!(self.producer.judge(|_| true).await?.body, "half");
        api.comes_to_hold(TOPIC, &["half", "leased"]).await?;
        let pending = &api.get(&format!("topics/{TOPIC}")).await?["pending"];
        ensure!(pending["delayed"] == 0 && pending["half"] == 0, "{pending}");
        Ok(())
    }
}

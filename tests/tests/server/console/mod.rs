//! The console, in a real browser against real nodes.

mod groups;
mod messages;
mod outages;
mod rights;
mod search;
mod shards;
mod stock;
mod tail;
mod topics;

use std::ops::Deref;

use anyhow::{Context, Result};
use holdfast_tests::{Cluster, Http, Node};
use serde_json::{Value, json};

use crate::browser::Browser;

/// The bodies in a table of messages.
const BODIES: &str = "main td.rest";

/// A browser that has the console of a cluster's first node open.
struct Console {
    browser: Browser,
    http: Http,
    origin: String,
    cluster: Cluster,
}

impl Deref for Console {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Console {
    async fn of_one_node() -> Result<Self> {
        Self::of(Cluster::start(1).await?, "http").await
    }

    async fn of(cluster: Cluster, scheme: &str) -> Result<Self> {
        let (browser, node) = (Browser::start(cluster.dir()).await?, cluster.node(1));
        let (http, origin) = (node.http(), format!("{scheme}://{}", node.address()));
        let console = Self { browser, http, origin, cluster };
        console.go("").await.map(|()| console)
    }

    fn node(&self) -> &Node {
        self.cluster.node(1)
    }

    async fn go(&self, place: &str) -> Result<()> {
        self.open(&format!("{}/#/{place}", self.origin)).await
    }

    async fn search(&self, kind: &str, value: &str) -> Result<()> {
        self.choose("Match by", kind).await?;
        self.fill("Value", value).await?;
        self.click("Search").await
    }

    /// Opens an action's dialog, waits for what it says it will do, and agrees.
    async fn confirm(&self, action: &str, preview: &[&str], answer: &str) -> Result<()> {
        self.click(action).await?;
        self.shows(preview, &[]).await?;
        self.click(answer).await
    }

    async fn get(&self, path: &str) -> Result<Value> {
        self.http.get(&format!("/v1/{path}")).await?.ok()
    }

    async fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.http.put(&format!("/v1/{path}"), &body).await?.ok()
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.http.post(&format!("/v1/{path}"), &body).await?.ok()
    }

    async fn delete(&self, path: &str) -> Result<Value> {
        self.http.delete(&format!("/v1/{path}")).await?.ok()
    }

    /// In one batch.
    async fn send(&self, topic: &str, messages: impl IntoIterator<Item = Value>) -> Result<()> {
        send_through(&self.http, topic, messages).await
    }

    /// Has a group lease messages, and returns their receipts.
    async fn lease(&self, group: &str, topic: &str, max: usize) -> Result<Vec<Value>> {
        let request =
            json!({"topic": topic, "max": max, "lease_ms": 600_000, "member": "worker-1"});
        let reply = self.post(&format!("groups/{group}/receive"), request).await?;
        let messages = reply["messages"].as_array().context("no messages")?;
        Ok(messages.iter().map(|it| it["receipt"].clone()).collect())
    }

    async fn fail(&self, group: &str, topic: &str, max: usize) -> Result<()> {
        let receipts = self.lease(group, topic, max).await?;
        assert_eq!(receipts.len(), max);
        let request = json!({"receipts": receipts, "error": "card declined"});
        self.post(&format!("groups/{group}/nack"), request).await.map(drop)
    }

    async fn finish(self) -> Result<()> {
        self.browser.finish().await
    }
}

async fn send_through(
    http: &Http,
    topic: &str,
    messages: impl IntoIterator<Item = Value>,
) -> Result<()> {
    let batch = json!({"messages": Vec::from_iter(messages)});
    http.post(&format!("/v1/topics/{topic}/messages"), &batch).await?.ok().map(drop)
}

fn body(number: usize) -> String {
    format!("m{number}")
}

fn bodies(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(body).collect()
}

fn plain(number: usize) -> Value {
    json!({"body": body(number)})
}

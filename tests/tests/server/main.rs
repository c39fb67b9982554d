//! Tests of what a node shows to the outside: its ports, APIs, security, metrics and console.

mod api;
mod browser;
mod console;
mod http;
mod lifecycle;
mod memory;
mod monitoring;
mod openapi;
#[cfg(target_os = "linux")]
mod other_users;
mod ports;
mod sharing;
mod tls;

use std::process::Command;

use anyhow::{Result, ensure};
use holdfast_tests::{Cluster, ClusterBuilder, Http, User, repository};
use serde_json::{Value, json};

const SECRET: &str = "correct horse battery";

/// These tests are not about elections, so the timeouts are long enough that a busy machine causes none.
fn three_nodes() -> ClusterBuilder {
    Cluster::builder(3).env("HOLDFAST_HEARTBEAT", "300ms")
}

/// Sends one message to the topic `orders`, and returns its result.
async fn send(http: &Http, message: Value) -> Result<Value> {
    let reply = http.post("/v1/topics/orders/messages", &json!({"messages": [message]})).await?;
    Ok(reply.ok()?["results"][0].take())
}

fn basic(access_key: &str, secret: &str) -> String {
    User::new(access_key, secret).basic()
}

/// Creates a user who administers the topics and groups that match `pattern`.
async fn create_user(http: &Http, access_key: &str, pattern: &str) -> Result<()> {
    let grants = json!([{"right": "administer", "topics": pattern, "groups": pattern}]);
    http.post("/v1/users", &json!({"access_key": access_key, "secret": SECRET, "grants": grants}))
        .await?
        .ok()
        .map(drop)
}

/// Has `scripts/need` install a tool that is missing.
fn need(words: &[&str]) -> Result<()> {
    let status = Command::new(repository().join("scripts/need")).args(words).status()?;
    ensure!(status.success(), "cannot install {words:?}");
    Ok(())
}

//! Teams on one cluster: who gets in, what each may do and use, and the record of what was changed.

mod admission;
mod audit;
mod caller;
mod groups;
mod limits;
mod matrix;
mod protobuf;
mod quotas;
#[path = "../../classic/requests.rs"]
#[expect(dead_code, reason = "the classic tests use the rest")]
mod requests;

use std::process::Output;

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Node, eventually};
use serde_json::{Value, json};

use self::caller::Caller;
use crate::{SECRET, create_user};

/// Turns access control on, and returns the administrator of everything.
async fn found_root(node: &Node) -> Result<Caller> {
    create_user(&node.http(), "root", "*").await?;
    Ok(Caller::new(node, "root"))
}

/// A `holdfast` command of this user, from words that have no spaces of their own.
fn cli(cluster: &Cluster, user: &str, words: &str) -> tokio::process::Command {
    let mut command = cluster.cli(&words.split(' ').collect::<Vec<_>>());
    command.env("HOLDFAST_ACCESS_KEY", user).env("HOLDFAST_SECRET", SECRET);
    command
}

fn printed(output: Output) -> Result<String> {
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// One key of each item of a list.
fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().into_iter().flatten().filter_map(|item| item[key].as_str()).collect()
}

impl Caller {
    /// Creates a user, with grants such as `consume orders billing`, and returns it as a caller of the same node.
    async fn add_user(&self, name: &str, grants: &[&str]) -> Result<Self> {
        let grants = grants.iter().map(|grant| {
            let words: Vec<_> = grant.split(' ').collect();
            json!({"right": words[0], "topics": words[1], "groups": words[2]})
        });
        let grants: Value = grants.collect();
        self.post("/v1/users", json!({"access_key": name, "secret": SECRET, "grants": grants}))
            .await?;
        Ok(Self::at(self.address, name, SECRET))
    }

    async fn get(&self, path: &str) -> Result<Value> {
        self.http.get(path).await?.ok().with_context(|| format!("GET {path}"))
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.http.post(path, &body).await?.ok().with_context(|| format!("POST {path}"))
    }

    async fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.http.put(path, &body).await?.ok().with_context(|| format!("PUT {path}"))
    }

    /// Returns the results.
    async fn send_all(&self, topic: &str, messages: Vec<Value>) -> Result<Value> {
        let path = format!("/v1/topics/{topic}/messages");
        Ok(self.post(&path, json!({"messages": messages})).await?["results"].take())
    }

    /// Leases what there is, for an hour.
    async fn lease(&self, group: &str, topic: &str, max: usize) -> Result<Value> {
        let receive = json!({"topic": topic, "max": max, "wait_ms": 0, "lease_ms": 3_600_000});
        Ok(self.post(&format!("/v1/groups/{group}/receive"), receive).await?["messages"].take())
    }

    /// Sends a message, and gives it up as a dead letter of the group.
    async fn bury(&self, group: &str, topic: &str, body: &str) -> Result<()> {
        let sent =
            self.send_all(topic, vec![json!({"body": body, "queue": 0, "keys": ["k"]})]).await?;
        let retry =
            json!({"topic": topic, "queue": 0, "offset": sent[0]["offset"], "attempts": 99});
        self.post(&format!("/v1/groups/{group}/retry"), retry).await.map(drop)
    }

    async fn warnings(&self) -> Result<String> {
        Ok(self.get("/v1/cluster").await?["warnings"].to_string())
    }

    async fn metric_reaches(&self, name: &str, want: f64) -> Result<()> {
        eventually(&format!("{name} is {want}"), || async {
            let value = self.http.metric(name).await?;
            ensure!(value == want, "it is {value}");
            Ok(())
        })
        .await
    }
}

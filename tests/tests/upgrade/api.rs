//! The part of the HTTP API that both releases have.

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Http, Node, User, eventually};
use serde_json::{Value, json};

/// Longer than any test.
pub(crate) const HOUR_MS: u64 = 3_600_000;

pub(crate) fn root() -> User {
    User::new("root", "the-secret-of-root")
}

pub(crate) fn http_as(user: &User, node: &Node) -> Http {
    node.http().header("authorization", &user.basic())
}

pub(crate) fn items(list: &Value) -> Result<&[Value]> {
    Ok(list.as_array().with_context(|| format!("{list} is no list"))?)
}

pub(crate) fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is no text"))
}

/// The administrator's calls to one node. Paths start below `/v1/`, and any refusal is an error.
pub(crate) struct Api(Http);

impl Api {
    pub(crate) fn of(node: &Node) -> Self {
        Self(http_as(&root(), node))
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.0.get(&url(path)).await?.ok().with_context(|| format!("GET {path}"))
    }

    pub(crate) async fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.0.put(&url(path), &body).await?.ok().with_context(|| format!("PUT {path}"))
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.0.post(&url(path), &body).await?.ok().with_context(|| format!("POST {path}"))
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<Value> {
        self.0.delete(&url(path)).await?.ok().with_context(|| format!("DELETE {path}"))
    }

    /// Each grant is a right, its topics and its groups. An empty secret is made by the broker.
    pub(crate) async fn create_user(
        &self,
        user: &User,
        grants: &[(&str, &str, &str)],
    ) -> Result<User> {
        let grants: Vec<_> = grants
            .iter()
            .map(|(right, topics, groups)| json!({"right": right, "topics": topics, "groups": groups}))
            .collect();
        let new = json!({"access_key": user.name, "secret": user.secret, "grants": grants});
        Ok(User::new(&user.name, text(&self.post("users", new).await?["secret"])?))
    }

    /// Makes one request, and returns each message's result.
    pub(crate) async fn send(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = Value>,
    ) -> Result<Vec<Value>> {
        let request = json!({"messages": Value::from_iter(messages)});
        let path = url(&format!("topics/{topic}/messages"));
        let reply = eventually("there is room for a send", || async {
            let reply = self.0.post(&path, &request).await;
            ensure!(!reply.as_ref().is_ok_and(|it| it.status == 429), "it is overloaded");
            Ok(reply)
        });
        Ok(items(&reply.await??.ok()?["results"])?.to_vec())
    }

    /// Leases what there is now.
    pub(crate) async fn receive(
        &self,
        (group, topic): (&str, &str),
        max: usize,
        lease_ms: u64,
    ) -> Result<Vec<Value>> {
        let request = json!({"topic": topic, "max": max, "lease_ms": lease_ms, "wait_ms": 0});
        let reply = self.post(&format!("groups/{group}/receive"), request).await?;
        Ok(items(&reply["messages"])?.to_vec())
    }

    /// Leases until there are `count` messages or more, for an hour, and sorts them by body.
    pub(crate) async fn gather(&self, from: (&str, &str), count: usize) -> Result<Vec<Value>> {
        let leased = std::cell::RefCell::new(Vec::new());
        eventually(&format!("{from:?} gives {count} messages"), || async {
            let more = self.receive(from, 100, HOUR_MS).await?;
            leased.borrow_mut().extend(more);
            ensure!(leased.borrow().len() >= count, "it gave {:?}", leased.borrow());
            Ok(())
        })
        .await?;
        let mut leased = leased.into_inner();
        leased.sort_by_key(|message| message["body"].to_string());
        Ok(leased)
    }

    /// `path` is a group and a verb, as in `workers/ack`. Every receipt must be taken.
    pub(crate) async fn settle(&self, path: &str, leased: &[Value], mut with: Value) -> Result<()> {
        with["receipts"] = leased.iter().map(|message| message["receipt"].clone()).collect();
        let reply = self.post(&format!("groups/{path}"), with).await?;
        ensure!(items(&reply["results"])?.iter().all(|it| it["ok"] == true), "{path}: {reply}");
        Ok(())
    }

    /// Every message of a topic, queue by queue.
    pub(crate) async fn stored(&self, topic: &str) -> Result<Vec<Value>> {
        let mut messages = Vec::new();
        for queue in items(&self.get(&format!("topics/{topic}")).await?["queues"])? {
            let mut next = queue["min_offset"].clone();
            while next.as_u64() < queue["max_offset"].as_u64() {
                let pull = format!("queues/{}/messages?offset={next}&max=1000", queue["queue"]);
                let mut reply = self.get(&format!("topics/{topic}/{pull}")).await?;
                ensure!(reply["status"] == "found", "{topic}/{pull}: {reply}");
                messages.extend_from_slice(items(&reply["messages"])?);
                next = reply["next_offset"].take();
            }
        }
        Ok(messages)
    }

    /// The bodies in a topic, sorted.
    pub(crate) async fn bodies(&self, topic: &str) -> Result<Vec<String>> {
        let stored = self.stored(topic).await?;
        let bodies = stored.iter().map(|message| text(&message["body"]).map(String::from));
        let mut bodies = bodies.collect::<Result<Vec<_>>>()?;
        bodies.sort();
        Ok(bodies)
    }

    /// Waits until a topic has exactly these bodies, given sorted.
    pub(crate) async fn comes_to_hold(&self, topic: &str, want: &[&str]) -> Result<()> {
        eventually(&format!("{topic} holds {want:?}"), || async {
            let found = self.bodies(topic).await?;
            ensure!(found == want, "it holds {found:?}");
            Ok(())
        })
        .await
    }
}

fn url(path: &str) -> String {
    format!("/v1/{}", path.replace('%', "%25"))
}

//! Sets the cluster up and looks at it over HTTP, apart from the protocol under test.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Http, eventually};
use serde_json::{Value, json};

pub(crate) fn now_ms() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    now.as_millis().try_into().unwrap()
}

pub(crate) async fn publish(http: &Http, topic: &str, messages: Value) -> Result<()> {
    let path = format!("/v1/topics/{topic}/messages");
    http.post(&path, &json!({"messages": messages})).await?.ok().map(drop)
}

pub(crate) async fn put_group(http: &Http, group: &str, settings: Value) -> Result<()> {
    http.put(&format!("/v1/groups/{group}"), &settings).await?.ok().map(drop)
}

pub(crate) async fn group(http: &Http, group: &str) -> Result<Value> {
    http.get(&format!("/v1/groups/{group}")).await?.ok()
}

/// Every message of a topic, queue by queue.
pub(crate) async fn stored(http: &Http, topic: &str) -> Result<Vec<Value>> {
    let path = format!("/v1/topics/{}", topic.replace('%', "%25"));
    let mut messages = Vec::new();
    for queue in http.get(&path).await?.ok()?["queues"].as_array().context("no queues")? {
        let mut offset = 0;
        while Some(offset) < queue["max_offset"].as_u64() {
            let pull =
                format!("{path}/queues/{}/messages?offset={offset}&max=1000", queue["queue"]);
            let reply = http.get(&pull).await?.ok()?;
            messages.extend_from_slice(reply["messages"].as_array().context("no messages")?);
            offset = reply["next_offset"].as_u64().context("no offset")?;
        }
    }
    Ok(messages)
}

/// The bodies in a topic, sorted.
pub(crate) async fn bodies(http: &Http, topic: &str) -> Result<Vec<String>> {
    let stored = stored(http, topic).await?;
    let mut bodies: Vec<_> =
        stored.iter().filter_map(|it| it["body"].as_str()).map(String::from).collect();
    bodies.sort();
    Ok(bodies)
}

/// Waits until a topic has exactly these bodies, given sorted.
pub(crate) async fn comes_to_hold(http: &Http, topic: &str, want: &[&str]) -> Result<()> {
    eventually(&format!("{topic} holds {want:?}"), || async {
        let found = bodies(http, topic).await?;
        ensure!(found == want, "it holds {found:?}");
        Ok(())
    })
    .await
}

/// Waits until a group has a place in its one topic, and has acked everything there.
pub(crate) async fn catches_up(http: &Http, name: &str) -> Result<()> {
    eventually(&format!("group {name} has acked everything"), || async {
        let topic = group(http, name).await?["topics"][0].take();
        let queues = topic["queues"].as_array().context("it has no topic")?;
        ensure!(topic["unacked"] == 0 && queues.iter().all(|queue| queue["lag"] == 0), "{topic}");
        Ok(())
    })
    .await
}

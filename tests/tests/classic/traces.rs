//! What an operator sees of a classic consumer, whose retries are copies, and does to it.

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Http, Raw, eventually};
use serde_json::{Value, json};

use crate::requests::*;

async fn standing(http: &Http, id: &str) -> Result<Value> {
    let mut trace = http.get(&format!("/v1/topics/t/trace?id={id}")).await?.ok()?;
    Ok(trace["messages"][0]["groups"][0].take())
}

async fn states<const N: usize>(http: &Http, ids: [&str; N]) -> Result<Vec<String>> {
    let mut states = Vec::new();
    for id in ids {
        let it = standing(http, id).await?;
        let state = if it["skipped"] == true { Some("skipped") } else { it["state"].as_str() };
        states.push(format!("{} {}", state.context("no state")?, it["attempts"]));
    }
    Ok(states)
}

async fn commit(client: &mut Raw, topic: &str, offset: u64) -> Result<()> {
    // A group that was there before its topic commits only once it has pulled from the beginning.
    client.call(PULL, fields(json!({"topic": topic, "sysFlag": 4})), "").await?;
    client
        .ok(UPDATE_OFFSET, fields(json!({"topic": topic, "commitOffset": offset})), "")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_trace_follows_the_copies() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (mut client, http) = (Raw::connect(cluster.node(1)).await?, cluster.node(1).http());
    join(&mut client, "worker-1", "red").await?;
    let mut locators = Vec::new();
    for (id, tag) in
        [("good", "red"), ("other", "blue"), ("flaky", "red"), ("slow", "red"), ("bad", "red")]
    {
        locators.push(i64::from_str_radix(
            &send(&mut client, id, tag).await?.field("msgId")[16..],
            16,
        )?);
    }
    for (at, level) in [(2, 1), (3, 18), (4, -1)] {
        client
            .ok(SEND_BACK, json!({"group": "g", "offset": locators[at], "delayLevel": level}), "")
            .await?;
    }
    commit(&mut client, "t", 5).await?;
    let all = ["good", "other", "flaky", "slow", "bad"];
    assert_eq!(
        states(&http, all).await?,
        ["done 1", "filtered 0", "retrying 1", "retrying 1", "dead 1"]
    );
    assert_eq!(standing(&http, "good").await?["member"], "worker-1");
    let letter = http.get("/v1/groups/g/dead-letters").await?.ok()?["messages"][0].take();
    assert_eq!(
        json!([letter["topic"], letter["origin_offset"], letter["attempts"]]),
        json!(["t", 4, 1])
    );

    eventually("the retry is due", || async {
        ensure!(http.get("/v1/topics/%RETRY%g").await?.ok()?["queues"][0]["max_offset"] == 1);
        Ok(())
    })
    .await?;
    assert_eq!(states(&http, ["flaky"]).await?, ["retrying 1"]);
    commit(&mut client, "%RETRY%g", 1).await?;
    let group = http.get("/v1/groups/g").await?.ok()?;
    let oldest = &group["topics"][1]["oldest"];
    assert_eq!(
        json!([oldest["id"], oldest["offset"], oldest["state"], oldest["attempts"]]),
        json!(["slow", 3, "retrying", 1])
    );
    assert!(group["lag_seconds"].as_f64() >= Some(1.0), "{group}");
    let skip = json!({"topic": "t", "queue": 0, "offset": 3, "dead_letter": true});
    http.post("/v1/groups/g/skip", &skip).await?.ok()?;
    http.post("/v1/groups/g/dead-letters/replay", &json!({"offsets": [0]})).await?.ok()?;
    assert_eq!(states(&http, ["flaky", "slow", "bad"]).await?, ["done 2", "dead 1", "waiting 0"]);
    assert_eq!(http.get("/v1/topics/%RETRY%g/delayed").await?.ok()?["messages"], json!([]));

    // Its consumers do not read leases, so this letter too must come back through the retry topic.
    http.post("/v1/groups/g/dead-letters/replay", &json!({})).await?.ok()?;
    let retries = http.get("/v1/topics/%RETRY%g/queues/0/messages?offset=1").await?.ok()?;
    assert_eq!(retries["messages"][1]["id"], "slow");
    commit(&mut client, "%RETRY%g", 3).await?;
    assert_eq!(states(&http, ["slow", "bad"]).await?, ["done 1"; 2]);
    Ok(())
}

#[tokio::test]
async fn a_running_consumer_follows_a_skip_and_sits_out_a_pause() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (mut client, http) = (Raw::connect(cluster.node(1)).await?, cluster.node(1).http());
    join(&mut client, "worker-1", "*").await?;
    for id in ["done", "poison", "next"] {
        send(&mut client, id, "").await?;
    }
    commit(&mut client, "t", 1).await?;
    let oldest = http.get("/v1/groups/g").await?.ok()?["topics"][0]["oldest"].take();
    assert_eq!(
        json!([oldest["id"], oldest["member"], oldest["behind"]]),
        json!(["poison", "worker-1", 1])
    );
    http.post("/v1/groups/g/skip", &json!({"topic": "t", "queue": 0, "offset": 1})).await?.ok()?;
    let pull = |offset: u64| fields(json!({"sysFlag": 4, "queueOffset": offset}));
    let moved = client.call(PULL, pull(3), "").await?;
    assert_eq!((moved.code(), moved.field("nextBeginOffset")), (OFFSET_MOVED, "2"));

    // As `mqadmin updateSubGroup -s` does it.
    for (is_enabled, want) in [(false, NO_NEW_MESSAGE), (true, FOUND)] {
        client
            .ok(200, json!({}), json!({"groupName": "g", "consumeEnable": is_enabled}).to_string())
            .await?;
        assert_eq!(client.call(PULL, pull(2), "").await?.code(), want);
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_that_was_taken_away_is_not_done() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (mut client, http) = (Raw::connect(cluster.node(1)).await?, cluster.node(1).http());
    join(&mut client, "worker-1", "*").await?;
    for id in ["recalled", "purged"] {
        let at = i64::from_str_radix(&send(&mut client, id, "").await?.field("msgId")[16..], 16)?;
        client.ok(SEND_BACK, json!({"group": "g", "offset": at, "delayLevel": 18}), "").await?;
    }
    commit(&mut client, "t", 2).await?;
    let copies = http.get("/v1/topics/%RETRY%g/delayed?id=recalled").await?.ok()?;
    let recall = json!({"recall_handle": copies["messages"][0]["recall_handle"]});
    http.post("/v1/topics/%RETRY%g/recall", &recall).await?.ok()?;
    assert_eq!(states(&http, ["recalled", "purged"]).await?, ["skipped 1", "retrying 1"]);
    http.post("/v1/topics/%RETRY%g/purge", &json!({})).await?.ok()?;
    assert_eq!(states(&http, ["recalled", "purged"]).await?, ["skipped 1"; 2]);
    assert_eq!(http.get("/v1/groups/g").await?.ok()?["lag_seconds"], 0.0);
    Ok(())
}

#[tokio::test]
async fn a_broadcast_group_is_neither_late_nor_traced() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (mut client, http) = (Raw::connect(cluster.node(1)).await?, cluster.node(1).http());
    send(&mut client, "seen", "").await?;
    let subscriptions = json!([{"topic": "t", "subString": "*"}]);
    let consumer = json!({"groupName": "g", "messageModel": "BROADCASTING", "subscriptionDataSet": subscriptions});
    let heartbeat = json!({"clientID": "screen-1", "consumerDataSet": [consumer]});
    client.ok(HEARTBEAT, json!({}), heartbeat.to_string()).await?;
    assert_eq!(client.call(PULL, fields(json!({"sysFlag": 4})), "").await?.code(), FOUND);
    let group = http.get("/v1/groups/g").await?.ok()?;
    assert_eq!(json!([group["lag"], group["lag_seconds"]]), json!([0, 0.0]));
    let trace = http.get("/v1/topics/t/trace?id=seen").await?.ok()?;
    assert_eq!(trace["messages"][0]["groups"], json!([]));
    Ok(())
}

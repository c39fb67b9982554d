//! The ways in which a classic client could miss a message that was acknowledged, and never know.

use anyhow::{Result, ensure};
use holdfast_tests::{Cluster, Frame, Node, Raw, eventually};
use serde_json::{Value, json};

use crate::requests::*;

async fn start() -> Result<(Cluster, Raw)> {
    let cluster = Cluster::start(1).await?;
    let client = Raw::connect(cluster.node(1)).await?;
    Ok((cluster, client))
}

async fn pull(client: &mut Raw, changes: Value) -> Result<Frame> {
    let mut request = fields(changes);
    request["sysFlag"] = 4.into();
    client.call(PULL, request, "").await
}

fn next_offset(reply: &Frame) -> (i64, &str) {
    (reply.code(), reply.field("nextBeginOffset"))
}

async fn subscribe(client: &mut Raw, group: &str, topics: &[(String, String)]) -> Result<Frame> {
    let topics: Vec<_> =
        topics.iter().map(|(topic, tags)| json!({"topic": topic, "subString": tags})).collect();
    let consumer = json!({"groupName": group, "subscriptionDataSet": topics});
    client
        .ok(
            HEARTBEAT,
            json!({}),
            json!({"clientID": "c".repeat(300), "consumerDataSet": [consumer]}).to_string(),
        )
        .await
}

async fn shows_refusal(node: &Node, text: &str) -> Result<()> {
    eventually("the group shows the refusal", async || {
        let refusals = &node.http().get("/v1/groups/g").await?.ok()?["refusals"];
        ensure!(refusals.to_string().contains(text), "{refusals}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_repeated_send_is_stored_again_unless_its_topic_opts_in() -> Result<()> {
    let (cluster, mut client) = start().await?;
    let mut twice = async || -> Result<[String; 2]> {
        let (first, second) =
            (send(&mut client, "m", "").await?, send(&mut client, "m", "").await?);
        Ok([first, second].map(|reply| reply.field("queueOffset").to_owned()))
    };
    assert_eq!(twice().await?, ["0", "1"]);
    let http = cluster.node(1).http();
    http.put("/v1/topics/t", &json!({"dedup_classic": true})).await?.ok()?;
    assert_eq!(twice().await?, ["2", "2"]);
    assert_eq!(
        http.get("/v1/topics/t/messages?id=m").await?.ok()?["messages"].as_array().map(Vec::len),
        Some(3)
    );
    Ok(())
}

#[tokio::test]
async fn a_message_that_is_sent_back_twice_makes_one_dead_letter() -> Result<()> {
    let (cluster, mut client) = start().await?;
    for body in ["same", "same"] {
        let id = send(&mut client, body, "").await?.field("msgId").to_owned();
        let back =
            json!({"offset": i64::from_str_radix(&id[16..], 16)?, "group": "g", "delayLevel": -1});
        for _ in 0..2 {
            client.ok(SEND_BACK, back.clone(), "").await?;
        }
    }
    cluster.node(1).http().put("/v1/groups/g", &json!({})).await?.ok()?;
    assert_eq!(cluster.node(1).http().get("/v1/groups/g").await?.ok()?["dead_letters"], 2);
    Ok(())
}

#[tokio::test]
async fn a_reset_holds_until_the_consumer_pulls_from_there() -> Result<()> {
    let (cluster, mut client) = start().await?;
    for body in ["a", "b", "c"] {
        send(&mut client, body, "").await?;
    }
    cluster
        .node(1)
        .http()
        .post("/v1/groups/g/seek", &json!({"topic": "t", "to": 1}))
        .await?
        .ok()?;
    // The first reply is as good as lost: the consumer commits and pulls as before.
    for _ in 0..2 {
        assert_eq!(
            next_offset(&pull(&mut client, json!({"queueOffset": 3})).await?),
            (OFFSET_MOVED, "1")
        );
        client.ok(UPDATE_OFFSET, fields(json!({"commitOffset": 3})), "").await?;
    }
    assert_eq!(pull(&mut client, json!({"queueOffset": 1})).await?.messages(), ["b", "c"]);
    assert_eq!(
        next_offset(&pull(&mut client, json!({"queueOffset": 3})).await?),
        (NO_NEW_MESSAGE, "3")
    );
    Ok(())
}

#[tokio::test]
async fn a_consumer_reads_a_topic_made_anew_from_its_start_however_long_it_has_grown() -> Result<()>
{
    let (cluster, mut client) = start().await?;
    send(&mut client, "old", "").await?;
    client.ok(UPDATE_OFFSET, fields(json!({"commitOffset": 1})), "").await?;
    cluster.node(1).http().delete("/v1/topics/t").await?.ok()?;
    for body in ["a", "b"] {
        send(&mut client, body, "").await?;
    }
    client.ok(UPDATE_OFFSET, fields(json!({"commitOffset": 1})), "").await?;
    assert_eq!(
        next_offset(&pull(&mut client, json!({"queueOffset": 1})).await?),
        (OFFSET_MOVED, "0")
    );
    assert_eq!(pull(&mut client, json!({})).await?.messages(), ["a", "b"]);

    // As after a restore from a backup.
    join(&mut client, "c", "*").await?;
    assert_eq!(
        next_offset(&pull(&mut client, json!({"queueOffset": 9})).await?),
        (OFFSET_MOVED, "0")
    );
    Ok(())
}

#[tokio::test]
async fn a_commit_beyond_the_end_skips_nothing_once_the_queue_has_grown() -> Result<()> {
    let (_cluster, mut client) = start().await?;
    send(&mut client, "a", "").await?;
    for offset in [1, 3] {
        client.ok(UPDATE_OFFSET, fields(json!({"commitOffset": offset})), "").await?;
    }
    assert_eq!(client.ok(QUERY_OFFSET, fields(json!({})), "").await?.field("offset"), "3");
    for body in ["b", "c", "d"] {
        send(&mut client, body, "").await?;
    }
    // One consumer goes on from what it was told, and the next one asks anew.
    client.ok(UPDATE_OFFSET, fields(json!({"commitOffset": 3})), "").await?;
    assert_eq!(
        next_offset(&pull(&mut client, json!({"queueOffset": 3})).await?),
        (OFFSET_MOVED, "1")
    );
    assert_eq!(client.ok(QUERY_OFFSET, fields(json!({})), "").await?.field("offset"), "1");
    assert_eq!(pull(&mut client, json!({"queueOffset": 1})).await?.messages(), ["b", "c", "d"]);
    client.ok(UPDATE_OFFSET, fields(json!({"commitOffset": 4})), "").await?;
    assert_eq!(client.ok(QUERY_OFFSET, fields(json!({})), "").await?.field("offset"), "4");
    Ok(())
}

#[tokio::test]
async fn a_consumer_that_outlives_a_restore_reads_what_has_taken_its_place() -> Result<()> {
    let (cluster, mut client) = start().await?;
    let (node, file) = (cluster.node(1), cluster.dir().join("backup").display().to_string());
    send(&mut client, "a", "").await?;
    client.ok(UPDATE_OFFSET, fields(json!({"commitOffset": 1})), "").await?;
    ensure!(cluster.cli(&["backup", &file]).output().await?.status.success());
    node.kill();
    node.wipe()?;
    let dir = node.spec().data_dir.display().to_string();
    ensure!(cluster.cli(&["restore", &file, "--data-dir", &dir]).output().await?.status.success());
    cluster.start_all().await?;

    // It had come to offset 3, and the queue grows past that before it is back.
    let mut client = Raw::connect(node).await?;
    for body in ["b", "c", "d"] {
        send(&mut client, body, "").await?;
    }
    client.ok(UPDATE_OFFSET, fields(json!({"commitOffset": 3})), "").await?;
    assert_eq!(
        next_offset(&pull(&mut client, json!({"queueOffset": 3})).await?),
        (OFFSET_MOVED, "1")
    );
    assert_eq!(pull(&mut client, json!({"queueOffset": 1})).await?.messages(), ["b", "c", "d"]);
    Ok(())
}

#[tokio::test]
async fn a_consumer_is_left_to_choose_its_start_only_once() -> Result<()> {
    let (cluster, mut client) = start().await?;
    let http = cluster.node(1).http();
    let wanted = [("t".to_owned(), "*".to_owned())];
    subscribe(&mut client, "early", &wanted).await?;
    // Once it has been trimmed, a queue is no longer young.
    http.put("/v1/topics/t", &json!({"queues": 1, "retention_bytes": 20})).await?.ok()?;
    for body in ["first of them", "second"] {
        http.post("/v1/topics/t/messages", &json!({"messages": [{"body": body.repeat(2)}]}))
            .await?
            .ok()?;
    }
    eventually("the topic is trimmed", async || {
        ensure!(http.get("/v1/topics/t").await?.ok()?["queues"][0]["min_offset"] == 1);
        Ok(())
    })
    .await?;
    let early = client.ok(QUERY_OFFSET, fields(json!({"consumerGroup": "early"})), "").await?;
    assert_eq!(early.field("offset"), "0");

    assert_eq!(client.call(QUERY_OFFSET, fields(json!({})), "").await?.code(), NOT_FOUND);
    pull(&mut client, json!({"queueOffset": 2})).await?;
    // It crashes before its first commit. The send follows the pull's write through the log.
    send(&mut client, "x", "").await?;
    eventually("the start is stored", async || http.get("/v1/groups/g/offsets/t/0").await?.ok())
        .await?;
    assert_eq!(client.ok(QUERY_OFFSET, fields(json!({})), "").await?.field("offset"), "2");
    Ok(())
}

#[tokio::test]
async fn what_is_refused_silences_nothing_else_and_is_shown() -> Result<()> {
    let (cluster, mut client) = start().await?;
    let node = cluster.node(1);
    send(&mut client, "m", "tag-1999").await?;
    let tags = (0..2000).map(|number| format!("tag-{number}")).collect::<Vec<_>>().join(" || ");
    let many = (0..1500).map(|number| (format!("unused-{number}"), "a || b".repeat(9)));
    let wanted: Vec<_> =
        many.chain([("old.orders".into(), "*".into()), ("t".into(), tags)]).collect();
    for _ in 0..3 {
        subscribe(&mut client, "g", &wanted).await?;
    }
    assert_eq!(client.ok(PULL, fields(json!({})), "").await?.messages(), ["m"]);
    shows_refusal(node, "old.orders").await?;
    shows_refusal(node, "there is no topic unused-0").await?;
    assert_eq!(node.log().matches("old.orders").count(), 1, "{}", node.log());

    pull(&mut client, json!({"expressionType": "SQL92", "subscription": "size >"})).await?;
    shows_refusal(node, "invalid SQL filter").await
}

#[tokio::test]
async fn a_start_at_a_time_holds_on_a_connection_that_has_had_no_heartbeat() -> Result<()> {
    let (cluster, mut client) = start().await?;
    send(&mut client, "before that time", "").await?;
    let consumer = json!({"groupName": "g", "consumeFromWhere": "CONSUME_FROM_TIMESTAMP"});
    let heartbeat = json!({"clientID": "a", "consumerDataSet": [consumer]});
    client.ok(HEARTBEAT, json!({}), heartbeat.to_string()).await?;
    let mut other = Raw::connect(cluster.node(1)).await?;
    assert_eq!(other.call(QUERY_OFFSET, fields(json!({})), "").await?.code(), NOT_FOUND);
    Ok(())
}

#[tokio::test]
async fn a_send_that_asks_for_what_would_not_happen_is_refused() -> Result<()> {
    let (cluster, mut client) = start().await?;
    for asked in [
        "INNER_MULTI_DISPATCH=%LMQ%a",
        "__LITE_TOPIC=a",
        "TIMER_DEL_UNIQKEY=a TIMER_DELAY_MS=9",
        "TRAN_MSG=true PGROUP=p TIMER_DELAY_SEC=9",
    ] {
        let properties = asked.replace('=', "\x01").replace(' ', "\x02");
        assert_eq!(
            client.call(SEND, fields(json!({"properties": properties})), "m").await?.code(),
            13,
            "{asked}"
        );
    }
    assert_eq!(cluster.node(1).http().get("/v1/topics/t").await?.status, 404);
    Ok(())
}

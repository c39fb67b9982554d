//! Nodes start in any order, and come back from any crash, with no help and nothing lost.

use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use holdfast_client::Message;
use holdfast_tests::{Cluster, Node, eventually};
use serde_json::json;

use crate::support::{assert_all_store, client, client_of, send};

async fn all_restart(size: u32) -> Result<()> {
    let cluster = Cluster::start(size).await?;
    let client = client(&cluster).await?;
    send(&client, "t", &["before the crash"]).await?;
    cluster.kill_all();
    cluster.start_all().await?;

    send(&client, "t", &["before the stop"]).await?;
    for node in cluster.nodes() {
        assert!(node.stop().await?.success());
    }
    cluster.start_all().await?;

    send(&client, "t", &["after both"]).await?;
    assert_all_store(&cluster, "t", &["before the crash", "before the stop", "after both"]).await
}

#[tokio::test]
async fn one_node_alone_keeps_its_messages() -> Result<()> {
    all_restart(1).await
}

#[tokio::test]
async fn three_nodes_that_all_go_down_keep_their_messages() -> Result<()> {
    all_restart(3).await
}

#[tokio::test]
async fn every_part_of_a_message_reaches_a_node_that_was_down() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let absent = cluster.followers().await?[0];
    absent.kill();
    let body: Bytes = (0..=u8::MAX).cycle().take(4 << 20).collect();
    let message = Message::new(body.clone())
        .id("m-1")
        .queue(2)
        .tag("paid")
        .key("k1")
        .key("k2")
        .property("né", "值");
    client(&cluster).await?.producer("t").send(message).await?;

    cluster.start_all().await?;
    let reply = client_of(absent).await?.pull("t", 2, 0).await?;
    let stored = reply.messages.first().context("nothing came")?.content();
    assert!(stored.body == body);
    let got = json!([stored.id, stored.tag, stored.keys, stored.properties]);
    assert_eq!(got, json!(["m-1", "paid", ["k1", "k2"], {"né": "值"}]));
    Ok(())
}

#[tokio::test]
async fn a_resend_after_a_failover_is_stored_once() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let request = json!({"messages": [{"id": "order-17", "queue": 0, "body": "once"}]});
    let resend = || async {
        cluster.leader().await?.http().post("/v1/topics/t/messages", &request).await?.ok()
    };
    let mut first = eventually("the send is acked", resend).await?;
    first["results"][0]["duplicate"] = true.into();
    cluster.leader().await?.kill();
    assert_eq!(eventually("the resend is acked", resend).await?, first);
    cluster.start_all().await?;
    assert_all_store(&cluster, "t", &["once"]).await
}

#[tokio::test]
async fn a_node_that_starts_first_is_alive_and_waits_for_the_others() -> Result<()> {
    let cluster = Cluster::builder(3).build()?;
    let first = cluster.node(3);
    first.start()?;
    let status = eventually("it answers", || first.status()).await?;
    assert_eq!(status["leader"], json!(null));
    assert_eq!(first.http().get("/healthz").await?.status, 200);
    assert_eq!(first.http().get("/readyz").await?.status, 503);

    cluster.start_all().await?;
    send(&client_of(first).await?, "t", &["formed"]).await?;
    assert_all_store(&cluster, "t", &["formed"]).await
}

#[tokio::test]
async fn a_crash_at_any_point_while_the_cluster_forms_heals() -> Result<()> {
    const POINTS: u32 = 14;
    let undisturbed = Cluster::builder(3).build()?;
    let start = Instant::now();
    undisturbed.start_all().await?;
    let forming = start.elapsed();
    drop(undisturbed);

    for point in 0..POINTS {
        // Each non-empty set of nodes in turn, so that each is hit once early and once late.
        let victims = point % 7 + 1;
        let delay = forming * point / POINTS;
        let cluster = Cluster::builder(3).build()?;
        cluster.nodes().iter().try_for_each(Node::start)?;
        tokio::time::sleep(delay).await;
        cluster
            .nodes()
            .iter()
            .filter(|node| victims & (1 << (node.id() - 1)) != 0)
            .for_each(Node::kill);

        let heals = async {
            cluster.start_all().await?;
            send(&client(&cluster).await?, "t", &["formed"]).await?;
            assert_all_store(&cluster, "t", &["formed"]).await
        };
        heals.await.with_context(|| format!("nodes {victims:03b} were killed after {delay:?}"))?;
    }
    Ok(())
}

//! A node that is far behind, empty or damaged is refilled by its peers.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use holdfast_client::Message;
use holdfast_tests::{Node, eventually};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_snapshot_brings_all_state_although_each_side_crashes_on_the_way() -> Result<()> {
    let cluster = cluster_of(3).shards(1).env("HOLDFAST_SNAPSHOT_RATE", "300KiB").start().await?;
    let away = cluster.followers().await?[0];
    send_numbers(&client(cluster.servers())?, 10, 100).await?;
    away.kill();

    let http = cluster.leader().await?.http();
    send_numbers(&client(cluster.servers())?, 40, 100 << 10).await?;
    http.put("/v1/topics/jobs", &json!({"queues": 1})).await?.ok()?;
    let once = json!({"messages": [{"id": "once", "body": "leased"}]});
    http.post("/v1/topics/jobs/messages", &once).await?.ok()?;
    let receive = json!({"topic": "jobs", "lease_ms": 600_000});
    let leased = http.post("/v1/groups/workers/receive", &receive).await?.ok()?;
    http.put("/v1/groups/readers/offsets/numbers/0", &json!({"offset": 7})).await?.ok()?;
    let timer = Message::new("delayed").id("timer").delay(Duration::from_hours(1));
    let timer = client(cluster.servers())?.producer("jobs").send(timer).await?;
    force_purge(&cluster).await?;

    let received = "holdfast_raft_snapshot_received_bytes_total";
    away.start()?;
    exceeds(away, received, 0.0).await?;
    away.kill();
    away.start()?;
    exceeds(away, received, 0.0).await?;
    for sender in cluster.others(away) {
        sender.kill();
        // The rate was low only so that the crashes would fall in mid-transfer.
        sender.reconfigure(|spec| spec.env.retain(|(name, _)| name != "HOLDFAST_SNAPSHOT_RATE"));
    }
    cluster.start_all().await?;
    healthy(&cluster, away).await?;

    let http = away.http();
    assert!(http.metric("holdfast_raft_snapshots_installed_total").await? > 0.0);
    assert_numbers([away], 50).await?;
    assert_eq!(http.get("/v1/groups/readers/offsets/numbers/0").await?.ok()?["offset"], 7);
    // Each reply below comes from the refilled node's own apply.
    assert_eq!(
        http.post("/v1/topics/jobs/messages", &once).await?.ok()?["results"][0]["offset"],
        0
    );
    let ack = json!({"receipts": [leased["messages"][0]["receipt"]]});
    assert_eq!(http.post("/v1/groups/workers/ack", &ack).await?.ok()?["results"][0]["ok"], true);
    assert_eq!(
        pinned(away)?.recall("jobs", timer.recall_handle().context("no recall handle")?).await?,
        "timer"
    );
    Ok(())
}

#[tokio::test]
async fn each_node_in_turn_is_wiped_under_load_and_takes_its_place_again() -> Result<()> {
    let cluster = cluster_of(3).shards(1).start().await?;
    let load = Load::start(&cluster).await?;
    for node in cluster.nodes() {
        // The first is refilled before any of the log is purged, and the others after.
        if node.id() == 2 {
            force_purge(&cluster).await?;
        }
        node.wipe()?;
        node.start()?;
        healthy(&cluster, node).await?;
    }
    assert_numbers(cluster.nodes(), load.finish().await?).await
}

#[tokio::test]
async fn damage_to_the_write_ahead_log_is_not_taken_for_a_torn_tail() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    send_numbers(&client(cluster.servers())?, 40, 1000).await?;
    assert_numbers(cluster.nodes(), 40).await?;

    let flipped = cluster.node(1);
    flipped.kill();
    // One body may lie across two of the file's blocks, where it is not found.
    flip_bit(flipped, "log", 15).or_else(|_| flip_bit(flipped, "log", 16))?;
    flipped.start()?;
    assert_repaired(&cluster, flipped, 40).await?;

    let truncated = cluster.node(2);
    truncated.stop().await?;
    let logs = files(&truncated.spec().data_dir).into_iter();
    let logs = logs.filter(|(path, _)| path.extension().is_some_and(|it| it == "log"));
    let (log, size) = logs.max_by_key(|(_, size)| *size).context("no write-ahead log")?;
    fs::File::options().write(true).open(log)?.set_len(size / 2)?;
    truncated.start()?;
    assert_repaired(&cluster, truncated, 40).await
}

#[tokio::test]
async fn a_running_leader_serves_no_flipped_bit_and_the_scrub_finds_one_that_nobody_reads()
-> Result<()> {
    flip_bits_in("sst", 300, 28 << 10).await?;
    flip_bits_in("bodies", 80, 100 << 10).await
}

async fn flip_bits_in(kind: &str, count: u64, size: usize) -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    send_numbers(&client(cluster.servers())?, count, size).await?;
    let leader = cluster.leader().await?;
    eventually("the body is in such a file", || async { flip_bit(leader, kind, 3) }).await?;
    assert_numbers([leader], count).await?;
    assert_repaired(&cluster, leader, count).await?;

    // A restart begins a new pass of the scrub.
    let unread = cluster.others(leader)[0];
    unread.stop().await?;
    flip_bit(unread, kind, 5)?;
    unread.start()?;
    assert_repaired(&cluster, unread, count).await
}

#[tokio::test]
async fn stores_that_every_node_set_aside_can_be_put_back() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    send_numbers(&client(cluster.servers())?, 40, 1000).await?;
    assert_numbers(cluster.nodes(), 40).await?;
    cluster.nodes().iter().for_each(Node::kill);
    for node in cluster.nodes() {
        fs::write(node.spec().data_dir.join("shard-0/damaged"), "a false alarm")?;
        node.start()?;
    }
    for node in cluster.nodes() {
        node.logs("a false alarm").await?;
        eventually("the node is up", || node.status()).await?;
    }

    // The steps of docs/operations.md, on one node after another.
    for node in cluster.nodes() {
        node.stop().await?;
        let store = node.spec().data_dir.join("shard-0");
        fs::remove_dir_all(&store)?;
        fs::rename(store.with_extension("damaged-1"), &store)?;
        fs::remove_file(store.join("damaged"))?;
        node.start()?;
        eventually("the node is up", || node.status()).await?;
    }
    for node in cluster.nodes() {
        healthy(&cluster, node).await?;
    }
    assert_numbers(cluster.nodes(), 40).await
}

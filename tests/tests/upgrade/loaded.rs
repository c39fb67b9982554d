//! A loaded cluster is upgraded while clients send and consume. Each test notes the outage that they saw.

use std::{fs::File, io::Write, path::Path};

use anyhow::{Result, ensure};
use holdfast_tests::{Cluster, Node};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    api::Api,
    holdings::Holdings,
    release::{Release, back_up, printed_by, reaches, small_nodes, start_old, stop_all},
    rocketmq_5,
    traffic::{Drivers, Traffic},
    upgrade_test,
    view::replicas_are_equal,
};

upgrade_test!(by_the_changelogs_steps, by_the_steps());
upgrade_test!(after_a_crash_with_a_node_far_behind, after_a_crash(Behind::InTheLog));
upgrade_test!(after_a_crash_with_a_node_behind_a_purge, after_a_crash(Behind::ThePurge));
upgrade_test!(from_a_backup, through_a_backup());

/// In a file that `make upgrade` shows, since the harness hides what a passing test prints.
fn note_outages(how: &str, traffic: &Traffic, since: Instant) -> Result<()> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("upgrade-outages");
    let mut file = File::options().create(true).append(true).open(path)?;
    Ok(file.write_all(format!("{how}:\n{}", traffic.outages(since)).as_bytes())?)
}

async fn by_the_steps() -> Result<()> {
    let cluster = &start_old(Cluster::builder(3)).await?;
    let (drivers, node) = (Drivers::start(cluster).await?, cluster.node(1));
    Traffic::during(cluster, &drivers, async |traffic| {
        let handles =
            rocketmq_5::Handles::store(&Api::of(node), &drivers.rocketmq_5, &drivers.login).await?;
        let holdings = Holdings::store(node).await?;
        for node in cluster.nodes() {
            Release::New.install(node)?;
            printed_by(tokio::process::Command::from(node.command()).arg("--check")).await?;
        }
        back_up(cluster).await?;

        let began = Instant::now();
        stop_all(cluster).await?;
        let (stopped, stop_took) = (Timestamp::now(), began.elapsed());
        Release::New.start_all(cluster).await?;
        let start_took = began.elapsed() - stop_took;
        traffic.flows().await?;
        let how = format!("By the steps, {stop_took:.1?} to stop and {start_took:.1?} to start");
        note_outages(&how, traffic, began)?;

        Release::New.run(cluster, &["cluster", "update", "--shards", "3"]).await?;
        handles.redeem(&Api::of(node)).await?;
        holdings.redeem(cluster, node, stopped).await?;
        traffic.finish(&Api::of(node), None).await
    })
    .await?;
    drop(drivers);
    replicas_are_equal(cluster).await
}

#[derive(PartialEq)]
enum Behind {
    /// The new release applies the entries that the others applied under the old one.
    InTheLog,
    /// It gets a snapshot of the old release's rows.
    ThePurge,
}

async fn after_a_crash(behind: Behind) -> Result<()> {
    let cluster = &start_old(small_nodes()).await?;
    let drivers = Drivers::start(cluster).await?;
    let [ahead, laggard] = [1, 3].map(|id| cluster.node(id));
    Traffic::during(cluster, &drivers, async |traffic| {
        laggard.kill();
        traffic.flows().await?;
        if behind == Behind::ThePurge {
            purge_log(&cluster.others(laggard)).await?;
        }
        let holdings = Holdings::store(ahead).await?;

        let began = Instant::now();
        cluster.kill_all();
        let stopped = Timestamp::now();
        Release::New.start_all(cluster).await?;
        traffic.flows().await?;
        note_outages("After a crash", traffic, began)?;
        let snapshots = laggard.metric("holdfast_raft_snapshots_installed_total").await?;
        ensure!((snapshots > 0.0) == (behind == Behind::ThePurge), "it got {snapshots} snapshots");

        holdings.redeem(cluster, laggard, stopped).await?;
        traffic.finish(&Api::of(laggard), None).await
    })
    .await?;
    drop(drivers);
    replicas_are_equal(cluster).await
}

/// Fills and deletes a topic, so that the nodes purge their logs past all that came before.
async fn purge_log(nodes: &[&Node]) -> Result<()> {
    let (api, before) = (Api::of(nodes[0]), nodes[0].metric("holdfast_raft_last_index").await?);
    for _ in 0..16 {
        api.send("ballast", [json!({"body": "b".repeat(512 << 10)})]).await?;
    }
    api.delete("topics/ballast").await?;
    for node in nodes {
        reaches(node, "holdfast_raft_purged_index", before + 1.0).await?;
    }
    Ok(())
}

async fn through_a_backup() -> Result<()> {
    let cluster = &start_old(small_nodes()).await?;
    let (drivers, node) = (Drivers::start(cluster).await?, cluster.node(1));
    Traffic::during(cluster, &drivers, async |traffic| {
        let holdings = Holdings::store(node).await?;
        let began = Instant::now();
        let backup = back_up(cluster).await?;
        cluster.kill_all();
        let stopped = Timestamp::now();
        // This gives the last acks the time to arrive.
        Release::New.run(cluster, &["inspect", &backup]).await?;
        let given_up = began..Instant::now();

        Release::New.restore(cluster, &backup).await?;
        traffic.flows().await?;
        note_outages("From a backup", traffic, began)?;
        holdings.redeem(cluster, node, stopped).await?;
        traffic.finish(&Api::of(node), Some(given_up)).await
    })
    .await?;
    drop(drivers);
    replicas_are_equal(cluster).await
}

//! Shards and zones.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use holdfast_client::{Client, Message};
use holdfast_tests::{Cluster, PATIENCE, eventually, in_time};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::Console;

#[tokio::test]
async fn the_shards_are_shown_and_a_topic_is_spread_over_them() -> Result<()> {
    let cluster = Cluster::builder(1).shards(3).args(["--zone", "attic"]).start().await?;
    let console = Console::of(cluster, "http").await?;
    console
        .shows(&["Healthy", "attic", "Shards: 1 copy of each", "2 node 1 1"], &["no majority"])
        .await?;

    console.go("topics").await?;
    console.click("New topic").await?;
    console.fill("Name", "wide").await?;
    console.fill("Shards", "3").await?;
    console.click("Create").await?;
    console.shows(&["Created topic wide"], &[]).await?;
    console.go("topics/wide/queues").await?;
    console.lists("tbody td:last-child", &["0", "1", "2", "0"]).await?;
    console.finish().await
}

#[tokio::test]
async fn a_move_shows_on_the_command_line_in_the_metrics_and_in_the_console() -> Result<()> {
    // So slow that it outlasts the test.
    let cluster =
        Cluster::builder(2).shards(2).args(["--replicas", "1", "--snapshot-rate", "1KiB"]);
    let cluster = cluster.start().await?;
    let client = Client::builder(cluster.servers()).timeout(PATIENCE).build()?;
    for topic in ["a", "b"].repeat(4) {
        client.producer(topic).send(Message::new(vec![0; 1 << 20])).await?;
    }

    let mut remove = cluster.cli(&["cluster", "remove", "2", "--force"]);
    let mut remove = remove.stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut said = BufReader::new(remove.stderr.take().context("it is piped")?).lines();
    while !in_time("it tells of the move", said.next_line())
        .await??
        .context("it has ended")?
        .contains("node 2 has 1 replica left, 1 on the way")
    {}
    eventually("the metrics and the status show it", || async {
        for name in ["holdfast_shards_moving", "holdfast_node_draining"] {
            ensure!(cluster.node(2).metric(name).await? == 1.0, "{name}");
        }
        let status = String::from_utf8(cluster.cli(&["cluster", "status"]).output().await?.stdout)?;
        // The columns LEADER, REPLICAS, JOINING, LEAVING and TOPICS.
        let is_moving =
            |row: &str| row.split_whitespace().skip(1).take(5).eq(["2", "2", "1", "2", "1"]);
        ensure!(status.lines().any(is_moving), "{status}");
        Ok(())
    })
    .await?;
    let console = Console::of(cluster, "http").await?;
    console.shows(&["1 moving", "from node 2 to node 1"], &[]).await?;
    console.finish().await
}

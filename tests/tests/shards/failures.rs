//! Nodes and disks are lost.

use anyhow::{Context, Result};

use super::*;

#[tokio::test]
async fn a_node_that_stays_down_is_replaced_and_fills_again_when_it_returns() -> Result<()> {
    let cluster = cluster_of(4, 4).args(["--replace-after", "3s"]).start().await?;
    let load = Load::start(client(&cluster.nodes()[..3])?).await?;
    cluster.node(4).kill();
    cluster.balanced(&[1, 2, 3]).await?;
    assert_eq!(cluster.leader().await?.metric("holdfast_shards_degraded").await?, 0.0);

    cluster.start_all().await?;
    cluster.node(4).logs("deleted a replica").await?;
    cluster.balanced(&[1, 2, 3, 4]).await?;
    load.finish(cluster.nodes()).await
}

#[tokio::test]
async fn each_disk_in_turn_is_lost_and_refilled() -> Result<()> {
    let cluster = cluster_of(3, 3).start().await?;
    let load = Load::start(client(cluster.nodes())?).await?;
    for node in cluster.nodes() {
        node.wipe()?;
        cluster.start_all().await?;
        healthy(node).await?;
    }
    load.finish(cluster.nodes()).await
}

#[tokio::test]
async fn a_shard_without_a_majority_is_named_and_harms_no_other() -> Result<()> {
    let cluster = cluster_of(5, 5).start().await?;
    let all = client(cluster.nodes())?;
    let topics = topic_on_each_shard(&all).await?;
    let shards = healthy(cluster.node(1)).await?.shards;
    let victims = &shards[0].replicas[..2];
    let is_dead =
        |shard: &proto::cluster::Shard| victims.iter().all(|id| shard.replicas.contains(id));
    let live = shards.iter().find(|it| !is_dead(it)).context("all shards are on the same nodes")?;
    let survivor = cluster.node(shards[0].replicas[2]);
    all.producer(&topics[0]).send(Message::new("0")).await?;
    for topic in [&topics[0], &topics[live.id as usize]] {
        let path = format!("/v1/groups/billing/offsets/{topic}/0");
        survivor.http().put(&path, &serde_json::json!({"offset": 0})).await?.ok()?;
    }
    victims.iter().for_each(|id| cluster.node(*id).kill());

    let names = |it: &String| {
        it.starts_with("shard 0 has no leader") && it.ends_with(&format!("topic {}", topics[0]))
    };
    sees(survivor, "health names the shard", |it| it.problems.iter().any(names)).await?;
    // Not even a node that holds the dead shard is kept from starting.
    survivor.kill();
    survivor.start()?;
    survivor.ready().await?;
    let client = client([survivor])?;
    client.producer(&topics[live.id as usize]).send(Message::new("0")).await?;
    assert_numbers(&client, &topics[live.id as usize], 1).await?;
    let placed = client.create_topic("new", 1).await?.queues[0].shard.context("it has no shard")?;
    assert!(!is_dead(&shards[placed as usize]), "a new topic went to shard {placed}");
    let listed = client.topics().await?;
    assert!(listed.iter().any(|it| it.name == topics[0] && it.unavailable), "{listed:?}");
    assert!(survivor.metric("holdfast_shards_leaderless").await? >= 1.0);
    // A group there is never described as if it had nothing left to do.
    assert!(client.groups().await?[0].unavailable);
    assert_eq!(survivor.http().get("/v1/groups/billing").await?.status, 503);
    assert_eq!(survivor.http().get("/v1/usage").await?.status, 503);

    cluster.start_all().await?;
    healthy(survivor).await?;
    assert_eq!(client.group("billing").await?.lag(), 2);
    assert_numbers(&client, &topics[0], 1).await
}

#[tokio::test]
async fn a_send_that_runs_out_of_time_names_its_lost_shard() -> Result<()> {
    // With the default heartbeat, a shard counts as lost well within the timeouts below.
    let cluster = Cluster::builder(3).shards(3).env("HOLDFAST_REPLICAS", "1").start().await?;
    let topics = topic_on_each_shard(&client(cluster.nodes())?).await?;
    let holder = cluster.node(healthy(cluster.node(1)).await?.shards[0].replicas[0]);
    let other = cluster.others(holder)[0];
    holder.kill();
    sees(other, "the shard is lost", |it| it.shards[0].leader.is_none()).await?;

    let cause = "shard 0 has no leader";
    assert_refused(&cluster, &format!("produce {} x --timeout 8s", topics[0]), cause).await;
    let client =
        Client::builder([other.address()]).timeout(Duration::from_secs(5)).connect().await?;
    let refused = client.producer(&topics[0]).send(Message::new("x")).await.unwrap_err();
    assert!(refused.message().contains(cause), "{refused}");
    Ok(())
}

#[tokio::test]
async fn a_deletion_is_not_acknowledged_until_its_shard_has_heard() -> Result<()> {
    let cluster = cluster_of(3, 3).env("HOLDFAST_REPLICAS", "1").start().await?;
    let topics = topic_on_each_shard(&client(cluster.nodes())?).await?;
    let holder = cluster.node(healthy(cluster.node(1)).await?.shards[0].replicas[0]);
    let other = cluster.others(holder)[0];
    client([other])?.producer(&topics[0]).send(Message::new("old")).await?;
    assert_eq!(client([other])?.create_topic("beside", 1).await?.queues[0].shard, Some(0));
    holder.kill();
    sees(other, "the shard is lost", |it| it.shards[0].leader.is_none()).await?;

    let refused = client([other])?.delete_topic(&topics[0]).await.unwrap_err();
    assert!(
        refused.is_outcome_unknown() && refused.message().contains("no longer listed"),
        "{refused}"
    );
    assert_refused(&cluster, "topic delete beside --force --timeout 8s", "outcome_unknown").await;
    assert!(client([other])?.topics().await?.iter().all(|it| it.name != "beside"));
    // The name is free all the same, and the old messages never come back under it.
    let client = client([other])?;
    client.producer(&topics[0]).send(Message::new("0").queue(0)).await?;
    cluster.start_all().await?;
    healthy(holder).await?;
    assert_numbers(&super::client([holder])?, &topics[0], 1).await
}

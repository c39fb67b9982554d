//! Replicas and leaderships move under load, and no send fails.

use std::collections::BTreeSet;

use anyhow::Result;

use super::*;

#[tokio::test]
async fn three_nodes_grow_to_six() -> Result<()> {
    let cluster = cluster_of(6, 12).founders(3).start().await?;
    let load = Load::start(client(&cluster.nodes()[..3])?).await?;
    for node in &cluster.nodes()[3..] {
        cluster.add(node).await?;
    }
    cluster.balanced(&[1, 2, 3, 4, 5, 6]).await?;
    let seen = healthy(cluster.node(6)).await?;
    assert_eq!(seen.nodes.iter().filter(|node| node.role != "learner").count(), 5);
    cluster.node(1).logs("deleted a replica").await?;
    load.finish(cluster.nodes()).await
}

#[tokio::test]
async fn a_fifth_node_brings_five_copies_and_advice() -> Result<()> {
    let unset = |_, spec: &mut holdfast_tests::NodeSpec| {
        spec.env.retain(|(name, _)| name != "HOLDFAST_REPLICAS")
    };
    let cluster = cluster_of(5, 5).founders(4).each(unset).start().await?;
    assert_eq!(healthy(cluster.node(1)).await?.copies, 3);
    let fifth = cluster.node(5);
    fifth.start()?;
    fifth.logs("is not a member").await?;
    let said = cli(&cluster, &format!("cluster add 5 {}", fifth.spec().peer)).await?;
    assert!(said.contains("cluster update --replicas 3"), "{said}");
    sees(fifth, "it has all shards", |it| {
        it.copies == 5 && it.shards.iter().all(|it| it.replicas.len() == 5)
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn the_leader_is_drained_and_can_come_back() -> Result<()> {
    let cluster = cluster_of(4, 8).start().await?;
    let going = cluster.leader().await?;
    let others = cluster.others(going);
    let load = Load::start(client(others.clone())?).await?;

    let said = cli(
        &cluster,
        &format!("cluster remove {} --force --servers {}", going.id(), going.address()),
    )
    .await?;
    assert!(said.contains("removed node"), "{said}");
    going.kill();
    let staying: Vec<u32> = others.iter().map(|node| node.id()).collect();
    assert_eq!(healthy(others[0]).await?.nodes.iter().map(|it| it.id).collect::<Vec<_>>(), staying);
    cluster.balanced(&staying).await?;

    // With its old data, of which it may use nothing.
    going.start()?;
    going.logs("is not a member").await?;
    let add = format!("cluster add {} {}", going.id(), going.spec().peer);
    eventually("it is added", || cli(&cluster, &add)).await?;
    cluster.balanced(&[1, 2, 3, 4]).await?;
    load.finish(cluster.nodes()).await
}

#[tokio::test]
async fn a_drain_waits_for_a_node_to_take_over_and_can_be_called_off() -> Result<()> {
    let cluster = cluster_of(4, 4).start().await?;
    let (first, going) = (cluster.node(1), cluster.node(3));
    healthy(first).await?;
    cluster.node(4).kill();
    sees(first, "node 4 is missed", |it| !it.nodes[3].reachable).await?;

    // Each shard is to have three copies, and one of the three nodes that stay is down.
    assert!(cli(&cluster, "cluster remove 3 --force --no-wait").await?.contains("is draining"));
    let seen = sees(first, "the drain shows", |it| it.nodes[2].draining).await?;
    assert!(seen.shards.iter().any(|shard| shard.replicas.contains(&3)));
    assert!(seen.warnings.iter().any(|it| it.contains("node 3 is draining")), "{seen:?}");

    cli(&cluster, &format!("cluster add 3 {}", going.spec().peer)).await?;
    cluster.start_all().await?;
    cluster.balanced(&[1, 2, 3, 4]).await?;
    assert!(!healthy(first).await?.nodes[2].draining);
    Ok(())
}

#[tokio::test]
async fn a_drain_is_reported_although_the_node_that_was_asked_never_answers() -> Result<()> {
    let cluster = cluster_of(4, 4).start().await?;
    healthy(cluster.node(1)).await?;
    let leader = cluster.leader().await?;
    let [going, down, _] = cluster.others(leader)[..] else { anyhow::bail!("three follow") };
    // The drain waits for this one.
    down.kill();

    let servers = [going, leader].map(|node| node.address().to_string());
    let asker = Client::builder(servers).prefer(holdfast_client::Prefer::Followers);
    let asker = asker.timeout(PATIENCE).connect().await?;
    let silenced = async {
        sees(leader, "the drain shows", |it| it.nodes.iter().any(|node| node.draining)).await?;
        going.kill();
        going.start()
    };
    let (is_draining, silenced) = tokio::join!(asker.drain_node(going.id()), silenced);
    silenced?;
    assert!(is_draining?);
    Ok(())
}

#[tokio::test]
async fn a_node_hands_over_all_that_it_leads_until_it_has_restarted() -> Result<()> {
    let cluster = cluster_of(3, 6).start().await?;
    let load = Load::start(client(cluster.nodes())?).await?;
    let resting = cluster.leader().await?;
    assert_refused(&cluster, "cluster transfer-leader --from 9", "not a member").await;
    cli(&cluster, &format!("cluster transfer-leader --servers {}", resting.address())).await?;
    let seen = client([resting])?.cluster().await?;
    let leaders: Vec<_> =
        seen.shards.iter().map(|shard| shard.leader).chain([seen.leader]).collect();
    assert!(!leaders.contains(&Some(resting.id())), "{seen:?}");
    let leads =
        |it: &proto::Cluster, id| it.shards.iter().filter(|it| it.leader == Some(id)).count();
    let others = cluster.others(resting);
    sees(resting, "the others share them", |it| {
        others.iter().all(|node| leads(it, node.id()) == 3)
    })
    .await?;

    assert!(resting.stop().await?.success());
    cluster.start_all().await?;
    cluster.balanced(&[1, 2, 3]).await?;
    load.finish(cluster.nodes()).await
}

#[tokio::test]
async fn a_node_with_the_only_copy_keeps_leading_it_and_its_drain_is_called_off_while_it_is_down()
-> Result<()> {
    let (cluster, _) = crate::routing::apart().await?;
    cluster.balanced(&[1, 2, 3]).await?;
    assert_refused(&cluster, "cluster transfer-leader --from 3", "it has the only copy").await;

    let (first, down) = (cluster.node(1), cluster.node(3));
    down.kill();
    sees(first, "node 3 is missed", |it| it.leader.is_some() && !it.nodes[2].reachable).await?;
    assert!(cli(&cluster, "cluster remove 3 --force --no-wait").await?.contains("is draining"));
    cli(&cluster, &format!("cluster add 3 {}", down.spec().peer)).await?;
    sees(first, "it stays", |it| it.nodes.len() == 3 && !it.nodes[2].draining).await.map(drop)
}

#[tokio::test]
async fn copies_move_into_a_new_zone_and_then_outlive_another() -> Result<()> {
    const ZONES: [&str; 5] = ["a", "a", "b", "b", "c"];
    let zoned = |id: u32, spec: &mut holdfast_tests::NodeSpec| {
        spec.args.extend(["--zone".into(), ZONES[id as usize - 1].into()]);
    };
    let zones = |shard: &proto::cluster::Shard| {
        BTreeSet::from_iter(shard.replicas.iter().map(|id| ZONES[*id as usize - 1])).len()
    };
    let cluster = cluster_of(5, 4).founders(4).each(zoned).start().await?;
    let seen = healthy(cluster.node(3)).await?;
    assert!(seen.shards.iter().all(|shard| zones(shard) == 2), "{seen:?}");
    assert!(seen.warnings.iter().any(|it| it.contains("no majority without zone")), "{seen:?}");
    let load = Load::start(client(&cluster.nodes()[2..4])?).await?;

    cluster.add(cluster.node(5)).await?;
    let is_spread = |it: &proto::cluster::Shard| {
        zones(it) == 3 && it.replicas.len() == 3 && it.leaving.is_empty()
    };
    sees(cluster.node(3), "each shard is in three zones", |it| {
        it.shards.iter().all(is_spread)
            && it.warnings.is_empty()
            && it.problems.is_empty()
            && it.nodes[4].zone == "c"
    })
    .await?;
    cluster.nodes()[..2].iter().for_each(Node::kill);
    let client = client(&cluster.nodes()[2..])?;
    for topic in &load.topics {
        let before = client.topic(topic).await?.queues[0].max_offset;
        eventually("sends go on", || async {
            ensure!(client.topic(topic).await?.queues[0].max_offset > before);
            Ok(())
        })
        .await?;
    }
    load.finish(&cluster.nodes()[2..]).await
}

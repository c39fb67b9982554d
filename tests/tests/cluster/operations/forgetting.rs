//! A node whose store is whole and old, or is a copy of a running node's.

use anyhow::Result;

use super::*;

/// Copies a node's data, which needs a restart.
async fn copy_of(cluster: &Cluster, node: &Node) -> Result<PathBuf> {
    let copy = cluster.dir().join(format!("copy-{}", node.id()));
    node.kill();
    node.copy_data(&copy)?;
    node.start()?;
    healthy(cluster, node).await?;
    Ok(copy)
}

/// Copies a node's data as a snapshot of its file system would, so that no restart gives it away.
fn snapshot_of(cluster: &Cluster, node: &Node) -> Result<PathBuf> {
    let copy = cluster.dir().join(format!("snapshot-{}", node.id()));
    node.pause();
    node.copy_data(&copy)?;
    node.resume();
    Ok(copy)
}

async fn lead(cluster: &Cluster, node: &Node) -> Result<()> {
    cli(cluster, &["cluster", "transfer-leader", &node.id().to_string()]).await.map(drop)
}

#[tokio::test]
async fn a_follower_that_has_forgotten_refills_itself_under_the_same_leader() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    let followers = cluster.followers().await?;
    let (cut, old) = (followers[0], followers[1]);
    send_numbers(&client(cluster.servers())?, 20, 500).await?;
    assert_numbers(cluster.nodes(), 20).await?;
    cut.kill();
    edit(&newest(cut, ".log")?, |wal| wal.truncate(wal.len() - 4096))?;
    cut.start()?;
    assert_repaired(&cluster, cut, 20).await?;

    let snapshot = snapshot_of(&cluster, old)?;
    send_numbers(&client(cluster.servers())?, 20, 500).await?;
    assert_numbers([old], 40).await?;
    old.put_back(&snapshot)?;
    old.start()?;
    old.logs("it confirmed the log up to entry").await?;
    assert_repaired(&cluster, old, 40).await
}

#[tokio::test]
async fn an_old_copy_of_the_leader_is_found_out_by_its_followers() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    let leader = cluster.leader().await?;
    let copy = copy_of(&cluster, leader).await?;
    lead(&cluster, leader).await?;
    send_numbers(&client(cluster.servers())?, 20, 500).await?;
    leader.put_back(&copy)?;
    leader.start()?;
    assert_repaired(&cluster, leader, 20).await
}

#[tokio::test]
async fn an_old_copy_gives_no_vote_to_a_lagging_node_that_can_tell_and_keeps_its_store()
-> Result<()> {
    let cluster = cluster_of(3).start().await?;
    let (holder, old, lagging) = (cluster.node(1), cluster.node(2), cluster.node(3));
    send_numbers(&client(cluster.servers())?, 20, 100).await?;
    let copy = copy_of(&cluster, old).await?;
    healthy(&cluster, lagging).await?;
    lagging.stop().await?;
    send_numbers(&pinned(holder)?, 50, 100).await?;
    cluster.kill_all();

    old.put_back(&copy)?;
    [old, lagging].into_iter().try_for_each(Node::start)?;
    reports(lagging, "node 2 has forgotten").await?;
    reports(old, "once the others have a leader").await?;
    // It remembers the verdict without the node that gave it.
    lagging.kill();
    old.stop().await?;
    old.start()?;
    exceeds(old, "holdfast_raft_store_outdated", 0.0).await?;
    assert!(!has_set_aside(old));

    cluster.start_all().await?;
    assert_repaired(&cluster, old, 70).await?;
    assert_numbers(cluster.nodes(), 70).await
}

/// Node 1 holds 70 numbers. Nodes 2 and 3 have agreed on the first 20, and on 5 of their own.
async fn parted() -> Result<Cluster> {
    let cluster = cluster_of(3).shards(1).start().await?;
    let (holder, old, lagging) = (cluster.node(1), cluster.node(2), cluster.node(3));
    send_numbers(&client(cluster.servers())?, 20, 100).await?;
    assert_numbers(cluster.nodes(), 20).await?;
    lagging.kill();
    let snapshot = snapshot_of(&cluster, old)?;
    send_numbers(&pinned(holder)?, 50, 100).await?;
    cluster.kill_all();

    old.put_back(&snapshot)?;
    [old, lagging].into_iter().try_for_each(Node::start)?;
    tokio::try_join!(old.ready(), lagging.ready())?;
    send_numbers(&pinned(old)?, 5, 200).await?;
    holder.start()?;
    for node in cluster.nodes() {
        reports(node, "have parted").await?;
    }
    assert_refused(&cluster, &["cluster", "health"], "holdfast rejoin").await;
    assert!(!cluster.nodes().iter().any(has_set_aside));
    Ok(cluster)
}

#[tokio::test]
async fn histories_that_have_parted_are_both_kept_until_the_majoritys_is_chosen() -> Result<()> {
    let cluster = parted().await?;
    let holder = cluster.node(1);
    // Neither a new leader, nor a purge that calls for a snapshot, overwrites the other history.
    holder.stop().await?;
    force_purge(&cluster).await?;
    cli(&cluster, &["cluster", "transfer-leader"]).await?;
    holder.start()?;
    reports(holder, "have parted").await?;
    exceeds(cluster.leader_of(NUMBERS, 0).await?, "holdfast_raft_parted_nodes", 0.0).await?;

    holder.stop().await?;
    let rejoin = ["rejoin", "--data-dir", &data_dir(holder), "--force"];
    assert_refused(&cluster, &rejoin[..3], "--force").await;
    cli(&cluster, &rejoin).await?;
    holder.start()?;
    healthy(&cluster, holder).await?;
    assert!(has_set_aside(holder));
    assert_numbers(cluster.nodes(), 25).await
}

#[tokio::test]
async fn histories_that_have_parted_are_both_kept_until_the_lone_holders_is_chosen() -> Result<()> {
    let cluster = parted().await?;
    cluster.kill_all();
    for (node, command) in cluster.nodes().iter().zip(["recover", "rejoin", "rejoin"]) {
        cli(&cluster, &[command, "--data-dir", &data_dir(node), "--force"]).await?;
    }
    cluster.start_all().await?;
    healthy(&cluster, cluster.node(1)).await?;
    assert_numbers(cluster.nodes(), 70).await
}

#[tokio::test]
async fn a_copy_of_a_running_node_is_refused_by_name_and_changes_nothing() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    send_numbers(&client(cluster.servers())?, 10, 100).await?;
    assert_numbers(cluster.nodes(), 10).await?;
    let leader = cluster.leader().await?;
    let mut copies = Vec::new();
    for original in [leader, cluster.followers().await?[0]] {
        let (id, copy) = (original.id(), snapshot_of(&cluster, original)?);
        let log = copy.with_extension("log");
        let (process, [listen, peer]) = original.start_twin(&copy, &log)?;
        let refusal = format!("node {id} is already running at {}", original.spec().peer);
        eventually("the copy is refused", || async {
            ensure!(fs::read_to_string(&log)?.contains(&refusal), "it is not");
            Ok(())
        })
        .await?;
        let add = ["cluster", "add", &id.to_string(), &peer.address().to_string()];
        assert_refused(&cluster, &add, "already running").await;
        copies.push((process, copy, listen, peer));
    }

    // The originals still speak for themselves, and the log has grown by these sends alone.
    let last = async || leader.http().metric("holdfast_raft_last_index").await;
    let before = last().await?;
    for node in cluster.nodes() {
        send_numbers(&pinned(node)?, 1, 100).await?;
        healthy(&cluster, node).await?;
    }
    assert!(last().await? <= before + 10.0);
    let listed = pinned(leader)?.cluster().await?.nodes.into_iter().map(|it| it.peer_address);
    assert!(listed.eq(cluster.nodes().iter().map(|node| node.spec().peer.to_string())));
    assert!(!cluster.nodes().iter().any(has_set_aside));
    assert!(copies.iter().all(|(_, copy, ..)| !copy.join("shard-0.damaged-1").exists()));
    assert_numbers(cluster.nodes(), 13).await
}

//! Nodes come, go, move and restart while the cluster serves.

use anyhow::{Result, ensure};
use holdfast_tests::{Cluster, Node, Port, eventually};

use super::*;

async fn assert_members(cluster: &Cluster, node: &Node, ids: &[u32]) -> Result<()> {
    eventually(&format!("node {} lists {ids:?}", node.id()), || async {
        let listed: Vec<u32> =
            pinned(node)?.cluster().await?.nodes.iter().map(|it| it.id).collect();
        ensure!(listed == ids, "it lists {listed:?}");
        Ok(())
    })
    .await?;
    healthy(cluster, node).await
}

#[tokio::test]
async fn from_one_node_to_three_to_five_and_back_under_load() -> Result<()> {
    let cluster = cluster_of(5).build()?;
    let first = cluster.node(1);
    first.set_peers(peers([first]));
    first.start()?;
    first.ready().await?;
    let load = Load::start(&cluster).await?;

    for grown in [3, 5] {
        for node in &cluster.nodes()[grown - 2..grown] {
            node.set_peers(peers(&cluster.nodes()[..grown]));
            node.start()?;
            node.logs("is not a member").await?;
            let (id, address) = (node.id().to_string(), node.spec().peer.to_string());
            cli(&cluster, &["cluster", "add", &id, &address]).await?;
        }
        assert_members(&cluster, first, &[1, 2, 3, 4, 5][..grown]).await?;
    }

    for id in ["1", "4"] {
        cli(&cluster, &["cluster", "transfer-leader", id]).await?;
        cli(&cluster, &["cluster", "remove", id, "--force"]).await?;
    }
    assert_members(&cluster, cluster.node(2), &[2, 3, 5]).await?;
    reports(cluster.node(4), "node 4 is not a member").await?;
    assert_numbers([2, 3, 5].map(|id| cluster.node(id)), load.finish().await?).await
}

#[tokio::test]
async fn a_node_joins_by_itself_once_in_each_run() -> Result<()> {
    let cluster = cluster_of(3).counted_from_0().args(["--join"]).build()?;
    let (first, last) = (cluster.node(0), cluster.node(2));
    first.set_peers(peers([first]));
    first.start()?;
    first.ready().await?;
    let load = Load::start(&cluster).await?;
    cluster.start_all().await?;
    assert_members(&cluster, first, &[0, 1, 2]).await?;

    cli(&cluster, &["cluster", "remove", "2", "--force"]).await?;
    reports(last, "node 2 is not a member").await?;
    assert_members(&cluster, first, &[0, 1]).await?;
    last.kill();
    last.start()?;
    assert_members(&cluster, first, &[0, 1, 2]).await?;
    assert_numbers(cluster.nodes(), load.finish().await?).await
}

#[tokio::test]
async fn a_node_that_is_removed_before_it_has_caught_up_stays_out() -> Result<()> {
    let cluster = cluster_of(2).args(["--join"]).build()?;
    let (first, late) = (cluster.node(1), cluster.node(2));
    first.set_peers(peers([first]));
    first.start()?;
    first.ready().await?;
    // Without room it takes no entry, so it never sees its own place.
    late.reconfigure(|spec| spec.args.extend(["--disk-reserve".into(), "1000TB".into()]));
    late.start()?;
    first.logs("enrolled a member").await?;

    first.http().delete("/v1/cluster/nodes/2").await?.ok()?;
    late.logs("is not a member").await?;
    assert_members(&cluster, first, &[1]).await
}

#[tokio::test]
async fn unsafe_and_senseless_changes_are_refused() -> Result<()> {
    let (cluster, stranger) = tokio::try_join!(cluster_of(3).start(), cluster_of(1).start())?;
    let (nobody, foreign) = (Port::reserve()?, stranger.node(1).spec().peer.to_string());
    cluster.node(3).kill();
    cluster.leader().await?;
    let refusals: [(&[&str], &str); 6] = [
        (&["remove", "2", "--force"], "would lose the quorum"),
        (&["remove", "9", "--force"], "not a member"),
        (&["transfer-leader", "3"], "cannot lead"),
        (&["add", "4", &nobody.address().to_string()], "refused"),
        (&["add", "4", &foreign], "this is node 1"),
        (&["add", "1", &foreign], "another cluster"),
    ];
    for (args, cause) in refusals {
        assert_refused(&cluster, &[&["cluster"], args].concat(), cause).await;
    }
    cli(&cluster, &["cluster", "remove", "3", "--force"]).await?;
    assert_members(&cluster, cluster.node(1), &[1, 2]).await
}

#[tokio::test]
async fn a_rolling_restart_onto_new_peer_addresses_fails_no_request() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    let load = Load::start(&cluster).await?;
    let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
    for (node, port) in cluster.nodes().iter().zip(&ports) {
        cli(&cluster, &["cluster", "transfer-leader", &node.id().to_string()]).await?;
        assert!(node.stop().await?.success());
        node.reconfigure(|spec| spec.peer = port.address());
        node.set_peers(peers(cluster.nodes()));
        node.start()?;
        healthy(&cluster, node).await?;
    }
    assert_numbers(cluster.nodes(), load.finish().await?).await?;
    let listed =
        pinned(cluster.node(1))?.cluster().await?.nodes.into_iter().map(|it| it.peer_address);
    assert_eq!(listed.collect::<Vec<_>>(), ports.map(|port| port.address().to_string()));
    Ok(())
}

#[tokio::test]
async fn a_survivor_recovers_a_cluster_that_lost_its_majority() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    send_numbers(&client(cluster.servers())?, 20, 100).await?;
    let (survivor, lost, returning) = (cluster.node(3), cluster.node(1), cluster.node(2));
    assert_numbers([survivor], 20).await?;
    let recover = ["recover", "--data-dir", &data_dir(survivor)];
    assert_refused(&cluster, &recover, "locked").await;
    cluster.kill_all();
    assert_refused(&cluster, &recover, "--force").await;
    let said = cli(&cluster, &[&recover[..], &["--force"]].concat()).await?;
    assert!(said.contains("is lost"), "{said}");

    lost.wipe()?;
    for node in cluster.nodes() {
        node.start()?;
    }
    send_numbers(&pinned(survivor)?, 5, 100).await?;
    // A member of the old cluster must not mix its log with the new one.
    reports(survivor, "node 2 belongs to another cluster").await?;
    returning.wipe()?;
    returning.start()?;
    assert_members(&cluster, survivor, &[1, 2, 3]).await?;
    assert_numbers(cluster.nodes(), 25).await
}

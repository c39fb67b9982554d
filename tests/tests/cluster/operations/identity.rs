//! Two clusters do not pass for one.

use anyhow::Result;
use holdfast_client::Code;
use holdfast_tests::Port;
use serde_json::json;

use super::*;

/// Starts a node empty and without its peers, where no leader's call can tell it better.
fn start_astray(node: &Node) -> Result<Port> {
    let elsewhere = Port::reserve()?;
    node.wipe()?;
    node.reconfigure(|spec| spec.peer = elsewhere.address());
    node.set_peers(peers([node]));
    node.start().map(|()| elsewhere)
}

#[tokio::test]
async fn clients_and_commands_notice_a_node_that_founded_its_own_cluster() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    let (stray, member) = (cluster.node(1), cluster.node(2));
    let id = cluster_id(member).await?;
    assert!(cli(&cluster, &["cluster", "status"]).await?.contains(&id));
    let running = client(cluster.servers())?;
    send_numbers(&running, 3, 100).await?;
    let unpinged = Client::builder([stray.address()]).pings(false).timeout(Duration::from_secs(1));
    let unpinged = unpinged.connect().await?;

    let _elsewhere = start_astray(stray)?;
    stray.ready().await?;
    assert_ne!(cluster_id(stray).await?, id);
    // One that knew the cluster stays with it, even if it has not heard of the change.
    send_numbers(&running, 12, 100).await?;
    assert!(unpinged.create_topic("lost", 1).await.is_err());

    let patient = || Client::builder(cluster.servers()).timeout(holdfast_tests::PATIENCE);
    let unsure = patient().build()?;
    eventually("the client refuses to guess", || async {
        ensure!(unsure.cluster().await.is_err_and(|it| it.code() == Code::WrongCluster));
        Ok(())
    })
    .await?;
    let refusal = unsure.producer(NUMBERS).send(Message::new("x")).await.expect_err("a guess");
    assert!(refusal.code() == Code::WrongCluster && refusal.message().contains(&id), "{refusal}");
    for command in [&["cluster", "health"][..], &["topic", "list"]] {
        assert_refused(&cluster, command, "different clusters").await;
    }

    send_numbers(&patient().cluster_id(id.to_uppercase()).connect().await?, 12, 100).await?;
    assert!(cli(&cluster, &["topic", "list", "--cluster-id", &id]).await?.contains(NUMBERS));
    let address = stray.address().to_string();
    let pinned_elsewhere = ["topic", "list", "--cluster-id", &id, "--servers", &address];
    assert_refused(&cluster, &pinned_elsewhere, "wrong_cluster").await;
    assert_refused(&cluster, &["topic", "list", "--cluster-id", "12"], "16 hex digits").await;
    let (path, body) = ("/v1/topics/t/messages", json!({"messages": [{"body": "x"}]}));
    for (node, header, status) in [(stray, &*id, 421), (member, &id, 200), (member, "x", 400)] {
        let reply = node.http().header("Holdfast-Cluster-Id", header).post(path, &body).await?;
        assert_eq!(reply.status, status, "{}", reply.text());
    }
    assert_eq!(stray.http().get("/v1/topics").await?.ok()?["topics"], json!([]));
    assert_numbers([member], 27).await
}

#[tokio::test]
async fn a_pinned_node_founds_no_cluster_and_joins_no_other() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    send_numbers(&client(cluster.servers())?, 3, 100).await?;
    let (node, id) = (cluster.node(1), cluster_id(cluster.node(1)).await?);
    let (own_peer, other) = (node.spec().peer, "00000000000000ff");
    let pin = |id: &str| {
        node.reconfigure(|spec| spec.env.push(("HOLDFAST_CLUSTER_ID".into(), id.into())))
    };

    node.kill();
    pin(other);
    node.start()?;
    assert_eq!(node.exited().await?.code(), Some(1));
    assert!(node.log().contains(&format!("belongs to cluster {id}")));
    node.wipe()?;
    node.start()?;
    reports(node, "another cluster").await?;

    pin(&id);
    let _elsewhere = start_astray(node)?;
    reports(node, "is pinned to cluster").await?;
    assert!(node.status().await?["cluster_id"].is_null());

    node.kill();
    node.reconfigure(|spec| spec.peer = own_peer);
    node.set_peers(peers(cluster.nodes()));
    node.start()?;
    healthy(&cluster, node).await?;
    assert_numbers([node], 3).await
}

#[tokio::test]
async fn a_running_client_follows_its_nodes_through_a_recovery() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    let running = client(cluster.servers())?;
    send_numbers(&running, 3, 100).await?;
    assert_numbers(cluster.nodes(), 3).await?;
    cluster.kill_all();
    for (node, command) in cluster.nodes().iter().zip(["recover", "rejoin", "rejoin"]) {
        cli(&cluster, &[command, "--data-dir", &data_dir(node), "--force"]).await?;
    }
    cluster.start_all().await?;
    send_numbers(&running, 3, 100).await?;
    assert_numbers(cluster.nodes(), 6).await
}

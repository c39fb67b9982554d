//! Nodes that are behind, or without a majority, never claim to know more than they do.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_client::{
    Client,
    proto::{HeartbeatRequest, groups_client::GroupsClient},
};
use holdfast_tests::{Cluster, Node, eventually};
use serde_json::json;

use crate::support::{LONG_WAIT, assert_all_store, bodies, client, client_of, send, spawn};

async fn client_without(cluster: &Cluster, node: &Node) -> Result<Client> {
    Ok(Client::connect(cluster.others(node).into_iter().map(Node::address)).await?)
}

#[tokio::test]
async fn a_consumer_that_moves_to_a_lagging_follower_waits_there() -> Result<()> {
    let cluster = Cluster::builder(3).relayed().start().await?;
    let follower = cluster.followers().await?[0];
    let (ahead, behind) = (client_without(&cluster, follower).await?, client_of(follower).await?);
    send(&ahead, "t", &["0"]).await?;
    assert_eq!(bodies(&behind.pull("t", 0, 0).await?), ["0"]);

    cluster.isolate(follower)?;
    send(&ahead, "t", &["1", "2"]).await?;
    ahead.create_topic("newer", 1).await?;
    let pull = spawn(behind.pull("t", 0, 3).wait(LONG_WAIT));

    // It cannot tell "not here yet" from "not there", so it must say neither "moved" nor "not found".
    let http = follower.http();
    let (moved, missing) = tokio::try_join!(
        http.get("/v1/topics/t/queues/0/messages?offset=3&wait_ms=0"),
        http.get("/v1/topics/newer")
    )?;
    assert_eq!((moved.status, missing.status), (503, 503), "{} {}", moved.text(), missing.text());
    assert!(!pull.is_finished());

    cluster.heal();
    follower.holds(1).await?;
    send(&ahead, "t", &["3"]).await?;
    assert_eq!(bodies(&pull.await??), ["3"]);
    Ok(())
}

#[tokio::test]
async fn a_follower_that_is_catching_up_never_sends_a_consumer_back() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let follower = cluster.followers().await?[0];
    let (ahead, behind) = (client_without(&cluster, follower).await?, client_of(follower).await?);
    for round in 1..=5 {
        // The pull waits in the socket, and reaches the node together with what it has missed.
        follower.pause();
        send(&ahead, "t", &vec!["missed"; 999]).await?;
        let pull = spawn(behind.pull("t", 0, round * 1000 - 1).wait(LONG_WAIT));
        tokio::task::yield_now().await;
        follower.resume();
        follower.holds(1).await?;
        send(&ahead, "t", &["next"]).await?;
        assert_eq!(bodies(&pull.await??), ["next"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_leader_in_the_minority_acks_nothing_and_delivers_nothing() -> Result<()> {
    let cluster = Cluster::builder(3).relayed().start().await?;
    client(&cluster).await?.create_topic("t", 1).await?;
    let old = cluster.leader().await?;
    let http = old.http();
    let held =
        spawn(
            async move { http.get("/v1/topics/t/queues/0/messages?offset=0&wait_ms=60000").await },
        );
    old.holds(1).await?;

    cluster.isolate(old)?;
    let refusal = old
        .http()
        .post("/v1/topics/t/messages", &json!({"messages": [{"body": "minority"}]}))
        .await?;
    assert!([503, 504].contains(&refusal.status), "status {}: {}", refusal.status, refusal.text());
    // The pull is released, by an error or by closing its connection, so that its consumer can move on.
    if let Ok(released) = held.await? {
        assert_eq!(released.status, 503, "{}", released.text());
    }
    eventually("the old leader reports that it is not ready", || async {
        ensure!(old.http().get("/readyz").await?.status == 503, "it is ready");
        Ok(())
    })
    .await?;
    assert_eq!(old.http().get("/healthz").await?.status, 200);

    send(&client_without(&cluster, old).await?, "t", &["majority"]).await?;
    cluster.heal();
    cluster.ready().await?;
    assert_all_store(&cluster, "t", &["majority"]).await
}

#[tokio::test]
async fn a_node_that_is_cut_off_confirms_no_membership() -> Result<()> {
    let cluster = Cluster::builder(3).relayed().start().await?;
    client(&cluster).await?.create_topic("t", 1).await?;
    let follower = cluster.followers().await?[0];
    let groups = GroupsClient::connect(format!("http://{}", follower.address())).await?;
    let heartbeat = |known_version| {
        let mut groups = groups.clone();
        let request = HeartbeatRequest {
            group: "g".into(),
            member: "m".into(),
            topic: "t".into(),
            filter: None,
            known_version,
        };
        async move { anyhow::Ok(groups.heartbeat(request).await?.into_inner()) }
    };
    let joined = eventually("the member joins", || heartbeat(None)).await?;

    cluster.isolate(follower)?;
    let answer = heartbeat(Some(joined.version)).await;
    assert!(answer.is_err(), "{answer:?}");
    Ok(())
}

#[tokio::test]
async fn followers_that_lose_the_leader_in_turn_do_not_depose_it() -> Result<()> {
    let cluster = Cluster::builder(3).relayed().args(["--heartbeat", "150ms"]).start().await?;
    let leader = cluster.leader().await?;
    let term = leader.status().await?["term"].clone();
    for follower in cluster.others(leader) {
        cluster.cut(leader, follower)?;
        eventually("the follower has lost its leader", || async {
            ensure!(follower.http().get("/readyz").await?.status == 503, "it is ready");
            Ok(())
        })
        .await?;
        cluster.heal();
        cluster.ready().await?;
    }
    assert_eq!(cluster.leader().await?.status().await?["term"], term);
    Ok(())
}

#[tokio::test]
async fn five_nodes_go_on_without_two_and_stop_without_three() -> Result<()> {
    let cluster = Cluster::start(5).await?;
    let client = client(&cluster).await?;
    send(&client, "t", &["five"]).await?;
    for body in ["four", "three"] {
        cluster.leader().await?.kill();
        send(&client, "t", &[body]).await?;
    }

    cluster.followers().await?[0].kill();
    let impatient =
        Client::builder(cluster.servers()).timeout(Duration::from_secs(1)).connect().await?;
    assert!(send(&impatient, "other", &["two"]).await.is_err(), "two of five acked a send");

    cluster.start_all().await?;
    send(&client, "t", &["five again"]).await?;
    assert_all_store(&cluster, "t", &["five", "four", "three", "five again"]).await
}

//! How a cluster gets its shards, and more of them.

use std::fs;

use anyhow::Result;
use holdfast_tests::repository;
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_new_cluster_is_ready_with_its_shards_led_and_keeps_them() -> Result<()> {
    let cluster = cluster_of(3, 6).start().await?;
    for node in cluster.nodes() {
        let shards = client([node])?.cluster().await?.shards;
        assert_eq!(shards.len(), 6);
        assert!(
            shards.iter().all(|it| it.leader.is_some() && it.replicas == [1, 2, 3]),
            "{shards:?}"
        );
    }
    cluster.balanced(&[1, 2, 3]).await?;
    let client = client(cluster.nodes())?;
    let load = Load::start(client.clone()).await?;
    let status = cli(&cluster, "cluster status").await?;
    assert!(
        status.contains("6 shards, with 3 copies of each") && status.contains("1,2,3"),
        "{status}"
    );
    assert_eq!(cluster.node(2).metric("holdfast_node_replicas").await?, 6.0);

    // The flag counts only at founding.
    cluster.kill_all();
    cluster
        .nodes()
        .iter()
        .for_each(|it| it.reconfigure(|spec| spec.args.push("--shards=2".into())));
    cluster.start_all().await?;
    assert_eq!(healthy(cluster.node(1)).await?.shards.len(), 6);
    load.finish(cluster.nodes()).await
}

#[tokio::test]
async fn a_send_that_comes_before_the_founding_does_not_prevent_it() -> Result<()> {
    let cluster = cluster_of(1, 3).build()?;
    let (node, secret) = (cluster.node(1), cluster.dir().join("secret"));
    fs::write(&secret, "a secret that is long enough")?;
    node.reconfigure(|spec| spec.args.extend(["--admin-secret-file".into(), secret.into()]));
    let client = Client::builder(cluster.servers())
        .credentials("admin", "a secret that is long enough")
        .build()?;
    node.start()?;
    let producer = client.producer("early");
    eventually("a send is taken", || async { Ok(producer.send(Message::new("0")).await?) }).await?;

    let shards = client.cluster().await?.shards;
    assert_eq!((shards.len(), shards.iter().map(|it| it.topics).sum()), (3, 1));
    // The metadata group, were it shard 0, would be passed over.
    let spread =
        proto::PutTopicRequest { name: "wide".into(), shards: Some(3), ..Default::default() };
    assert_eq!(client.put_topic(spread).await?.shards, 3);
    Ok(())
}

#[tokio::test]
async fn a_cluster_without_shards_has_no_copies_to_set() -> Result<()> {
    let cluster = cluster_of(1, 0).start().await?;
    assert_refused(&cluster, "cluster update --replicas 3", "until the cluster has shards").await;
    cli(&cluster, "cluster update --shards 2 --replicas 3").await.map(drop)
}

#[tokio::test]
async fn the_shards_can_be_raised_and_their_copies_changed() -> Result<()> {
    let cluster = cluster_of(3, 3).start().await?;
    let load = Load::start(client(cluster.nodes())?).await?;
    for (line, cause) in [
        ("cluster update", "--shards"),
        ("cluster update --shards 2", "can only be raised"),
        ("cluster update --shards 70000", "512 is the most"),
        ("cluster update --replicas 0", "1 to 9, or auto"),
        ("topic create wide --queues 8 --shards 4", "the cluster has 3"),
    ] {
        assert_refused(&cluster, line, cause).await;
    }
    let http = cluster.node(1).http();
    assert_eq!(
        http.request(http::Method::PATCH, "/v1/cluster", r#"{"replicas": 10}"#).await?.status,
        400
    );

    let said = cli(&cluster, "cluster update --shards 6 --replicas 2").await?;
    assert_eq!(said, "the cluster has 6 shards, with 2 copies of each\n");
    cluster.balanced(&[1, 2, 3]).await?;
    cli(&cluster, "topic create wide --queues 6 --shards 6").await?;
    let wide = http.get("/v1/topics/wide").await?.ok()?;
    assert!((0..6).all(|queue| wide["queues"][queue]["shard"] == queue), "{wide}");
    let events = http.get("/v1/audit?action=cluster.update").await?.ok()?;
    assert_eq!(events["events"][0]["new"], json!({"shards": 6, "replicas": 2}), "{events}");

    cli(&cluster, "cluster update --replicas auto").await?;
    sees(cluster.node(1), "there are three copies again", |it| it.copies == 3).await?;
    cluster.balanced(&[1, 2, 3]).await?;
    load.finish(cluster.nodes()).await
}

#[tokio::test]
async fn a_cluster_of_release_0_1_keeps_its_topics_on_shard_0_and_can_get_more() -> Result<()> {
    let cluster = cluster_of(1, 12).build()?;
    let node = cluster.node(1);
    fs::create_dir_all(node.spec().data_dir)?;
    node.put_back(&repository().join("broker/testdata/format-1"))?;
    cluster.start_all().await?;
    let client = Client::builder(cluster.servers())
        .credentials("root", "not a real secret")
        .timeout(PATIENCE)
        .build()?;
    let old = client.topic("orders").await?;
    assert_eq!((client.cluster().await?.shards.len(), old.queues[0].shard), (1, Some(0)));

    client.update_cluster(Some(3), None).await?;
    client.producer("new").send(Message::new("0")).await?;
    assert!(client.topic("new").await?.queues[0].shard > Some(0));
    node.kill();
    cluster.start_all().await?;
    assert_eq!(client.topic("orders").await?.queues, old.queues);
    let sent = client.producer("orders").send(Message::new("more")).await?;
    assert_eq!(sent.outcome, Some(proto::send_result::Outcome::Offset(old.queues[0].max_offset)));
    assert_eq!(client.cluster().await?.shards.len(), 3);
    Ok(())
}

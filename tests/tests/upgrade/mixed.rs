//! What an operator meets who leaves the changelog's steps: two releases in one cluster, and the way back.

use anyhow::{Result, ensure};
use holdfast_tests::{Cluster, Node, eventually};
use jiff::Timestamp;
use serde_json::json;

use crate::{
    api::Api,
    holdings::Holdings,
    release::{Release, back_up, small_nodes, start_old, stop_all},
    upgrade_test,
    view::replicas_are_equal,
};

upgrade_test!(a_rolling_upgrade_is_refused_and_loses_nothing, node_by_node());
upgrade_test!(only_a_backup_leads_back, way_back());

const REFUSAL: &str = "speaks peer protocol";

async fn node_by_node() -> Result<()> {
    let cluster = &start_old(small_nodes()).await?;
    let [first, second, third] = [1, 2, 3].map(|id| cluster.node(id));
    let holdings = Holdings::store(first).await?;
    let stopped = Timestamp::now();

    upgrade(first).await?;
    health_names_the_cause(cluster).await?;
    first.logs(REFUSAL).await?;
    is_left_out(first).await?;
    Api::of(second).send("meanwhile", [json!({"body": "to an old majority"})]).await?;

    upgrade(second).await?;
    second.ready().await?;
    health_names_the_cause(cluster).await?;
    is_left_out(third).await?;
    Api::of(second).send("meanwhile", [json!({"body": "to a new majority"})]).await?;

    third.stop().await?;
    Release::New.start_all(cluster).await?;
    assert_eq!(
        Api::of(third).bodies("meanwhile").await?,
        ["to a new majority", "to an old majority"]
    );
    holdings.redeem(cluster, third, stopped).await?;
    replicas_are_equal(cluster).await
}

async fn upgrade(node: &Node) -> Result<()> {
    ensure!(node.stop().await?.success(), "node {} failed to stop", node.id());
    Release::New.install(node)?;
    node.start()
}

/// Whichever node is asked, by whichever command line.
async fn health_names_the_cause(cluster: &Cluster) -> Result<()> {
    for release in [Release::Old, Release::New] {
        for server in cluster.servers() {
            eventually(&format!("{server} tells the {release:?} release why"), || async {
                let told = release.run(cluster, &["cluster", "health", "--servers", &server]).await;
                ensure!(
                    told.as_ref().is_err_and(|it| it.to_string().contains(REFUSAL)),
                    "{told:?}"
                );
                Ok(())
            })
            .await?;
        }
    }
    Ok(())
}

async fn is_left_out(node: &Node) -> Result<()> {
    eventually("the odd node is not ready", || async {
        ensure!(node.http().get("/readyz").await?.status == 503, "it is");
        Ok(())
    })
    .await?;
    let sent = Api::of(node).send("refused", [json!({"body": "to a minority"})]).await;
    ensure!(sent.is_err(), "node {} took a send: {sent:?}", node.id());
    Ok(())
}

async fn way_back() -> Result<()> {
    let cluster = &start_old(small_nodes()).await?;
    let holdings = Holdings::store(cluster.node(1)).await?;
    let backup = back_up(cluster).await?;
    stop_all(cluster).await?;
    let stopped = Timestamp::now();
    Release::New.start_all(cluster).await?;
    stop_all(cluster).await?;

    for node in cluster.nodes() {
        Release::Old.install(node)?;
        node.start()?;
        assert_eq!(node.exited().await?.code(), Some(1));
        let log = node.log();
        ensure!(log.lines().last().is_some_and(|line| line.contains("format 2")), "{log}");
    }
    // The attempt has done no harm.
    Release::New.start_all(cluster).await?;
    holdings.redeem(cluster, cluster.node(1), stopped).await?;
    replicas_are_equal(cluster).await?;

    Release::Old.restore(cluster, &backup).await?;
    holdings.are_served_by(cluster).await
}

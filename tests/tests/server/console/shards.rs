//! Shards and zones.

use anyhow::Result;
use holdfast_tests::Cluster;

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

//! More is sent than a cluster can take.

use anyhow::Result;
use bytes::Bytes;
use futures::future::try_join_all;
use http::Method;

use super::*;

#[tokio::test]
async fn a_flood_is_slowed_or_refused_and_what_was_refused_is_not_stored() -> Result<()> {
    // A long heartbeat, so that only the flood could cause an election, and not the machine's other work.
    let cluster = cluster_of(3).args(["--heartbeat", "1s"]).start().await?;
    let term = cluster.leader().await?.status().await?["term"].take();
    client(cluster.servers())?.create_topic("flood", 1).await?;

    let body = Bytes::from(vec![0; 1 << 20]);
    let sends = cluster.nodes().iter().cycle().take(90).map(|node| {
        let (http, body) = (node.http(), body.clone());
        async move { http.request(Method::POST, "/v1/topics/flood/messages?raw=true", body).await }
    });
    let statuses: Vec<u16> = try_join_all(sends).await?.iter().map(|reply| reply.status).collect();
    let count = |status| statuses.iter().filter(|it| **it == status).count() as u64;
    assert_eq!(count(200) + count(429), 90, "{statuses:?}");
    assert!(count(200) > 0);

    for node in cluster.nodes() {
        assert_eq!(pinned(node)?.topic("flood").await?.queues[0].max_offset, count(200));
        assert_eq!(node.status().await?["term"], term);
    }
    Ok(())
}

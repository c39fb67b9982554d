//! Request and reply, where the two parties have no node in common.

use anyhow::{Context, Result};
use holdfast_tests::{Cluster, Raw};
use serde_json::json;

use crate::requests::*;

#[tokio::test]
async fn a_reply_finds_its_requester_on_another_node_and_is_not_stored() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let (mut requester, mut replier) =
        (Raw::connect(cluster.node(1)).await?, Raw::connect(cluster.node(2)).await?);
    let properties = "REPLY_TO_CLIENT\x01asker\x02CORRELATION_ID\x011\x02TTL\x0160000";
    requester.ok(SEND, fields(json!({"properties": properties})), "question").await?;

    let request = replier.ok(PULL, held_at(0), "").await?;
    let record = String::from_utf8_lossy(&request.body).into_owned();
    let address = record
        .split('\x02')
        .find(|it| it.contains("REPLY_TO_CLIENT"))
        .context("it names no sender")?;
    // Passing the request on does not draw its reply.
    replier.ok(SEND, fields(json!({"topic": "next", "properties": address})), "question").await?;
    let reply = json!({
        "topic": "DefaultCluster_REPLY_TOPIC", "producerGroup": "p", "defaultTopic": "TBW102",
        "defaultTopicQueueNums": 4, "bornTimestamp": 0, "flag": 0, "properties": address,
    });
    replier.ok(REPLY, fields(reply), "answer").await?;
    assert_eq!(requester.notice(PUSH_REPLY).await?.body, b"answer");
    assert_eq!(
        cluster.node(1).http().get("/v1/topics/DefaultCluster_REPLY_TOPIC").await?.status,
        404
    );
    Ok(())
}

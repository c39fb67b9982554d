//! What classic clients see of the memory budget.

use std::io::Read;

use anyhow::{Result, ensure};
use flate2::{Compression, read::ZlibEncoder};
use futures::future::try_join_all;
use holdfast_tests::{Cluster, Node, Raw, eventually};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

const SEND: i64 = 10;
const PULL: i64 = 11;
const LARGE: usize = 4 << 20;

fn fields(flags: u32, offset: u32) -> Value {
    json!({
        "topic": "t", "queueId": 0, "sysFlag": flags,
        "consumerGroup": "g", "queueOffset": offset, "maxMsgNums": 1, "subscription": "*",
    })
}

async fn used(node: &Node, lane: &str) -> Result<f64> {
    node.http().metric(&format!("holdfast_memory_used_bytes{{lane=\"{lane}\"}}")).await
}

#[tokio::test]
async fn large_sends_wait_their_turn_and_a_stalled_reader_is_dropped() -> Result<()> {
    // It has room for one large upload, and one large reply.
    let cluster = Cluster::builder(1).args(["--memory", "32MiB"]).start().await?;
    let (node, plain, mut packed) = (cluster.node(1), "x".repeat(LARGE), Vec::new());
    ZlibEncoder::new(plain.as_bytes(), Compression::fast()).read_to_end(&mut packed)?;
    let bodies = [(0, plain.as_bytes()), (0, plain.as_bytes()), (1, &packed), (1, &packed)];
    let send =
        async |(flags, body)| Raw::connect(node).await?.ok(SEND, fields(flags, 0), body).await;
    try_join_all(bodies.map(send)).await?;

    let (mut stalled, mut prompt) = (Raw::connect(node).await?, Raw::connect(node).await?);
    let unread = stalled.ask(PULL, fields(4, 0), "").await?;
    eventually("its reply has the room", || async {
        ensure!(used(node, "replies").await? > 1e6);
        Ok(())
    })
    .await?;
    for offset in 0..4 {
        assert!(prompt.ok(PULL, fields(4, offset), "").await?.messages() == [plain.as_str()]);
    }
    assert!(stalled.answer(unread).await.is_err(), "the stalled reader was kept");
    Ok(())
}

#[tokio::test]
async fn the_body_of_a_user_who_does_not_exist_is_not_kept() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = cluster.node(1);
    let grants = [json!({"right": "administer", "topics": "*", "groups": "*"})];
    node.http().post("/v1/users", &json!({"access_key": "admin", "grants": grants})).await?.ok()?;

    let signed = json!({"topic": "t", "queueId": 0, "AccessKey": "nobody", "Signature": "AAAA"});
    let header = json!({"code": SEND, "extFields": signed, "opaque": 77}).to_string();
    // More than sockets buffer, so the node has read most of it.
    let body = vec![0; 15 << 20];
    let lengths = [4 + header.len() + body.len() + 1, header.len()];
    let [frame, head] = lengths.map(|length| u32::try_from(length).unwrap().to_be_bytes());
    let mut client = Raw::connect(node).await?;
    client.stream.write_all(&[&frame, &head, header.as_bytes(), &body].concat()).await?;
    assert_eq!(used(node, "uploads").await?, 0.0);

    client.stream.write_u8(0).await?;
    assert_eq!(client.answer(77).await?.code(), 16);
    assert_eq!(client.call(SEND, signed, "the connection goes on").await?.code(), 16);
    Ok(())
}

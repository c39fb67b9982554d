//! What clients got in a history that was lost names nothing in the one that follows.

use anyhow::Result;
use serde_json::{Value, json};

use super::*;

/// One of each thing that a client can hold.
struct Handles {
    id: Value,
    receipt: Value,
    transaction: Value,
    recall: Value,
    generation: Value,
}

/// Makes the same requests each time, so that counters and log indexes would recur.
async fn handles(node: &Node, body: &str) -> Result<Handles> {
    let http = node.http();
    let messages = json!({"messages": [
        {"body": body},
        {"body": body, "transactional": {"first_check_ms": 600_000}},
        {"body": body, "delay_ms": 600_000},
    ]});
    let mut sent = http.post("/v1/topics/t/messages", &messages).await?.ok()?["results"].take();
    let receive = json!({"topic": "t", "lease_ms": 600_000});
    let mut leased = http.post("/v1/groups/g/receive", &receive).await?.ok()?["messages"][0].take();
    assert_eq!(leased["body"], body);
    let member = json!({"topic": "t", "member": "m"});
    let mut assigned = http.post("/v1/groups/pullers/heartbeat", &member).await?.ok()?;
    Ok(Handles {
        id: sent[0]["id"].take(),
        receipt: leased["receipt"].take(),
        transaction: sent[1]["transaction_id"].take(),
        recall: sent[2]["recall_handle"].take(),
        generation: assigned["queues"][0]["generation"].take(),
    })
}

impl Handles {
    /// Whether the id, the receipt, the transaction id and the recall handle each found a message.
    async fn act(&self, node: &Node) -> Result<[bool; 4]> {
        let (http, text) = (node.http(), |value: &Value| value.as_str().unwrap_or("").to_owned());
        let found =
            http.get(&format!("/v1/topics/t/messages?id={}", text(&self.id))).await?.ok()?;
        let acked =
            http.post("/v1/groups/g/ack", &json!({"receipts": [self.receipt]})).await?.ok()?;
        let rollback = format!("/v1/transactions/{}/rollback", text(&self.transaction));
        let recall = json!({"recall_handle": self.recall});
        Ok([
            found["messages"] != json!([]),
            acked["results"][0]["ok"] == true,
            http.post(&rollback, &json!({})).await?.status == 200,
            http.post("/v1/topics/t/recall", &recall).await?.status == 200,
        ])
    }

    async fn can_commit(&self, node: &Node) -> Result<bool> {
        let commit = json!({"offset": 2, "generation": self.generation});
        Ok(node.http().put("/v1/groups/pullers/offsets/t/0", &commit).await?.status == 200)
    }
}

/// Goes back twice to the state that `go_back` restores, which has the handles `kept`.
async fn assert_histories_apart(
    cluster: &Cluster,
    kept: Handles,
    go_back: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let node = cluster.node(1);
    let mut lost = vec![handles(node, "lost").await?];
    for _ in 0..2 {
        node.kill();
        node.wipe()?;
        go_back().await?;
        cluster.start_all().await?;
        let new = handles(node, "new").await?;
        for old in &lost {
            assert_eq!(old.act(node).await?, [false; 4]);
            assert!(!old.can_commit(node).await?);
        }
        assert!(new.can_commit(node).await?);
        assert_eq!([kept.act(node).await?, new.act(node).await?], [[true; 4]; 2]);
        lost.push(new);
    }
    Ok(())
}

async fn start() -> Result<(Cluster, Handles)> {
    let cluster = cluster_of(1).start().await?;
    pinned(cluster.node(1))?.create_topic("t", 1).await?;
    let kept = handles(cluster.node(1), "kept").await?;
    Ok((cluster, kept))
}

#[tokio::test]
async fn after_a_restore() -> Result<()> {
    let (cluster, kept) = start().await?;
    let (file, dir) =
        (cluster.dir().join("backup").display().to_string(), data_dir(cluster.node(1)));
    cli(&cluster, &["backup", &file]).await?;
    let restore = async || cli(&cluster, &["restore", &file, "--data-dir", &dir]).await.map(drop);
    assert_histories_apart(&cluster, kept, restore).await
}

#[tokio::test]
async fn after_a_recovery_and_after_a_salvage() -> Result<()> {
    for command in ["recover", "salvage"] {
        let (cluster, kept) = start().await?;
        let (node, copy) = (cluster.node(1), cluster.dir().join("copy"));
        // A kill leaves entries that the state has yet to show.
        node.kill();
        copy_files(&node.spec().data_dir, &copy)?;
        cluster.start_all().await?;
        if command == "salvage" {
            fs::remove_file(copy.join("shard-0/synced"))?;
        }
        let go_back = async || {
            copy_files(&copy, &node.spec().data_dir)?;
            cli(&cluster, &[command, "--data-dir", &data_dir(node), "--force"]).await.map(drop)
        };
        assert_histories_apart(&cluster, kept, go_back).await?;
    }
    Ok(())
}

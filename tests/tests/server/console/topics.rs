//! Looking after topics, and what the cluster as a whole is used for.

use anyhow::Result;
use holdfast_tests::in_time;
use serde_json::json;

use super::{BODIES, Console, bodies, plain, send_through};

#[tokio::test]
async fn a_topic_is_looked_after_from_creation_to_deletion() -> Result<()> {
    let console = Console::of_one_node().await?;
    creates(&console).await?;
    edits_settings(&console).await?;
    settles_pending_messages(&console).await?;
    purges(&console).await?;
    tells_who_uses_what(&console).await?;
    deletes(&console).await?;
    console.finish().await
}

#[tokio::test]
async fn the_main_columns_fit_a_phone() -> Result<()> {
    let console = Console::of_one_node().await?;
    let (topic, group) = ("orders-of-the-european-shop", "billing-of-the-european-shop");
    let message =
        json!({"body": "a long body ".repeat(30), "tag": "shipped", "keys": ["order-4711"]});
    console.put(&format!("groups/{group}"), json!({"max_attempts": 1})).await?;
    console.send(topic, vec![message; 2000]).await?;
    console.fail(group, topic, 2).await?;
    console.lease(group, topic, 2).await?;
    console.become_a_phone().await?;
    for (page, columns) in [
        (String::new(), "Node Role Replica lag"),
        ("topics".into(), "Topic Messages Size"),
        (format!("topics/{topic}"), "Stored Tag Body"),
        ("groups".into(), "Group Lag Oldest unfinished Dead letters"),
        (format!("groups/{group}"), "Queue Offset Lag"),
        (format!("groups/{group}/leases"), "State Body"),
        (format!("groups/{group}/dead-letters"), "Origin Body"),
        ("clients".into(), "Address Sent/s"),
        ("usage".into(), "Topic Stored Bytes/s"),
        ("audit".into(), "Time Action Target"),
    ] {
        console.go(&page).await?;
        console.shows(&[columns], &[]).await?;
        let too_wide = "[...document.querySelectorAll('html, .scroll')].some((it) => it.scrollWidth > it.clientWidth)";
        assert!(!console.eval::<bool>(too_wide).await?, "#/{page} scrolls sideways");
    }
    console.finish().await
}

async fn creates(console: &Console) -> Result<()> {
    console.click("Topics").await?;
    console.shows(&["No topics yet"], &[]).await?;
    console.click("New topic").await?;
    console.fill("Name", "no spaces").await?;
    console.click("Create").await?;
    console.shows(&["contains ' '"], &[]).await?;
    console.fill("Name", " orders ").await?;
    console.click("Create").await?;
    console.shows(&["No messages"], &[]).await?;

    console.click("Topics").await?;
    console.click("New topic").await?;
    console.fill("Name", "orders").await?;
    console.click("Create").await?;
    console.shows(&["orders already exists"], &[]).await?;
    console.click("Cancel").await
}

async fn edits_settings(console: &Console) -> Result<()> {
    console.send("orders", (0..8).map(plain)).await?;
    console.go("topics/orders/settings").await?;
    console.click("Edit").await?;
    console.fill("Retention time", "1 ms").await?;
    console.shows(&["This deletes 8 messages at once"], &[]).await?;
    console.fill("Retention time", "7").await?;
    console.shows(&["is not a duration"], &[]).await?;
    console.fill("Retention time", "7 d").await?;
    console.fill("Queues", "6").await?;
    console.choose("Permission", "read-only").await?;
    console.shows(&["read-write → read-only", "No message is deleted"], &[]).await?;
    console.click("Save").await?;
    console.shows(&["Queues 6 Retention 7 d", "orders read-only"], &["Send a message"]).await?;
    assert_eq!(console.get("topics/orders").await?["retention_ms"], 7 * 86_400_000);
    console.put("topics/orders", json!({"permission": "read-write"})).await.map(drop)
}

async fn settles_pending_messages(console: &Console) -> Result<()> {
    let later = |name| json!({"body": name, "keys": [name], "delay_ms": 3_600_000});
    let half = |name| json!({"body": name, "transactional": {"first_check_ms": 3_600_000}});
    for message in [later("remind"), later("expire"), half("wanted"), half("refused")] {
        console.send("orders", [message]).await?;
    }
    console.click("Delayed (2)").await?;
    console.lists(BODIES, &["remind", "expire"]).await?;
    console.fill("Value", "expire").await?;
    console.click("Find").await?;
    console.lists(BODIES, &["expire"]).await?;
    console.confirm("Recall", &["Body expire"], "Recall").await?;
    console.shows(&["No delayed message matches", "Delayed (1)"], &[]).await?;

    console.click("Half (2)").await?;
    for (name, verdict, left) in
        [("wanted", "Commit", "Half (1)"), ("refused", "Roll back", "Half (0)")]
    {
        console.click_beside(name, verdict).await?;
        console.click(verdict).await?;
        console.shows(&[left], &[name]).await?;
    }
    console.click("Messages").await?;
    console.shows(&["wanted"], &["refused"]).await
}

async fn purges(console: &Console) -> Result<()> {
    let newest = console.texts("main td time").await?.remove(0);
    console.put("groups/billing/offsets/orders/0", json!({"offset": 0})).await?;
    console.click("Purge").await?;
    console.choose("Delete", "Those before a time").await?;
    console.shows(&["Give a time"], &["Deletes"]).await?;
    console.fill("Stored before", &newest).await?;
    console.shows(&["Deletes 8 messages", "Group billing has not finished 8"], &[]).await?;
    console.click("Purge").await?;
    console.lists(BODIES, &["wanted"]).await?;
    console.confirm("Purge", &["Deletes 1 message And 1 delayed message"], "Purge").await?;
    console.shows(&["Purged 2 messages", "No messages"], &[]).await?;

    console.send("orders", [plain(1)]).await?;
    console.click("Search").await?;
    console.lists(BODIES, &bodies([1])).await?;
    console.post("topics/orders/purge", json!({})).await?;
    console.lists(BODIES, &["deleted since"]).await
}

async fn tells_who_uses_what(console: &Console) -> Result<()> {
    console.send("videos", [json!({"body": "x".repeat(1 << 20)})]).await?;
    console.click("Usage").await?;
    console.lists("td.name", &["videos", "orders"]).await?;
    console.shows(&["videos 1 MiB"], &[]).await?;

    console.click("Clients").await?;
    let flooder = console.node().http().header("user-agent", "flooder/1.0");
    send_through(&flooder, "orders", (0..3000).map(plain)).await?;
    let held = flooder.get("/v1/topics/videos/queues/3/messages?wait_ms=60000");
    let disconnect = async {
        console.node().holds(1).await?;
        console.lists("tbody tr:first-child td:nth-child(3)", &["flooder/1.0"]).await?;
        console.click_beside("flooder/1.0", "Disconnect").await?;
        console.shows(&["Version flooder/1.0", "Sends orders"], &[]).await?;
        console.click("Disconnect").await
    };
    let (held, disconnected) =
        in_time("the client is cut off", async { tokio::join!(held, disconnect) }).await?;
    disconnected?;
    assert!(held.is_err(), "{held:?}");

    console.click("Audit").await?;
    console.shows(&["topic.purge orders", "queues: 4 → 6"], &[]).await?;
    console.fill("Target", "videos").await?;
    console.click("Search").await?;
    console.lists("td.name", &["videos"]).await
}

async fn deletes(console: &Console) -> Result<()> {
    console.go("topics/videos").await?;
    console.click("Send a message").await?;
    console.delete("topics/videos").await?;
    console.click("Send").await?;
    console.lists("dialog .problem", &["There is no topic videos"]).await?;
    console.click("Cancel").await?;
    console.shows(&["There is no topic videos"], &["Send a message", "xxx"]).await?;

    console.go("topics/orders").await?;
    console.confirm("Delete", &["It deletes 3,000 messages"], "Delete topic").await?;
    console.shows(&["No topics yet"], &[]).await
}

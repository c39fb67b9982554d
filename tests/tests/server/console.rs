//! The console, in a real browser against a real cluster.

use anyhow::{Result, ensure};
use holdfast_tests::{Cluster, Node, eventually};
use serde_json::json;

use crate::{SECRET, browser::Browser, create_user, send, three_nodes};

const MARKUP: &str = r#"<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>"#;

/// One browser serves all the scenes, since starting it takes longer than any of them.
#[tokio::test]
async fn an_operator_can_do_a_days_work() -> Result<()> {
    let cluster = three_nodes().start().await?;
    let browser = Browser::start(cluster.dir()).await?;
    let node = cluster.followers().await?[0];
    browser.open(&format!("http://{}/", node.address())).await?;
    let id = node.status().await?["cluster_id"].as_str().unwrap_or("an id").to_owned();
    browser.shows(&["Healthy", "Node 3", "leader", "Messages a second", &id], &[]).await?;

    sends_finds_and_tails(&browser, node).await?;
    markup_stays_text(&browser, node).await?;
    replays_and_seeks(&browser, node).await?;
    outlives_the_leader(&browser, &cluster, node).await?;
    asks_for_a_login(&browser, node).await?;

    let foreign = "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(origin)).length";
    assert_eq!(browser.eval(foreign).await?, 0);
    browser.finish().await
}

async fn search(browser: &Browser, kind: &str, value: &str) -> Result<()> {
    browser.click(kind).await?;
    browser.fill("Value", value).await?;
    browser.click("Search").await
}

async fn sends_finds_and_tails(browser: &Browser, node: &Node) -> Result<()> {
    browser.click("Topics").await?;
    browser.shows(&["No topics yet"], &[]).await?;
    browser.click("New topic").await?;
    browser.fill("Name", "no spaces").await?;
    browser.click("Create").await?;
    browser.shows(&["contains ' '"], &[]).await?;
    browser.fill("Name", "orders").await?;
    browser.click("Create").await?;
    browser.shows(&["No messages"], &[]).await?;

    browser.click("Topics").await?;
    browser.click("New topic").await?;
    browser.fill("Name", "orders").await?;
    browser.fill("Queues", "8").await?;
    browser.click("Create").await?;
    browser.shows(&["orders already exists"], &[]).await?;
    assert!(node.http().get("/v1/topics/orders").await?.ok()?["queues"][4].is_null());
    browser.click("Cancel").await?;
    browser.click("orders").await?;

    browser.click("Send a message").await?;
    for (label, text) in [
        ("Body", "typed in"),
        ("Tag", "paid"),
        ("Key", "k-1"),
        ("Queue", "0"),
        ("Properties", "total=120"),
    ] {
        browser.fill(label, text).await?;
    }
    browser.click("Send").await?;
    browser.shows(&["Stored in queue 0 at offset 0", "paid k-1 typed in"], &[]).await?;
    browser.click("Tail").await?;
    send(&node.http(), json!({"id": "m-2", "body": "tailed", "queue": 3})).await?;
    browser.shows(&["tailed"], &[]).await?;

    for (kind, value, present, absent) in [
        ("SQL filter", "total > 100", "typed in", "tailed"),
        ("Message id", "m-2", "tailed", "typed in"),
        ("Key", "k-1", "typed in", "tailed"),
        ("Tag filter", "refunded", "No message matches", "typed in"),
        ("SQL filter", "total >", "filter", "No message matches"),
        ("Tag filter", "", "tailed", "No message"),
    ] {
        search(browser, kind, value).await?;
        browser.shows(&[present], &[absent]).await?;
    }
    Ok(())
}

async fn markup_stays_text(browser: &Browser, node: &Node) -> Result<()> {
    let message = json!({"body": MARKUP, "id": MARKUP, "tag": MARKUP, "keys": [MARKUP], "properties": {MARKUP: MARKUP}, "queue": 1});
    send(&node.http(), message).await?;
    browser.click("<img").await?;
    browser.shows(&[&format!("Properties {MARKUP} {MARKUP} Body {MARKUP}")], &[]).await?;
    assert_eq!(
        browser
            .eval("[window.hacked, document.querySelector('body script, main img, dialog img')]")
            .await?,
        json!([null, null])
    );
    browser.click("Close").await
}

async fn replays_and_seeks(browser: &Browser, node: &Node) -> Result<()> {
    let http = node.http();
    let group = async || http.get("/v1/groups/billing").await?.ok();
    http.put("/v1/groups/billing", &json!({"max_attempts": 1, "max_rate": 20})).await?.ok()?;
    http.post(
        "/v1/groups/billing/retry",
        &json!({"topic": "orders", "queue": 1, "offset": 0, "attempts": 1}),
    )
    .await?
    .ok()?;
    browser.click("Groups").await?;
    browser.click("billing").await?;
    browser.shows(&["Lag 3", "Dead letters 1", "Max rate 20/s", MARKUP], &[]).await?;
    browser.click("Replay").await?;
    browser.click("Replay").await?;
    browser.shows(&["Replayed 1 message", "No dead letters"], &[]).await?;

    browser.click("Seek").await?;
    browser.click("The end").await?;
    browser.shows(&["Queue From To 0 – 1"], &[]).await?;
    assert_eq!(
        group().await?["topics"][0]["queues"][0]["lag"],
        1,
        "nothing moves until it is confirmed"
    );
    browser.click("Seek").await?;
    browser.shows(&["Lag 0 Unacked 0"], &[]).await?;

    browser.click("Delete").await?;
    browser.click("Cancel").await?;
    group().await?;
    browser.click("Delete").await?;
    browser.click("Delete group").await?;
    browser.shows(&["No groups yet"], &[]).await
}

async fn outlives_the_leader(browser: &Browser, cluster: &Cluster, node: &Node) -> Result<()> {
    let leader = cluster.others(node)[0];
    let transfer = json!({"to": leader.id()});
    eventually("another node leads", || async {
        node.http().post("/v1/cluster/transfer-leader", &transfer).await?.ok()
    })
    .await?;
    browser.click("Topics").await?;
    browser.click("orders").await?;
    browser.click("Tail").await?;
    leader.kill();
    eventually("a send succeeds", || async {
        send(&node.http(), json!({"id": "m-3", "body": "after the kill"})).await
    })
    .await?;
    browser.shows(&["after the kill"], &[]).await?;
    browser.click("Cluster").await?;
    browser
        .shows(
            &["Degraded", &format!("Node {} unreachable", leader.id())],
            &[&format!("Leader Node {}", leader.id())],
        )
        .await?;
    eventually("every chart has a line", || async {
        let puller = node.http();
        let end = puller.get("/v1/topics/orders").await?.ok()?["queues"][2]["max_offset"].take();
        let path = format!("/v1/topics/orders/queues/2/messages?offset={end}");
        let held = tokio::spawn(async move { puller.get(&path).await });
        node.holds(1).await?;
        send(&node.http(), json!({"body": "wake", "queue": 2})).await?;
        held.await??;
        let drawn = browser.eval("[...document.querySelectorAll('path.line')].filter((it) => it.getAttribute('d')).length").await?;
        ensure!(drawn == 8, "{drawn} lines"); Ok(())
    })
    .await?;

    node.kill();
    browser.shows(&["This node does not answer", &format!("node {}", leader.id())], &[]).await?;
    cluster.start_all().await?;
    browser.shows(&["Healthy"], &["does not answer"]).await
}

async fn asks_for_a_login(browser: &Browser, node: &Node) -> Result<()> {
    create_user(&node.http(), "root", "*").await?;
    for (secret, outcome) in [("a wrong secret", "secret is wrong"), (SECRET, "Sign out")] {
        browser.fill("Access key", "root").await?;
        browser.fill("Secret", secret).await?;
        browser.click("Sign in").await?;
        browser.shows(&[outcome], &[]).await?;
    }
    browser.click("Topics").await?;
    browser.click("orders").await?;
    browser.click("Delete").await?;
    browser.click("Delete topic").await?;
    browser.shows(&["%DLQ%billing"], &["orders"]).await?;
    browser.click("Sign out").await?;
    browser.shows(&["Access control is on"], &["%DLQ%billing"]).await
}

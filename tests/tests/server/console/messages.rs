//! Sending a message, and looking at one.

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use holdfast_tests::eventually;
use serde_json::{Value, json};

use super::{BODIES, Console};

const MARKUP: &str = r#"<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>"#;

#[tokio::test]
async fn a_message_is_sent_found_and_shown_whole() -> Result<()> {
    let console = Console::of_one_node().await?;
    console.put("topics/orders", json!({})).await?;
    console.go("topics/orders").await?;
    console.shows(&["No messages"], &[]).await?;

    sends_with_two_keys(&console).await?;
    links_survive_a_reload(&console).await?;
    markup_stays_text(&console).await?;
    shows_long_json(&console).await?;
    shows_binary(&console).await?;

    let foreign = "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(origin)).length";
    assert_eq!(console.eval::<u32>(foreign).await?, 0);
    console.finish().await
}

async fn sends_with_two_keys(console: &Console) -> Result<()> {
    console.click("Send a message").await?;
    let typed = [
        ("Body", "typed in"),
        ("Tag", " paid "),
        ("Keys", "order-2, cust-7"),
        ("Properties", "total=120"),
    ];
    for (label, text) in typed {
        console.fill(label, text).await?;
    }
    console.choose("Queue", "0").await?;
    console.click("Send").await?;
    console.shows(&["Stored in queue 0 at offset 0", "paid order-2, cust-7 typed in"], &[]).await?;
    console.send("orders", [json!({"id": "m-2", "body": "other", "queue": 3})]).await?;

    for (kind, value, found) in [
        ("Key", "order-2", &["typed in"][..]),
        ("Message id", " m-2 ", &["other"]),
        ("Key", " cust-7 ", &["typed in"]),
        ("Tag filter", "", &["other", "typed in"]),
        ("SQL filter", "total > 100", &["typed in"]),
    ] {
        console.search(kind, value).await?;
        console.lists(BODIES, found).await?;
    }
    console.search("Tag filter", "refunded").await?;
    console.shows(&["No message matches"], &["typed in"]).await?;
    console.search("SQL filter", "total >").await?;
    console.shows(&["Try again"], &["No message"]).await
}

async fn links_survive_a_reload(console: &Console) -> Result<()> {
    console.search("Tag filter", "paid").await?;
    console.reload().await?;
    console.shows(&["tag paid"], &[]).await?;
    console.lists(BODIES, &["typed in"]).await?;
    console.click("typed in").await?;
    console.reload().await?;
    console.shows(&["Queue 0, offset 0", "Properties total 120"], &[]).await?;
    console.click("Copy link").await?;
    console.shows(&["Copied"], &[]).await?;
    let link = console.clipboard().await?;

    console.go("groups").await?;
    console.open(&link).await?;
    console.shows(&["Properties total 120"], &[]).await?;
    console.go("topics/orders?message=0-0&id=of-an-earlier-topic").await?;
    console.shows(&["does not have this message"], &["Properties"]).await?;
    console.click("Close").await
}

/// Sends a message, and opens it.
async fn open(console: &Console, message: Value, preview: &str) -> Result<()> {
    console.send("orders", [message]).await?;
    console.click("Search").await?;
    console.click(preview).await
}

async fn markup_stays_text(console: &Console) -> Result<()> {
    let message = json!({"body": MARKUP, "id": MARKUP, "tag": MARKUP, "keys": [MARKUP], "properties": {MARKUP: MARKUP}});
    open(console, message, "<img").await?;
    console.shows(&[&format!("Properties {MARKUP} {MARKUP} Body")], &[]).await?;
    console.lists("pre", &[MARKUP]).await?;
    let traces = "[window.hacked, document.querySelector('body script, main img, dialog img')]";
    assert_eq!(console.eval::<Value>(traces).await?, json!([null, null]));
    console.click("Close").await
}

async fn shows_long_json(console: &Console) -> Result<()> {
    // A browser's own numbers would round these ids.
    let item = |n| json!({"id": u64::MAX - n, "note": "a, \"b\": [c]", "parts": []});
    let value = Value::from_iter((0..3700).map(item));
    let (sent, formatted) = (value.to_string(), serde_json::to_string_pretty(&value)?);
    open(console, json!({"body": sent}), "[{").await?;
    console.shows(&["Body 229,401 bytes (224 KiB)"], &[]).await?;
    ensure!(console.texts("pre").await? == [formatted], "it is not formatted, or not whole");
    console.click("Text").await?;
    console.eval::<()>("document.querySelector('.choices + button').click()").await?;
    eventually("the body is copied", || async {
        ensure!(console.clipboard().await? == sent);
        Ok(())
    })
    .await?;
    console.click("Close").await
}

async fn shows_binary(console: &Console) -> Result<()> {
    let sent: Vec<u8> = (0..=255).cycle().take(102_400).collect();
    open(console, json!({"id": "blob", "body_base64": STANDARD.encode(&sent)}), "(binary)").await?;
    console.shows(&["Body 102,400 bytes (100 KiB)"], &[]).await?;
    let dump = console.texts("pre").await?.concat();
    let last = "00018ff0  f0 f1 f2 f3 f4 f5 f6 f7 f8 f9 fa fb fc fd fe ff  ................";
    assert_eq!((dump.lines().count(), dump.lines().last()), (6400, Some(last)));
    console.click("Download").await?;
    eventually("the body is downloaded", || async {
        ensure!(std::fs::read(console.cluster.dir().join("downloads/blob.bin"))? == sent);
        Ok(())
    })
    .await
}

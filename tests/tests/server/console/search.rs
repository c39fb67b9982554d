//! A search finds everything, in order, or says how far it came.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{BODIES, Console, bodies, body, plain};

/// Leaves every pull after the twentieth unanswered, until it is given up.
const STALL: &str = "void ((real, pulls) => {
    window.unstall = () => { window.fetch = real; };
    window.fetch = (url, options) => url.includes('/queues/') && ++pulls > 20
        ? new Promise((_, reject) => { options.signal.onabort = reject; if (options.signal.aborted) reject(); })
        : real(url, options);
})(window.fetch, 0)";

#[tokio::test]
async fn searches_are_complete_and_in_order() -> Result<()> {
    let console = Console::of_one_node().await?;
    finds_two_old_ones_among_100_000(&console).await?;
    pages_through_a_key(&console).await?;
    merges_uneven_queues(&console).await?;
    takes_back_what_it_shows(&console).await?;
    pages_through_large_bodies(&console).await?;
    console.finish().await
}

async fn finds_two_old_ones_among_100_000(console: &Console) -> Result<()> {
    let message =
        |n| json!({"body": body(n), "tag": if n == 3 || n == 10_002 { "rare" } else { "usual" }});
    for batch in 0..10 {
        console.send("many", (batch * 10_000..(batch + 1) * 10_000).map(message)).await?;
    }
    console.go("topics/many").await?;
    console.lists(BODIES, &bodies((99_950..100_000).rev())).await?;
    console.search("Tag filter", "rare").await?;
    console.shows(&["2 messages on this page"], &["Stopped"]).await?;
    console.lists(BODIES, &bodies([10_002, 3])).await?;

    console.eval::<()>(STALL).await?;
    console.click("Search").await?;
    console.shows(&["of 100,000 messages…"], &["Searched 0 of"]).await?;
    console.click("Stop").await?;
    console.shows(&["Stopped after", "there may be more matches"], &["No message"]).await?;
    console.eval::<()>("unstall()").await?;
    console.click("Older").await?;
    console.lists(BODIES, &bodies([10_002, 3])).await
}

/// Walks from the first page to the third and back.
async fn turns_pages(console: &Console, [onward, back]: [&str; 2], all: &[String]) -> Result<()> {
    let pages: Vec<_> = all.chunks(50).collect();
    console.lists(BODIES, pages[0]).await?;
    for (button, page) in [(onward, 1), (onward, 2), (back, 1), (back, 0)] {
        console.click(button).await?;
        console.lists(BODIES, pages[page]).await?;
    }
    console.lists(".footer button:enabled", &[onward]).await
}

async fn in_both_orders(console: &Console, count: usize) -> Result<()> {
    turns_pages(console, ["Older", "Newer"], &bodies((0..count).rev())).await?;
    console.choose("From", "Earliest").await?;
    console.click("Search").await?;
    turns_pages(console, ["Newer", "Older"], &bodies(0..count)).await
}

async fn pages_through_a_key(console: &Console) -> Result<()> {
    console.send("keyed", (0..1000).map(|n| json!({"body": body(n), "keys": ["cust-7"]}))).await?;
    console.go("topics/keyed?by=key&q=cust-7").await?;
    in_both_orders(console, 1000).await?;
    console.lists(".field:not([hidden]) > span", &["From", "Match by", "Value"]).await?;
    console.lists("[name=from] option", &["Latest", "Earliest"]).await
}

/// Runs of messages, each in one queue and stored later than the one before.
async fn merges_uneven_queues(console: &Console) -> Result<()> {
    console.put("topics/uneven", json!({"queues": 8})).await?;
    for (queue, run) in
        [(5, 0..3), (0, 3..70), (7, 70..71), (5, 71..90), (0, 90..125), (2, 125..130)]
    {
        console.send("uneven", run.map(|n| json!({"body": body(n), "queue": queue}))).await?;
        // Times are in milliseconds, and no answer tells that the next one has begun.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    console.go("topics/uneven").await?;
    in_both_orders(console, 130).await
}

async fn takes_back_what_it_shows(console: &Console) -> Result<()> {
    console.click("Newer").await?;
    console.lists(BODIES, &bodies(50..100)).await?;
    let shown = console.texts("main td time").await?.remove(20);
    assert!(shown.ends_with(" UTC+05:30"), "{shown}");
    for pasted in [format!(" {shown} "), shown.replace(" UTC+05:30", "")] {
        console.choose("From", "A time").await?;
        console.fill("At", "2026-02-31").await?;
        console.click("Search").await?;
        console.shows(&["is not a time"], &[]).await?;
        console.fill("At", &pasted).await?;
        console.click("Search").await?;
        console.lists(BODIES, &bodies(70..120)).await?;
    }

    console.go("topics/many?queue=0&from=offset&at=25,001").await?;
    console.shows(&["There is no offset 25,001"], &[]).await?;
    console.fill("At", "24,998").await?;
    console.click("Search").await?;
    console.lists("main td:nth-child(3)", &["24,998", "24,999"]).await
}

/// A reply holds only a few of these, and pulls only go forwards.
async fn pages_through_large_bodies(console: &Console) -> Result<()> {
    console.put("topics/large", json!({"queues": 1})).await?;
    let large = |n| json!({"body": "x".repeat(300_000), "keys": [body(n)]});
    console.send("large", (0..24).map(large).chain([plain(24)])).await?;
    console.go("topics/large").await?;
    console.lists("main tr + tr td:nth-child(5)", &bodies((0..24).rev())).await
}

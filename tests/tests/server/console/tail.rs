//! A tail shows every match, or a gap with its size.

use anyhow::Result;
use holdfast_tests::eventually;
use serde_json::json;

use super::{BODIES, Console, bodies, body, plain, send_through};
use crate::three_nodes;

#[tokio::test]
async fn a_tail_misses_nothing_unmarked() -> Result<()> {
    let console = Console::of(three_nodes().start().await?, "http").await?;
    finds_ten_in_a_batch_of_10_000(&console).await?;
    marks_what_it_passes_over(&console).await?;
    follows_64_queues_and_new_ones(&console).await?;
    catches_up_after_an_outage(&console).await?;
    starts_over_in_a_topic_made_anew(&console).await?;
    console.finish().await
}

async fn tail(console: &Console, topic: &str, queues: u32, tag: &str) -> Result<()> {
    console.put(&format!("topics/{topic}"), json!({"queues": queues})).await?;
    console.go(&format!("topics/{topic}")).await?;
    console.fill("Value", tag).await?;
    console.click("Tail").await?;
    console.shows(&["Waiting for messages"], &[]).await
}

async fn finds_ten_in_a_batch_of_10_000(console: &Console) -> Result<()> {
    tail(console, "orders", 4, "paid").await?;
    let message = |n: usize| json!({"body": body(n), "tag": if n.is_multiple_of(1001) { "paid" } else { "new" }});
    console.send("orders", (0..10_000).map(message)).await?;
    console.lists(BODIES, &bodies((0..10).rev().map(|n| n * 1001))).await?;
    console.shows(&["10 messages live"], &["Gap"]).await
}

async fn marks_what_it_passes_over(console: &Console) -> Result<()> {
    tail(console, "flood", 4, "").await?;
    console.send("flood", (0..10_000).map(plain)).await?;
    console.shows(&["500 messages 9,500 in gaps", "m9999", "Rows 1–100 of 501"], &[]).await?;
    for _ in 0..5 {
        console.click("Next").await?;
    }
    console.shows(&["Gap: 9,500 messages passed over"], &[]).await
}

async fn follows_64_queues_and_new_ones(console: &Console) -> Result<()> {
    tail(console, "wide", 64, "").await?;
    console.send("wide", (0..30).map(|n| json!({"body": body(n), "queue": 47}))).await?;
    console.lists(BODIES, &bodies((0..30).rev())).await?;
    console.put("topics/wide", json!({"queues": 65})).await?;
    console.send("wide", (0..65).map(|n| json!({"body": body(n), "queue": n}))).await?;
    console.shows(&["95 messages live"], &["Gap"]).await?;
    console.lists("[name=queue] option:last-child", &["64"]).await
}

async fn catches_up_after_an_outage(console: &Console) -> Result<()> {
    tail(console, "steady", 4, "").await?;
    console.node().kill();
    console.shows(&["interrupted", "Out of date"], &["live"]).await?;
    let other = console.cluster.node(2).http();
    let named = |n| json!({"id": body(n), "body": body(n), "queue": 0});
    eventually("the others take a send", || send_through(&other, "steady", (0..30).map(named)))
        .await?;
    other.post("/v1/topics/steady/purge", &json!({})).await?.ok()?;
    send_through(&other, "steady", (30..249).map(plain)).await?;
    console.cluster.start_all().await?;
    console.shows(&["219 messages 30 in gaps live", "m248"], &["Out of date"]).await
}

async fn starts_over_in_a_topic_made_anew(console: &Console) -> Result<()> {
    console.delete("topics/steady").await?;
    console.send("steady", (1000..1003).map(plain)).await?;
    console.shows(&["deleted and made anew", "3 messages live", "m1000", "m1002"], &["m248"]).await
}

//! What is old is marked as old.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_tests::eventually;
use serde_json::json;

use super::{Console, plain, send_through};
use crate::three_nodes;

/// Less than the time after which the page gives up a request. It needs under 4 s on an idle machine.
const SOON: Duration = Duration::from_secs(12);
const LINKS: &str = "#banner a";
/// Keeps the next request for the metrics back, so that the node can be frozen at the worst moment: just after it has
/// shown itself up to date.
const HOLD_METRICS: &str = "new Promise((isHeld) => {
    const real = window.fetch;
    window.fetch = async (url, options) => {
        if (url === 'metrics') {
            window.fetch = real;
            await new Promise((release) => { window.release = release; isHeld(); });
        }
        return real(url, options);
    };
})";

#[tokio::test]
async fn an_outage_is_never_shown_as_health() -> Result<()> {
    let console = Console::of(three_nodes().start().await?, "http").await?;
    let id = console.node().status().await?["cluster_id"].as_str().unwrap_or("an id").to_owned();
    console.shows(&["Healthy", "Node 3", "leader", &id], &[]).await?;
    console.send("orders", [plain(0)]).await?;
    console.lease("billing", "orders", 1).await?;

    a_freeze_leaves_a_gap_and_no_spike(&console).await?;
    every_chart_draws(&console).await?;
    a_lost_majority_is_told(&console).await?;
    every_page_ages(&console).await?;
    links_go_only_to_live_nodes(&console).await?;
    console.finish().await
}

async fn lead(console: &Console, id: u32) -> Result<()> {
    eventually("the node leads", || async {
        console.post("cluster/transfer-leader", json!({"to": id})).await
    })
    .await?;
    console.shows(&[&format!("Healthy Leader Node {id}")], &["Out of date", "Trying again"]).await
}

async fn a_freeze_leaves_a_gap_and_no_spike(console: &Console) -> Result<()> {
    let (line, gaps) = (
        "document.querySelector('.line').getAttribute('d')",
        "document.querySelectorAll('.gap').length",
    );
    lead(console, 1).await?;
    console.reload().await?;
    console.shows(&["stored on node 10"], &[]).await?;
    console.eval::<()>(HOLD_METRICS).await?;
    console.node().pause();
    console.eval::<()>("release()").await?;
    let told =
        ["Status Unknown Leader –", "Out of date", "The node does not answer", "stored on node 1–"];
    console.shows_within(SOON, &told, &["Healthy", "leader"]).await?;
    console.lists(LINKS, &["node 2", "node 3"]).await?;
    let other = console.cluster.node(2).http();
    eventually("the others take a send", || send_through(&other, "orders", (0..5000).map(plain)))
        .await?;

    console.node().resume();
    console.shows(&["Healthy", "stored on node 10"], &["Out of date"]).await?;
    assert!(console.eval::<u32>(gaps).await? >= 4, "each chart has a gap");
    let line: String = console.eval(line).await?;
    assert!(line.matches('M').count() >= 2, "the line is broken: {line}");
    assert_eq!(console.texts(".y-axis span").await?[0], "2", "the top of the scale");
    Ok(())
}

async fn every_chart_draws(console: &Console) -> Result<()> {
    eventually("every chart has its lines", || async {
        let end = console.get("topics/orders").await?["queues"][2]["max_offset"].take();
        let path = format!("topics/orders/queues/2/messages?offset={end}");
        let wake = async {
            console.node().holds(1).await?;
            console.send("orders", [json!({"body": "wake", "queue": 2})]).await
        };
        tokio::try_join!(console.get(&path), wake)?;
        let drawn = console.texts(".line:not([d=''])").await?.len();
        ensure!(drawn == 8, "{drawn} lines");
        Ok(())
    })
    .await
}

async fn a_lost_majority_is_told(console: &Console) -> Result<()> {
    let [second, third] = [2, 3].map(|id| console.cluster.node(id));
    lead(console, 2).await?;
    second.kill();
    console.shows(&["Degraded", "Node 2 unreachable"], &["Leader Node 2"]).await?;
    third.pause();
    console
        .shows_within(
            SOON,
            &["Leader –", "Trying again"],
            &["Healthy", "Degraded", "Open the console"],
        )
        .await?;
    third.resume();
    console.cluster.start_all().await?;

    lead(console, 1).await?;
    console.go("groups/billing").await?;
    console.shows(&["Unacked 1"], &["Out of date"]).await?;
    second.pause();
    third.pause();
    console.shows_within(SOON, &["Out of date", "Trying again", "Unacked 1"], &[]).await?;
    console.go("").await?;
    console.shows_within(SOON, &["Leader –"], &["Healthy", "Degraded"]).await?;
    second.resume();
    third.resume();
    lead(console, 2).await
}

/// Each page is opened while the node answers, and has to mark what it shows once requests fail.
async fn every_page_ages(console: &Console) -> Result<()> {
    console.eval::<()>("void (window.realFetch = window.fetch)").await?;
    for (page, content) in [
        ("topics", "Retention"),
        ("topics/orders/queues", "Next offset"),
        ("groups", "billing"),
        ("groups/billing/leases", "worker-1"),
        ("clients", "Connections"),
        ("usage", "Held back"),
        ("audit", "topic.create"),
    ] {
        console.go(page).await?;
        console.shows(&[content], &["Out of date"]).await?;
        console.eval::<()>("void (window.fetch = () => Promise.reject(new TypeError()))").await?;
        console.shows_within(SOON, &[content, "Out of date"], &[]).await?;
        console.eval::<()>("void (window.fetch = window.realFetch)").await?;
    }
    Ok(())
}

async fn links_go_only_to_live_nodes(console: &Console) -> Result<()> {
    console.go("").await?;
    console.shows(&["Healthy"], &[]).await?;
    console.node().kill();
    console.shows_within(SOON, &["Status Unknown", "Out of date"], &["Healthy"]).await?;
    console.lists(LINKS, &["node 2", "node 3"]).await?;
    console.cluster.node(2).kill();
    console.lists(LINKS, &["node 3"]).await?;
    console.click("node 3").await?;
    console.shows(&["Node 3 has no leader", "Status No leader"], &["Open the console"]).await?;
    console.cluster.start_all().await?;
    console.shows(&["Healthy"], &["Trying again"]).await
}

//! Finding out why a group is stuck, and moving it on.

use anyhow::Result;
use serde_json::json;

use super::{BODIES, Console, bodies, body, plain};

#[tokio::test]
async fn a_stuck_group_is_explained_and_moved_on() -> Result<()> {
    let console = Console::of_one_node().await?;
    names_what_it_is_stuck_on(&console).await?;
    skips_and_traces(&console).await?;
    pauses_and_is_set_up(&console).await?;
    shows_the_worst_queue_first(&console).await?;
    seeks_only_as_previewed(&console).await?;
    console.finish().await
}

#[tokio::test]
async fn dead_letters_are_listed_replayed_and_dropped() -> Result<()> {
    let console = Console::of_one_node().await?;
    console.put("groups/billing", json!({"max_attempts": 1})).await?;
    console.send("orders", (0..700).map(|n| json!({"body": body(n), "queue": 3}))).await?;
    console.lease("billing", "orders", 40).await?;
    console.fail("billing", "orders", 660).await?;

    console.go("groups/billing/dead-letters").await?;
    console.shows(&["orders, queue 3, offset 40", "1 card declined m40"], &[]).await?;
    console.click("orders, queue 3, offset 41").await?;
    console.lists("pre", &["m41"]).await?;
    console.go("groups/billing/dead-letters").await?;
    console.click("Next").await?;
    console.lists(BODIES, &bodies(90..140)).await?;
    console.click("Previous").await?;

    for chosen in ["m41", "m43"] {
        console.click_beside(chosen, "Choose letter").await?;
    }
    console.confirm("Replay 2 chosen", &["This replays 2 messages"], "Replay").await?;
    console.shows(&["Replayed 2 messages", "Dead letters 658", "m42"], &["m41", "m43"]).await?;
    console.click_beside("m42", "Choose letter").await?;
    console.confirm("Drop 1 chosen", &["drops 1 dead letter, and leaves 657"], "Drop").await?;
    console.lists(BODIES, &bodies([40].into_iter().chain(44..93))).await?;

    a_replay_can_be_stopped(&console).await?;
    console.confirm("Drop all", &["drops 401 dead letters, and leaves 0"], "Drop").await?;
    console.shows(&["No dead letters"], &[]).await?;
    console.finish().await
}

async fn a_replay_can_be_stopped(console: &Console) -> Result<()> {
    console.click("Replay all").await?;
    console.shows(&["This replays 657 messages"], &[]).await?;
    console.node().pause();
    console.click("Replay").await?;
    console.shows(&["0 of 657"], &["Cancel"]).await?;
    console.click("Stop").await?;
    console.node().resume();
    console.shows(&["Stopped after replaying 256 of 657 messages"], &[]).await?;
    assert_eq!(console.get("groups/billing").await?["dead_letters"], 401);
    Ok(())
}

async fn names_what_it_is_stuck_on(console: &Console) -> Result<()> {
    console.put("groups/billing", json!({"fifo": true, "retry_delays_ms": [3_600_000]})).await?;
    console.put("groups/a-calm-one", json!({})).await?;
    let message =
        |n| json!({"body": body(n), "order_key": "alice", "keys": [format!("order-{n}")]});
    console.send("orders", (0..6).map(message)).await?;
    console.fail("billing", "orders", 1).await?;
    let nothing = console.post("groups/billing/receive", json!({"topic": "orders", "wait_ms": 0}));
    assert_eq!(nothing.await?["messages"], json!([]));
    console.go("groups").await?;
    console.lists("td.name a", &["billing", "a-calm-one"]).await?;
    console.click("billing").await?;
    let told = [
        "State retrying",
        "Consumer worker-1",
        "Next retry",
        "Last error card declined",
        "Behind it 5 messages",
    ];
    console.shows(&told, &[]).await?;
    console.click("Leases and retries").await?;
    console.shows(&["retrying orders worker-1", "m0"], &[]).await
}

async fn skips_and_traces(console: &Console) -> Result<()> {
    console.confirm("Skip", &["Last error card declined"], "Skip").await?;
    console.shows(&["Dead letters 1"], &[]).await?;
    console.fail("billing", "orders", 1).await?;
    console.click_beside("retrying", "Skip").await?;
    console.choose("Afterwards", "Give it up for good").await?;
    console.shows(&["offset 1"], &[]).await?;
    console.click("Skip").await?;
    console.shows(&["Skipped the message", "Dead letters 1"], &[]).await?;
    let receipts = console.lease("billing", "orders", 1).await?;
    console.post("groups/billing/ack", json!({"receipts": receipts})).await?;
    console.lease("billing", "orders", 1).await?;

    console.go("topics/orders/trace").await?;
    for (n, state) in ["dead", "skipped", "done", "in flight", "waiting"].into_iter().enumerate() {
        console.fill("Value", &format!("order-{n}")).await?;
        console.click("Find").await?;
        console
            .shows(&[&format!("Keys order-{n}"), &format!("Group billing State {state}")], &[])
            .await?;
    }
    console.click("Messages").await?;
    console.click("m2").await?;
    console.shows(&["State done", "delivered · attempt 1 · worker-1", "acked"], &[]).await
}

async fn pauses_and_is_set_up(console: &Console) -> Result<()> {
    console.go("groups/billing/settings").await?;
    console.confirm("Pause", &["are given nothing"], "Pause").await?;
    console.shows(&["This group is paused"], &[]).await?;
    assert_eq!(console.get("groups/billing").await?["paused"], true);
    console.confirm("Resume", &["go on where they were"], "Resume").await?;
    console.shows(&["Resumed"], &["This group is paused"]).await?;

    console.click("Edit").await?;
    console.fill("Retry delays", "1.5 s, 2 min").await?;
    console.fill("Max rate", "2,000").await?;
    console.put("groups/billing", json!({"max_attempts": 7})).await?;
    console.shows(&["1 h → 1.5 s, 2 min", "none → 2,000"], &[]).await?;
    console.click("Save").await?;
    console.shows(&["Max rate 2,000/s", "Retry delays 1500 ms, 2 min", "Max attempts 7"], &[]).await
}

async fn shows_the_worst_queue_first(console: &Console) -> Result<()> {
    let first = "main tbody tr:first-child td:first-child";
    console.put("topics/wide", json!({"queues": 64})).await?;
    console.put("groups/slow/offsets/wide/47", json!({"offset": 0})).await?;
    let in_47 = |n| json!({"body": body(n), "queue": 47});
    console.send("wide", (0..1200).map(in_47).chain([plain(0)])).await?;
    console.go("groups/slow").await?;
    console.lists(first, &["47"]).await?;
    for top in ["0", "63"] {
        console.click_beside("Next offset", "Queue").await?;
        console.lists(first, &[top]).await?;
    }
    Ok(())
}

async fn seeks_only_as_previewed(console: &Console) -> Result<()> {
    let confirm = "dialog [type=submit]:disabled";
    let offset = async || console.get("groups/slow/offsets/wide/47").await;
    console.click("Seek").await?;
    console.choose("Queue", "47").await?;
    console.choose("Move to", "An offset").await?;
    for (typed, told) in [("", "Give an offset"), ("5000", "has no offset 5000")] {
        console.fill("Offset", typed).await?;
        console.shows(&[told], &["skips"]).await?;
        console.lists(confirm, &["Seek"]).await?;
    }
    console.fill("Offset", "1,100").await?;
    console.shows(&["47 0 1,100 skips 1,100"], &[]).await?;
    assert_eq!(offset().await?["offset"], 0, "nothing moves until it is confirmed");
    console.node().pause();
    console.click("Seek").await?;
    console.lists("dialog button", &["Working…"]).await?;
    console.node().resume();
    console.shows(&["Moved the group in 1 queue"], &[]).await?;
    assert_eq!(offset().await?["offset"], 1100);

    console.click("Seek").await?;
    console.shows(&["repeats 1,100"], &[]).await?;
    console.delete("groups/slow").await?;
    console.lists(confirm, &["Seek"]).await?;
    console.click("Cancel").await?;
    console.shows(&["There is no group slow"], &["Seek"]).await?;

    console.go("groups/billing").await?;
    console.confirm("Delete", &["loses its place in 1 topic"], "Cancel").await?;
    console.get("groups/billing").await?;
    console.confirm("Delete", &["loses its place in 1 topic"], "Delete group").await?;
    console.lists("td.name a", &["a-calm-one"]).await
}

//! Groups of RocketMQ's own clients, one of each protocol.

use std::process::Command;

use anyhow::{Result, ensure};
use holdfast_tests::{
    in_own_network, repository,
    stock::{Client, Language, classic},
};
use serde_json::json;

use super::Console;
use crate::browser::Browser;

#[test]
fn groups_of_stock_clients_are_shown_and_steered() -> Result<()> {
    let installed =
        Command::new(repository().join("tests/stock/classic/install")).arg("go").output()?;
    ensure!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    Language::Python.install()?;
    Browser::install()?;
    in_own_network(module_path!(), "groups_of_stock_clients_are_shown_and_steered", async {
        let console = Console::of_one_node().await?;
        console.put("topics/orders", json!({"queues": 1})).await?;
        let servers = console.cluster.servers();
        let (go, python) = (classic::driver("go", &servers)?, Language::Python.driver()?);
        let pusher = Client::start(&go, "push", "orders", json!({"group": "classic"})).await?;
        let options = json!({"group": "modern", "endpoints": servers[0]});
        let leaser = Client::start(&python, "simple", "orders", options).await?;

        a_classic_group_is_paused_and_sought(&console, &pusher).await?;
        a_lease_of_a_grpc_client_is_skipped(&console, &leaser).await?;
        console.go("clients").await?;
        console.shows(&[" classic ", " grpc "], &[]).await?;
        console.finish().await
    })
}

async fn a_classic_group_is_paused_and_sought(
    console: &Console,
    pusher: &Client<'_>,
) -> Result<()> {
    console.go("groups/classic").await?;
    console.shows(&["Members 1", "Topic orders"], &[]).await?;
    console.confirm("Pause", &["are given nothing"], "Pause").await?;
    console.shows(&["This group is paused"], &[]).await?;
    console.send("orders", [json!({"body": "first", "keys": ["order-4711"]})]).await?;
    console.shows(&["Lag 1 ", "State waiting", "Members 1"], &[]).await?;
    console.confirm("Resume", &["go on where they were"], "Resume").await?;
    assert_eq!(pusher.question().await?.message.body, "first");

    console.go("topics/orders/trace?q=order-4711").await?;
    console.shows(&["Group classic State done", "committed"], &[]).await?;
    console.go("groups/classic").await?;
    console.confirm("Seek", &["repeats 1"], "Seek").await?;
    assert_eq!(pusher.question().await?.message.body, "first");
    Ok(())
}

async fn a_lease_of_a_grpc_client_is_skipped(console: &Console, leaser: &Client<'_>) -> Result<()> {
    assert_eq!(leaser.gather(1, 600_000).await?[0].body, "first");
    console.go("groups/modern").await?;
    console.shows(&["Members 1", "State in flight", "Held by", "Lease ends"], &[]).await?;
    console.confirm("Skip", &["Topic orders Message Queue 0, offset 0"], "Skip").await?;
    console.click("Dead letters (1)").await?;
    console.shows(&["orders, queue 0, offset 0"], &[]).await?;
    console.confirm("Replay all", &["This replays 1 message"], "Replay").await?;
    assert_eq!(leaser.gather(1, 600_000).await?[0].body, "first");
    Ok(())
}

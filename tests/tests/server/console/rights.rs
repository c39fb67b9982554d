//! Signing in, over TLS, and being offered only what one may do.

use anyhow::Result;
use holdfast_tests::Cluster;
use serde_json::json;

use super::{Console, plain};
use crate::{SECRET, basic, create_user};

const ACTIONS: &str = "main .heading button, main .card-head button, main td.controls button";
const NONE: &[&str] = &[];

#[tokio::test]
async fn each_user_is_offered_only_what_it_may_do() -> Result<()> {
    let mut console = Console::of(Cluster::start(1).await?, "https").await?;
    console.put("groups/shop-billing", json!({"max_attempts": 1})).await?;
    for topic in ["shop-orders", "salaries"] {
        console.send(topic, (0..3).map(plain)).await?;
    }
    console.send("shop-orders", [json!({"body": "later", "delay_ms": 3_600_000})]).await?;
    console.fail("shop-billing", "shop-orders", 1).await?;
    console.lease("shop-billing", "shop-orders", 1).await?;
    console.shows(&["Healthy"], &[]).await?;

    create_user(&console.http, "root", "*").await?;
    console.http = console.node().http().header("authorization", &basic("root", SECRET));
    create_user(&console.http, "owner", "shop-*").await?;
    for (name, right, groups) in [("reader", "consume", "shop-*"), ("writer", "produce", "")] {
        let grants = json!([{"right": right, "topics": "shop-*", "groups": groups}]);
        console
            .post("users", json!({"access_key": name, "secret": SECRET, "grants": grants}))
            .await?;
    }

    sign_in(&console, "reader", "a wrong secret").await?;
    console.shows(&["secret is wrong"], &["Healthy"]).await?;
    a_reader_only_looks(&console).await?;
    a_writer_only_sends(&console).await?;
    an_owner_runs_its_own(&console).await?;
    root_sees_everything(&console).await?;
    console.finish().await
}

async fn sign_in(console: &Console, user: &str, secret: &str) -> Result<()> {
    console.fill("Access key", user).await?;
    console.fill("Secret", secret).await?;
    console.click("Sign in").await
}

async fn begin(console: &Console, user: &str) -> Result<()> {
    sign_in(console, user, SECRET).await?;
    console.shows(&["Sign out"], &[]).await
}

async fn sign_out(console: &Console) -> Result<()> {
    console.click("Sign out").await?;
    console.shows(&["Access control is on"], &["shop-"]).await
}

/// `content` shows that the page has loaded, so that what is missing then is really not offered.
async fn offers(console: &Console, page: &str, content: &str, actions: &[&str]) -> Result<()> {
    console.go(page).await?;
    console.shows(&[content], &["salaries", "Audit", "may not"]).await?;
    console.lists(ACTIONS, actions).await
}

async fn a_reader_only_looks(console: &Console) -> Result<()> {
    begin(console, "reader").await?;
    for (page, content) in [
        ("topics", "shop-orders"),
        ("topics/shop-orders", "m2"),
        ("topics/shop-orders/delayed", "later"),
        ("topics/shop-orders/settings", "Retention time"),
        ("groups/shop-billing", "Oldest unfinished message"),
        ("groups/shop-billing/leases", "in flight"),
        ("groups/shop-billing/dead-letters", "card declined"),
        ("groups/shop-billing/settings", "Retry delays"),
        ("clients", "Your own connections"),
        ("usage", "Held back"),
    ] {
        offers(console, page, content, NONE).await?;
    }
    sign_out(console).await
}

async fn a_writer_only_sends(console: &Console) -> Result<()> {
    begin(console, "writer").await?;
    offers(console, "topics/shop-orders", "Next offset", &["Send a message"]).await?;
    console.lists(".tabs a", &["Queues", "Settings"]).await?;
    console.confirm("Send a message", &["Properties"], "Send").await?;
    console.shows(&["Stored in queue"], &[]).await?;
    sign_out(console).await
}

async fn an_owner_runs_its_own(console: &Console) -> Result<()> {
    begin(console, "owner").await?;
    for (page, content, actions) in [
        (
            "topics/shop-orders/delayed",
            "later",
            &["Purge", "Delete", "Send a message", "Recall"][..],
        ),
        ("topics/shop-returns", "There is no topic", &["Create it"]),
        ("groups/shop-billing", "Next offset", &["Pause", "Delete", "Seek", "Skip"]),
        (
            "groups/shop-billing/dead-letters",
            "card declined",
            &["Pause", "Delete", "Replay all", "Drop all"],
        ),
    ] {
        offers(console, page, content, actions).await?;
    }
    console.confirm("Drop all", &["drops 1 dead letter"], "Drop").await?;
    console.shows(&["No dead letters"], &[]).await?;
    console.go("topics/salaries").await?;
    console.shows(&["User owner may not"], &["m2"]).await?;
    console.lists(ACTIONS, NONE).await?;

    console.delete("users/owner").await?;
    console.shows(&["Access control is on"], &["Sign out"]).await
}

async fn root_sees_everything(console: &Console) -> Result<()> {
    begin(console, "root").await?;
    console.shows(&["m2", "Purge"], &[]).await?;
    console.click("Audit").await?;
    console.shows(&["user.delete owner"], &[]).await?;
    console.click("Usage").await?;
    console.shows(&["salaries", "Users", "writer"], &[]).await
}

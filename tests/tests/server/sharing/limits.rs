//! One group, topic or user at a limit: it is told, so are its operators, and the others go on.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_client::{
    Client, Code, Lease, Message,
    proto::{OutgoingMessage, Transactional, outgoing_message::Visibility},
};
use holdfast_tests::{Cluster, PATIENCE, eventually};
use serde_json::json;

use super::{
    caller::{Caller, Protocol},
    found_root,
};
use crate::SECRET;

const LIMIT: usize = 100_000;
const AT_ONCE: usize = 10_000;

struct Teams {
    cluster: Cluster,
    root: Caller,
    shop: Caller,
    ads: Caller,
    /// Shop's.
    client: Client,
}

impl Teams {
    /// Shop has the topic `shop-orders`, with one queue.
    async fn start(flags: &[&str]) -> Result<Self> {
        let cluster = Cluster::builder(1).args(flags).start().await?;
        let root = found_root(cluster.node(1)).await?;
        let shop = root.add_user("shop", &["administer shop-* shop-*"]).await?;
        let ads = root.add_user("ads", &["administer ads-* *"]).await?;
        shop.put("/v1/topics/shop-orders", json!({"queues": 1})).await?;
        let client =
            Client::builder(cluster.servers()).credentials("shop", SECRET).timeout(PATIENCE);
        Ok(Self { client: client.connect().await?, cluster, root, shop, ads })
    }

    async fn fill(&self, count: usize, message: impl Into<Message>) -> Result<()> {
        let (producer, message) = (self.client.producer("shop-orders"), message.into());
        for _ in 0..count / AT_ONCE {
            producer.send_all(vec![message.clone(); AT_ONCE]).await?;
        }
        Ok(())
    }

    async fn receive(&self) -> holdfast_client::Result<Vec<Lease>> {
        let receive = self.client.receive("shop-mail", "shop-orders").max(10_000);
        receive.wait(std::time::Duration::ZERO).lease(PATIENCE * 60).await
    }

    /// The limit shows to shop and to root, with these words. Ads neither sees nor feels it.
    async fn assert_reached(&self, kind: &str, words: &str) -> Result<()> {
        self.root
            .metric_reaches(&format!(r#"holdfast_limits_reached{{limit="{kind}"}}"#), 1.0)
            .await?;
        for user in [&self.shop, &self.root] {
            let warnings = user.warnings().await?;
            assert!(warnings.contains(words), "{warnings}");
        }
        assert_eq!(self.ads.warnings().await?, "[]");
        let half =
            self.ads.send_all("ads-clicks", vec![json!({"body": "", "transactional": {}})]).await?;
        let id = half[0]["transaction_id"].as_str().context("no transaction")?;
        self.ads.post(&format!("/v1/transactions/{id}/commit"), json!({})).await?;
        assert!(self.ads.lease("ads-workers", "ads-clicks", 1).await?[0].is_object());
        Ok(())
    }

    async fn restart(&self) -> Result<()> {
        self.cluster.kill_all();
        self.cluster.start_all().await
    }
}

#[tokio::test]
async fn leases_that_were_abandoned_stop_their_own_group_and_all_come_back() -> Result<()> {
    let teams = Teams::start(&[]).await?;
    teams.fill(LIMIT + AT_ONCE, Message::new("")).await?;
    let mut receipts = Vec::new();
    while receipts.len() < LIMIT {
        receipts.extend(teams.receive().await?.into_iter().map(|it| it.receipt));
    }
    for protocol in [Protocol::Http, Protocol::Native, Protocol::Rocketmq5] {
        let answer = teams.shop.consume(protocol, ("shop-mail", "shop-orders"), 0).await?;
        assert!(!answer.is_ok() && answer.text.contains("which is the limit"), "{answer:?}");
    }
    teams.assert_reached("unacked", "group shop-mail has 100000 messages").await?;
    assert!(teams.shop.lease("shop-other", "shop-orders", 1).await?[0].is_object());
    assert!(teams.root.http.metric("holdfast_cached_leases").await? < 20_000.0);

    // As good as waiting for them to lapse. More are due than a node keeps in memory, yet no receive ends empty.
    for receipts in receipts.chunks(AT_ONCE) {
        teams.shop.post("/v1/groups/shop-mail/release", json!({"receipts": receipts})).await?;
    }
    teams.restart().await?;
    let mut offsets = BTreeSet::new();
    while offsets.len() < LIMIT {
        for delivery in teams.receive().await? {
            assert!(offsets.insert(delivery.message.offset));
        }
    }
    assert_eq!(offsets.last(), Some(&(LIMIT as u64 - 1)));
    assert_eq!(teams.receive().await.map_err(|error| error.code()), Err(Code::LimitReached));
    Ok(())
}

#[tokio::test]
async fn halves_that_were_abandoned_stop_their_own_topic_and_are_asked_about() -> Result<()> {
    let teams = Teams::start(&[]).await?;
    let half = Transactional { producer_group: String::new(), first_check_ms: Some(1) };
    let half =
        OutgoingMessage { visibility: Some(Visibility::Transactional(half)), ..Default::default() };
    teams.fill(LIMIT, half).await?;
    let one_more =
        || teams.shop.send_all("shop-orders", vec![json!({"body": "", "transactional": {}})]);
    assert!(format!("{:#}", one_more().await.unwrap_err()).contains("limit_reached"));
    teams.assert_reached("transactions", "topic shop-orders has 100000 undecided").await?;
    teams.shop.send(Protocol::Http, "shop-orders", "plain").await?.assert_ok();

    teams.restart().await?;
    let (shop, mut asked) = (teams.shop.again(), BTreeSet::new());
    while asked.len() < 3 {
        let reply = shop.post("/v1/topics/shop-orders/transaction-checks", json!({})).await?;
        let id = reply["checks"][0]["transaction_id"].as_str().context("no check")?;
        shop.post(&format!("/v1/transactions/{id}/commit"), json!({})).await?;
        assert!(asked.insert(id.to_owned()));
    }
    shop.metric_reaches(r#"holdfast_limits_reached{limit="transactions"}"#, 0.0).await?;
    shop.send_all("shop-orders", vec![json!({"body": "", "transactional": {}})]).await.map(drop)
}

#[tokio::test]
async fn what_waits_behind_a_stuck_key_is_limited_and_yields_to_retention() -> Result<()> {
    let teams = Teams::start(&[]).await?;
    let Teams { shop, root, .. } = &teams;
    shop.put("/v1/groups/shop-mail", json!({"fifo": true})).await?;
    teams.fill(150_000, Message::new("x".repeat(95)).order_key("stuck")).await?;
    let stuck = shop.lease("shop-mail", "shop-orders", 1).await?[0]["receipt"].take();
    eventually("the group is at its limit", || async {
        ensure!(teams.receive().await.is_err_and(|error| error.code() == Code::LimitReached));
        Ok(())
    })
    .await?;
    teams
        .assert_reached("unacked", "100000 messages of topic shop-orders that wait behind")
        .await?;

    shop.put("/v1/topics/shop-orders", json!({"retention_bytes": 1_000_000})).await?;
    eventually("only the stuck message is left of what was taken", || async {
        let page = shop.get("/v1/groups/shop-mail").await?;
        ensure!(page["topics"][0]["unacked"] == 1 && page["missed"] == 139_999, "{page}");
        Ok(())
    })
    .await?;
    root.metric_reaches(r#"holdfast_limits_reached{limit="unacked"}"#, 0.0).await?;
    shop.post("/v1/groups/shop-mail/ack", json!({"receipts": [stuck]})).await?;
    assert_eq!(shop.lease("shop-mail", "shop-orders", 1).await?[0]["offset"], 140_000);
    Ok(())
}

#[tokio::test]
async fn a_user_gets_its_share_of_the_queues() -> Result<()> {
    let teams = Teams::start(&[]).await?;
    let create = async |number| {
        teams.shop.put(&format!("/v1/topics/shop-{number}"), json!({"queues": 1024})).await
    };
    for number in 0..195 {
        create(number).await?;
    }
    assert!(format!("{:#}", create(195).await.unwrap_err()).contains("the limit is 200000"));
    teams.assert_reached("user_share", "user shop has 199681 queues").await?;
    teams.root.put("/v1/topics/shop-by-root", json!({"queues": 1024})).await?;
    teams.shop.http.delete("/v1/topics/shop-0").await?.ok()?;
    create(195).await.map(drop)
}

#[tokio::test]
async fn a_user_gets_its_share_of_the_held_pulls() -> Result<()> {
    let teams = Teams::start(&["--max-held-pulls", "4"]).await?;
    let Teams { shop, ads, cluster, .. } = &teams;
    let hold = |user: &Caller, topic: &str| {
        let (http, path) =
            (user.again().http, format!("/v1/topics/{topic}/queues/0/messages?wait_ms=60000"));
        tokio::spawn(async move { http.get(&path).await?.ok() })
    };
    let mut held: Vec<_> = (0..3).map(|_| hold(shop, "shop-orders")).collect();
    cluster.node(1).holds(3).await?;
    let refusal = hold(shop, "shop-orders").await?.unwrap_err().to_string();
    assert!(refusal.contains("too_many_holds") && refusal.contains("its share"), "{refusal}");
    teams.assert_reached("user_share", "user shop has its share of the pulls").await?;
    ads.put("/v1/topics/ads-quiet", json!({})).await?;
    held.push(hold(ads, "ads-quiet"));
    cluster.node(1).holds(4).await?;

    for (user, topic) in [(shop, "shop-orders"), (ads, "ads-quiet")] {
        user.send(Protocol::Http, topic, "hello").await?.assert_ok();
    }
    try_join_all(held).await?.into_iter().try_for_each(|pulled| pulled.map(drop))?;
    teams.root.metric_reaches(r#"holdfast_limits_reached{limit="user_share"}"#, 0.0).await
}

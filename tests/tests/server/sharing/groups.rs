//! The roads to a topic's data by way of a group, and of its retry and dead-letter topics.

use anyhow::Result;
use holdfast_tests::Cluster;
use serde_json::{Value, json};

use super::{
    caller::{Answer, Caller, PROTOCOLS, Protocol},
    column, found_root,
    requests::{CONSUMER_LIST, QUERY_MESSAGES, SEND, SEND_BACK},
};

const VIEW_MESSAGE: i64 = 33;

/// Makes a request such as `POST /v1/…`.
async fn ask(caller: &Caller, line: &str, body: Value) -> Result<Answer> {
    let (method, path) = line.split_once(' ').expect("a method and a path");
    let body = if body.is_null() { String::new() } else { body.to_string() };
    caller.http.request(method.parse()?, path, body).await.map(Answer::from)
}

/// Sends a message as a classic client, and returns its locator.
async fn locator(caller: &Caller, topic: &str, body: &str) -> Result<i64> {
    let sent = caller.frame(SEND, json!({"topic": topic, "properties": "KEYS\x01k"}), body).await?;
    Ok(i64::from_str_radix(&sent.field("msgId")[16..], 16)?)
}

async fn send_back(caller: &Caller, group: &str, locator: i64, level: i64) -> Result<Answer> {
    caller
        .classic(SEND_BACK, json!({"group": group, "offset": locator, "delayLevel": level}), "")
        .await
}

/// A copy for a group's own topic, which claims to be from `origin`.
fn copy_of(origin: &str) -> Value {
    json!({"messages": [{"body": format!("{origin} again"), "properties": {"RETRY_TOPIC": origin}}]})
}

/// Gives the group a lease, a retry, both kinds of dead letter and two members, all of the topic `ads-clicks`.
/// Returns the locators of a message and of its retry, and the lease's receipt.
async fn furnish(ads: &Caller, group: &str) -> Result<([i64; 2], Value)> {
    ads.bury(group, "ads-clicks", "ads-letter").await?;
    let retries = format!("%RETRY%{group}");
    ads.join(group, &["ads-clicks", &retries]).await?.assert_ok();
    let heartbeat = json!({"group": group, "client_type": 3, "client_id": "ads-5"});
    ads.rocketmq("Heartbeat", heartbeat).await?.assert_ok();
    let failed = locator(ads, "ads-clicks", "ads-failed").await?;
    send_back(ads, group, failed, -1).await?.assert_ok();
    let resend = json!({"topic": retries, "properties": "KEYS\x01k\x02RETRY_TOPIC\x01ads-clicks"});
    let copy =
        i64::from_str_radix(&ads.frame(SEND, resend, "ads-retry").await?.field("msgId")[16..], 16)?;
    Ok(([failed, copy], ads.lease(group, "ads-clicks", 1).await?[0]["receipt"].take()))
}

/// Takes each road that could show something of `ads-clicks`, and each that could change it.
async fn assert_no_road(
    root: &Caller,
    shop: &Caller,
    group: &str,
    (locators, receipt): ([i64; 2], Value),
) -> Result<()> {
    let state = async || {
        let mut page = root.get(&format!("/v1/groups/{group}")).await?;
        page["refusals"].take();
        page["lag_seconds"].take();
        if let Some(topics) = page["topics"].as_array_mut() {
            topics.retain(|it| it["topic"] == "ads-clicks");
            topics.iter_mut().for_each(|it| _ = it["lag_seconds"].take());
        }
        anyhow::Ok([page, root.get("/v1/topics").await?])
    };
    let before = state().await?;
    let (mut reads, mut changes) = (Vec::new(), Vec::new());
    for topic in [format!("%DLQ%{group}"), format!("%RETRY%{group}")] {
        for path in [
            "queues/0/messages?wait_ms=0",
            "queues/0/messages?wait_ms=0&offset=1",
            "messages?key=k",
        ] {
            reads.push(ask(shop, &format!("GET /v1/topics/{topic}/{path}"), Value::Null).await?);
        }
        let query = json!({"topic": topic, "key": "k", "maxNum": 9, "beginTimestamp": 0, "endTimestamp": i64::MAX});
        reads.push(shop.classic(QUERY_MESSAGES, query, "").await?);
        for protocol in PROTOCOLS {
            reads.push(shop.consume(protocol, ("shop-reader", &topic), 0).await?);
            changes.push(shop.send(protocol, &topic, "junk").await?);
        }
        for (line, body) in [
            (format!("POST /v1/topics/{topic}/messages"), copy_of("ads-clicks")),
            (format!("PUT /v1/topics/{topic}"), json!({"retention_ms": 1})),
            (format!("DELETE /v1/topics/{topic}"), Value::Null),
            (
                "POST /v1/groups/shop-reader/retry".into(),
                json!({"topic": topic, "queue": 0, "offset": 0, "attempts": 99}),
            ),
        ] {
            changes.push(ask(shop, &line, body).await?);
        }
    }
    for locator in locators {
        reads.push(shop.classic(VIEW_MESSAGE, json!({"offset": locator}), "").await?);
        reads.push(send_back(shop, "shop-reader", locator, -1).await?);
    }
    reads.push(shop.classic(CONSUMER_LIST, json!({"consumerGroup": group}), "").await?);
    let page = format!("/v1/groups/{group}");
    for path in [
        &page,
        &format!("{page}/dead-letters"),
        "/v1/groups",
        "/v1/topics",
        "/v1/cluster",
        "/metrics",
    ] {
        reads.push(ask(shop, &format!("GET {path}"), Value::Null).await?);
    }
    for (method, path, body) in [
        ("POST", "/ack", json!({"receipts": [receipt]})),
        ("POST", "/leave", json!({"member": "ads"})),
        ("POST", "/leave", json!({"member": "ads-5"})),
        ("POST", "/heartbeat", json!({"member": "ads-5", "topic": "shop-orders"})),
        ("POST", "/dead-letters/replay", json!({})),
        ("POST", "/dead-letters/drop", json!({"before_offset": 9})),
        ("PUT", "", json!({"max_rate": 1})),
        ("DELETE", "", Value::Null),
    ] {
        changes.push(ask(shop, &format!("{method} {page}{path}"), body).await?);
    }
    for (number, answer) in changes.iter().enumerate() {
        assert!(answer.is_refusal(), "change {number}: {answer:?}");
    }
    for answer in reads.iter().chain(&changes) {
        assert!(!answer.text.contains("ads-"), "{answer:?}");
    }
    assert_eq!(state().await?, before);
    Ok(())
}

#[tokio::test]
async fn a_grant_of_all_groups_leads_into_no_other_teams() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let root = found_root(cluster.node(1)).await?;
    let ads = root.add_user("ads", &["administer ads-* *"]).await?;
    let shop = root.add_user("shop", &["administer shop-* *"]).await?;
    shop.bury("shop-reader", "shop-orders", "mine").await?;
    let furnished = furnish(&ads, "workers").await?;

    // With a topic of its own it would get a foot in the door.
    for protocol in PROTOCOLS {
        let answer = shop.consume(protocol, ("workers", "shop-orders"), 0).await?;
        assert!(answer.is_refusal() && answer.text.contains("not its own"), "{answer:?}");
    }
    assert!(shop.join("workers", &["shop-orders"]).await?.is_refusal());
    assert!(
        ask(&shop, "POST /v1/topics/%RETRY%workers/messages", copy_of("shop-orders"))
            .await?
            .is_refusal()
    );
    assert_no_road(&root, &shop, "workers", furnished).await?;
    assert!(!column(&shop.get("/v1/groups").await?["groups"], "name").contains(&"workers"));
    for path in ["/v1/topics", "/metrics"] {
        let text = shop.http.get(path).await?.text();
        assert!(text.contains("shop-reader") && !text.contains("workers"), "{text}");
    }

    let letters = ads.get("/v1/groups/workers/dead-letters").await?;
    assert_eq!(column(&letters["messages"], "body"), ["ads-letter", "ads-failed"]);
    assert_eq!(ads.post("/v1/groups/workers/dead-letters/replay", json!({})).await?["replayed"], 2);
    let retries = ads.consume(Protocol::Classic, ("workers", "%RETRY%workers"), 0).await?;
    assert!(
        retries.text.contains("ads-retry") && retries.text.contains("ads-failed"),
        "{retries:?}"
    );

    // Its letters outlive the group, and so does their guard, even if the group is founded anew.
    ask(&ads, "DELETE /v1/groups/workers", Value::Null).await?.assert_ok();
    let pull = "GET /v1/topics/%DLQ%workers/queues/0/messages";
    assert!(ask(&shop, "DELETE /v1/topics/%DLQ%workers", Value::Null).await?.is_refusal());
    assert!(ask(&shop, pull, Value::Null).await?.is_refusal());
    shop.lease("workers", "shop-orders", 1).await?;
    assert!(ask(&shop, pull, Value::Null).await?.is_refusal());
    Ok(())
}

#[tokio::test]
async fn in_a_shared_group_each_user_has_its_own_topics_alone() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let root = found_root(cluster.node(1)).await?;
    let ads = root.add_user("ads", &["administer ads-* shared"]).await?;
    let grants = ["administer shop-* shared", "administer *shop* shop-*"];
    let shop = root.add_user("shop", &grants).await?;
    shop.bury("shop-reader", "shop-orders", "mine").await?;
    let furnished = furnish(&ads, "shared").await?;
    shop.bury("shared", "shop-orders", "shop-letter").await?;
    shop.join("shared", &["shop-orders", "%RETRY%shared"]).await?.assert_ok();
    // This is noted on the group's page.
    assert!(ads.consume(Protocol::Classic, ("shared", "ads-clicks"), 0).await?.is_ok());
    ads.join("shared", &["ads-clicks", "%RETRY%shared", "ads-not.a.name"]).await?.assert_ok();
    assert_no_road(&root, &shop, "shared", furnished).await?;

    let page = shop.get("/v1/groups/shared").await?;
    assert_eq!(column(&page["topics"], "topic"), ["%RETRY%shared", "shop-orders"]);
    assert_eq!((column(&page["members"], "id"), &page["dead_letters"]), (vec!["shop"], &json!(0)));
    for (user, ids) in [(&ads, json!(["ads"])), (&shop, json!(["shop"]))] {
        let list = user.frame(CONSUMER_LIST, json!({"consumerGroup": "shared"}), "").await?;
        assert_eq!(list.json()["consumerIdList"], ids);
    }
    let letters = shop.get("/v1/groups/shared/dead-letters").await?;
    assert_eq!(column(&letters["messages"], "body"), ["shop-letter"]);
    let lag = async |user: &Caller| user.http.metric(r#"holdfast_group_lag{group="shared"}"#).await;
    let monitor = root.add_user("monitor", &["monitor * *"]).await?;
    let before = [lag(&shop).await?, lag(&monitor).await?];
    ads.send(Protocol::Http, "ads-clicks", "one more").await?.assert_ok();
    assert_eq!([lag(&shop).await?, lag(&monitor).await?], [before[0], before[1] + 1.0]);

    // Each hands back and replays its own, in turn.
    let failed = locator(&shop, "shop-orders", "shop-failed").await?;
    send_back(&shop, "shared", failed, -1).await?.assert_ok();
    ask(&shop, "POST /v1/topics/%RETRY%shared/messages", copy_of("shop-orders")).await?.assert_ok();
    for (user, remaining) in [(&ads, 2), (&shop, 0)] {
        let replayed = user.post("/v1/groups/shared/dead-letters/replay", json!({})).await?;
        assert_eq!(replayed, json!({"replayed": 2, "remaining": remaining}));
    }
    for (offset, (user, body)) in [
        (&ads, "ads-retry"),
        (&shop, "shop-orders again"),
        (&ads, "ads-failed"),
        (&shop, "shop-failed"),
    ]
    .into_iter()
    .enumerate()
    {
        let pulled = user
            .get(&format!("/v1/topics/%RETRY%shared/queues/0/messages?offset={offset}"))
            .await?;
        assert_eq!(
            (column(&pulled["messages"], "body"), &pulled["next_offset"]),
            (vec![body], &json!(offset + 1))
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_group_of_broadcast_consumers_is_theirs_too() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let root = found_root(cluster.node(1)).await?;
    let shop = root.add_user("shop", &["administer shop-* *"]).await?;
    let topics = [json!({"topic": "ads-clicks"})];
    let consumer = json!({"groupName": "screens", "messageModel": "BROADCASTING", "subscriptionDataSet": topics});
    let heartbeat = json!({"clientID": "one", "consumerDataSet": [consumer]}).to_string();
    root.classic(super::requests::HEARTBEAT, json!({}), &heartbeat).await?.assert_ok();
    assert!(ask(&shop, "PUT /v1/groups/screens", json!({"max_rate": 1})).await?.is_refusal());
    Ok(())
}

#[tokio::test]
async fn a_group_without_topics_is_its_founders_teams() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let root = found_root(cluster.node(1)).await?;
    let ads = root.add_user("ads", &["administer ads-* *"]).await?;
    let app = root.add_user("ads-app", &["consume ads-clicks *"]).await?;
    let shop = root.add_user("shop", &["administer shop-* *"]).await?;
    for (user, topic) in [(&ads, "ads-clicks"), (&shop, "shop-orders")] {
        user.send_all(topic, vec![json!({"body": "hello"})]).await?;
    }
    ads.put("/v1/groups/workers", json!({"max_attempts": 3})).await?;
    cluster.node(1).stop().await?;
    cluster.start_all().await?;
    let [ads, app, shop] = [ads, app, shop].map(|user| user.again());

    for (line, body) in [
        ("PUT /v1/groups/workers", json!({"max_rate": 1})),
        ("DELETE /v1/groups/workers", Value::Null),
        ("POST /v1/groups/workers/receive", json!({"topic": "shop-orders", "wait_ms": 0})),
        ("POST /v1/topics/%RETRY%workers/messages", copy_of("shop-orders")),
    ] {
        assert!(ask(&shop, line, body).await?.is_refusal(), "{line}");
    }
    ads.put("/v1/groups/workers", json!({"max_attempts": 4})).await?;
    assert_eq!(app.lease("workers", "ads-clicks", 1).await?[0]["body"], "hello");
    Ok(())
}

#[tokio::test]
async fn a_user_can_take_back_whatever_it_makes_a_dead_letter() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let root = found_root(cluster.node(1)).await?;
    let ads = root.add_user("ads", &["administer ads-* both"]).await?;
    let shop = root.add_user("shop", &["administer shop-* both", "administer shop-* own"]).await?;
    shop.bury("own", "shop-orders", "mine").await?;
    let forged = ask(&shop, "POST /v1/topics/%DLQ%own/messages", copy_of("ads-clicks")).await?;
    assert!(forged.is_refusal(), "{forged:?}");

    shop.bury("both", "shop-orders", "mine").await?;
    ads.bury("both", "ads-clicks", "theirs").await?;
    let replay = super::cli(&cluster, "shop", "group dlq replay both").output().await?;
    assert!(String::from_utf8(replay.stderr)?.contains("stopped after 1 dead letter"));
    let left = root.get("/v1/groups/both/dead-letters").await?;
    assert_eq!(column(&left["messages"], "body"), ["theirs"]);
    Ok(())
}

//! Quotas, in every protocol and across nodes. No test here asks that anything be fast: only that it is held back.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_client::{CancellationToken, Client, Code, Delivery, Message};
use holdfast_tests::{Cluster, eventually, in_time};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, sync::mpsc};

use super::{
    caller::{Caller, PROTOCOLS, Protocol},
    cli, column, found_root, printed,
};
use crate::{SECRET, three_nodes};

const TRY_LATER: [&str; 4] = ["rate_limited", "rate_limited", "2", "too_many_requests"];
const AT_THE_LIMIT: [&str; 4] = ["limit_reached", "limit_reached", "1", "precondition_failed"];

/// Returns root and the user `shop`, who has this quota and the topic `orders`, with one queue.
async fn furnish(cluster: &Cluster, quota: Value) -> Result<(Caller, Caller)> {
    let root = found_root(cluster.node(1)).await?;
    let shop = root.add_user("shop", &["administer orders* billing*"]).await?;
    root.put("/v1/topics/orders", json!({"queues": 1})).await?;
    root.put("/v1/users/shop/quota", quota).await?;
    catch_up(cluster).await?;
    Ok((root, shop))
}

/// A listing takes a barrier.
async fn catch_up(cluster: &Cluster) -> Result<()> {
    let list = async |node| Caller::new(node, "root").get("/v1/users").await;
    try_join_all(cluster.nodes().iter().map(list)).await.map(drop)
}

async fn bodies(root: &Caller) -> Result<Vec<String>> {
    let pulled = root.get("/v1/topics/orders/queues/0/messages?max=16384&wait_ms=0").await?;
    Ok(column(&pulled["messages"], "body").into_iter().map(str::to_owned).collect())
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

async fn client(cluster: &Cluster, timeout: Duration) -> Result<Client> {
    Ok(Client::builder(cluster.servers())
        .credentials("shop", SECRET)
        .timeout(timeout)
        .connect()
        .await?)
}

#[tokio::test]
async fn a_sender_over_its_rate_is_told_to_try_later_by_every_node_until_the_rate_is_raised()
-> Result<()> {
    let cluster = three_nodes().start().await?;
    let (root, shop) = furnish(&cluster, json!({"bytes_per_second": 10})).await?;
    // A request is never split. This one takes an hour to pay off.
    shop.send(Protocol::Http, "orders", &"x".repeat(36_000)).await?.assert_ok();
    catch_up(&cluster).await?;
    for node in cluster.nodes() {
        let (shop, other) = (Caller::new(node, "shop"), Caller::new(node, "root"));
        for (protocol, code) in PROTOCOLS.into_iter().zip(TRY_LATER) {
            assert_eq!(shop.send(protocol, "orders", "refused").await?.code, code);
            other.send(protocol, "others", "hello").await?.assert_ok();
        }
        assert_eq!(other.http.metric(r#"holdfast_quota_refusals_total{quota="rate"}"#).await?, 4.0);
    }
    assert_eq!(bodies(&root).await?.len(), 1);

    printed(cli(&cluster, "root", "user quota shop --bytes-per-second 1MiB").output().await?)?;
    catch_up(&cluster).await?;
    for node in cluster.nodes() {
        Caller::new(node, "shop").send(Protocol::Classic, "orders", "hello").await?.assert_ok();
    }
    Ok(())
}

#[tokio::test]
async fn what_a_sender_spends_in_one_shard_counts_on_the_nodes_of_all_others() -> Result<()> {
    let cluster = three_nodes().shards(3).args(["--replicas", "1"]).start().await?;
    let (root, shop) = furnish(&cluster, json!({"bytes_per_second": 100})).await?;
    for topic in ["orders-b", "orders-c"] {
        root.put(&format!("/v1/topics/{topic}"), json!({"queues": 1})).await?;
    }
    // This takes an hour to pay off. The tries below stay within the rate.
    shop.send(Protocol::Http, "orders", &"x".repeat(360_000)).await?.assert_ok();
    for (topic, node) in ["orders-b", "orders-c"].into_iter().zip(&cluster.nodes()[1..]) {
        eventually("it is refused there", || async {
            ensure!(
                Caller::new(node, "shop").send(Protocol::Http, topic, "x").await?.code
                    == TRY_LATER[0]
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn senders_on_all_nodes_and_protocols_share_one_rate() -> Result<()> {
    let cluster = three_nodes().start().await?;
    let (root, _) = furnish(&cluster, json!({"messages_per_second": 40})).await?;
    let (started, mut senders) = (Instant::now(), Vec::new());
    for node in cluster.nodes() {
        senders.extend(PROTOCOLS.map(async |protocol| {
            let (shop, mut stored) = (Caller::new(node, "shop"), 0);
            while stored < 12 {
                let answer = shop.send(protocol, "orders", "hello").await?;
                ensure!(answer.is_ok() || TRY_LATER.contains(&&*answer.code), "{answer:?}");
                stored += u32::from(answer.is_ok());
            }
            Ok(())
        }));
    }
    in_time("all is sent", try_join_all(senders)).await??;
    // A second's worth may come at once, and each node may be late to learn of the other nodes' senders.
    assert!(started.elapsed().as_secs_f64() * 40.0 >= (144 - 40 - 12).into());
    assert_eq!(bodies(&root).await?.len(), 144);
    Ok(())
}

#[tokio::test]
async fn the_rust_producer_and_the_command_line_wait_for_their_rate_and_store_each_message_once()
-> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (root, shop) = furnish(&cluster, json!({"messages_per_second": 1})).await?;
    let held_up = async || {
        root.put("/v1/users/shop/quota", json!({"messages_per_second": 1})).await?;
        shop.send_all("orders-first", vec![json!({"body": ""}); 3600]).await
    };
    // Each refusal takes 100 ms, so this outlasts the clients' timeout.
    let let_go = async || {
        let refusals = || root.http.metric(r#"holdfast_quota_refusals_total{quota="rate"}"#);
        let before = refusals().await?;
        eventually("it has been refused for seconds", || async {
            ensure!(refusals().await? >= before + 45.0);
            Ok(())
        })
        .await?;
        root.put("/v1/users/shop/quota", json!({"messages_per_second": 1000})).await
    };

    let producer = client(&cluster, Duration::from_secs(4)).await?.producer("orders");
    let send = async {
        let mut pending = Vec::new();
        for body in numbers(3000) {
            pending.push(producer.enqueue(Message::new(body)).await);
            tokio::task::yield_now().await;
        }
        Ok(try_join_all(pending).await?)
    };
    held_up().await?;
    tokio::try_join!(send, let_go())?;
    assert_eq!(bodies(&root).await?, numbers(3000));

    let mut produce = cli(&cluster, "shop", "produce orders");
    let mut child =
        produce.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child
        .stdin
        .take()
        .context("it is piped")?
        .write_all(numbers(5000).join("\n").as_bytes())
        .await?;
    assert!(printed(child.wait_with_output().await?)?.contains("sent 5000 messages"));
    assert_eq!(bodies(&root).await?, [numbers(3000), numbers(5000)].concat());
    Ok(())
}

#[tokio::test]
async fn stored_bytes_end_at_the_quota_however_many_send_at_once() -> Result<()> {
    let cluster = three_nodes().start().await?;
    let (root, shop) = furnish(&cluster, json!({"stored_bytes": 10_500})).await?;
    let (body, other) = ("x".repeat(1000), root.add_user("ads", &["produce ads *"]).await?);
    let pending =
        [json!({"body": body, "delay_ms": 600_000}), json!({"body": body, "transactional": {}})];
    shop.send_all("orders", pending.into()).await?;
    let send = async |node| Caller::new(node, "shop").send(Protocol::Http, "orders", &body).await;
    let answers = try_join_all(cluster.nodes().iter().cycle().take(60).map(send)).await?;
    assert_eq!(
        (answers.iter().filter(|it| it.is_ok()).count(), bodies(&root).await?.len()),
        (8, 8)
    );

    for (protocol, code) in PROTOCOLS.into_iter().zip(AT_THE_LIMIT) {
        let answer = Caller::new(cluster.node(3), "shop").send(protocol, "orders", &body).await?;
        assert!(answer.code == code && answer.text.contains("quota of 10500"), "{answer:?}");
        other.send(protocol, "ads", &body).await?.assert_ok();
    }
    assert_eq!(root.get("/v1/users").await?["users"][2]["stored_bytes"], 10_000);
    assert!(shop.warnings().await?.contains("user shop has stored 10000 bytes"));
    assert_eq!(other.warnings().await?, "[]");
    root.metric_reaches(r#"holdfast_limits_reached{limit="stored_bytes"}"#, 1.0).await?;

    // What the Rust producer reports is what happened.
    let producer = client(&cluster, holdfast_tests::PATIENCE).await?.producer("orders");
    let sends = numbers(300).into_iter().map(async |number| {
        let body = format!("{number:>9}");
        match producer.send(Message::new(body.clone())).await {
            Ok(_) => Ok(Some(body)),
            Err(error) if error.code() == Code::LimitReached => Ok(None),
            Err(error) => Err(error),
        }
    });
    let first = producer.send(Message::new("fits")).await.map(|_| "fits".to_owned())?;
    let stored: Vec<_> =
        [first].into_iter().chain(try_join_all(sends).await?.into_iter().flatten()).collect();
    assert!(stored.len() < 100 && bodies(&root).await?[8..] == stored);

    shop.put("/v1/topics/orders", json!({"retention_bytes": 1})).await?;
    eventually("retention has made room", || async {
        ensure!(shop.send(Protocol::Http, "orders", &body).await?.is_ok());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn connections_count_over_all_nodes_and_protocols_until_they_close() -> Result<()> {
    let cluster = three_nodes().start().await?;
    let (root, shop) = furnish(&cluster, json!({"connections": 4})).await?;
    let connect = async |shop: &Caller| {
        try_join_all(PROTOCOLS.map(|it| shop.send(it, "orders", "hello"))).await
    };
    // Native and RocketMQ 5 calls share a connection here, so there is room for one more.
    let fourth = shop.again();
    connect(&shop).await?.iter().for_each(|answer| answer.assert_ok());
    fourth.send(Protocol::Classic, "orders", "hello").await?.assert_ok();
    let codes = async |node| {
        let answers = connect(&Caller::new(cluster.node(node), "shop")).await?;
        anyhow::Ok(answers.into_iter().map(|it| it.code).collect::<Vec<_>>())
    };
    assert_eq!(codes(1).await?, AT_THE_LIMIT);
    assert_eq!(
        root.http.metric(r#"holdfast_quota_refusals_total{quota="connections"}"#).await?,
        4.0
    );
    root.metric_reaches(r#"holdfast_limits_reached{limit="connections"}"#, 1.0).await?;
    assert!(root.warnings().await?.contains("user shop has 4 connections"));
    let becomes = async |what, want: [&str; 4]| {
        eventually(what, || async {
            ensure!(codes(2).await? == want);
            Ok(())
        })
        .await
    };
    becomes("another node knows", AT_THE_LIMIT).await?;
    connect(&shop).await?.iter().for_each(|answer| answer.assert_ok());
    drop((shop, fourth));
    becomes("they have closed", ["ok"; 4]).await
}

#[tokio::test]
async fn a_group_gets_no_more_than_its_rate_in_any_protocol() -> Result<()> {
    const RATE: usize = 40;
    let cluster = three_nodes().start().await?;
    let (root, shop) = furnish(&cluster, json!({})).await?;
    let messages =
        numbers(3 * RATE).into_iter().map(|number| json!({"body": format!("<{number}>")}));
    shop.send_all("orders", messages.collect()).await?;
    let limited = async |group: &str| {
        printed(
            cli(&cluster, "shop", &format!("group create {group} --max-rate {RATE}"))
                .output()
                .await?,
        )?;
        catch_up(&cluster).await.map(|()| Instant::now())
    };
    let found = |text: &str| {
        (0..3 * RATE).filter(|it| text.contains(&format!("<{it}>"))).collect::<Vec<_>>()
    };
    // A second's worth may come at once.
    let is_allowed = |count: usize, since: Instant| {
        count as f64 <= (since.elapsed().as_secs_f64() + 1.0) * RATE as f64
    };

    let consumers = PROTOCOLS.map(async |protocol| {
        let (group, mut seen) = (format!("billing-{protocol:?}"), Vec::new());
        let (started, shop) = (limited(&group).await?, shop.again());
        while seen.len() < 3 * RATE {
            seen.extend(found(&shop.consume(protocol, (&group, "orders"), seen.len()).await?.text));
            assert!(is_allowed(seen.len(), started), "{protocol:?}");
        }
        assert!(seen.into_iter().eq(0..3 * RATE));
        anyhow::Ok(())
    });
    let push_consumer = async {
        let (started, stop) = (limited("billing-push").await?, CancellationToken::new());
        let (client, (handled, mut bodies)) =
            (client(&cluster, holdfast_tests::PATIENCE).await?, mpsc::unbounded_channel());
        let handler = move |Delivery { message, .. }| {
            _ = handled.send(message.offset);
            async { Ok::<_, Infallible>(()) }
        };
        let running =
            tokio::spawn(client.consumer("billing-push", "orders").stop_on(&stop).run(handler));
        let mut seen = BTreeSet::new();
        while seen.len() < 3 * RATE {
            seen.insert(bodies.recv().await.context("the consumer has ended")?);
            assert!(is_allowed(seen.len(), started));
        }
        stop.cancel();
        Ok(running.await??)
    };
    in_time("all is consumed", async { tokio::try_join!(try_join_all(consumers), push_consumer) })
        .await??;
    assert_eq!(
        found(&root.consume(Protocol::Http, ("unlimited", "orders"), 0).await?.text).len(),
        3 * RATE
    );

    // A node that has given the group nothing must still wait, for what the others have.
    root.put("/v1/groups/billing-all", json!({"max_rate": 1})).await?;
    catch_up(&cluster).await?;
    let (busy, idle) = (Caller::new(cluster.node(2), "shop"), Caller::new(cluster.node(3), "shop"));
    let slowed = || idle.http.metric("holdfast_slowed_deliveries_total");
    eventually("the idle node waits", || async {
        let before = slowed().await?;
        // By then the idle node's own part is paid off.
        for _ in 0..3 {
            busy.consume(Protocol::Classic, ("billing-all", "orders"), 0).await?;
        }
        idle.consume(Protocol::Classic, ("billing-all", "orders"), 0).await?;
        ensure!(slowed().await? > before);
        Ok(())
    })
    .await
}

//! What an application can do. Each scenario has a topic and a group of its own name.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt, TryStreamExt, future::LocalBoxFuture, stream};
use holdfast_tests::{
    in_time,
    stock::{Language, Seen, merged},
};
use serde_json::{from_value, json};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use super::{
    access,
    stage::{LONG_LEASE_MS, Stage, bodies},
};
use crate::observe::{self, catches_up, comes_to_hold, now_ms, publish, put_group};

/// Most of a scenario is waiting.
const AT_ONCE: usize = 4;

pub(super) async fn all(language: Language, copies: u8) -> Result<()> {
    let stage = &Stage::start(language, copies).await?;
    macro_rules! named {
        ($($scenario:ident),*) => {
            vec![$($scenario(stage).map(|it| it.context(stringify!($scenario))).boxed_local()),*]
        };
    }
    // Alone, because a runtime's first client takes long to load.
    messages_cross_intact(stage).await.context("messages_cross_intact")?;
    let mut scenarios: Vec<LocalBoxFuture<_>> = Vec::new();
    if language.is_complete() {
        scenarios = named![slow_listener, push_retries, fifo_push, change_of_invisible_time];
    }
    scenarios.extend(named![transactions, delays, lapsed_leases, filters, long_polls]);
    stream::iter(scenarios).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    largest_body(stage).await.context("largest_body")?;
    example(stage).await.context("example")?;
    access::signatures(stage).await.context("signatures")
}

async fn messages_cross_intact(stage: &Stage) -> Result<()> {
    let (http, producer) = (stage.http(), stage.producer("plain").await?);
    producer.send(json!({"body": "before the group"})).await?;
    producer.send(json!({"body": "before the group"})).await?;
    let consumer = stage.client("simple", "plain", json!({})).await?;
    for early in consumer.gather(2, LONG_LEASE_MS).await? {
        assert_eq!(early.body, "before the group");
        consumer.ack(&early).await?;
    }

    let content = json!({"tag": "Tag", "keys": ["k1", "k2"], "properties": {"名": "värde"}, "order_key": "key"});
    let ours = merged(content.clone(), json!({"body": "from the client ✓"}));
    let ours = merged(ours.clone(), json!({"id": producer.send(ours).await?["id"]}));
    let theirs = merged(content, json!({"body": "over HTTP ✓", "id": "ID-1"}));
    publish(&http, "plain", json!([theirs])).await?;

    let seen = consumer.gather(2, LONG_LEASE_MS).await?;
    let first_attempt = |message| from_value::<Seen>(merged(message, json!({"attempt": 1})));
    assert_eq!(seen, [first_attempt(ours)?, first_attempt(theirs)?]);
    let stored =
        observe::stored(&http, "plain").await?.into_iter().find(|it| it["id"] == seen[0].id);
    assert_eq!(first_attempt(stored.context("it is not stored")?)?, seen[0]);
    for message in &seen {
        consumer.ack(message).await?;
    }
    catches_up(&http, "plain").await
}

/// Each receive would come back empty, were it watching one queue alone.
async fn long_polls(stage: &Stage) -> Result<()> {
    drop(stage.simple("polls", json!({})).await?);
    let consumer = stage.client("simple", "polls", json!({"wait_ms": 30_000})).await?;
    for queue in 0..4 {
        let publishing = async {
            sleep(Duration::from_millis(100)).await;
            publish(&stage.http(), "polls", json!([{"body": queue.to_string(), "queue": queue}]))
                .await
        };
        let (seen, ()) = tokio::try_join!(consumer.receive(LONG_LEASE_MS), publishing)?;
        assert_eq!(bodies(&seen), [queue.to_string()]);
    }
    Ok(())
}

async fn filters(stage: &Stage) -> Result<()> {
    let by_tag = stage.simple("filters", json!({"group": "by-tag", "filter": "A || B"})).await?;
    let sql = json!({"group": "by-sql", "filter": "n > 1 AND TAGS <> 'B'", "sql": true});
    let by_sql = stage.simple("filters", sql).await?;
    let message = |n: &str, tag| json!({"body": n, "tag": tag, "properties": {"n": n}, "queue": 0});
    let messages =
        json!([message("0", "C"), message("1", "A"), message("2", "B"), message("3", "C")]);
    publish(&stage.http(), "filters", messages).await?;
    assert_eq!(bodies(&by_tag.gather(2, LONG_LEASE_MS).await?), ["1", "2"]);
    assert_eq!(bodies(&by_sql.gather(1, LONG_LEASE_MS).await?), ["3"]);

    let broken = stage.client("simple", "filters", json!({"filter": "n >", "sql": true})).await?;
    let refusal = broken.receive(LONG_LEASE_MS).await.unwrap_err().to_string();
    assert!(refusal.contains("invalid SQL filter at position 4"), "{refusal}");
    Ok(())
}

async fn lapsed_leases(stage: &Stage) -> Result<()> {
    let http = stage.http();
    put_group(&http, "lapsed", json!({"max_attempts": 2})).await?;
    let consumer = stage.simple("lapsed", json!({})).await?;
    publish(&http, "lapsed", json!([{"body": "never acked"}])).await?;
    for attempt in [1, 2] {
        assert_eq!(consumer.gather(1, 1000).await?[0].attempt, attempt);
    }
    assert_eq!(consumer.receive(1000).await?, []);
    comes_to_hold(&http, "%DLQ%lapsed", &["never acked"]).await
}

async fn change_of_invisible_time(stage: &Stage) -> Result<()> {
    let consumer = stage.simple("hidden", json!({})).await?;
    publish(&stage.http(), "hidden", json!([{"body": "one"}])).await?;
    let id = consumer.gather(1, LONG_LEASE_MS).await?.remove(0).id;
    let asked = Instant::now();
    consumer.call("hide", json!({"id": id, "invisible_ms": 1000})).await?;
    let again = consumer.gather(1, LONG_LEASE_MS).await?.remove(0);
    assert!(again.attempt == 2 && asked.elapsed() > Duration::from_millis(900), "{again:?}");
    consumer.call("hide", json!({"id": id, "invisible_ms": LONG_LEASE_MS})).await?;
    consumer.ack(&again).await?;
    catches_up(&stage.http(), "hidden").await
}

async fn delays(stage: &Stage) -> Result<()> {
    let (producer, consumer) =
        (stage.producer("delays").await?, stage.simple("delays", json!({})).await?);
    // Some clients have whole seconds only.
    let due_ms = (now_ms() + 1000).next_multiple_of(1000);
    let soon = producer.send(json!({"body": "soon", "due_ms": due_ms})).await?;
    let later = producer.send(json!({"body": "later", "due_ms": due_ms + 3_600_000})).await?;
    assert_eq!(bodies(&consumer.gather(1, LONG_LEASE_MS).await?), ["soon"]);
    assert!(now_ms() >= due_ms);
    if stage.language.is_complete() {
        producer.call("recall", later).await?;
        assert!(producer.call("recall", soon).await.is_err(), "it was delivered");
    }
    Ok(())
}

async fn transactions(stage: &Stage) -> Result<()> {
    let (http, producer) = (stage.http(), stage.producer("transactions").await?);
    for (body, transaction) in
        [("aborted", "rollback"), ("committed", "commit"), ("no", "open"), ("yes", "open")]
    {
        producer.send(json!({"body": body, "transaction": transaction})).await?;
    }
    assert_eq!(observe::bodies(&http, "transactions").await?, ["committed"]);
    let mut undecided = vec!["no", "yes"];
    while !undecided.is_empty() {
        let asked =
            producer.judge(|half| ["yes", "committed"].contains(&half.body.as_str())).await?;
        undecided.retain(|body| *body != asked.body);
    }
    comes_to_hold(&http, "transactions", &["committed", "yes"]).await
}

async fn push_retries(stage: &Stage) -> Result<()> {
    let http = stage.http();
    put_group(&http, "retries", json!({"max_attempts": 3, "retry_delays_ms": [1500]})).await?;
    let consumer = stage.client("push", "retries", json!({"filter": "Wanted"})).await?;
    catches_up(&http, "retries").await?;
    let message = |body, tag| json!({"body": body, "tag": tag});
    publish(
        &http,
        "retries",
        json!([message("other", "Other"), message("flaky", "Wanted"), message("poison", "Wanted")]),
    )
    .await?;
    let (published, mut seen) = (Instant::now(), Vec::new());
    for _ in 0..5 {
        let Seen { body, attempt, .. } =
            consumer.judge(|it| it.body == "flaky" && it.attempt == 2).await?;
        assert!(
            published.elapsed() >= Duration::from_millis(1400) * (attempt - 1),
            "retried early"
        );
        seen.push(format!("{body} {attempt}"));
    }
    seen.sort();
    assert_eq!(seen, ["flaky 1", "flaky 2", "poison 1", "poison 2", "poison 3"]);
    comes_to_hold(&http, "%DLQ%retries", &["poison"]).await?;
    catches_up(&http, "retries").await?;

    for message in observe::stored(&http, "retries").await? {
        let path =
            format!("/v1/topics/retries/trace?id={}", message["id"].as_str().context("no id")?);
        let it = http.get(&path).await?.ok()?["messages"][0]["groups"][0].take();
        let want = match message["body"].as_str() {
            Some("flaky") => json!(["done", 2, true]),
            Some("poison") => json!(["dead", 3, true]),
            _ => json!(["filtered", 0, true]),
        };
        assert_eq!(json!([it["state"], it["attempts"], it["member"].is_string()]), want, "{it}");
    }
    Ok(())
}

async fn fifo_push(stage: &Stage) -> Result<()> {
    let http = stage.http();
    put_group(&http, "fifo", json!({"fifo": true, "max_attempts": 2, "retry_delays_ms": [100]}))
        .await?;
    let (producer, consumer) =
        (stage.producer("fifo").await?, stage.client("push", "fifo", json!({})).await?);
    catches_up(&http, "fifo").await?;
    for body in ["a1", "b1", "a2", "b2", "a3", "b3"] {
        producer.send(json!({"body": body, "order_key": body[..1]})).await?;
    }
    let mut seen = Vec::new();
    for _ in 0..7 {
        seen.push(consumer.judge(|message| message.body != "a2").await?);
    }
    seen.sort_by(|one, other| one.order_key.cmp(&other.order_key));
    assert_eq!(bodies(&seen), ["a1", "a2", "a2", "a3", "b1", "b2", "b3"]);
    comes_to_hold(&http, "%DLQ%fifo", &["a2"]).await?;
    catches_up(&http, "fifo").await
}

/// The listener outlasts the 10 s lease, and a rival receives all the while.
async fn slow_listener(stage: &Stage) -> Result<()> {
    let (http, consumer) = (stage.http(), stage.client("push", "slow", json!({})).await?);
    catches_up(&http, "slow").await?;
    publish(&http, "slow", json!([{"body": "slow"}])).await?;
    let question = consumer.question().await?;
    let rival = http
        .post("/v1/groups/slow/receive", &json!({"topic": "slow", "wait_ms": 12_000}))
        .await?
        .ok()?;
    assert_eq!(rival["messages"], json!([]));
    consumer.answer(question, true).await?;
    catches_up(&http, "slow").await
}

/// With its envelope, it is more than some clients take in one reply.
async fn largest_body(stage: &Stage) -> Result<()> {
    let (producer, consumer) =
        (stage.producer("large").await?, stage.simple("large", json!({})).await?);
    // Rust's client neither takes more than 4 MiB in all, nor unpacks a body.
    let envelope = if stage.language == Language::Rust { 4 << 10 } else { 0 };
    let body = "x".repeat((4 << 20) - envelope);
    producer.send(json!({"body": body})).await?;
    assert!(consumer.gather(1, LONG_LEASE_MS).await?[0].body == body);
    Ok(())
}

async fn example(stage: &Stage) -> Result<()> {
    let mut example = Command::from(stage.language.program("example", stage.cluster.dir()));
    let output = in_time("the example ends", example.kill_on_drop(true).output()).await??;
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("received hello"), "{output:?}");
    Ok(())
}

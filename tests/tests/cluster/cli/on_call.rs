//! An operator's questions and actions.

use std::time::Duration;

use holdfast_client::{Client, Message};
use holdfast_tests::eventually;

use super::*;

/// The state of the message with this key in each group, by the groups' names.
async fn states(cluster: &Cluster, key: &str) -> Result<Vec<String>> {
    let trace = json(cluster, &format!("message trace t --key {key}")).await?;
    let groups = trace["messages"][0]["groups"].as_array().context("no groups")?;
    groups.iter().map(|it| Ok(format!("{} {}", text(it, "/state")?, it["attempts"]))).collect()
}

async fn lease(cluster: &Cluster, group: &str) -> Result<Value> {
    let words = format!("group receive {group} t --max 1 --lease 1h --member worker-1");
    Ok(json(cluster, &words).await?["messages"][0].take())
}

async fn last_actions(cluster: &Cluster, count: usize) -> Result<Vec<Value>> {
    Ok(column(&json(cluster, &format!("audit --max {count}")).await?["events"], "action"))
}

#[tokio::test]
async fn a_trace_tells_what_each_group_did_on_every_node_and_after_a_restart() -> Result<()> {
    let cluster = Cluster::builder(3).args(["--heartbeat", "400ms"]).start().await?;
    run(&cluster, "topic create t --queues 1").await?.ok()?;
    run(&cluster, "produce t coffee --key 4711 --tag paid").await?.ok()?;
    run(&cluster, "produce t tea --tag new").await?.ok()?;
    run(&cluster, "consume t --group a-pulls --until latest").await?.ok()?;
    assert_eq!(
        run(&cluster, "consume t --group b-filters --tag new --count 1").await?.ok()?,
        "tea\n"
    );
    lease(&cluster, "c-holds").await?;
    run(&cluster, "group create e-gives-up --max-attempts 1").await?.ok()?;
    for group in ["d-retries", "e-gives-up"] {
        let receipt = lease(&cluster, group).await?["receipt"].take();
        let words =
            format!("group nack {group} {} --delay 1h --error no-beans", text(&receipt, "")?);
        run(&cluster, &words).await?.ok()?;
    }
    for (group, to) in [("f-waits", "earliest"), ("g-jumps", "latest")] {
        run(&cluster, &format!("group create {group}")).await?.ok()?;
        run(&cluster, &format!("group seek {group} t --to {to}")).await?.ok()?;
    }
    let want =
        ["done 1", "filtered 0", "in_flight 1", "retrying 1", "dead 1", "waiting 0", "filtered 0"];
    assert_eq!(states(&cluster, "4711").await?, want);

    let trace = json(&cluster, "message trace t --key 4711").await?;
    let (sent, retried) = (&trace["messages"][0], &trace["messages"][0]["groups"][3]);
    assert!(
        text(sent, "/address")?.starts_with("127.0.0.1:")
            && sent["groups"][0]["member"].is_string()
    );
    assert_eq!([&retried["member"], &retried["last_error"]], ["worker-1", "no-beans"]);
    assert_eq!(column(&retried["events"], "event"), ["delivered", "failed"]);
    assert!(text(retried, "/next_retry_at")? > text(retried, "/since")?);
    let shown = run(&cluster, "message trace t --key 4711").await?.ok()?;
    assert!(["no-beans", "skipped", "filter: new"].iter().all(|it| shown.contains(it)), "{shown}");
    run(&cluster, "message trace t --key 4712").await?.assert_fails(1, "no such message");

    cluster.kill_all();
    cluster.start_all().await?;
    cluster.ready().await?;
    for node in cluster.nodes() {
        assert_eq!(node.http().get("/v1/topics/t/trace?key=4711").await?.ok()?, trace);
    }
    Ok(())
}

#[tokio::test]
async fn a_stuck_key_shows_as_lag_and_a_skip_frees_it() -> Result<()> {
    let cluster = start().await?;
    run(&cluster, "group create g --fifo --retry-delays 1h").await?.ok()?;
    pipe(&cluster, "produce t --order-key k", lines(0..6)).await?.ok()?;
    let first = lease(&cluster, "g").await?;
    run(&cluster, &format!("group nack g {} --error boom", text(&first, "/receipt")?))
        .await?
        .ok()?;
    run(&cluster, "group receive g t --wait 0").await?.ok()?;

    let info = json(&cluster, "group info g").await?;
    let oldest = &info["topics"][0]["oldest"];
    assert_eq!([&info["lag"], &info["topics"][0]["queues"][0]["lag"], &oldest["behind"]], [5; 3]);
    assert_eq!(
        [&oldest["id"], &oldest["state"], &oldest["member"]],
        [&first["id"], &json!("retrying"), &json!("worker-1")]
    );
    assert!(run(&cluster, "group info g").await?.ok()?.contains("next retry"));
    let lease_row = json(&cluster, "group leases g").await?["leases"][0].take();
    assert_eq!(
        [&lease_row["next_retry_at"], &lease_row["last_error"]],
        [&oldest["next_retry_at"], &json!("boom")]
    );
    eventually("an alert could fire", || async {
        ensure!(cluster.node(1).metric(r#"holdfast_group_lag_seconds{group="g"}"#).await? >= 1.0);
        Ok(())
    })
    .await?;

    let skip = format!("group skip g t --id {}", text(&first, "/id")?);
    run(&cluster, &skip).await?.assert_fails(1, "(retrying, 1 attempt)");
    run(&cluster, &format!("{skip} --dead-letter --dry-run")).await?.ok()?;
    assert_eq!(json(&cluster, "group info g").await?["dead_letters"], 0);
    run(&cluster, &format!("{skip} --dead-letter --force")).await?.ok()?;
    run(&cluster, &format!("{skip} --force"))
        .await?
        .assert_fails(1, "dead letter of group g already");
    run(&cluster, "group skip g t --queue 0 --offset 1 --force").await?.ok()?;
    assert_eq!(lease(&cluster, "g").await?["body"], "2");
    assert_eq!(last_actions(&cluster, 3).await?, ["group.skip", "group.skip", "group.create"]);
    Ok(())
}

#[tokio::test]
async fn a_paused_group_waits_without_an_error_and_wakes_when_resumed() -> Result<()> {
    let cluster = start().await?;
    run(&cluster, "group pause pulls").await?.assert_fails(1, "no group");
    for words in ["create pulls", "create leases", "pause pulls", "pause leases"] {
        run(&cluster, &format!("group {words}")).await?.ok()?;
    }
    run(&cluster, "produce t one").await?.ok()?;
    assert_eq!(json(&cluster, "group receive leases t --wait 0").await?["messages"], json!([]));
    let resume = async {
        // The push consumer also waits for retries.
        cluster.node(1).holds(3).await?;
        assert_eq!(json(&cluster, "group info pulls").await?["lag"], 1);
        run(&cluster, "group resume pulls").await?.ok()?;
        run(&cluster, "group resume leases").await?.ok()
    };
    let (pulled, leased, _) = tokio::try_join!(
        run(&cluster, "consume t --group pulls --count 1"),
        json(&cluster, "group receive leases t --wait 60s"),
        resume
    )?;
    assert_eq!(
        (pulled.stdout.as_str(), pulled.stderr.as_str()),
        ("one\n", "the group pulls is paused: this waits until it is resumed\n")
    );
    assert_eq!(leased["messages"][0]["attempt"], 1);
    assert_eq!(cluster.node(1).metric("holdfast_sweep_woken_pulls_total").await?, 0.0);
    assert_eq!(last_actions(&cluster, 3).await?, ["group.resume", "group.resume", "group.pause"]);
    Ok(())
}

#[tokio::test]
async fn chosen_dead_letters_are_replayed_or_dropped_and_the_rest_stay() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t", lines(0..20)).await?.ok()?;
    for offset in 10..17 {
        let retry =
            json!({"topic": "t", "queue": 0, "offset": offset, "attempts": 17, "error": "boom"});
        cluster.node(1).http().post("/v1/groups/g/retry", &retry).await?.ok()?;
    }
    let letters = async || anyhow::Ok(json(&cluster, "group dlq list g").await?["messages"].take());
    let third = letters().await?[2].take();
    let fields =
        ["topic", "offset", "origin_offset", "attempts", "last_error"].map(|it| third[it].clone());
    assert_eq!(json!(fields), json!(["t", 2, 12, 17, "boom"]));

    assert_eq!(json(&cluster, "group dlq replay g --offsets 3,1 --dry-run").await?["replayed"], 2);
    assert_eq!(
        json(&cluster, "group dlq replay g --offsets 3,1").await?,
        json!({"replayed": 2, "remaining": 5})
    );
    run(&cluster, "group dlq drop g --offsets 4,3 --force")
        .await?
        .assert_fails(1, "no dead letter at offset 3");
    run(&cluster, "group dlq drop g --offsets 5").await?.assert_fails(1, "drop 1 dead letter");
    run(&cluster, "group dlq drop g --offsets 5 --force").await?.ok()?;
    assert_eq!(column(&letters().await?, "body"), ["10", "12", "14", "16"]);
    assert_eq!(column(&json(&cluster, "group leases g t").await?["leases"], "body"), ["11", "13"]);
    assert_eq!(json(&cluster, "group dlq drop g --count 3 --force").await?["dropped"], 3);
    assert_eq!(column(&letters().await?, "body"), ["16"]);
    let replayed = json(&cluster, "audit --action group.replay").await?;
    assert!(replayed.to_string().contains("1, 3"), "{replayed}");
    Ok(())
}

#[tokio::test]
async fn a_purge_says_what_it_takes_and_pending_messages_are_listed() -> Result<()> {
    let cluster = start().await?;
    pipe(&cluster, "produce t", lines(0..3)).await?.ok()?;
    lease(&cluster, "g").await?;
    pipe(&cluster, "produce t --key late", lines(3..5)).await?.ok()?;
    let late = json(&cluster, "message find t --key late").await?["messages"][0].take();
    pipe(&cluster, "produce other --delay 1h", lines(0..3)).await?.ok()?;
    for (body, delay) in [("second", "2h"), ("first", "1h")] {
        run(&cluster, &format!("produce t {body} --delay {delay} --key {body}")).await?.ok()?;
    }
    let half = json(&cluster, "produce t half --transactional").await?;

    let page = json(&cluster, "message delayed t --max 1").await?;
    let rest =
        json(&cluster, &format!("message delayed t --after {}", text(&page, "/next")?)).await?;
    assert_eq!([&page, &rest].map(|it| column(&it["messages"], "body")), [["first"], ["second"]]);
    let id = text(&rest, "/messages/0/id")?;
    assert_eq!(json(&cluster, &format!("message delayed t --id {id}")).await?, rest);
    let traced = json(&cluster, "message trace t --key second").await?["messages"][0].take();
    assert_eq!(
        [&traced["offset"], &traced["due_at"]],
        [&Value::Null, &rest["messages"][0]["due_at"]]
    );
    assert_eq!(json(&cluster, "usage").await?["topics"][0]["pending_bytes"], 26);

    let before = format!("topic purge t --before {}", text(&late, "/stored_at")?);
    run(&cluster, &before).await?.assert_fails(1, "3 messages of the topic t (3 unfinished by g)");
    let foreseen = json(&cluster, &format!("{before} --dry-run")).await?;
    assert_eq!(json(&cluster, &format!("{before} --force")).await?, foreseen);
    assert_eq!(run(&cluster, "consume t --until latest").await?.ok()?, lines(3..5));
    let misplaced =
        cluster.node(1).http().post("/v1/topics/t/purge?dry_run=true", &json!({})).await?;
    assert_eq!(misplaced.status, 400);
    let all = json(&cluster, "topic purge t --force").await?;
    assert_eq!(all, json!({"messages": 2, "delayed": 2, "unacked": 0, "unfinished": {"g": 2}}));
    assert_eq!(json(&cluster, "message delayed t").await?["messages"], json!([]));
    assert_eq!(
        json(&cluster, "message half t").await?["messages"][0]["transaction_id"],
        half["transaction_id"]
    );
    assert_eq!(json(&cluster, "topic info other").await?["pending"]["delayed"], 3);
    assert_eq!(last_actions(&cluster, 2).await?, ["topic.purge"; 2]);
    Ok(())
}

#[tokio::test]
async fn consume_stops_at_the_end_or_at_a_time_that_is_past_or_to_come() -> Result<()> {
    let cluster = start().await?;
    assert_eq!(run(&cluster, "consume t --group g --until latest").await?.ok()?, "");
    pipe(&cluster, "produce t", lines(0..3)).await?.ok()?;
    pipe(&cluster, "produce t --key late", lines(3..5)).await?.ok()?;
    let late = json(&cluster, "message find t --key late").await?;
    let until = format!("consume t --until {}", text(&late, "/messages/0/stored_at")?);
    for (words, want) in [
        (until.clone(), 0..3),
        (format!("{until} --group g"), 0..3),
        ("consume t --until latest --tag none".into(), 0..0),
        ("consume t --until latest --group g".into(), 3..5),
    ] {
        assert_eq!(run(&cluster, &words).await?.ok()?, lines(want), "{words}");
    }

    run(&cluster, "group create f --fifo").await?.ok()?;
    run(&cluster, "group receive f t --max 1 --lease 1h").await?.ok()?;
    run(&cluster, "consume t --group f --until latest").await?.assert_fails(1, "would overtake");

    // Each is stored at its time or later, so one is sure to be beyond the end.
    let soon = jiff::Timestamp::now().checked_add(Duration::from_secs(2))?;
    let beyond = json!({"body": "beyond", "deliver_at": soon.to_string()});
    pipe(&cluster, "produce t --format jsonl", beyond.to_string()).await?.ok()?;
    let until = format!("consume t --until {soon:.3}");
    assert_eq!(run(&cluster, &until).await?.ok()?, lines(0..5));
    Ok(())
}

#[tokio::test]
async fn the_flooder_is_first_among_the_clients_of_all_nodes_and_can_be_cut_off() -> Result<()> {
    let cluster = Cluster::builder(3).args(["--heartbeat", "400ms"]).start().await?;
    let asked = cluster.node(1).http();
    let flooder = Client::connect([cluster.node(2).address()]).await?;
    flooder.producer("flood").send_all(vec![Message::new("x"); 5000]).await?;
    let list = asked.get("/v1/clients").await?.ok()?;
    let first = &list["clients"][0];
    assert_eq!(
        [&first["node"], &first["protocol"], &first["topics"]],
        [&json!(2), &json!("native"), &json!(["flood"])]
    );
    assert!(text(first, "/version")?.starts_with("holdfast-client/"));
    assert!(first["messages_sent_per_second"].as_f64() > first["requests_per_second"].as_f64());

    let mut reader = holdfast_tests::Raw::connect(cluster.node(3)).await?;
    reader.call(105, json!({"topic": "flood"}), "").await?;
    let list = json(&cluster, "client list").await?;
    let clients = list["clients"].as_array().context("no clients")?;
    let classic = clients.iter().find(|it| it["protocol"] == "classic").context("not listed")?;
    let path = format!("/v1/clients/{}", text(classic, "/id")?);
    asked.delete(&path).await?.ok()?;
    eventually("the connection is gone", || async {
        ensure!(asked.delete(&path).await?.status == 404);
        Ok(())
    })
    .await?;
    assert!(reader.call(105, json!({"topic": "flood"}), "").await.is_err());
    assert_eq!(last_actions(&cluster, 1).await?, ["client.disconnect"]);

    cluster.node(3).kill();
    assert_eq!(asked.get("/v1/clients").await?.ok()?["silent_nodes"], json!([3]));
    Ok(())
}

#[tokio::test]
async fn a_key_is_paged_both_ways() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    pipe(&cluster, "produce t --key k", lines(0..5)).await?.ok()?;
    let page = async |flags: String| {
        json(&cluster, &format!("message find t --key k --max 2 {flags}")).await
    };
    let first = page("--newest".into()).await?;
    let second = page(format!("--newest --after {}", text(&first, "/next")?)).await?;
    let last = page(format!("--newest --after {}", text(&second, "/next")?)).await?;
    let back = page(format!("--after {}", text(&last, "/previous")?)).await?;
    let bodies = [&first, &second, &last, &back].map(|it| column(&it["messages"], "body"));
    assert_eq!(json!(bodies), json!([["4", "3"], ["2", "1"], ["0"], ["1", "2"]]));
    assert_eq!([&first["previous"], &last["next"]], [&Value::Null; 2]);
    Ok(())
}

//! What retention waits for, through stops, backups and wrong clocks.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_tests::{eventually, faketime_library, say_skipped};
use serde_json::{Value, json};

use super::*;

const DAY: u64 = 86_400;

/// Has the node's next start see this time: an offset in seconds, and perhaps a speed.
fn set_clock(node: &Node, library: &Path, time: &str) {
    let words =
        ["env".into(), format!("LD_PRELOAD={}", library.display()), format!("FAKETIME={time}")];
    node.reconfigure(|spec| {
        spec.prefix = words.into_iter().chain(["NO_FAKE_STAT=1".into()]).map(Into::into).collect()
    });
}

fn library(test: &str) -> Option<PathBuf> {
    faketime_library().inspect_err(|error| say_skipped(test, &format!("it {error}"))).ok()
}

async fn send(node: &Node, topic: &str, count: usize) -> Result<Value> {
    let messages = json!({"messages": vec![json!({"body": "m"}); count]});
    node.http().post(&format!("/v1/topics/{topic}/messages"), &messages).await?.ok()
}

async fn get(node: &Node, path: &str) -> Result<Value> {
    node.http().get(path).await?.ok()
}

async fn commit(node: &Node, group: &str, topic: &str, offset: u64) -> Result<Value> {
    node.http()
        .put(&format!("/v1/groups/{group}/offsets/{topic}/0"), &json!({"offset": offset}))
        .await?
        .ok()
}

async fn oldest_kept(node: &Node, topic: &str) -> Result<Value> {
    Ok(get(node, &format!("/v1/topics/{topic}")).await?["queues"][0]["min_offset"].clone())
}

async fn is_trimmed_to(node: &Node, topic: &str, offset: u64) -> Result<()> {
    eventually("retention has run", async || {
        ensure!(oldest_kept(node, topic).await? == offset);
        Ok(())
    })
    .await
}

/// Returns once retention has been at work since the call, in the probe's shard.
async fn retention_runs(node: &Node, probe: &str) -> Result<()> {
    node.http().put(&format!("/v1/topics/{probe}"), &json!({"retention_ms": 1})).await?.ok()?;
    send(node, probe, 1).await?;
    is_trimmed_to(node, probe, 1).await
}

#[tokio::test]
async fn neither_a_long_stop_nor_an_old_backup_erases_anything() -> Result<()> {
    let Some(library) = library("retention over a long stop") else { return Ok(()) };
    let cluster = cluster_of(1).shards(1).start().await?;
    let node = cluster.node(1);
    node.http()
        .put("/v1/topics/short", &json!({"queues": 1, "retention_ms": 3_600_000}))
        .await?
        .ok()?;
    node.http().put("/v1/topics/plain", &json!({"queues": 1})).await?.ok()?;
    for topic in ["short", "plain"] {
        send(node, topic, 490).await?;
    }
    let late = json!({"messages": [{"body": "m", "delay_ms": DAY * 1000}]});
    node.http().post("/v1/topics/plain/messages", &late).await?.ok()?;
    let file = cluster.dir().join("backup").display().to_string();
    cli(&cluster, &["backup", &file]).await?;

    for restores in [false, true] {
        node.kill();
        if restores {
            node.wipe()?;
            cli(&cluster, &["restore", &file, "--data-dir", &data_dir(node)]).await?;
        }
        set_clock(node, &library, &format!("+{}", 4 * DAY));
        cluster.start_all().await?;
        retention_runs(node, "probe").await?;
        assert_eq!([oldest_kept(node, "short").await?, oldest_kept(node, "plain").await?], [0, 0]);
        // A delay keeps wall time.
        assert_eq!(
            get(node, "/v1/topics/plain/queues/0/messages?offset=490").await?["next_offset"],
            491
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_slow_group_holds_its_topic_back_and_pays_for_it_when_the_disk_is_short() -> Result<()> {
    let Some(library) = library("retention that a group holds back") else { return Ok(()) };
    let cluster = cluster_of(1).start().await?;
    let node = cluster.node(1);
    for (topic, group) in [("held", "slow"), ("abandoned", "forgotten")] {
        node.http().put(&format!("/v1/topics/{topic}"), &json!({"queues": 1})).await?.ok()?;
        send(node, topic, 10).await?;
        commit(node, group, topic, 4).await?;
    }

    // Three days pass in some seconds, for every clock of the node.
    node.kill();
    let usual = node.spec();
    set_clock(node, &library, "+0 x40000");
    node.reconfigure(|spec| spec.args.extend(["--heartbeat".into(), "60s".into()]));
    node.start()?;
    holdfast_tests::eventually_within(
        Duration::from_secs(120),
        "three days have passed",
        async || {
            ensure!(
                oldest_kept(node, "held").await? == 4 && oldest_kept(node, "abandoned").await? == 4
            );
            Ok(())
        },
    )
    .await?;
    node.kill();
    node.reconfigure(|spec| *spec = usual);
    cluster.start_all().await?;
    eventually("health names the group", async || {
        let health = cli(&cluster, &["cluster", "health"]).await?;
        ensure!(health.contains("group slow holds back topic held"), "{health}");
        Ok(())
    })
    .await?;
    assert_eq!(node.http().metric("holdfast_group_topics_held_back{group=\"slow\"}").await?, 1.0);
    send(node, "held", 1).await?;

    commit(node, "slow", "held", 4).await?;
    let reserve = node.http().metric("holdfast_disk_free_bytes").await? * 0.7;
    node.kill();
    node.reconfigure(|spec| {
        spec.args.extend(["--disk-reserve".into(), format!("{reserve:.0}").into()])
    });
    cluster.start_all().await?;
    is_trimmed_to(node, "abandoned", 10).await?;
    assert_eq!(get(node, "/v1/groups/forgotten").await?["missed"], 6);
    node.logs("retention deleted messages that a group had not read").await?;
    let refusal = send(node, "held", 1).await.expect_err("the topic is held back").to_string();
    assert!(refusal.contains("disk_full") && refusal.contains("group slow"), "{refusal}");
    assert_refused(&cluster, &["cluster", "health"], "not healthy").await;
    send(node, "abandoned", 1).await?;

    commit(node, "slow", "held", 11).await?;
    eventually("the topic takes sends again", async || send(node, "held", 1).await).await?;
    assert_eq!(get(node, "/v1/groups/slow").await?["missed"], 0);
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_outlives_its_neighbours_and_does_not_keep_them() -> Result<()> {
    const BATCHES: u64 = 12;
    let cluster = cluster_of(1).start().await?;
    let (node, client) = (cluster.node(1), client(cluster.servers())?);
    client.create_topic("jobs", 1).await?;
    for batch in 0..BATCHES {
        let messages = json!({"messages": vec![json!({"body": format!("{batch:>20000}")}); 100]});
        node.http().post("/v1/topics/jobs/messages", &messages).await?.ok()?;
        let failed =
            json!({"topic": "jobs", "queue": 0, "offset": batch * 100 + 7, "attempts": 99});
        node.http().post("/v1/groups/g/retry", &failed).await?.ok()?;
    }
    let before = get(node, "/v1/groups/g/dead-letters?offset=3&max=1").await?;
    node.http().put("/v1/topics/jobs", &json!({"retention_ms": 1})).await?.ok()?;
    eventually("the neighbours' space is free", async || {
        let mut kept = files(&node.spec().data_dir);
        kept.retain(|(path, _)| path.extension().is_some_and(|it| it == "sst" || it == "bodies"));
        let bytes: u64 = kept.iter().map(|(_, bytes)| bytes).sum();
        ensure!(bytes < 4 << 20, "{bytes} bytes");
        Ok(())
    })
    .await?;

    assert!(get(node, "/v1/groups/g/dead-letters?offset=3&max=1").await? == before);
    let id = before["messages"][0]["id"].as_str().expect("it has an id");
    let found = get(node, &format!("/v1/topics/%25DLQ%25g/messages?id={id}")).await?;
    assert_eq!(found["messages"][0]["offset"], 3);
    // Neither reply has to bring them all.
    let mut offsets = Vec::new();
    while (offsets.len() as u64) < BATCHES {
        client.replay_dead_letters("g", 99).await?;
        let replayed = client.receive("g", "jobs").await?;
        ensure!(!replayed.is_empty(), "only {offsets:?} came back");
        offsets.extend(replayed.iter().map(|lease| lease.message.offset));
    }
    assert_eq!(offsets, (0..BATCHES).map(|batch| batch * 100 + 7).collect::<Vec<_>>());
    Ok(())
}

//! The metrics, and the alert rules, dashboard and manual that name them.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Result, ensure};
use holdfast_tests::{Cluster, eventually, repository};
use serde_json::{Value, json};

use crate::{SECRET, basic, create_user, lifecycle::run, send, three_nodes};

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.strip_prefix("holdfast_").is_some_and(|rest| !rest.is_empty()))
        .collect()
}

#[tokio::test]
async fn metrics_count_what_happened_and_are_all_that_is_referred_to() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (node, http) = (cluster.node(1), cluster.node(1).http());
    http.put("/v1/topics/orders", &json!({"queues": 1})).await?.ok()?;
    let pull = |offset: u32, wait_ms: u32| {
        let (http, path) = (
            node.http(),
            format!("/v1/topics/orders/queues/0/messages?offset={offset}&wait_ms={wait_ms}"),
        );
        tokio::spawn(async move { http.get(&path).await?.ok() })
    };
    let (woken, cancelled) = (pull(0, 60_000), pull(0, 60_000));
    node.holds(2).await?;
    cancelled.abort();
    node.holds(1).await?;
    send(&http, json!({"body": "12345"})).await?;
    woken.await??;
    eventually("a hold expires", || async {
        pull(1, 50).await??;
        ensure!(http.metric("holdfast_hold_expiries_total").await? > 0.0);
        Ok(())
    })
    .await?;
    let retry = json!({"topic": "orders", "queue": 0, "offset": 0, "attempts": 17});
    http.post("/v1/groups/billing/retry", &retry).await?.ok()?;
    http.get("/v1/topics/missing").await?;

    for (series, want) in [
        ("stored_messages_total", 2.0),
        ("delivered_messages_total", 1.0),
        ("send_seconds_count", 1.0),
        ("commit_to_wake_seconds_count", 1.0),
        ("hold_wakeups_total", 1.0),
        ("hold_cancellations_total", 1.0),
        ("dead_letters_total", 1.0),
        (r#"group_lag{group="billing"}"#, 1.0),
        (r#"group_paused{group="billing"}"#, 0.0),
        (r#"topic_stored_bytes{topic="orders"}"#, 5.0),
        (r#"group_dead_letters{group="billing"}"#, 1.0),
        (r#"raft_role{role="leader"}"#, 1.0),
        (r#"raft_role{role="follower"}"#, 0.0),
        (r#"failed_requests_total{code="topic_not_found"}"#, 1.0),
    ] {
        assert_eq!(http.metric(&format!("holdfast_{series}")).await?, want, "{series}");
    }
    for series in
        ["fsync_seconds_sum", "delivered_bytes_total", "store_memtable_bytes", "connections"]
    {
        assert!(http.metric(&format!("holdfast_{series}")).await? > 0.0, "{series}");
    }

    // Only a cluster with a mirror, or with a user, has series for them.
    let source = Cluster::start(1).await?;
    source.node(1).http().put("/v1/topics/copied", &json!({})).await?.ok()?;
    let from = format!("holdfast://{}", source.servers()[0]);
    ensure!(cluster.cli(&["mirror", "--from", &from, "--once"]).output().await?.status.success());
    create_user(&http, "root", "*").await?;
    let scrape = http.header("authorization", &basic("root", SECRET)).get("/metrics").await?.text();
    let read = |file: &str| fs::read_to_string(repository().join(file));
    for file in ["monitoring/alerts.yml", "monitoring/dashboard.json", "docs/monitoring.md"] {
        let text = read(file)?;
        let unknown = &names_in(&text) - &names_in(&scrape);
        assert!(unknown.is_empty(), "{file} names {unknown:?}");
    }
    let manual = read("docs/monitoring.md")?;
    let served = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(
        served.filter(|name| !manual.contains(name)).collect::<Vec<_>>(),
        [""; 0],
        "not in docs/monitoring.md"
    );
    Ok(())
}

#[tokio::test]
async fn a_member_that_keeps_up_shows_no_lag_however_old_its_report() -> Result<()> {
    let cluster = three_nodes().start().await?;
    let (leader, follower) = (cluster.leader().await?, cluster.followers().await?[0]);
    let lag = format!(r#"holdfast_raft_replica_lag_entries{{node="{}"}}"#, follower.id());
    let http = leader.http();
    let has_caught_up = || async {
        ensure!(http.metric(&lag).await? == 0.0);
        Ok(())
    };
    eventually("the follower has caught up", has_caught_up).await?;
    for _ in 0..40 {
        // A follower answers a send only once it has applied it.
        send(&follower.http(), json!({"body": ""})).await?;
        let shown = http.metric(&lag).await.unwrap_or_default();
        assert!(shown <= 10.0, "it is shown {shown} entries behind");
    }
    Ok(())
}

#[tokio::test]
async fn promtool_accepts_the_alerts_and_the_dashboards_queries() -> Result<()> {
    let (folder, dir) = (repository().join("monitoring"), tempfile::tempdir()?);
    let dashboard: Value = serde_json::from_slice(&fs::read(folder.join("dashboard.json"))?)?;
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let queries = each(&dashboard["panels"]).into_iter().flat_map(|panel| each(&panel["targets"]));
    let rules: Vec<_> = (0..)
        .zip(queries)
        .map(|(n, query)| {
            let expression =
                query["expr"].as_str().unwrap_or_default().replace("$__rate_interval", "1m");
            json!({"record": format!("query_{n}"), "expr": expression})
        })
        .collect();
    assert!(!rules.is_empty());
    let queries = dir.path().join("queries.yml");
    fs::write(&queries, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())?;

    for (verb, file) in [
        ("check", queries),
        ("check", folder.join("alerts.yml")),
        ("test", folder.join("alerts.test.yml")),
    ] {
        let mut promtool = Command::new(repository().join("scripts/promtool"));
        promtool.args([verb, "rules"]).arg(&file);
        let (status, printed) = run(promtool).await?;
        assert_eq!(status, Some(0), "{printed}");
    }
    Ok(())
}

#[tokio::test]
async fn beyond_a_hundred_topics_the_smallest_share_a_series() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let http = cluster.node(1).http();
    let send = async |size: usize| {
        let messages = json!({"messages": [{"body": "x".repeat(size)}]});
        http.post(&format!("/v1/topics/t{size}/messages"), &messages).await?.ok()
    };
    futures::future::try_join_all((1..=103).map(send)).await?;
    let scrape = http.get("/metrics").await?.text();
    assert_eq!(scrape.matches("holdfast_topic_stored_bytes{").count(), 101);
    assert_eq!(http.metric(r#"holdfast_topic_stored_bytes{topic="(others)"}"#).await?, 6.0);
    Ok(())
}

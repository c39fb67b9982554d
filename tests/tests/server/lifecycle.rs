//! How a node reads its settings, starts and stops.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holdfast_tests::{Cluster, Port, eventually, holdfast, in_time};
use serde_json::{Value, json};

use crate::{send, three_nodes};

/// The exit status, and all that was printed.
pub(crate) async fn run(command: Command) -> Result<(Option<i32>, String)> {
    let output = in_time(
        "holdfast exits",
        tokio::process::Command::from(command).kill_on_drop(true).output(),
    )
    .await??;
    Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

fn check(flags: &str) -> Result<Command> {
    let mut command = holdfast()?;
    command.args(["serve", "--check"]).args(flags.split(' '));
    Ok(command)
}

#[tokio::test]
async fn a_flag_beats_a_variable_and_a_variable_beats_the_file() -> Result<()> {
    let dir = tempfile::tempdir()?;
    fs::write(
        dir.path().join("node.toml"),
        "id = 2\nheartbeat = '2s'\nlong-polling = false\nlisten = ['file:1', 'file:2']",
    )?;
    let mut command = check("--id 4 --listen flag:1")?;
    command.current_dir(&dir).envs([
        ("HOLDFAST_CONFIG", "node.toml"),
        ("HOLDFAST_ID", "3"),
        ("HOLDFAST_HEARTBEAT", "3s"),
    ]);
    let (status, printed) = run(command).await?;
    assert_eq!(status, Some(0), "{printed}");
    for line in [
        "id: 4",
        r#"listen: ["flag:1"]"#,
        "heartbeat: 3s",
        "long-polling: false",
        "auto-create-topics: true",
    ] {
        assert!(printed.lines().any(|printed| printed == line), "{line} is not in {printed}");
    }
    assert!(!dir.path().join("holdfast-data").exists());
    Ok(())
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() -> Result<()> {
    let crowd =
        format!("--peers {}", Vec::from_iter((0..129).map(|id| format!("{id}=n{id}:1"))).join(","));
    for (flags, status, cause) in [
        ("--config missing.toml", 2, "cannot read config file"),
        ("--peers 2=a:1,3=b:1", 2, "must include this node"),
        ("--peers 1=a:1,1=b:1", 2, "lists node 1 twice"),
        ("--peers 1=a:1,2=a:1", 2, "both node 1 and node 2"),
        (&crowd, 2, "at most 128 nodes"),
        ("--peers a:1", 2, "id=host:port"),
        ("--listen a:1,b:1 --advertise c:1", 2, "one for each"),
        ("--advertise 0.0.0.0:1", 2, "no client can dial"),
        ("--advertise [::]:1", 2, "no client can dial"),
        ("--heartbeat 0ms", 2, "heartbeat"),
        ("--require-tls", 2, "needs --tls-cert"),
        ("--tls-cert a.pem", 2, "go together"),
        ("--tls-cert missing.pem --tls-key missing.key", 1, "missing.pem"),
        ("--peers 1=127.0.0.1:1 --peer-listen 0.0.0.0:1", 1, "beyond loopback"),
        (
            "--peers 1=127.0.0.1:1 --peer-listen 0.0.0.0:1 --insecure-peers",
            0,
            "takes calls from anyone",
        ),
        ("--cluster-key-file /dev/null", 1, "needs 32"),
    ] {
        let (code, printed) = run(check(flags)?).await?;
        assert!(code == Some(status) && printed.contains(cause), "{flags}: {code:?}, {printed}");
    }
    Ok(())
}

#[tokio::test]
async fn a_start_that_cannot_work_names_the_cause() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (node, spare) = (cluster.node(1), Port::reserve()?);
    let refusal = async |id: &str, listen: std::net::SocketAddr| {
        let mut command = holdfast()?;
        command
            .args(["serve", "--id", id, "--listen", &listen.to_string(), "--data-dir"])
            .arg(node.spec().data_dir);
        let (status, printed) = run(command).await?;
        ensure!(status == Some(1), "{status:?}: {printed}");
        Ok(printed)
    };
    assert!(
        refusal("1", node.address())
            .await?
            .contains(&format!("cannot listen on {}", node.address()))
    );
    assert!(refusal("1", spare.address()).await?.contains("locked by another"));
    assert!(node.stop().await?.success());
    assert!(refusal("2", spare.address()).await?.contains("belongs to node 1"));

    let identity = node.spec().data_dir.join("shard-0/identity");
    fs::write(&identity, "scribble")?;
    assert!(refusal("1", spare.address()).await?.contains("no peers to refill it"));
    assert_eq!(fs::read(identity)?, b"scribble");
    Ok(())
}

#[tokio::test]
async fn a_stopping_leader_finishes_what_it_took_and_releases_its_holds() -> Result<()> {
    let cluster = three_nodes().args(["--log-format", "json"]).start().await?;
    let (leader, follower) = (cluster.leader().await?, cluster.followers().await?[0]);
    send(&leader.http(), json!({"body": "first", "queue": 0})).await?;
    let http = leader.http();
    let held =
        tokio::spawn(
            async move { http.get("/v1/topics/orders/queues/1/messages?wait_ms=60000").await },
        );
    leader.holds(1).await?;

    let max_offset = async || {
        anyhow::Ok(
            follower.http().get("/v1/topics/orders").await?.ok()?["queues"][0]["max_offset"].take(),
        )
    };
    let senders = [leader, follower].repeat(4).into_iter().map(async |node| {
        let (http, mut acked) = (node.http(), 0);
        while leader.is_running() {
            match http.post("/v1/topics/orders/messages?raw=true&queue=0", &Value::Null).await {
                // It came too late, and was not stored.
                Ok(reply) if reply.status == 503 && node.id() == leader.id() => break,
                Ok(reply) => acked += reply.ok().map(|_| 1)?,
                // It has closed its port, and takes no more.
                Err(_) if node.id() == leader.id() => break,
                Err(error) => return Err(error),
            }
        }
        Ok(acked)
    });
    let stop = async {
        eventually("sends flow", || async {
            ensure!(max_offset().await?.as_u64() > Some(50));
            Ok(())
        })
        .await?;
        leader.stop().await
    };
    let (acked, status) = tokio::try_join!(try_join_all(senders), stop)?;
    assert!(status.success());
    assert_eq!(max_offset().await?, 1 + acked.iter().sum::<u64>());
    assert_eq!(held.await??.error_code().as_deref(), Some("unavailable"));

    let lines: Vec<Value> =
        leader.log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    for (message, times) in
        [("ready", 1..=1), ("leader changed", 1..=usize::MAX), ("stopped", 1..=1)]
    {
        assert!(
            times.contains(&lines.iter().filter(|line| line["message"] == message).count()),
            "{message}"
        );
    }
    Ok(())
}

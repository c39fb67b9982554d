//! Disk space comes back, and a lack of it stops only sends.

use std::{fs, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use holdfast_client::Message;
use holdfast_tests::{Cluster, Node, eventually, say_skipped};
use serde_json::json;

use super::*;

async fn shrinks_below(cluster: &Cluster, limit: u64) -> Result<()> {
    for node in cluster.nodes() {
        eventually(&format!("node {} uses under {limit} bytes", node.id()), || async {
            // The write-ahead log has a bound of its own, whatever is retained.
            let mut kept = files(&node.spec().data_dir);
            kept.retain(|(path, _)| path.extension().is_none_or(|it| it != "log"));
            let used: u64 = kept.iter().map(|(_, size)| size).sum();
            ensure!(used < limit, "it uses {used}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn space_comes_back_from_between_the_messages_that_stay() -> Result<()> {
    let cluster = cluster_of(3).start().await?;
    let (client, http) = (client(cluster.servers())?, cluster.node(1).http());
    client.create_topic("expiring", 1).await?;
    let delayed =
        Message::new("outlives its topic's retention").id("timer").delay(Duration::from_hours(1));
    let delayed = client.producer("expiring").send(delayed).await?;
    for _ in 0..40 {
        send_numbers(&client, 1, 1000).await?;
        for topic in ["expiring", "expiring", "deleted"] {
            client.producer(topic).send(Message::new(vec![0; 300 << 10])).await?;
        }
    }

    http.put("/v1/topics/expiring", &json!({"retention_ms": 1000})).await?.ok()?;
    shrinks_below(&cluster, 25 * MIB).await?;
    client.delete_topic("deleted").await?;
    shrinks_below(&cluster, MIB).await?;

    cluster.kill_all();
    cluster.start_all().await?;
    assert_numbers(cluster.nodes(), 40).await?;
    for node in cluster.nodes() {
        let pulled =
            node.http().get("/v1/topics/expiring/queues/0/messages?offset=0").await?.ok()?;
        assert_eq!(
            (&pulled["status"], &pulled["next_offset"]),
            (&json!("offset_moved"), &json!(80))
        );
    }
    assert_eq!(
        client.recall("expiring", delayed.recall_handle().context("no recall handle")?).await?,
        "timer"
    );
    Ok(())
}

/// Runs its arguments with a small file system on `$0`, which goes away with the process.
const ON_SMALL_DISK: &str =
    r#"mkdir -p "$0" && mount -t tmpfs -o size=160m tmpfs "$0" && exec "$@""#;
const UNSHARE: [&str; 6] = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_SMALL_DISK];

/// Takes up space on a node's disk until `free` bytes are left.
fn leave_free(node: &Node, free: u64) -> Result<()> {
    let dir = format!("/proc/{}/root{}", node.pid().context("it is not running")?, data_dir(node));
    let ballast = fs::File::options().create(true).append(true).open(format!("{dir}/.ballast"))?;
    let (size, disk) = (ballast.metadata()?.len(), rustix::fs::statvfs(&dir)?);
    match (size + disk.f_bavail * disk.f_frsize).saturating_sub(free) {
        wanted if wanted <= size => ballast.set_len(wanted)?,
        wanted => rustix::fs::fallocate(&ballast, rustix::fs::FallocateFlags::empty(), 0, wanted)?,
    }
    Ok(())
}

async fn answers(node: &Node, path: &str, status: u16) -> Result<()> {
    eventually(&format!("node {} answers {path} with {status}", node.id()), || async {
        let reply = match path {
            "/readyz" => node.http().get(path).await?,
            _ => node.http().post(path, &json!({"messages": [{"body": "probe"}]})).await?,
        };
        ensure!(reply.status == status, "status {}: {}", reply.status, reply.text());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn one_full_disk_stops_nothing_and_two_stop_only_sends() -> Result<()> {
    let probe = tempfile::tempdir()?;
    let mounted =
        Command::new(UNSHARE[0]).args(&UNSHARE[1..]).arg(probe.path()).arg("true").status();
    if !mounted.is_ok_and(|status| status.success()) {
        say_skipped("the test of full disks", "a mount namespace cannot be made");
        return Ok(());
    }
    let small_disks = cluster_of(3).args(["--disk-reserve", "90MiB"]).each(|_, spec| {
        spec.prefix =
            UNSHARE.iter().map(Into::into).chain([spec.data_dir.clone().into()]).collect();
    });
    let cluster = small_disks.start().await?;
    let (client, sends) = (client(cluster.servers())?, "/v1/topics/probes/messages");
    send_numbers(&client, 10, 1000).await?;

    let full = cluster.leader().await?;
    leave_free(full, 20 * MIB)?;
    answers(full, "/readyz", 503).await?;
    let (low, roomy) = (cluster.others(full)[0], cluster.others(full)[1]);
    answers(roomy, sends, 200).await?;
    send_numbers(&pinned(roomy)?, 10, 1000).await?;

    leave_free(low, 60 * MIB)?;
    answers(roomy, sends, 507).await?;
    answers(low, sends, 507).await?;
    assert_numbers([low, roomy], 20).await?;
    let leased = low.http().post("/v1/groups/g/receive", &json!({"topic": NUMBERS})).await?.ok()?;
    let ack = json!({"receipts": [leased["messages"][0]["receipt"]]});
    assert_eq!(low.http().post("/v1/groups/g/ack", &ack).await?.ok()?["results"][0]["ok"], true);
    pinned(low)?.delete_topic("probes").await?;

    leave_free(full, 160 * MIB)?;
    answers(full, sends, 200).await?;
    assert_numbers([full], 20).await
}

//! What shards cost, and what more nodes bring. All clusters here keep three copies.

use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_tests::{Cluster, ClusterBuilder, Node};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    cgroup::Cgroup,
    driver::Driver,
    nodes::balanced,
    results::{Figures, figures},
    session::Session,
    usage,
    workload::{Fault, Scaling},
};

const RATE: &str = "messages_per_second";
/// A topic for each of the default shards.
const TOPICS: u32 = 12;
/// Nine such nodes and their client leave two cores some room.
const CAP_PERCENT: u32 = 12;

pub(crate) async fn run(scaling: Scaling, session: &mut Session<'_>) -> Result<Figures> {
    match scaling {
        Scaling::Shards => against_one_shard(session).await,
        Scaling::ScaleOut => scale_out(session).await,
        Scaling::Idle => idle(session).await,
        Scaling::Crowd => crowd(session).await,
        Scaling::Failover => failover(session).await,
        Scaling::Outsider => outsider(session).await,
        Scaling::Growth => growth(session).await,
    }
}

fn nodes(count: u32) -> ClusterBuilder {
    Cluster::builder(count).args(["--replicas", "3"])
}

async fn against_one_shard(session: &mut Session<'_>) -> Result<Figures> {
    let mut all = Figures::new();
    for (name, builder) in [("one", nodes(3).shards(1)), ("default", nodes(3))] {
        session.use_cluster(builder).await?;
        balanced(session.cluster()).await?;
        for (what, line, figure) in [
            ("p50_ms", "latency --rate 200", "p50_ms"),
            ("one_topic", "produce --no-read-back", RATE),
            ("100_topics", "produce --no-read-back --topics 100", RATE),
        ] {
            let measured = session.load(line, session.plan.duration).await?[figure];
            all.insert(format!("{name}.{what}"), measured);
        }
    }
    Ok(all)
}

async fn scale_out(session: &mut Session<'_>) -> Result<Figures> {
    let mut all = Figures::new();
    for count in [3, 6, 9] {
        // Declared first, so that they outlive the nodes.
        let caps: Vec<_> = (0..count)
            .map(|it| Cgroup::with_cpu(&it.to_string(), CAP_PERCENT))
            .collect::<Result<_>>()?;
        let measured = on_capped_nodes(session, (count, &caps)).await;
        session.clean_up()?;
        all.extend(measured?.into_iter().map(|(name, it)| (format!("{count}.{name}"), it)));
    }
    Ok(all)
}

async fn on_capped_nodes(
    session: &mut Session<'_>,
    (count, caps): (u32, &[Cgroup]),
) -> Result<Figures> {
    session.use_cluster(nodes(count)).await?;
    balanced(session.cluster()).await?;
    let pids = session.nodes().pids();
    let dirs = Vec::from_iter(session.cluster().nodes().iter().map(|it| it.spec().data_dir));
    let used = || {
        let cpu = pids.iter().map(|pid| usage::cpu_seconds(&[*pid]) * 1e6);
        [Vec::from_iter(cpu), dirs.iter().map(|dir| usage::disk_bytes(dir) as f64).collect()]
    };
    let line = format!("produce --topic load --topics {TOPICS} --no-read-back");
    let (before, duration) = (used(), session.plan.duration);
    let free = session
        .drive(&format!("{line} --warmup 0s --duration {}ms", duration.as_millis()))?
        .report()
        .await?;
    let [cpu_us, bytes] = [0, 1].map(|kind| {
        let each = used()[kind]
            .iter()
            .zip(&before[kind])
            .map(|(after, before)| after - before)
            .collect::<Vec<_>>();
        each.into_iter().fold(0.0, f64::max) / free["acked"]
    });
    caps.iter().zip(&pids).try_for_each(|(cap, pid)| cap.take(*pid))?;
    let capped = session.load(&line, duration).await?;
    Ok(figures([
        ("busiest_cpu_us", cpu_us),
        ("busiest_bytes", bytes),
        ("uncapped_per_second", free[RATE]),
        ("capped_per_second", capped[RATE]),
    ]))
}

async fn idle(session: &mut Session<'_>) -> Result<Figures> {
    session.use_cluster(nodes(3).shards(100)).await?;
    let line = "produce --topic idle --topics 100 --in-flight 100 --messages 1000 --warmup 0s";
    session.drive(line)?.report().await?;
    balanced(session.cluster()).await?;
    sleep(Duration::from_secs(5)).await;
    let pids = session.nodes().pids();
    let cpu = usage::idle_cpu_percent(&pids).await;
    Ok(figures([("cpu_percent", cpu), ("mib", usage::resident_mib(&pids))]))
}

/// Each node watches every other, so this is the cost that grows with the cluster.
async fn crowd(session: &mut Session<'_>) -> Result<Figures> {
    session.use_cluster(nodes(24).founders(3).shards(24)).await?;
    let (mut all, mut members) = (Figures::new(), 3);
    for count in [6, 12, 24] {
        let (cluster, nodes) = (session.cluster(), &session.cluster().nodes()[..count]);
        for node in &nodes[std::mem::replace(&mut members, count)..] {
            cluster.add(node).await?;
        }
        cluster.balanced(&Vec::from_iter(nodes.iter().map(Node::id))).await?;
        let pids = Vec::from_iter(nodes.iter().filter_map(Node::pid));
        all.insert(format!("{count}.cpu_percent"), usage::idle_cpu_percent(&pids).await);
        all.insert(format!("{count}.mib"), usage::resident_mib(&pids));
    }
    // It fails unless all is read back.
    session.drive("produce --topics 24 --messages 24000 --warmup 0s")?.report().await?;
    Ok(all)
}

async fn failover(session: &mut Session<'_>) -> Result<Figures> {
    let mut all = Figures::new();
    for (led, shards) in [(1, 1), (30, 90)] {
        session.use_cluster(nodes(3).shards(shards)).await?;
        balanced(session.cluster()).await?;
        for (name, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
            let mut gaps = Vec::new();
            for _ in 0..session.plan.faults {
                gaps.push(session.fault(Fault::Signal(signal)).await?["longest_ack_gap_ms"]);
                session.prepare().await?;
            }
            gaps.sort_by(f64::total_cmp);
            all.insert(format!("{led}.{name}_ms"), gaps[gaps.len() / 2]);
            all.insert(format!("{led}.{name}_worst_ms"), gaps[gaps.len() - 1]);
        }
    }
    Ok(all)
}

async fn outsider(session: &mut Session<'_>) -> Result<Figures> {
    session.use_cluster(nodes(4)).await?;
    balanced(session.cluster()).await?;
    let mut all = Figures::new();
    for role in ["leader", "follower", "outsider"] {
        let line = format!("latency --rate 200 --hold-on {role}");
        all.insert(
            format!("{role}_p50_ms"),
            session.load(&line, session.plan.duration).await?["p50_ms"],
        );
    }
    Ok(all)
}

async fn growth(session: &mut Session<'_>) -> Result<Figures> {
    session.use_cluster(nodes(6).founders(3)).await?;
    let messages = session.plan.gigabytes * 1e9 / 1024.0;
    let fill =
        format!("produce --topic old --topics {TOPICS} --messages {messages:.0} --no-read-back");
    session.drive(&format!("{fill} --warmup 0s --duration 1h"))?.report().await?;
    session.prepare().await?;

    let (before_ms, failed_before) = steadily(session).await?;
    let (drivers, began) = (senders(session).await?, Instant::now());
    for node in &session.cluster().nodes()[3..] {
        session.cluster().add(node).await?;
    }
    balanced(session.cluster()).await?;
    let seconds = began.elapsed().as_secs_f64();
    let (during_ms, failed) = ended(drivers).await?;
    let (after_ms, failed_after) = steadily(session).await?;

    let status = session.cluster().leader().await?.status().await?;
    let shards = status["shards"].as_array().context("it lists no shards")?;
    let share = |node: &Node| {
        let held = shards.iter().filter(|it| {
            it["replicas"].as_array().is_some_and(|it| it.contains(&json!(node.id())))
        });
        held.map(|shard| &shard["stored_bytes"]).filter_map(Value::as_f64).sum::<f64>()
    };
    let shares = Vec::from_iter(session.cluster().nodes().iter().map(share));
    let mean = shares.iter().sum::<f64>() / shares.len() as f64;
    Ok(figures([
        ("seconds", seconds),
        ("failed", failed_before + failed + failed_after),
        ("p99_ms_before", before_ms),
        ("p99_ms_during", during_ms),
        ("p99_ms_after", after_ms),
        (
            "share_off_percent",
            shares.iter().map(|it| (it / mean - 1.0).abs() * 100.0).fold(0.0, f64::max),
        ),
    ]))
}

async fn steadily(session: &mut Session<'_>) -> Result<(f64, f64)> {
    let drivers = senders(session).await?;
    sleep(session.plan.duration).await;
    ended(drivers).await
}

/// Steady senders, each with a live consumer, on topics of four shards.
async fn senders(session: &mut Session<'_>) -> Result<Vec<Driver>> {
    let line = |n| format!("latency --topic live-{n} --rate 250 --warmup 1s --duration 1h");
    let mut drivers = (0..4).map(|n| session.drive(&line(n))).collect::<Result<Vec<_>>>()?;
    for driver in &mut drivers {
        driver.measuring().await?;
    }
    Ok(drivers)
}

/// Their worst p99, and the sends that failed.
async fn ended(mut drivers: Vec<Driver>) -> Result<(f64, f64)> {
    drivers.iter_mut().try_for_each(Driver::stop)?;
    let (mut p99_ms, mut failed) = (0.0, 0.0);
    for driver in &mut drivers {
        let report = driver.report().await?;
        (p99_ms, failed) = (report["p99_ms"].max(p99_ms), failed + report["failed"]);
    }
    Ok((p99_ms, failed))
}

//! The workloads of Holdfast alone, which take several steps. Each starts on a fresh cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Node, eventually_within};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    flood, memory, mirror,
    nodes::{balanced, elections},
    results::{Figures, figures},
    scaling,
    session::Session,
    shapes, stock,
    usage::{self, MIB, idle_cpu_percent},
    workload::Scenario,
};

const RATE: &str = "messages_per_second";

pub(crate) async fn run(scenario: Scenario, session: &mut Session<'_>) -> Result<Figures> {
    match scenario {
        Scenario::Tenfold(flag) => tenfold(session, flag).await,
        Scenario::Stored => stored(session).await,
        Scenario::Backlog => backlog(session).await,
        Scenario::Shapes => shapes::run(session).await,
        Scenario::Leases => leases(session).await,
        Scenario::Delays => delays(session).await,
        Scenario::Holds => holds(session).await,
        Scenario::Quiet => session.drive("quiet")?.report().await,
        Scenario::Soak => soak(session).await,
        Scenario::CatchUp => catch_up(session).await,
        Scenario::Memory => memory_loads(session).await,
        Scenario::Flood => flood::run(session).await,
        Scenario::Scaling(scaling) => scaling::run(scaling, session).await,
        Scenario::StockClients => stock::run(session).await,
        Scenario::Mirror => mirror::run(session).await,
    }
}

/// Stores this share of `--gigabytes` in 1 KiB messages, without reading them back.
async fn fill(session: &mut Session<'_>, topic: &str, share: f64) -> Result<Figures> {
    let messages = session.plan.gigabytes * share * 1e9 / 1024.0;
    let line = format!("produce --topic {topic} --messages {messages:.0} --no-read-back");
    let mut driver = session.drive(&format!("{line} --warmup 0s --duration 1h"))?;
    session.watch_disk(&mut driver).await?;
    driver.report().await
}

async fn tenfold(session: &mut Session<'_>, flag: &str) -> Result<Figures> {
    let duration = session.plan.duration;
    let few = session.load(&format!("produce {flag} 100"), duration).await?[RATE];
    let many = session.load(&format!("produce {flag} 1000"), duration).await?[RATE];
    Ok(figures([("per_second_with_100", few), ("per_second_with_1000", many)]))
}

async fn stored(session: &mut Session<'_>) -> Result<Figures> {
    const STEP: f64 = 0.1;
    let idle_mib = usage::resident_mib(&session.nodes().pids());
    fill(session, "stored", STEP).await?;
    let start_small = restart_ms(session.cluster()).await?;
    balanced(session.cluster()).await?;
    let small = fill(session, "stored", STEP).await?[RATE];
    fill(session, "stored", STEP * 8.0).await?;
    let start_large = restart_ms(session.cluster()).await?;
    balanced(session.cluster()).await?;
    let large = fill(session, "stored", STEP).await?[RATE];
    Ok(figures([
        ("idle_mib", idle_mib),
        ("per_second_with_a_tenth", small),
        ("per_second_with_all", large),
        ("start_ms_with_a_tenth", start_small),
        ("start_ms_with_all", start_large),
    ]))
}

/// The median time from starting a follower that was killed until it is ready.
async fn restart_ms(cluster: &Cluster) -> Result<f64> {
    let follower = cluster.followers().await?[0];
    let mut times = [Duration::ZERO; 3];
    for time in &mut times {
        follower.kill();
        let began = Instant::now();
        cluster.start_all().await?;
        *time = began.elapsed();
    }
    times.sort();
    Ok(times[1].as_secs_f64() * 1e3)
}

async fn backlog(session: &mut Session<'_>) -> Result<Figures> {
    let (live, duration) = ("latency --rate 1000", session.plan.duration);
    let alone = session.load(live, duration).await?["p99_ms"];
    fill(session, "backlog", 1.0).await?;
    let mut reader = session.drive("consume --topic backlog --repeat")?;
    reader.measuring().await?;
    let beside = session.load(live, duration).await?["p99_ms"];
    reader.stop()?;
    let read = reader.report().await?["read_per_second"];
    Ok(figures([("p99_ms_alone", alone), ("p99_ms_beside", beside), ("read_per_second", read)]))
}

async fn empty_receive_ms(node: &Node) -> Result<f64> {
    let (http, poll) = (node.http(), json!({"topic": "leases", "wait_ms": 0}));
    let mut times = [Duration::ZERO; 201];
    for time in &mut times {
        let began = Instant::now();
        let reply = http.post("/v1/groups/leases/receive", &poll).await?.ok()?;
        *time = began.elapsed();
        ensure!(reply["messages"] == json!([]), "an acknowledged message came back");
    }
    times.sort();
    Ok(times[100].as_secs_f64() * 1e3)
}

async fn leases(session: &mut Session<'_>) -> Result<Figures> {
    const MESSAGES: u32 = 2_000_000;
    let (pids, http) = (session.nodes().pids(), session.cluster().node(1).http());
    http.put("/v1/topics/leases", &json!({"queues": 1})).await?.ok()?;
    let poll_before = empty_receive_ms(session.cluster().leader_of("leases", 0).await?).await?;
    let idle_before = idle_cpu_percent(&pids).await;
    let send = format!("delay --topic leases --messages {MESSAGES} --size 100 --delay 5s");
    session.drive(&format!("{send} --no-read-back"))?.report().await?;
    eventually_within(Duration::from_secs(60), "every timer has fired", || async {
        let end = http.get("/v1/topics/leases").await?.ok()?["queues"][0]["max_offset"].take();
        ensure!(end == MESSAGES, "the queue ends at {end}");
        Ok(())
    })
    .await?;
    let acked =
        session.drive("consume --topic leases --lease leases --retry")?.report().await?["read"];
    ensure!(acked == f64::from(MESSAGES), "{acked} of {MESSAGES} messages were received");
    let poll_after = empty_receive_ms(session.cluster().leader_of("leases", 0).await?).await?;
    sleep(Duration::from_secs(1)).await;
    Ok(figures([
        ("messages", acked),
        ("empty_poll_ms_before", poll_before),
        ("empty_poll_ms_after", poll_after),
        ("idle_cpu_percent_before", idle_before),
        ("idle_cpu_percent_after", idle_cpu_percent(&pids).await),
    ]))
}

async fn delays(session: &mut Session<'_>) -> Result<Figures> {
    let mut figures = session.drive("delay --messages 100000 --delay 4s")?.report().await?;
    session.drive("delay --messages 1000000 --delay 1h --no-read-back")?.report().await?;
    figures.insert("peak_mib".into(), usage::peak_mib(&session.nodes().pids()));
    Ok(figures)
}

async fn holds(session: &mut Session<'_>) -> Result<Figures> {
    const PULLS: f64 = 100_000.0;
    let leader = [session.cluster().leader().await?.pid().context("the leader has ended")?];
    let before = usage::resident_mib(&leader);
    let mut driver = session.drive(&format!("holds --pulls {PULLS} --duration 5s"))?;
    driver.measuring().await?;
    sleep(Duration::from_secs(1)).await;
    let cpu = idle_cpu_percent(&leader).await;
    let kib = (usage::resident_mib(&leader) - before) * 1024.0 / PULLS;
    let mut report = driver.report().await?;
    report.extend(figures([("kib_per_pull", kib), ("idle_cpu_percent", cpu)]));
    Ok(report)
}

async fn soak(session: &mut Session<'_>) -> Result<Figures> {
    let node = session.cluster().node(1);
    let (data, http) = (node.spec().data_dir, node.http());
    http.put("/v1/topics/soak", &json!({"queues": 8, "retention_ms": 5000})).await?.ok()?;
    let elections_before = elections(session.cluster()).await;

    let line = "produce --topic soak --queues 8 --no-read-back --duration";
    let mut driver = session.drive(&format!("{line} {}ms", session.plan.soak.as_millis()))?;
    driver.measuring().await?;
    let mut disk = Vec::new();
    while timeout(Duration::from_secs(1), driver.draining()).await.is_err() {
        disk.push(usage::disk_bytes(&data) as f64 / MIB);
        if session.disk_is_low()? {
            driver.stop()?;
            break;
        }
    }
    let mut report = driver.report().await?;
    let most = |third| disk.chunks(disk.len().div_ceil(3).max(1)).nth(third).into_iter().flatten();
    report.extend(figures([
        ("elections", elections(session.cluster()).await - elections_before),
        ("peak_mib", usage::peak_mib(&session.nodes().pids())),
        ("disk_mib_middle_third", most(1).copied().fold(0.0, f64::max)),
        ("disk_mib_last_third", most(2).copied().fold(0.0, f64::max)),
    ]));
    Ok(report)
}

async fn catch_up(session: &mut Session<'_>) -> Result<Figures> {
    let away = session.cluster().followers().await?[0].id();
    session.cluster().node(away).kill();
    let missed = fill(session, "missed", 1.0).await?["acked"];

    let (node, began) = (session.cluster().node(away), Instant::now());
    node.start()?;
    let last = format!("/v1/topics/missed/queues/0/messages?wait_ms=0&offset={}", missed - 1.0);
    eventually_within(Duration::from_secs(300), "the node has caught up", || async {
        // Until then, it may pass the pull on to another node.
        let stored = usage::disk_bytes(&node.spec().data_dir);
        ensure!(stored as f64 >= missed * 1024.0, "it stores {stored} bytes");
        ensure!(
            node.http().get(&last).await?.ok()?["status"] == "found",
            "it lacks the last message"
        );
        Ok(())
    })
    .await?;
    Ok(figures([
        ("gigabytes", missed * 1024.0 / 1e9),
        (RATE, missed / began.elapsed().as_secs_f64()),
        ("peak_mib", usage::peak_mib(node.pid().as_slice())),
    ]))
}

async fn memory_loads(session: &mut Session<'_>) -> Result<Figures> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let mut all = Figures::new();
    for &load in &session.plan.loads {
        session.clean_up()?;
        let measured =
            memory::measure(load, &session.dir).await.with_context(|| format!("under {load}"))?;
        eprintln!("{load}: {measured:.0?}");
        all.extend(measured.into_iter().map(|(name, value)| (memory::figure(load, &name), value)));
    }
    Ok(all)
}

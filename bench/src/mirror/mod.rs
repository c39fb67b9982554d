//! How fast `holdfast mirror` copies a backlog and in how much memory, and how closely it follows.

mod lag;
mod sites;
mod source;

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Process, eventually_within};
use serde_json::Value;
use tokio::time::sleep;

pub(crate) use self::{lag::FOLLOWED_PER_SECOND, source::Origin};
use self::{
    sites::{Cores, confine},
    source::Source,
};
use crate::{
    results::{Figures, figures},
    session::{SLACK, Session},
    usage,
};

const QUEUES: u32 = 8;
/// The small backlog has this many messages for each second of `--duration`.
const BACKLOG_PER_SECOND: u32 = 4000;
const SMALL: &str = "small";
const LARGE: &str = "large";

pub(crate) async fn run(session: &mut Session<'_>) -> Result<Figures> {
    let mut all = Figures::new();
    for origin in Origin::ALL {
        session.prepare().await?;
        let measured = measure(origin, session).await;
        let measured = measured.with_context(|| format!("from {}", origin.label()))?;
        eprintln!("from {}: {measured:.0?}", origin.label());
        all.extend(measured.into_iter().map(|(name, value)| (origin.figure(&name), value)));
        session.clean_up()?;
    }
    Ok(all)
}

async fn measure(origin: Origin, session: &mut Session<'_>) -> Result<Figures> {
    let duration = session.plan.duration;
    let small = messages_in(duration, BACKLOG_PER_SECOND)?;
    let large = small * 10;
    let cores = Cores::split()?;
    // A copy keeps its source's ids, so each of its messages has one.
    let written = write_rate(session, &cores, large, "").await?;
    let written_with_ids = write_rate(session, &cores, large, " --ids").await?;

    let source = Source::start(origin, &session.dir).await?;
    confine(&source.pids(), &cores.source)?;
    confine(&second_site(session), &cores.copy)?;
    // The small one comes first, and so warms up a JVM for the large one.
    let read = source.fill_and_read(&[(SMALL, small), (LARGE, large)]).await?;
    let copy = session.cluster();
    let (_, small_mib) = copy_backlog(&source, copy, SMALL, small).await?;
    let (copied, large_mib) = copy_backlog(&source, copy, LARGE, large).await?;

    confine(&[second_site(session), source.pids()].concat(), &cores.all)?;
    let mut all = follow(&source, copy, small, duration).await?;
    all.extend(figures([
        ("backlog", f64::from(large)),
        ("read_per_second", read),
        ("written_per_second", written),
        ("written_with_ids_per_second", written_with_ids),
        ("copied_per_second", copied),
        ("peak_mib_with_a_tenth", small_mib),
        ("peak_mib_with_all", large_mib),
    ]));
    Ok(all)
}

/// The copy's nodes, and this process for the clients that it starts.
fn second_site(session: &Session<'_>) -> Vec<u32> {
    [session.nodes().pids(), vec![std::process::id()]].concat()
}

/// Leaves an empty cluster, as it found one: what is stored already makes indexing dearer.
async fn write_rate(
    session: &mut Session<'_>,
    cores: &Cores,
    messages: u32,
    flags: &str,
) -> Result<f64> {
    confine(&second_site(session), &cores.copy)?;
    let line = format!("{} --no-read-back{flags}", fill("written", messages));
    let per_second = session.drive(&line)?.report().await?["messages_per_second"];
    confine(&second_site(session), &cores.all)?;
    session.clean_up()?;
    session.prepare().await.map(|()| per_second)
}

/// Rounded up to the same number for each queue.
fn messages_in(duration: Duration, per_second: u32) -> Result<u32> {
    Ok(u32::try_from((duration * per_second).as_secs())?.max(1).next_multiple_of(QUEUES))
}

/// A command line for either driver.
fn fill(topic: &str, messages: u32) -> String {
    let timing = "--warmup 0ms --duration 3600000ms";
    format!("produce --topic {topic} --size 1024 --queues {QUEUES} --messages {messages} {timing}")
}

/// The messages per second from the mirror's start to its end, and its peak MiB.
async fn copy_backlog(
    source: &Source,
    copy: &Cluster,
    topic: &str,
    messages: u32,
) -> Result<(f64, f64)> {
    write_back(copy.dir())?;
    let began = Instant::now();
    let (mirror, log) = start_mirror(source, copy, topic, true)?;
    let mut peak_mib = 0.0;
    // A process that has ended no longer tells its peak.
    let status = loop {
        peak_mib = usage::peak_mib(&[mirror.id()]).max(peak_mib);
        match mirror.exit_status() {
            Some(status) => break status,
            None => sleep(Duration::from_millis(10)).await,
        }
    };
    let per_second = f64::from(messages) / began.elapsed().as_secs_f64();

    let said = fs::read_to_string(log)?;
    ensure!(status.success(), "the mirror failed: {}", said.trim());
    let report: Value = serde_json::from_str(&said[said.rfind('{').context("no report")?..])?;
    ensure!(report["copied"] == messages, "of {messages} messages, the mirror reports {report}");
    ends_of(copy, topic, messages).await?;
    Ok((per_second, peak_mib))
}

/// Goes on with the small topic, which has `backlog` messages on both sides.
async fn follow(
    source: &Source,
    copy: &Cluster,
    backlog: u32,
    duration: Duration,
) -> Result<Figures> {
    let (broker, live) = (source.broker(SMALL).await?, messages_in(duration, FOLLOWED_PER_SECOND)?);
    // Single sends take their own path through a broker, which a JVM has yet to compile.
    lag::send(broker, SMALL, live).await?;
    let (mirror, log) = start_mirror(source, copy, SMALL, false)?;
    let caught_up = eventually_within(SLACK, "the mirror follows", || async {
        let said = fs::read_to_string(&log)?;
        ensure!(said.contains("; following"), "it says: {}", said.trim());
        Ok(())
    });
    caught_up.await?;
    let ends = ends_of(copy, SMALL, backlog + live).await?;
    write_back(copy.dir())?;

    let reader = copy.leader_of(SMALL, 0).await?.address();
    let (sent, mut all) =
        tokio::try_join!(lag::send(broker, SMALL, live), lag::watch(reader, SMALL, &ends, live))?;
    ends_of(copy, SMALL, backlog + 2 * live).await?;
    ensure!(mirror.exit_status().is_none(), "the mirror ended: see {}", log.display());
    all.insert("followed_per_second".into(), sent);
    Ok(all)
}

/// Returns the process and its log.
fn start_mirror(
    source: &Source,
    copy: &Cluster,
    topic: &str,
    once: bool,
) -> Result<(Process, PathBuf)> {
    let mode = if once { "once" } else { "following" };
    let name = format!("mirror-{}-{topic}-{mode}.log", source.origin().scheme());
    let mut command = holdfast_tests::holdfast()?;
    command.args(["mirror", "--from", &source.url(), "--topics", topic, "--json"]);
    command.args(["--servers", &copy.servers().join(",")]).args(once.then_some("--once"));
    let log = copy.dir().join(name);
    Ok((Process::spawn_logged(command, &log)?, log))
}

/// Where each queue of the copy ends. Fails unless they have exactly this many messages in all.
async fn ends_of(copy: &Cluster, topic: &str, messages: u32) -> Result<Vec<u64>> {
    let about = copy.leader().await?.http().get(&format!("/v1/topics/{topic}")).await?.ok()?;
    let queues = about["queues"].as_array().into_iter().flatten();
    let ends: Vec<_> = queues.filter_map(|queue| queue["max_offset"].as_u64()).collect();
    ensure!(
        ends.len() == QUEUES as usize && ends.iter().sum::<u64>() == u64::from(messages),
        "{messages} messages were sent to {topic}, and its copy's queues end at {ends:?}"
    );
    Ok(ends)
}

/// So that a step does not pay for what the one before it left in the page cache.
fn write_back(dir: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(fs::File::open(dir)?)?)
}

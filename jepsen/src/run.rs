//! One run, from starting the nodes to the verdict.
//!
//! Recording happens in a child process, inside a sandbox where there can be one. The parent then judges
//! whatever history the child left, so a run that broke half-way still gets its report.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use holdfast_host::Os;
use holdfast_tests::Process;
use tokio::signal::unix::{SignalKind, signal};

use crate::check::{self, Findings};
use crate::faults::Nemesis;
use crate::history::{History, Recorder, Setup};
use crate::options::RunOptions;
use crate::report;
use crate::schedule::{self, FaultKind};
use crate::testbed::{Compose, Local, Testbed, facility, sandbox};
use crate::workload::{Clients, Crowd};

/// Gives the first fault something to destroy.
const WARM_UP: Duration = Duration::from_secs(1);

pub(crate) async fn run(options: &RunOptions) -> Result<Findings> {
    let out = options.out.clone().unwrap_or_else(|| new_folder(options.seed));
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    ensure!(fs::read_dir(&out)?.next().is_none(), "{} is not empty", out.display());
    eprintln!("{}", options.command_line());

    if options.compose.is_some() {
        // The containers have to be taken down by hand, which a child that dies with its parent could not do.
        record(options, &out).await?;
    } else {
        let mut child = if sandbox::probe().is_ok() {
            sandbox::this_program()?
        } else {
            Command::new(std::env::current_exe()?)
        };
        child
            .arg("record")
            .args(options.flags())
            .arg("--out")
            .arg(&out)
            .env("HOLDFAST_BIN", options.binary()?);
        let child = Process::spawn(child)?;
        while child.exit_status().is_none() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    judge(&out)
}

/// Checks the history in a folder, and writes the reports beside it.
pub(crate) fn judge(folder: &Path) -> Result<Findings> {
    let history = History::load(folder)?;
    let findings = check::check(&history);
    report::publish(&history, &findings, folder)?;
    Ok(findings)
}

pub(crate) fn new_folder(seed: u64) -> PathBuf {
    let now = humantime::format_rfc3339_millis(SystemTime::now())
        .to_string()
        .replace([':', '-', '.'], "");
    Path::new("target/jepsen").join(format!("{now}-{seed}"))
}

/// Drives a cluster through its schedule, and leaves the history in `out`.
pub(crate) async fn record(options: &RunOptions, out: &Path) -> Result<()> {
    let (mut faults, mut not_run) = (Vec::new(), Vec::new());
    for kind in options.faults() {
        match facility::probe(kind, options.compose.is_some()) {
            Ok(()) => faults.push(kind),
            Err(reason) => not_run.push((kind, format!("{reason:#}"))),
        }
    }
    let setup = Setup { command: options.command_line(), workloads: options.workloads(), not_run };
    let recorder = Recorder::create(out, setup)?;

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let on_disk = tempfile::Builder::new().prefix("data-").tempdir_in(out)?;
    let scratch = if sandbox::is_inside() { sandbox::furnish()? } else { on_disk.path() };
    let testbed: Box<dyn Testbed> = match &options.compose {
        Some(file) => Box::new(Compose::up(file, out)?),
        None => Box::new(Local::start(options, &faults, out, scratch)?),
    };
    let clients = Arc::new(Clients::new(
        Arc::new(Os),
        recorder,
        testbed.addresses(),
        testbed.access(),
        options.rate.into(),
    )?);
    tokio::select! {
        driven = drive(options, &faults, &*testbed, &clients) => driven?,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
    clients.recorder.finish()
}

async fn drive(
    options: &RunOptions,
    faults: &[FaultKind],
    testbed: &dyn Testbed,
    clients: &Arc<Clients>,
) -> Result<()> {
    let nemesis = Nemesis::new(testbed, clients);
    nemesis.await_cluster().await.context("the cluster did not form")?;
    let crowd = Crowd::start(clients, &options.workloads(), options.spread).await?;
    tokio::time::sleep(WARM_UP).await;

    if nemesis.play(&schedule::plan(faults, options.duration.into(), options.seed)).await? {
        crowd.finish(clients).await?;
    }
    nemesis.look_for_crashes()
}

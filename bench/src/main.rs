//! Measures Holdfast beside its peers: three nodes of each on this machine, one system after another.
//!
//! A workload is a command line that two drivers understand: `holdfast bench`, and its Java twin in
//! `driver/` for the peers. Each result is appended to `results.jsonl` at once, so runs add up and a
//! stuck peer costs only its own rows. `docs/performance.md` describes the method.

mod driver;
mod limits;
mod memory;
mod nodes;
mod peers;
mod report;
mod results;
mod scenarios;
mod session;
mod system;
mod usage;
mod workload;

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use humantime::parse_duration;

use crate::{memory::Load, results::Results, session::Session, system::System, workload::Workload};

/// Measures Holdfast beside RocketMQ, Kafka, RabbitMQ and NATS
#[derive(Debug, Parser)]
struct Plan {
    /// The systems to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    systems: Vec<System>,
    /// The workloads to run, in this order [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// How long each run of `one-queue` and `eight-queues` is measured
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    sustained: Duration,
    /// How long each other run is measured
    #[arg(long, default_value = "15s", value_parser = parse_duration)]
    duration: Duration,
    /// How long a JVM peer is kept under load before its first run. `threads` adds three times this
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    jvm_warmup: Duration,
    /// How long the soak lasts
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    soak: Duration,
    /// Runs of `one-queue` and `eight-queues`
    #[arg(long, default_value_t = 3)]
    sustained_runs: u32,
    /// Runs of each other throughput and latency workload
    #[arg(long, default_value_t = 3)]
    runs: u32,
    /// Runs of each failover workload
    #[arg(long, default_value_t = 20)]
    faults: u32,
    /// How much `stored`, `backlog` and `catch-up` store
    #[arg(long, default_value_t = 5.0)]
    gigabytes: f64,
    /// The loads of `memory` [default: all]
    #[arg(long, value_delimiter = ',')]
    loads: Vec<Load>,
    /// Where results, charts, logs and (while they run) the nodes' data go
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// Measure nothing: only write the table and charts of the results in `--out`
    #[arg(long)]
    report_only: bool,
    /// Set on the copy of this program that measures one system inside its namespaces
    #[arg(long, hide = true)]
    inside: Option<System>,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let mut plan = Plan::parse();
    if plan.systems.is_empty() {
        plan.systems = System::value_variants().to_vec();
    }
    if plan.workloads.is_empty() {
        plan.workloads = Workload::value_variants().to_vec();
    }
    if plan.loads.is_empty() {
        plan.loads = Load::value_variants().to_vec();
    }
    fs::create_dir_all(&plan.out)?;
    plan.out = plan.out.canonicalize()?;
    let results = Results::in_folder(&plan.out);

    if let Some(system) = plan.inside {
        run(Command::new("ip").args(["link", "set", "lo", "up"]))?;
        Session::new(system, &plan)?.run_all(&results).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let earlier = results.read()?.len();
    for &system in plan.systems.iter().filter(|_| !plan.report_only) {
        if let Err(error) = measure(system, &plan, &results).await {
            results.append(system, None, Err(error))?;
        }
    }
    let records = results.read()?;
    print!("{}", report::write(&records, &plan.out)?);
    let failed = records[earlier..].iter().any(|record| record.error.is_some());
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn measure(system: System, plan: &Plan, results: &Results) -> Result<()> {
    if !plan.workloads.iter().any(|workload| workload.applies_to(system)) {
        return Ok(());
    }
    let Some(peer) = system.client() else {
        return Session::new(system, plan)?.run_all(results).await;
    };
    peers::install(peer).context("cannot be installed")?;
    // In a network of their own, peers keep their usual ports and cannot reach outward. When the process
    // namespace ends, so does whatever they left running.
    let mut inside = Command::new("unshare");
    inside.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]);
    inside.arg(env::current_exe()?).args(env::args_os().skip(1));
    run(inside.args(["--inside", &system.to_string()]))
}

/// Runs a command to its end, with its output shown.
fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}

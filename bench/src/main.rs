//! Measures Holdfast beside its peers: three nodes of each on this machine, one system after another.
//!
//! A workload is a command line that two drivers understand: `holdfast bench`, and its Java twin in
//! `driver/` for the peers. Each result is appended to `results.jsonl` at once, so runs add up and a
//! stuck peer costs only its own rows. `docs/performance.md` describes the method.

mod cgroup;
mod command;
mod driver;
mod flood;
mod limits;
mod memory;
mod mirror;
mod nodes;
mod peers;
mod plan;
mod report;
mod results;
mod runs;
mod scaling;
mod scenarios;
mod session;
mod shapes;
mod stock;
mod stock_cases;
mod system;
mod usage;
mod wire;
mod workload;

use std::{
    env, fs,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use holdfast_tests::SET_UP_LINKS;

use crate::{
    command::run,
    memory::Load,
    plan::Plan,
    results::Results,
    session::Session,
    stock_cases::{Mishap, Stock},
    system::{Peer, System},
    workload::Workload,
};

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
    if plan.clients.is_empty() {
        plan.clients = Stock::value_variants().to_vec();
    }
    if plan.mishaps.is_empty() {
        plan.mishaps = Mishap::value_variants().to_vec();
    }
    fs::create_dir_all(&plan.out)?;
    plan.out = plan.out.canonicalize()?;
    let results = Results::in_folder(&plan.out);

    if let Some(system) = plan.inside {
        // A peer would take the second link's address for its own.
        let links = if [System::HoldfastClassic, System::HoldfastGrpc].contains(&system) {
            SET_UP_LINKS
        } else {
            "ip link set lo up"
        };
        run(Command::new("sh").args(["-c", links]))?;
        runs::all(Session::new(system, &plan)?, &results).await?;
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
    if let Some(peer) = system.client() {
        return measure_inside(system, peer, plan);
    }
    runs::all(Session::new(system, plan)?, results).await?;
    if plan.workloads.contains(&Workload::Mirror)
        && Workload::Mirror.applies_to(system)
        && let Err(error) = measure_inside(system, Peer::Rocketmq, plan)
    {
        results.append(system, Some(Workload::Mirror), Err(error))?;
    }
    Ok(())
}

fn measure_inside(system: System, peer: Peer, plan: &Plan) -> Result<()> {
    peers::install(peer).context("cannot be installed")?;
    if plan.workloads.contains(&Workload::StockClients) && Workload::StockClients.applies_to(system)
    {
        plan.clients.iter().try_for_each(|stock| stock.install())?;
    }
    // In a network of their own, peers keep their usual ports and cannot reach outward. When the process
    // namespace ends, so does whatever they left running.
    let mut inside = Command::new("unshare");
    inside.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]);
    inside.arg(env::current_exe()?).args(env::args_os().skip(1));
    run(inside.args(["--inside", &system.to_string()]))
}

//! Injects faults into a real Holdfast cluster, records what its clients see, and checks that history.
//!
//! It works in the manner of [Jepsen](https://jepsen.io), but it is not Jepsen, and shares no code with it.
//!
//! ```text
//! seed ─► schedule ─► faults ─► testbed (nodes, network, disks, clocks)
//!                        │         ▲
//!                        │      workload
//!                        ▼         │
//!                        history ◄─┘ ─► check ─► report
//! ```

mod access;
mod audit;
mod bugs;
mod check;
mod faults;
mod history;
mod matrix;
mod options;
mod planted;
mod report;
mod run;
mod schedule;
mod testbed;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
pub use holdfast_tests::User;

pub use crate::audit::Audit;
use crate::check::Verdict;
pub use crate::history::Workload;
use crate::matrix::MatrixOptions;
use crate::options::RunOptions;
use crate::planted::PlantedOptions;
pub use crate::workload::Leaders;

/// Injects faults into a real Holdfast cluster, and checks what its clients saw.
///
/// It works in the manner of Jepsen, but it is not Jepsen itself.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 valid, 1 anomaly, 2 the harness broke or the run proves nothing."
)]
enum Command {
    /// Run one schedule of faults, and check its history
    Run(RunOptions),
    /// Check a stored history again, and rewrite its reports
    Check {
        /// The folder of a run
        dir: PathBuf,
    },
    /// Run every fault alone, and then all of them mixed on three nodes, on five, and on five with three copies
    Matrix(MatrixOptions),
    /// Turn on each planted bug in turn, and demand that the checks catch it
    Planted(PlantedOptions),
    /// The child process of `run`
    #[command(hide = true)]
    Record(RunOptions),
}

/// Runs the command line.
// Faults call tools that block. They run on the main thread, and the clients on the workers.
#[tokio::main(worker_threads = 2)]
pub async fn main() -> ExitCode {
    match execute(Command::parse()).await {
        Ok(Verdict::Valid) => ExitCode::SUCCESS,
        Ok(Verdict::Anomaly) => ExitCode::from(1),
        Ok(Verdict::Inconclusive) => ExitCode::from(2),
        Err(error) => {
            eprintln!("the harness broke: {error:#}");
            ExitCode::from(2)
        }
    }
}

async fn execute(command: Command) -> Result<Verdict> {
    match command {
        Command::Run(options) => Ok(run::run(&options).await?.verdict()),
        Command::Check { dir } => Ok(run::judge(&dir)?.verdict()),
        Command::Matrix(options) => matrix::run(&options).await,
        Command::Planted(options) => planted::run(&options).await,
        Command::Record(options) => {
            run::record(&options, options.out.as_ref().context("--out is missing")?).await?;
            Ok(Verdict::Valid)
        }
    }
}

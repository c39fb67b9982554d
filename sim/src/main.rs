//! Runs real nodes and real clients in one thread, on a simulated clock, network and disk, from one seed.
//!
//! ```text
//! seed ─► plan ─► story (clients, faults, checks) ─► world (machines, network) ─► system (time, randomness)
//!                   └──────────────► trace ◄───────────┘
//! ```
//!
//! `docs/simulator.md` tells what is real and what is stood in for.

mod plan;
mod planted;
mod run;
mod seeds;
mod story;
mod system;
mod trace;
mod world;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// A tenth of a run's time would go to the C library's.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Runs whole Holdfast clusters on a simulated clock, network and disk. The same seed gives the same run.
#[derive(Parser)]
#[command(version)]
enum Command {
    Run(Box<run::Run>),
    Seeds(seeds::Seeds),
    /// In a build by `scripts/plant`: turn on each planted bug, and demand that a seed catches it
    Planted,
}

fn main() -> Result<ExitCode> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match Command::parse() {
        Command::Run(run) => run.execute(),
        Command::Seeds(seeds) => runtime()?.block_on(seeds.execute()),
        Command::Planted => runtime()?.block_on(planted::hunt()),
    }
}

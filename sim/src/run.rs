//! One seed, in this process.

use std::{
    io::{self, Write},
    panic,
    process::{self, ExitCode},
};

use anyhow::Result;
use tracing_subscriber::filter::Targets;

use crate::{plan::Plan, story, system, trace, world::World};

/// Run one seed, and print its trace to stderr and its report to stdout
#[derive(clap::Args)]
pub(crate) struct Run {
    seed: u64,
    /// Print the report alone
    #[arg(long)]
    quiet: bool,
    /// What the nodes log, such as `info,openraft=debug`. It changes the digest
    #[arg(long, default_value = "info,openraft=off")]
    log: Targets,
}

impl Run {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        system::take_over(self.seed)?;
        trace::start(!self.quiet, self.log);
        // A released node aborts on a panic, and tokio would outlive it.
        panic::set_hook(Box::new(|panic| {
            trace::fail("crashed", panic);
            _ = conclude();
            process::exit(1);
        }));
        let plan = Plan::of(self.seed);
        trace::say(format_args!("{plan:?}"));
        if let Err(error) =
            World::run(&plan.cluster.clone(), async |it| story::tell(plan, it).await)
        {
            trace::fail("no-recovery", format_args!("{error:#}"));
        }
        conclude()
    }
}

fn conclude() -> Result<ExitCode> {
    let report = trace::report();
    writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?;
    Ok(if report.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

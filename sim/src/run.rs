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
    /// Decides everything that happens
    #[arg(long)]
    seed: u64,
    /// Print no trace, and the report as one JSON object
    #[arg(long)]
    json: bool,
    /// What the nodes log, such as `info,openraft=debug`. It changes the trace
    #[arg(long, default_value = "info,openraft=off")]
    log: Targets,
}

impl Run {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        system::take_over(self.seed)?;
        trace::start(!self.json, self.log);
        // A released node aborts on a panic, and tokio would outlive it.
        panic::set_hook(Box::new(move |panic| {
            trace::fail("crashed", panic);
            _ = conclude(self.json);
            process::exit(1);
        }));
        let plan = Plan::of(self.seed);
        trace::say(format_args!("{plan:?}"));
        if let Err(error) =
            World::run(&plan.cluster.clone(), async |it| story::tell(plan, it).await)
        {
            trace::fail("no-recovery", format_args!("{error:#}"));
        }
        conclude(self.json)
    }
}

fn conclude(as_json: bool) -> Result<ExitCode> {
    let report = trace::report();
    let text = if as_json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}")?;
    Ok(if report.valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

//! The long run: every fault alone, and then all of them mixed.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, ValueEnum};

use crate::check::Verdict;
use crate::history::Workload;
use crate::options::RunOptions;
use crate::run;
use crate::schedule::FaultKind;
use crate::testbed::facility;

/// A mixed run has many more faults to get through.
const MIXED_RUNS_ARE_LONGER_BY: u32 = 4;

#[derive(Debug, Args)]
pub(crate) struct MatrixOptions {
    /// How long the schedule of each single fault is
    #[arg(long, default_value = "40s")]
    duration: humantime::Duration,

    /// The seed of the first run. Each of the others takes the next number
    #[arg(long, default_value_t = rand::random(), hide_default_value = true)]
    seed: u32,

    /// The folder for the runs' folders [default: one in target/jepsen]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) async fn run(options: &MatrixOptions) -> Result<Verdict> {
    let out = options.out.clone().unwrap_or_else(|| run::new_folder(options.seed.into()));
    let base = RunOptions { duration: options.duration, ..RunOptions::parse_from(["run"]) };
    let mut table = Vec::new();
    let mut runs = Vec::new();
    for &kind in FaultKind::value_variants() {
        match facility::probe(kind, false) {
            Ok(()) => {
                runs.push((kind.to_string(), RunOptions { faults: vec![kind], ..base.clone() }))
            }
            Err(reason) => table.push(format!("{:16}not run: {reason:#}", kind.to_string())),
        }
    }
    let duration = (*options.duration * MIXED_RUNS_ARE_LONGER_BY).into();
    runs.extend(
        [3, 5].map(|nodes| {
            (format!("mixed-{nodes}"), RunOptions { nodes, duration, ..base.clone() })
        }),
    );

    let sharded = RunOptions { nodes: 5, replicas: Some(3), spread: 2, duration, ..base.clone() };
    runs.push(("three-of-five".to_owned(), sharded));
    runs.push(("unsharded".to_owned(), RunOptions { shards: Some(0), duration, ..base.clone() }));
    runs.push(("secure".to_owned(), RunOptions { secure: true, duration, ..base.clone() }));
    runs.push((
        "members".to_owned(),
        RunOptions { workloads: vec![Workload::Members], duration, ..base },
    ));

    let mut worst = Verdict::Valid;
    for ((name, settings), seed) in runs.into_iter().zip(options.seed.into()..) {
        let settings = RunOptions { seed, out: Some(out.join(&name)), ..settings };
        let verdict = run::run(&settings).await?.verdict();
        table.push(format!("{name:16}{:14}{}", verdict.to_string(), settings.command_line()));
        worst = worst.max(verdict);
    }
    println!("\n{}\nReports: {}", table.join("\n"), out.display());
    Ok(worst)
}

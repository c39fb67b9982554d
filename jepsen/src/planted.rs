//! Tests the harness itself, against the bugs that `scripts/plant` builds into a node.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Parser, ValueEnum};

use crate::bugs::Bug;
use crate::check::{Kind, Verdict};
use crate::options::RunOptions;
use crate::run;
use crate::testbed::facility;

/// Some bugs show only if a fault meets the right moment.
const SEEDS: u64 = 3;

impl Bug {
    /// The flags of a run that exposes it, and the anomalies of which one must be found.
    fn trap(self) -> (&'static str, &'static [Kind]) {
        match self {
            Self::NoFsync => ("--faults power", &[Kind::Lost, Kind::OffsetConflict]),
            Self::NoBodyFsync => ("--faults power", &[Kind::StoreGivenUp, Kind::Lost]),
            Self::NoQuorum => ("--faults partition", &[Kind::Lost, Kind::OffsetConflict]),
            Self::TrustOldCopy => ("--faults old-copy", &[Kind::CopyAccepted]),
            Self::NoDedup => ("--faults kill", &[Kind::Duplicated]),
            Self::NoFollowerWake => ("--faults pause", &[Kind::MissedWakeUp]),
            Self::StaleOffsetMoved => ("--faults partition", &[Kind::PollWentBack]),
        }
    }
}

#[derive(Debug, Args)]
pub(crate) struct PlantedOptions {
    /// A binary that `scripts/plant` has built
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,

    /// The folder for the runs' folders [default: one in target/jepsen]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) async fn run(options: &PlantedOptions) -> Result<Verdict> {
    let out = options.out.clone().unwrap_or_else(|| run::new_folder(0));
    let (mut table, mut missed) = (Vec::new(), Vec::new());
    for &bug in Bug::value_variants() {
        let (flags, expected) = bug.trap();
        let trap = RunOptions::parse_from(
            format!("run --workloads log --duration 12s {flags}").split(' '),
        );
        let trap = RunOptions { plant: Some(bug), binary: Some(options.binary.clone()), ..trap };
        let result = match trap.faults.iter().try_for_each(|&kind| facility::probe(kind, false)) {
            Err(reason) => format!("not run: {reason:#}"),
            Ok(()) => {
                hunt(&trap, expected, &out.join(bug.to_string())).await?.unwrap_or_else(|| {
                    missed.push(bug.to_string());
                    "MISSED".to_owned()
                })
            }
        };
        table.push(format!("{:20}{result}", bug.to_string()));
    }
    println!("\n{}\nReports: {}", table.join("\n"), out.display());
    ensure!(missed.is_empty(), "the checks missed {}", missed.join(", "));
    Ok(Verdict::Valid)
}

async fn hunt(
    trap: &RunOptions,
    expected: &[Kind],
    out: &std::path::Path,
) -> Result<Option<String>> {
    for seed in 1..=SEEDS {
        let findings =
            run::run(&RunOptions { seed, out: Some(out.join(seed.to_string())), ..trap.clone() })
                .await?;
        if let Some(anomaly) =
            findings.anomalies.iter().find(|anomaly| expected.contains(&anomaly.kind))
        {
            return Ok(Some(format!("caught as {}, with seed {seed}", anomaly.kind)));
        }
    }
    Ok(None)
}

//! Tests the simulator itself, against the bugs that `scripts/plant` builds into it.

use std::process::ExitCode;

use anyhow::Result;
use futures::StreamExt;
use holdfast_jepsen::Workload;

use crate::{
    plan::{Fault, Plan, Story},
    seeds::{Simulator, cores},
};

/// How many seeds that could show a bug are tried.
const TRIES: usize = 40;

/// What a seed must have for a bug to show.
#[derive(Clone, Copy)]
enum Needs {
    /// In a cluster of three or more.
    Fault(Fault),
    Workload(Workload),
    /// On several shards, with faults that end nodes.
    Letters,
    Weeks,
}

/// Each patch of `tests/planted`, and the kinds of failure of which it must cause one.
const BUGS: [(&str, Needs, &[&str]); 14] = [
    ("no-body-fsync", Needs::Fault(Fault::PowerCut), &["store-given-up", "lost"]),
    ("no-fsync", Needs::Fault(Fault::PowerCut), &["lost", "offset-conflict"]),
    ("no-quorum", Needs::Fault(Fault::Partition), &["lost", "offset-conflict"]),
    ("trust-old-copy", Needs::Fault(Fault::OldCopy), &["copy-accepted"]),
    ("no-dedup", Needs::Fault(Fault::Kill), &["duplicated"]),
    ("no-follower-wake", Needs::Fault(Fault::Pause), &["missed-wake-up"]),
    ("stale-offset-moved", Needs::Fault(Fault::Partition), &["poll-went-back"]),
    ("torn-is-damage", Needs::Fault(Fault::TornWrites), &["store-given-up"]),
    ("barrier-starts-over", Needs::Fault(Fault::Delay), &["no-recovery"]),
    ("letter-twice", Needs::Letters, &["duplicated"]),
    ("replica-votes-again", Needs::Fault(Fault::Drain), &["votes-again"]),
    ("start-anew", Needs::Workload(Workload::Starts), &["start-skipped"]),
    ("age-while-stopped", Needs::Weeks, &["too-early"]),
    ("retention-overtakes", Needs::Weeks, &["too-early"]),
];

impl Needs {
    fn is_met_by(self, Plan { cluster, story }: &Plan) -> bool {
        match (self, story) {
            (Self::Fault(it), Story::Storms(plan)) => {
                cluster.fewest_copies() > 2 && plan.faults.contains(&it)
            }
            (Self::Workload(it), Story::Storms(plan)) => plan.workloads.contains(&it),
            (Self::Letters, Story::Storms(plan)) => {
                let ends = [Fault::Kill, Fault::PowerCut, Fault::Failover];
                plan.letters
                    && cluster.layout.shards > 1
                    && ends.iter().any(|it| plan.faults.contains(it))
            }
            (Self::Weeks, Story::Weeks) => cluster.nodes == 1,
            _ => false,
        }
    }
}

pub(crate) async fn hunt() -> Result<ExitCode> {
    let mut outcome = ExitCode::SUCCESS;
    'bugs: for (bug, needs, kinds) in BUGS {
        let simulator = Simulator::new(Some(bug))?;
        let seeds = (0..).filter(|seed| needs.is_met_by(&Plan::of(*seed))).take(TRIES);
        let mut runs = std::pin::pin!(simulator.run_all(seeds, cores()).enumerate());
        while let Some((earlier, (seed, report, _))) = runs.next().await {
            let mut found = report.failures.iter().filter_map(|it| Some(it.split_once(':')?.0));
            if let Some(kind) = found.find(|kind| kinds.contains(kind)) {
                println!("{bug:20} {kind}, at try {}: {}", earlier + 1, simulator.replay(seed));
                continue 'bugs;
            }
        }
        println!("{bug:20} MISSED");
        outcome = ExitCode::FAILURE;
    }
    Ok(outcome)
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs};

    #[test]
    fn every_patch_is_hunted() {
        let patches =
            fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/planted")).unwrap();
        let patches: BTreeSet<_> = patches.map(|it| it.unwrap().file_name()).collect();
        assert_eq!(patches, super::BUGS.map(|(bug, ..)| format!("{bug}.patch").into()).into());
    }
}

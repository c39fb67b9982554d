//! Many seeds, each in a process of its own.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    process::{ExitCode, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{Stream, StreamExt, stream};
use tokio::{process::Command, sync::Semaphore, time::timeout};

use crate::trace::Report;

/// Real time. A run that takes longer is in a loop in which simulated time stands still.
const PATIENCE: Duration = Duration::from_mins(10);
const FAILURES_SHOWN: usize = 3;

/// Run many seeds, and print the command that replays each one that fails
#[derive(clap::Args)]
pub(crate) struct Seeds {
    /// How many
    count: u64,
    /// The first
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run each twice, and demand the same trace
    #[arg(long)]
    twice: bool,
    /// How many run at a time [default: one for each core]
    #[arg(long)]
    jobs: Option<std::num::NonZeroUsize>,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// This program, with a planted bug turned on or without.
pub(crate) struct Simulator {
    program: PathBuf,
    bug: Option<&'static str>,
}

impl Simulator {
    pub(crate) fn new(bug: Option<&'static str>) -> Result<Self> {
        Ok(Self { program: env::current_exe()?, bug })
    }

    pub(crate) fn replay(&self, seed: u64) -> String {
        let here = env::current_dir().unwrap_or_default();
        let program: &Path = self.program.strip_prefix(here).unwrap_or(&self.program);
        let bug = self.bug.map_or(String::new(), |bug| format!("PLANTED_BUG={bug} "));
        format!("{bug}{} run --seed {seed}", program.display())
    }

    /// The report of each seed, in order, with the real time that it took.
    pub(crate) fn run_all(
        &self,
        seeds: impl Iterator<Item = u64>,
        jobs: usize,
    ) -> impl Stream<Item = (u64, Report, Duration)> {
        let cores = Arc::new(Semaphore::new(jobs));
        let timed = stream::iter(seeds.zip(std::iter::repeat(cores))).map(async |(seed, cores)| {
            let _core = cores.acquire().await;
            let began = Instant::now();
            let failed =
                |error| Report { failures: vec![format!("{error:#}")], ..Report::default() };
            (seed, self.run(seed).await.unwrap_or_else(failed), began.elapsed())
        });
        // Far ahead, so that a long seed leaves no core idle.
        timed.buffered(jobs * 32)
    }

    async fn run(&self, seed: u64) -> Result<Report> {
        let mut command = Command::new(&self.program);
        command
            .args(["run", "--json", "--seed", &seed.to_string()])
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command.envs(self.bug.map(|bug| ("PLANTED_BUG", bug)));
        let Ok(output) = timeout(PATIENCE, command.output()).await else {
            anyhow::bail!("hung: no end within {PATIENCE:?}")
        };
        let output = output?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            anyhow::anyhow!(
                "crashed: {}: {}",
                output.status,
                String::from_utf8_lossy(&output.stderr)
            )
        })
    }
}

impl Seeds {
    pub(crate) async fn execute(self) -> Result<ExitCode> {
        let (simulator, times) = (Simulator::new(None)?, 1 + usize::from(self.twice));
        let seeds =
            (self.from..self.from.saturating_add(self.count)).flat_map(|it| vec![it; times]);
        let runs = simulator.run_all(seeds, self.jobs.map_or_else(cores, usize::from));
        let mut runs = std::pin::pin!(runs);
        let (mut totals, mut failed) = (Totals::default(), 0);
        while let Some((seed, mut report, took)) = runs.next().await {
            if self.twice && runs.next().await.is_some_and(|(_, again, _)| again != report) {
                report.failures.push("not-deterministic: two runs gave different traces".into());
            }
            if !report.failures.is_empty() {
                failed += 1;
                println!("Seed {seed} failed. Replay it with: {}", simulator.replay(seed));
                report.failures.iter().take(FAILURES_SHOWN).for_each(|it| println!("    {it}"));
            }
            totals.add(report, took);
        }
        totals.counts.iter().for_each(|(what, count)| println!("{count:10} {what}"));
        let simulated = totals.busy_seconds;
        let speed = simulated / totals.took.as_secs_f64();
        println!("{simulated:.0} s of busy clusters, at {speed:.1} for each second of one process");
        println!("{} seeds were clean, and {failed} failed", self.count - failed);
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

#[derive(Default)]
struct Totals {
    counts: BTreeMap<String, u64>,
    /// Simulated and real time, without the seeds that skip days.
    busy_seconds: f64,
    took: Duration,
}

impl Totals {
    fn add(&mut self, report: Report, took: Duration) {
        if report.counts.contains_key("operations checked") {
            self.busy_seconds += report.simulated_seconds;
            self.took += took;
        }
        for (what, count) in report.counts {
            *self.counts.entry(what).or_default() += count;
        }
    }
}

//! The settings of one run.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::bugs::Bug;
use crate::history::Workload;
use crate::schedule::FaultKind;

#[derive(Clone, Debug, Parser)]
pub(crate) struct RunOptions {
    /// The faults to inject, alone and in pairs [default: all]
    #[arg(long, value_delimiter = ',', value_name = "FAULT,...")]
    pub(crate) faults: Vec<FaultKind>,

    /// What the clients do [default: all but members]
    #[arg(long, value_delimiter = ',', value_name = "WORKLOAD,...")]
    pub(crate) workloads: Vec<Workload>,

    /// How long the schedule is. Waiting for recoveries and the final reads come on top
    #[arg(long, default_value = "60s")]
    pub(crate) duration: humantime::Duration,

    /// Fixes the schedule of faults
    #[arg(long, default_value_t = rand::random::<u32>().into(), hide_default_value = true)]
    pub(crate) seed: u64,

    /// The size of the cluster
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=9))]
    pub(crate) nodes: u8,

    /// How many shards it is founded with [default: the nodes' own]
    #[arg(long)]
    pub(crate) shards: Option<u16>,

    /// The copies of each shard [default: the nodes' own]
    #[arg(long, value_parser = clap::value_parser!(u8).range(3..=9))]
    pub(crate) replicas: Option<u8>,

    /// Over how many shards the topics with several queues are spread
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) spread: u32,

    /// Multiplies the pace of every client
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1_000))]
    pub(crate) rate: u16,

    /// The nodes' Raft heartbeat, by which their election timeouts scale
    #[arg(long)]
    pub(crate) heartbeat: Option<humantime::Duration>,

    /// Require TLS and a user of every client, and a cluster key of every peer
    #[arg(long)]
    pub(crate) secure: bool,

    /// A new folder for the history, the nodes' logs and the report [default: one in target/jepsen]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,

    /// The binary under test [default: HOLDFAST_BIN, or the one beside this program]
    #[arg(long, value_name = "PATH")]
    pub(crate) binary: Option<PathBuf>,

    /// Run the containers of this compose file, instead of local processes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["nodes", "shards", "replicas", "heartbeat", "binary", "plant", "secure"])]
    pub(crate) compose: Option<PathBuf>,

    /// Turn on a bug, in a binary that `scripts/plant` has built
    #[arg(long, value_name = "BUG")]
    pub(crate) plant: Option<Bug>,
}

impl RunOptions {
    pub(crate) fn faults(&self) -> Vec<FaultKind> {
        or_all(&self.faults)
    }

    pub(crate) fn workloads(&self) -> Vec<Workload> {
        let mut workloads = or_all(&self.workloads);
        // It costs as much as all the others together.
        workloads.retain(|workload| *workload != Workload::Members || !self.workloads.is_empty());
        workloads
    }

    pub(crate) fn binary(&self) -> Result<PathBuf> {
        self.binary
            .as_ref()
            .map_or_else(holdfast_tests::binary, |path| Ok(std::path::absolute(path)?))
    }

    /// The flags that repeat this run. They leave out `--out`.
    pub(crate) fn flags(&self) -> Vec<String> {
        let path = |path: &PathBuf| path.display().to_string();
        let flags = [
            ("faults", list(&self.faults)),
            ("workloads", list(&self.workloads)),
            ("duration", Some(self.duration.to_string().replace(' ', ""))),
            ("seed", Some(self.seed.to_string())),
            ("nodes", (self.nodes != 3).then(|| self.nodes.to_string())),
            ("shards", self.shards.map(|shards| shards.to_string())),
            ("replicas", self.replicas.map(|replicas| replicas.to_string())),
            ("spread", (self.spread != 1).then(|| self.spread.to_string())),
            ("rate", (self.rate != 1).then(|| self.rate.to_string())),
            ("heartbeat", self.heartbeat.map(|heartbeat| heartbeat.to_string().replace(' ', ""))),
            ("binary", self.binary.as_ref().map(path)),
            ("compose", self.compose.as_ref().map(path)),
            ("plant", self.plant.map(|bug| bug.to_string())),
        ];
        flags
            .into_iter()
            .filter_map(|(name, value)| Some([format!("--{name}"), value?]))
            .flatten()
            .chain(self.secure.then(|| "--secure".into()))
            .collect()
    }

    /// The same, as a line for a shell.
    pub(crate) fn command_line(&self) -> String {
        let quote = |word: String| {
            let plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_,./".contains(c));
            if plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
        };
        format!(
            "holdfast-jepsen run {}",
            self.flags().into_iter().map(quote).collect::<Vec<_>>().join(" ")
        )
    }
}

/// In their order of declaration and once each, so that the way they were listed does not change a schedule.
fn or_all<T: ValueEnum + PartialEq>(chosen: &[T]) -> Vec<T> {
    T::value_variants()
        .iter()
        .filter(|item| chosen.is_empty() || chosen.contains(item))
        .cloned()
        .collect()
}

fn list(items: &[impl Display]) -> Option<String> {
    items.iter().map(ToString::to_string).reduce(|list, item| format!("{list},{item}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_printed_line_repeats_the_run() {
        let words = [
            "run",
            "--faults",
            "pause,torn-tail",
            "--duration",
            "90s",
            "--nodes",
            "5",
            "--replicas",
            "3",
            "--binary",
            "it's here",
        ];
        let options = RunOptions::parse_from(words);
        let seed = options.seed;
        let flags = format!(
            r"--faults pause,torn-tail --duration 1m30s --seed {seed} --nodes 5 --replicas 3 --binary 'it'\''s here'"
        );
        assert_eq!(options.command_line(), format!("holdfast-jepsen run {flags}"));

        let again = RunOptions::parse_from(["run".to_owned()].into_iter().chain(options.flags()));
        assert_eq!(format!("{again:?}"), format!("{options:?}"));
    }
}

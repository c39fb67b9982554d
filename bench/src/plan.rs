//! What one call of the benchmark is to measure.

use std::{path::PathBuf, time::Duration};

use clap::Parser;
use humantime::parse_duration;

use crate::{
    memory::Load,
    stock_cases::{Mishap, Stock},
    system::System,
    workload::Workload,
};

/// Measures Holdfast beside RocketMQ, Kafka, RabbitMQ and NATS
#[derive(Debug, Parser)]
pub(crate) struct Plan {
    /// The systems to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) systems: Vec<System>,
    /// The workloads to run, in this order [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) workloads: Vec<Workload>,
    /// How long each run of `one-queue` and `eight-queues` is measured
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    pub(crate) sustained: Duration,
    /// How long each other run is measured. The backlogs of `shapes` and `mirror` grow with it
    #[arg(long, default_value = "15s", value_parser = parse_duration)]
    pub(crate) duration: Duration,
    /// How long a JVM peer is kept under load before its first run. `threads` adds three times this
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    pub(crate) jvm_warmup: Duration,
    /// How long the soak lasts
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    pub(crate) soak: Duration,
    /// Runs of `one-queue` and `eight-queues`
    #[arg(long, default_value_t = 3)]
    pub(crate) sustained_runs: u32,
    /// Runs of each other throughput and latency workload
    #[arg(long, default_value_t = 3)]
    pub(crate) runs: u32,
    /// Runs of each failover workload
    #[arg(long, default_value_t = 20)]
    pub(crate) faults: u32,
    /// How much `stored`, `backlog` and `catch-up` store
    #[arg(long, default_value_t = 5.0)]
    pub(crate) gigabytes: f64,
    /// The loads of `memory` [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) loads: Vec<Load>,
    /// The clients of `stock-clients` [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) clients: Vec<Stock>,
    /// What happens to a node in `stock-clients` [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) mishaps: Vec<Mishap>,
    /// Where results, charts, logs and (while they run) the nodes' data go
    #[arg(long, default_value = "target/bench")]
    pub(crate) out: PathBuf,
    /// Measure nothing: only write the table and charts of the results in `--out`
    #[arg(long)]
    pub(crate) report_only: bool,
    /// Set on the copy of this program that measures one system inside its namespaces
    #[arg(long, hide = true)]
    pub(crate) inside: Option<System>,
}

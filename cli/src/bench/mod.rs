//! `holdfast bench`: a load generator for any cluster.
//!
//! Bodies are incompressible and numbered, and every acknowledged message is read back. Latency counts
//! from the time at which a message should have been sent. `bench/driver` measures other brokers in the
//! same way, so a change of method belongs in both.

mod consume;
mod delay;
mod holds;
mod interrupt;
mod ledger;
mod paced;
mod produce;
mod quiet;
mod report;
mod stage;
mod window;

use anyhow::Result;
use clap::{Args, Subcommand};

use self::{report::Report, stage::Stage};
use crate::connection::Connection;

#[derive(Args)]
pub(crate) struct Bench {
    #[command(subcommand)]
    workload: Workload,
    /// The topic to use, which is kept [default: a new one, deleted afterwards]
    #[arg(long, global = true)]
    topic: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Subcommand)]
enum Workload {
    /// Send as fast as acks allow, then read everything back
    Produce(produce::Produce),
    /// Read all that a topic holds, as fast as possible
    Consume(consume::Consume),
    /// Send at a fixed rate to a live consumer, and time each message
    Latency(paced::Paced),
    /// The same, to find the longest gaps while you stop or kill nodes; Ctrl-C ends it early
    Failover(paced::Paced),
    /// Hold many pulls on one node, then wake those of one queue
    Holds(holds::Holds),
    /// Send delayed messages that are all due at once, and time their arrival
    Delay(delay::Delay),
    /// Count the empty replies on a quiet topic, of held pulls and of polling each second
    Quiet(quiet::Quiet),
}

impl Bench {
    pub(crate) async fn run(self) -> Result<()> {
        let json = self.connection.json;
        let mut stage = Stage::new(self.connection, self.topic).await?;
        let interrupt = stage.interrupt.clone();
        let report = tokio::select! {
            biased;
            ended = interrupt.listen() => ended,
            report = self.workload.run(&mut stage) => report,
        };
        let cleared = stage.clear().await;
        report?.print(json)?;
        cleared
    }
}

impl Workload {
    async fn run(self, stage: &mut Stage) -> Result<Report> {
        match self {
            Self::Produce(it) => it.run(stage).await,
            Self::Consume(it) => it.run(stage).await,
            Self::Latency(it) | Self::Failover(it) => it.run(stage).await,
            Self::Holds(it) => it.run(stage).await,
            Self::Delay(it) => it.run(stage).await,
            Self::Quiet(it) => it.run(stage).await,
        }
    }
}

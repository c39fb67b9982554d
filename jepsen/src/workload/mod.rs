//! The clients of a run. They only act and record: all judging is left to the checks.

mod classic;
mod clients;
mod endpoint;
mod groups;
mod hidden;
mod leaders;
mod log;
mod members;
mod observe;
mod payload;
mod retention;
mod rocketmq_5;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_client::proto::PutTopicRequest;
use holdfast_tests::PATIENCE;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub(crate) use self::clients::Clients;
pub use self::leaders::Leaders;
use crate::check;
use crate::history::{History, Topic, Workload};

/// The running clients. Each loops until it is aborted, which leaves its open operation as unknown.
#[derive(Default)]
pub(crate) struct Crowd {
    writers: JoinSet<()>,
    readers: JoinSet<()>,
    topics: Vec<Topic>,
}

impl Crowd {
    /// A topic lies on up to `spread` shards.
    pub(crate) async fn start(
        clients: &Arc<Clients>,
        workloads: &[Workload],
        spread: u32,
    ) -> Result<Self> {
        // Recovery is shown by a send to the log topic, whatever the workloads.
        let mut topics: Vec<Topic> =
            workloads.iter().flat_map(|w| w.topics()).copied().chain([Topic::Log]).collect();
        topics.sort();
        topics.dedup();
        for topic in topics.iter().filter(|topic| **topic != Topic::DeadLetters) {
            let (name, queues) = (topic.name().into(), Some(topic.queues()));
            let shards = Some(spread.min(topic.queues()));
            let settings = PutTopicRequest { name, queues, shards, ..Default::default() };
            let made =
                clients.failover.put_topic(settings).await.context("cannot create a topic")?;
            if *topic == Topic::Log {
                _ = clients.log_shard.set(made.queues[0].shard());
            }
        }
        topics.retain(|topic| topic.has_final_read());

        let mut crowd = Self { topics, ..Self::default() };
        observe::start(clients, &mut crowd).await?;
        for workload in workloads {
            match workload {
                Workload::Log => log::start(clients, &mut crowd)?,
                Workload::Offsets => groups::start_offsets(clients, &mut crowd).await?,
                Workload::Leases => {
                    groups::start_leases(clients, &mut crowd, Topic::Leases).await?
                }
                Workload::Fifo => groups::start_leases(clients, &mut crowd, Topic::Fifo).await?,
                Workload::Delays => hidden::start_delays(clients, &mut crowd),
                Workload::Transactions => hidden::start_transactions(clients, &mut crowd),
                Workload::Retention => retention::start_ageing(clients, &mut crowd).await?,
                Workload::Starts => retention::start_anew(clients, &mut crowd),
                Workload::Rocketmq => {
                    rocketmq_5::start(clients, &mut crowd).await?;
                    classic::start(clients, &mut crowd);
                }
                Workload::Members => members::start(clients, &mut crowd),
            }
        }
        Ok(crowd)
    }

    /// Stops the writers, lets the readers finish what they are owed, and reads everything from every node.
    pub(crate) async fn finish(mut self, clients: &Clients) -> Result<()> {
        // A short run on a busy machine may need a little longer to do its share.
        until(clients, check::enough_succeeded).await;
        stop(&mut self.writers).await?;
        clients.start_draining();
        until(clients, check::drained).await;
        stop(&mut self.readers).await?;
        futures::future::join_all(self.topics.iter().map(|&topic| clients.read_all(topic))).await;
        Ok(())
    }
}

/// How long the cluster may take to come right. An overloaded machine gives it only a share of that time.
pub(crate) fn patience() -> Duration {
    let averages = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load: u32 = averages.split('.').next().and_then(|load| load.parse().ok()).unwrap_or(0);
    let cores = std::thread::available_parallelism()
        .map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX));
    PATIENCE * (load / cores).clamp(1, 10)
}

/// Gives up silently: the checks will say what is missing.
async fn until(clients: &Clients, reached: fn(&History) -> bool) {
    let began = Instant::now();
    while began.elapsed() < (clients.patience)() && !clients.recorder.inspect(reached) {
        sleep(Duration::from_millis(500)).await;
    }
}

async fn stop(tasks: &mut JoinSet<()>) -> Result<()> {
    tasks.abort_all();
    while let Some(ended) = tasks.join_next().await {
        ensure!(!ended.is_err_and(|error| error.is_panic()), "a client of the harness panicked");
    }
    Ok(())
}

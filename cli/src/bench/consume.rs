//! Reads all that a topic holds, as fast as possible.

use std::{
    cell::Cell,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::Args;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use holdfast_client::{StoredMessage, proto::Topic};

use super::{
    Stage,
    report::Report,
    window::{FOREVER, Window},
};

pub(super) const MESSAGES_PER_PULL: u32 = 4096;
const QUEUES_AT_ONCE: usize = 16;
const RECEIVERS: usize = 8;

#[derive(Debug, Args)]
pub(super) struct Consume {
    /// Receive and acknowledge in this group, rather than pull
    #[arg(long, value_name = "GROUP")]
    lease: Option<String>,
    /// Fail each message once, and acknowledge its retry
    #[arg(long, requires = "lease")]
    retry: bool,
    /// Messages in each receive and its ack, of which eight are under way at a time
    #[arg(long, default_value_t = 256, value_name = "N", requires = "lease")]
    batch: u32,
    /// Start over at the end, until Ctrl-C
    #[arg(long, conflicts_with = "lease")]
    repeat: bool,
}

impl Consume {
    pub(super) async fn run(self, stage: &Stage) -> Result<Report> {
        let name = stage.named_topic.as_ref().context(
            "name the topic to read with --topic; `bench produce --topic NAME` fills one",
        )?;
        let topic = stage.client.topic(name).await?;
        let leader = stage.leader(&topic).await?;
        let (window, began) = (Window::of(Duration::ZERO, FOREVER), Instant::now());
        let reading = async {
            match &self.lease {
                Some(group) => receive(stage, group, name, &self, &window).await,
                None => self.pull(stage, &topic, &window).await,
            }
        };
        let read = window.around(stage, &leader, reading).await?;
        let mut report = Report::default();
        report.add("seconds", began.elapsed().as_secs_f64());
        report.count("read", read);
        report.rate("read_per_second", read, began.elapsed());
        Ok(report)
    }

    async fn pull(&self, stage: &Stage, topic: &Topic, window: &Window) -> Result<u64> {
        let mut total = 0;
        loop {
            let queues = topic.queues.iter();
            let ranges = queues.map(|it| (&*topic.name, it.queue, it.min_offset..it.max_offset));
            let read = read_stored(stage, ranges, |_, _| {}).await?;
            total += read;
            if !self.repeat || read == 0 || !window.is_sending() {
                return Ok(total);
            }
        }
    }
}

/// Pulls these offsets of each topic and queue, and returns how many messages came.
pub(super) async fn read_stored<'a>(
    stage: &Stage,
    ranges: impl Iterator<Item = (&'a str, u32, Range<u64>)>,
    each: impl Fn(&StoredMessage, Instant),
) -> Result<u64> {
    stage.reading();
    let read_queue = |(topic, queue, offsets): (&str, u32, Range<u64>)| {
        let pull = stage.client.pull(topic, queue, offsets.start).max(MESSAGES_PER_PULL);
        pull.through(offsets.end).try_fold(0, async |read, reply| {
            let (now, count) = (Instant::now(), reply.messages.len() as u64);
            reply.messages.iter().for_each(|message| each(message, now));
            stage.progress.inc(count);
            Ok(read + count)
        })
    };
    let queues = stream::iter(ranges).map(read_queue).buffer_unordered(QUEUES_AT_ONCE);
    Ok(queues.try_fold(0, async |sum, read| Ok(sum + read)).await?)
}

/// Receives and acknowledges until nothing is left, and returns how many acks were taken.
async fn receive(
    stage: &Stage,
    group: &str,
    topic: &str,
    &Consume { retry, batch, .. }: &Consume,
    window: &Window,
) -> Result<u64> {
    stage.reading();
    let acked = Cell::new(0);
    let receiver = async || {
        while window.is_sending() {
            let receive = stage.client.receive(group, topic).wait(Duration::ZERO);
            let leases = receive.max(batch).await?;
            if leases.is_empty() {
                break;
            }
            let (failed, done): (Vec<_>, Vec<_>) =
                leases.iter().partition(|lease| retry && lease.attempt == 1);
            let count = done.len() as u64;
            let nacks = stage.client.nack(group, failed, Some(Duration::ZERO)).await?;
            let acks = stage.client.ack(group, done).await?;
            nacks.into_iter().chain(acks).collect::<Result<(), _>>()?;
            acked.set(acked.get() + count);
            stage.progress.set_position(acked.get());
        }
        anyhow::Ok(())
    };
    try_join_all((0..RECEIVERS).map(|_| receiver())).await?;
    Ok(acked.get())
}

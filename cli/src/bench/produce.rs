//! Sends as fast as acks allow, then reads everything back.

use std::{collections::VecDeque, time::Instant};

use anyhow::Result;
use clap::{Args, value_parser};
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use holdfast_client::{Message, Producer};

use super::{
    Stage,
    consume::read_stored,
    ledger::{Ledger, body, body_size},
    report::Report,
    window::{Timing, Window},
};

#[derive(Debug, Args)]
pub(super) struct Produce {
    /// Bytes in each body
    #[arg(long, default_value = "1024", value_parser = body_size)]
    size: usize,
    #[command(flatten)]
    timing: Timing,
    /// Stop after this many messages, if that comes first
    #[arg(long)]
    messages: Option<u64>,
    /// Messages that await their ack at any time; as many senders that each wait would do the same
    #[arg(long, default_value_t = 4096, value_parser = value_parser!(u32).range(1..=1_000_000))]
    in_flight: u32,
    /// Queues in each topic
    #[arg(long, default_value_t = 1)]
    queues: u32,
    /// Topics to spread the messages over
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    topics: u32,
    /// Connections to spread the messages over
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    connections: u32,
    /// Give each message an id, which the cluster must index
    #[arg(long)]
    ids: bool,
    /// Only send
    #[arg(long)]
    no_read_back: bool,
}

impl Produce {
    pub(super) async fn run(self, stage: &mut Stage) -> Result<Report> {
        let topics = stage.topics(self.topics, self.queues).await?;
        let mut clients = vec![stage.client.clone()];
        for _ in 1..self.connections {
            // Their pings would be a load of their own.
            clients.push(stage.connection.builder()?.pings(false).connect().await?);
        }
        let lanes = self.topics.max(self.connections);
        let in_flight = (self.in_flight / lanes).max(1) as usize;
        let pairs = clients.iter().cycle().zip(topics.iter().cycle()).take(lanes as usize);
        let producers = pairs.map(|(client, topic)| client.producer(&topic.name));

        let leader = stage.leader(&topics[0]).await?;
        let window = Window::start(&self.timing);
        let ledger = Ledger::new(&window);
        let sending: FuturesUnordered<_> =
            producers.map(|it| self.send(it, in_flight, &window, &ledger, stage)).collect();
        window.around(stage, &leader, async { Ok(sending.count().await) }).await?;

        let mut report = Report::default();
        ledger.report_sends(&mut report);
        ledger.report_thirds(&mut report);
        if !self.no_read_back {
            let ends = try_join_all(topics.iter().map(|it| stage.client.topic(&it.name))).await?;
            let ranges = topics.iter().zip(&ends).flat_map(|(before, after)| {
                let queues = before.queues.iter().zip(&after.queues);
                queues.map(|(from, to)| (&*before.name, to.queue, from.max_offset..to.max_offset))
            });
            let began = Instant::now();
            let read = read_stored(stage, ranges, |it, now| _ = ledger.read(it, now)).await?;
            report.rate("read_per_second", read, began.elapsed());
            ledger.report_reads(&mut report);
        }
        Ok(report)
    }

    async fn send(
        &self,
        producer: Producer,
        in_flight: usize,
        window: &Window,
        ledger: &Ledger<'_>,
        stage: &Stage,
    ) {
        let mut unanswered = VecDeque::new();
        loop {
            while unanswered.len() < in_flight
                && window.is_sending()
                && let Some(number) = ledger.issue(self.messages.unwrap_or(u64::MAX))
            {
                let mut message = Message::new(body(number, self.size));
                if self.ids {
                    message = message.id(format!("{:016X}", rand::random::<u64>()));
                }
                unanswered.push_back((number, producer.enqueue(message).await));
            }
            let Some((number, pending)) = unanswered.pop_front() else { return };
            ledger.answered(number, pending.await, Instant::now());
            if number % 256 == 0 {
                stage.progress.set_position(number);
            }
        }
    }
}

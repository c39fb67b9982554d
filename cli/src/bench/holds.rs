//! Holds many pulls on one node, then wakes those of one queue.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Args, value_parser};
use holdfast_client::{Client, Message, PullStatus};
use holdfast_node::parse;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Stage, report::Report};

const QUEUES: u32 = 1000;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// With no reply for this long after the send, the rest were not woken.
const SILENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub(super) struct Holds {
    /// Pulls to hold, spread over 1,000 queues
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pulls: u32,
    /// Connections to spread them over
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=10_000))]
    connections: u32,
    /// How long to hold them before one message is sent
    #[arg(long, default_value = "10s", value_parser = parse::duration)]
    duration: Duration,
}

impl Holds {
    pub(super) async fn run(self, stage: &mut Stage) -> Result<Report> {
        let topic = stage.topic(QUEUES).await?;
        let leader = stage.leader(&topic).await?;
        let mut clients = Vec::new();
        for _ in 0..self.connections {
            clients.push(stage.connection.builder()?.pings(false).connect().await?);
        }
        let held_by_others = stage.client.cluster().await?.held_pulls;
        let (began, mut pulls) = (Instant::now(), JoinSet::new());
        let places = clients.iter().cycle().zip(topic.queues.iter().cycle());
        for (client, queue) in places.take(self.pulls as usize) {
            pulls.spawn(hold(client.clone(), topic.name.clone(), queue.queue, queue.max_offset));
        }

        stage.progress.set_message("held");
        while stage.progress.position() < self.pulls.into() {
            if let Some(ended) = pulls.try_join_next() {
                bail!("a pull on queue {} was answered before any send", ended??);
            }
            let held = stage.progress.position();
            ensure!(began.elapsed() < LONGEST_WAIT, "the leader holds only {held} of the pulls");
            sleep(Duration::from_millis(100)).await;
            let held = stage.client.cluster().await?.held_pulls;
            stage.progress.set_position(held.saturating_sub(held_by_others));
        }
        let mut report = Report::default();
        report.count("held", self.pulls.into());
        report.millis("all_held_after_ms", began.elapsed());
        stage.measuring(&leader);
        sleep(self.duration).await;
        stage.draining();

        let sent = Instant::now();
        stage.client.producer(&topic.name).send(Message::new("wake up").queue(0)).await?;
        let expected = u64::from(self.pulls).div_ceil(topic.queues.len() as u64);
        let (mut woken, mut elsewhere, mut took) = (0, 0, Duration::ZERO);
        let patience = |woken| if woken < expected { LONGEST_WAIT } else { SILENCE };
        while let Ok(Some(queue)) = timeout(patience(woken), pulls.join_next()).await {
            *(if queue?? == 0 { &mut woken } else { &mut elsewhere }) += 1;
            took = sent.elapsed();
        }
        report.count("woken", woken);
        report.count("woken_elsewhere", elsewhere);
        report.millis("all_woken_after_ms", took);
        report.missing(expected - woken);
        Ok(report)
    }
}

/// Returns its queue once a pull is answered before its wait is up.
async fn hold(client: Client, topic: String, queue: u32, offset: u64) -> Result<u32> {
    loop {
        let began = Instant::now();
        let reply = client.pull(&topic, queue, offset).wait(LONGEST_WAIT).await?;
        if reply.status() != PullStatus::NoNewMessage || began.elapsed() < LONGEST_WAIT - SILENCE {
            return Ok(queue);
        }
    }
}

//! Sends delayed messages that are all due at once, and times their arrival.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use futures::{StreamExt, stream};
use holdfast_client::Message;
use holdfast_node::parse;

use super::{
    Stage,
    consume::MESSAGES_PER_PULL,
    ledger::{Ledger, body, body_size},
    report::Report,
    window::{FOREVER, Window},
};

const IN_FLIGHT: usize = 4096;
/// How long after they are due to wait for more messages before calling them missing.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Debug, Args)]
pub(super) struct Delay {
    /// How many messages
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
    messages: u64,
    /// Bytes in each body
    #[arg(long, default_value = "1024", value_parser = body_size)]
    size: usize,
    /// When they are due, from the start; it must leave time to send them
    #[arg(long, default_value = "10s", value_parser = parse::duration)]
    delay: Duration,
    /// Only send
    #[arg(long)]
    no_read_back: bool,
}

impl Delay {
    pub(super) async fn run(self, stage: &mut Stage) -> Result<Report> {
        let topic = stage.topic(1).await?;
        let leader = stage.leader(&topic).await?;
        let (window, delay) = (Window::of(Duration::ZERO, FOREVER), self.delay.min(FOREVER));
        let (due, due_by_the_clock) = (window.began + delay, SystemTime::now() + delay);
        let (ledger, producer) = (Ledger::new(&window), &stage.client.producer(&topic.name));

        let numbers = std::iter::from_fn(|| ledger.issue(self.messages));
        let sends = stream::iter(numbers.take_while(|_| window.is_sending())).map(async |number| {
            let message = Message::new(body(number, self.size)).queue(0);
            let answer = producer.send(message.deliver_at(due_by_the_clock)).await;
            ledger.answered(number, answer, Instant::now());
            stage.progress.inc(1);
        });
        let sending = async { Ok(sends.buffer_unordered(IN_FLIGHT).count().await) };
        window.around(stage, &leader, sending).await?;
        let mut report = Report::default();
        ledger.report_sends(&mut report);
        if self.no_read_back {
            return Ok(report);
        }
        ensure!(Instant::now() < due, "they were due before all were sent: raise --delay");

        stage.reading();
        let (mut offset, mut arrivals, mut early) = (topic.queues[0].max_offset, None, 0);
        while ledger.unread() > 0 {
            let reply = stage.client.pull(&topic.name, 0, offset).max(MESSAGES_PER_PULL).await?;
            let now = Instant::now();
            let read = reply.messages.iter().filter_map(|it| ledger.read(it, now)).count() as u64;
            if read > 0 {
                arrivals.get_or_insert((now, now)).1 = now;
            } else if now > due + PATIENCE {
                break;
            }
            early += if now < due { read } else { 0 };
            stage.progress.inc(read);
            offset = reply.next_offset;
        }
        ledger.report_reads(&mut report);
        report.count("early", early);
        if let Some((first, last)) = arrivals {
            report.millis("first_late_ms", first.saturating_duration_since(due));
            report.millis("last_late_ms", last.saturating_duration_since(due));
        }
        Ok(report)
    }
}

//! Sends at a fixed rate to a live consumer. A stall is charged to every message that it held up.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use hdrhistogram::Histogram;
use holdfast_client::{Message, Pending, Prefer, Producer};
use tokio::{runtime::Handle, sync::mpsc, task::spawn_blocking, time::sleep};

use super::{
    Stage,
    consume::MESSAGES_PER_PULL,
    ledger::{Ledger, body, body_size},
    report::Report,
    window::{Timing, Window},
};

const MAX_IN_FLIGHT: usize = 4096;
/// How long to wait for the last deliveries before calling them missing.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Debug, Args)]
pub(super) struct Paced {
    /// Messages per second
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..=1_000_000))]
    rate: u32,
    /// Bytes in each body
    #[arg(long, default_value = "1024", value_parser = body_size)]
    size: usize,
    #[command(flatten)]
    timing: Timing,
    /// Where the consumer's pull is held
    #[arg(long, default_value = "leader")]
    hold_on: Role,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Role {
    Leader,
    Follower,
    /// A node without a replica
    Outsider,
}

/// When each message is to be sent.
#[derive(Clone, Copy)]
struct Schedule {
    began: Instant,
    rate: u32,
}

impl Schedule {
    fn due(self, number: u64) -> Instant {
        self.began + Duration::from_secs(number) / self.rate
    }

    /// No message with a number from here on has been sent.
    fn end(self, now: Instant) -> u64 {
        ((now - self.began) * self.rate).as_secs() + 2
    }
}

impl Paced {
    pub(super) async fn run(self, stage: &mut Stage) -> Result<Report> {
        let topic = stage.topic(1).await?;
        let consumer = match self.hold_on {
            Role::Leader => stage.connection.builder()?.prefer(Prefer::Leader),
            Role::Follower => stage.connection.builder()?.prefer(Prefer::Followers),
            Role::Outsider => stage.connection.builder_for(&[stage.outsider(&topic).await?])?,
        };
        let consumer = consumer.connect().await?;
        let (producer, leader) = (stage.client.producer(&topic.name), stage.leader(&topic).await?);
        let window = Arc::new(Window::start(&self.timing));
        let schedule = Schedule { began: window.began, rate: self.rate };
        let ledger = Ledger::new(&window);
        let mut micros = Histogram::<u64>::new(3)?;

        let (sends, mut unanswered) = mpsc::channel(MAX_IN_FLIGHT);
        let (size, pacers_window) = (self.size, window.clone());
        spawn_blocking(move || pace(&producer, schedule, size, &pacers_window, &sends));
        let acks = async {
            while let Some((number, pending)) = unanswered.recv().await {
                ledger.answered(number, pending.await, Instant::now());
                stage.progress.inc(1);
            }
            Ok(())
        };
        let sending = async {
            window.around(stage, &leader, acks).await?;
            let sent = Instant::now();
            while ledger.unread() > 0 && sent.elapsed() < PATIENCE {
                sleep(Duration::from_millis(10)).await;
            }
            anyhow::Ok(())
        };
        let receiving = async {
            let mut offset = topic.queues[0].max_offset;
            loop {
                let reply = consumer.pull(&topic.name, 0, offset).max(MESSAGES_PER_PULL).await?;
                let now = Instant::now();
                ledger.issued_below(schedule.end(now));
                let numbers = reply.messages.iter().filter_map(|message| ledger.read(message, now));
                for due in numbers.map(|it| schedule.due(it)).filter(|due| *due >= window.opens) {
                    micros.record((now - due).as_micros().try_into()?)?;
                }
                offset = reply.next_offset;
            }
        };
        tokio::select! {
            ended = sending => ended?,
            ended = receiving => return ended,
        }

        let mut report = Report::default();
        ledger.report_sends(&mut report);
        ledger.report_reads(&mut report);
        for (name, quantile) in
            [("p50_ms", 0.5), ("p99_ms", 0.99), ("p999_ms", 0.999), ("max_ms", 1.0)]
        {
            report.millis(name, Duration::from_micros(micros.value_at_quantile(quantile)));
        }
        ledger.report_gaps(&mut report);
        Ok(report)
    }
}

/// Runs on a thread, since the runtime's timers round up to a millisecond, which is more than is measured.
fn pace(
    producer: &Producer,
    schedule: Schedule,
    size: usize,
    window: &Window,
    sends: &mpsc::Sender<(u64, Pending)>,
) {
    for number in (0..).take_while(|_| window.is_sending()) {
        let message = Message::new(body(number, size)).queue(0);
        thread::sleep(schedule.due(number).saturating_duration_since(Instant::now()));
        let pending = Handle::current().block_on(producer.enqueue(message));
        if sends.blocking_send((number, pending)).is_err() {
            return;
        }
    }
}

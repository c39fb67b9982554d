//! Counts the empty replies on a quiet topic, of held pulls and of polling each second.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use holdfast_client::Message;
use holdfast_node::parse;
use tokio::time::sleep;

use super::{Stage, report::Report};

#[derive(Debug, Args)]
pub(super) struct Quiet {
    /// How many messages
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    messages: u32,
    /// The time before each
    #[arg(long, default_value = "10s", value_parser = parse::duration)]
    interval: Duration,
}

impl Quiet {
    pub(super) async fn run(self, stage: &mut Stage) -> Result<Report> {
        let topic = stage.topic(1).await?;
        let (client, start) = (&stage.client, topic.queues[0].max_offset);
        let sending = async {
            let producer = client.producer(&topic.name);
            for _ in 0..self.messages {
                sleep(self.interval).await;
                producer.send(Message::new("news").queue(0)).await?;
                stage.progress.inc(1);
            }
            anyhow::Ok(())
        };
        let empty_replies = async |polling| {
            let (mut offset, mut empty) = (start, 0);
            while offset < start + u64::from(self.messages) {
                let mut pull = client.pull(&topic.name, 0, offset);
                if polling {
                    sleep(Duration::from_secs(1)).await;
                    pull = pull.wait(Duration::ZERO);
                }
                let reply = pull.await?;
                empty += u64::from(reply.messages.is_empty());
                offset = reply.next_offset;
            }
            anyhow::Ok(empty)
        };
        let ((), held, polled) =
            tokio::try_join!(sending, empty_replies(false), empty_replies(true))?;

        let mut report = Report::default();
        report.count("empty_when_held", held);
        report.count("empty_when_polling", polled);
        if polled > 0 {
            report.add("percent_fewer", 100.0 - 100.0 * held as f64 / polled as f64);
        }
        Ok(report)
    }
}

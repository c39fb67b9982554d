//! `holdfast pull`

use std::time::Duration;

use anyhow::Result;
use holdfast_client::{Filter, PullResponse};
use holdfast_node::{json, parse};

use crate::{connection::Connection, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic
    topic: String,
    /// The queue
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    queue: u32,
    /// The first offset to read
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    offset: u64,
    #[command(flatten)]
    batch: BatchFlags,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub(crate) struct BatchFlags {
    /// How long to wait for a message, up to 60s. 0 answers at once
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = parse::duration)]
    pub(crate) wait: Duration,
    /// The most messages to return
    #[arg(long, default_value_t = 32, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) max: u32,
}

#[derive(clap::Args)]
pub(crate) struct FilterFlags {
    /// Only messages with one of these tags, such as 'paid || shipped'
    #[arg(long, value_name = "EXPR", conflicts_with = "sql")]
    tag: Option<String>,
    /// Only messages whose properties match, such as "region = 'eu' AND total > 100"
    #[arg(long, value_name = "EXPR")]
    sql: Option<String>,
}

impl From<FilterFlags> for Filter {
    fn from(FilterFlags { tag, sql }: FilterFlags) -> Self {
        tag.map(Self::tag).or(sql.map(Self::sql)).unwrap_or_default()
    }
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let pull = self.connection.connect().await?.pull(&self.topic, self.queue, self.offset);
        let reply =
            pull.wait(self.batch.wait).max(self.batch.max).filter(self.filter.into()).await?;
        self.connection.show(reply, json::PullReply::from, describe)
    }
}

fn describe(reply: &PullResponse) -> String {
    let PullResponse { next_offset, min_offset, max_offset, messages, .. } = reply;
    let status = json::pull_status(reply.status());
    let summary =
        format!("{status}: next offset {next_offset}, min {min_offset}, max {max_offset}\n");
    match messages.is_empty() {
        true => summary,
        false => {
            output::table(output::MESSAGE_HEADER, messages.iter().map(output::message_row))
                + &summary
        }
    }
}

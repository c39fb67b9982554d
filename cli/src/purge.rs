//! `holdfast topic purge`

use anyhow::Result;
use holdfast_client::{
    Client,
    proto::{PurgeTopicRequest, PurgeTopicResponse},
};
use holdfast_node::{json, parse};

use crate::{
    connection::Connection,
    output::{self, count},
    shell::Confirmation,
};

/// Of the groups that lose unfinished messages.
const GROUPS_NAMED: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic
    topic: String,
    /// Only what was stored before this time [default: everything, delayed messages too]
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    before: Option<u64>,
    /// Count the messages, and keep them
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Args {
    pub(crate) async fn run(self, client: &Client, connection: &Connection) -> Result<()> {
        let Self { topic, before: before_ms, dry_run, confirmation } = self;
        let request = PurgeTopicRequest { name: topic.clone(), before_ms, dry_run: true };
        let mut purged = client.purge_topic(request.clone()).await?;
        if !dry_run {
            confirmation.ask(&format!("delete {}", describe(&topic, &purged)))?;
            purged = client.purge_topic(PurgeTopicRequest { dry_run, ..request }).await?;
        }
        let verb = if dry_run { "dry run: this would delete" } else { "deleted" };
        connection.show(purged, json::Purged::from, |purged| {
            output::line(format_args!("{verb} {}", describe(&topic, purged)))
        })
    }
}

fn describe(topic: &str, purged: &PurgeTopicResponse) -> String {
    let PurgeTopicResponse { messages, delayed, unfinished, .. } = purged;
    let mut notes: Vec<_> = unfinished
        .iter()
        .take(GROUPS_NAMED)
        .map(|(group, unfinished)| format!("{unfinished} unfinished by {group}"))
        .collect();
    let unnamed = unfinished.len().saturating_sub(GROUPS_NAMED) as u64;
    notes.extend(
        (unnamed > 0).then(|| format!("some unfinished by {}", count(unnamed, "other group"))),
    );
    notes.extend((*delayed > 0).then(|| format!("{delayed} delayed")));
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
    format!("{} of the topic {topic}{notes}", count(messages + delayed, "message"))
}

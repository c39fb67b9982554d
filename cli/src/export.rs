//! `holdfast topic export` and `holdfast topic import`

use std::io;

use anyhow::{Context, Result, ensure};
use holdfast_client::Client;
use holdfast_mirror::{Exported, Imported};
use holdfast_node::parse;

use crate::{
    connection::Connection,
    input,
    output::{self, count},
};

#[derive(clap::Args)]
pub(crate) struct Export {
    /// The topic
    topic: String,
    /// Only what was stored, or is due, at this time or later
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    from: Option<u64>,
    /// Only what was stored, or is due, before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    until: Option<u64>,
}

impl Export {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        let span_ms = self.from.unwrap_or(0)..self.until.unwrap_or(u64::MAX);
        ensure!(!span_ms.is_empty(), "--until must be after --from");
        let exported = holdfast_mirror::export(client, &self.topic, span_ms, io::stdout()).await;
        let Exported { messages, pending, deleted } =
            exported.context("the export failed, and what it wrote is not whole")?;
        output::note(format_args!("exported {} and {pending} pending", count(messages, "message")));
        if deleted > 0 {
            output::note(format_args!(
                "warning: {deleted} more were deleted before the export came to them"
            ));
        }
        Ok(())
    }
}

pub(crate) async fn import(client: &Client, topic: &str, connection: &Connection) -> Result<()> {
    let imported = holdfast_mirror::import(client, topic, input::lines(io::stdin().lock())).await?;
    connection.show(imported, |it| it, |Imported { messages, pending, known, appended }| {
        let mut text = output::line(format_args!("imported {} and {pending} pending into {topic}", count(*messages, "message")));
        if *known > 0 {
            text += &format!("{known} more were there from an earlier import of this file\n");
        }
        if *appended && *messages > 0 {
            text += "the topic had had messages, so these came after them, with new offsets and no earlier time\n";
        }
        text
    })
}

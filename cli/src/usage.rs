//! `holdfast usage`

use anyhow::Result;
use bytesize::ByteSize;
use holdfast_client::proto::Usage;
use holdfast_node::json;

use crate::{
    connection::Connection,
    output::{self, row},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let usage = self.connection.connect().await?.usage().await?;
        self.connection.show(usage, json::Usage::from, describe)
    }
}

fn describe(Usage { topics, users }: &Usage) -> String {
    let rows = topics.iter().map(|it| {
        let [all, pending, held] =
            [it.stored_bytes, it.pending_bytes, it.held_back_bytes].map(ByteSize);
        row![it.name, all, pending, held, it.messages_per_second, output::size(it.bytes_per_second)]
    });
    let by_topic = output::table("TOPIC SIZE PENDING HELD_BACK MESSAGES/S BYTES/S", rows);
    if users.is_empty() {
        return by_topic;
    }
    let rows = users.iter().map(|it| {
        let rate = output::size(it.bytes_per_second);
        row![it.access_key, ByteSize(it.stored_bytes), it.messages_per_second, rate]
    });
    format!("{by_topic}\n{}", output::table("USER SIZE MESSAGES/S BYTES/S", rows))
}

//! `holdfast message`

use anyhow::{Result, ensure};
use holdfast_client::Position;
use holdfast_node::{json, parse};
use serde_json::json;

use crate::{connection::Connection, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Find stored messages by id or by key. Fails if there are none
    #[command(group = clap::ArgGroup::new("by").required(true))]
    Find {
        /// The topic
        topic: String,
        /// The message's id
        #[arg(long, group = "by")]
        id: Option<String>,
        /// One of the message's keys
        #[arg(long, group = "by")]
        key: Option<String>,
        /// The most messages to return
        #[arg(long, default_value_t = 32, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        max: u32,
    },
    /// Print the offset of the first message that was stored at or after a time
    Offset {
        /// The topic
        topic: String,
        /// The queue
        #[arg(long, default_value_t = 0)]
        queue: u32,
        /// A time, earliest or latest
        #[arg(long, value_name = "POSITION", value_parser = parse::position)]
        at: Position,
    },
    /// Cancel a delayed message that is not yet due
    Recall {
        /// The topic
        topic: String,
        /// The recall handle that the send returned
        #[arg(allow_hyphen_values = true)]
        handle: String,
    },
    /// Make a transactional message visible
    Commit(Transaction),
    /// Drop a transactional message
    Rollback(Transaction),
}

#[derive(clap::Args)]
struct Transaction {
    /// The transaction id that the send returned
    #[arg(allow_hyphen_values = true)]
    transaction: String,
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, connection } = self;
        let client = connection.connect().await?;
        match verb {
            Verb::Find { topic, id, key, max } => {
                let found = match id {
                    Some(id) => client.find_by_id(&topic, &id, max).await?,
                    None => client.find_by_key(&topic, &key.unwrap_or_default(), max).await?,
                };
                ensure!(!found.is_empty(), "no such message is stored in {topic}");
                connection.show(found, json::Messages::from, |found| {
                    output::table(output::MESSAGE_HEADER, found.iter().map(output::message_row))
                })
            }
            Verb::Offset { topic, queue, at } => {
                let offset = client.find_offset(&topic, queue, at).await?;
                connection.show(
                    offset,
                    |offset| json!({ "offset": offset }),
                    |offset| output::line(offset),
                )
            }
            Verb::Recall { topic, handle } => {
                let id = client.recall(&topic, &handle).await?;
                connection.show(
                    id,
                    |id| json!({ "id": id }),
                    |id| output::line(format_args!("recalled {id}")),
                )
            }
            Verb::Commit(Transaction { transaction }) => {
                client.end_transaction(&transaction, true).await?;
                connection.done("committed")
            }
            Verb::Rollback(Transaction { transaction }) => {
                client.end_transaction(&transaction, false).await?;
                connection.done("rolled back")
            }
        }
    }
}

//! `holdfast message`

use anyhow::{Result, ensure};
use holdfast_client::{
    Position,
    proto::{FindMessagesRequest, GetTraceRequest, find_messages_request::By},
};
use holdfast_node::{json, parse};
use serde_json::json;

use crate::{connection::Connection, output, pending, trace};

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
    Find(Lookup),
    /// Tell who sent a message, and what each group has done with it. Fails if there is none
    Trace {
        #[command(flatten)]
        lookup: Lookup,
        /// Only in this group
        #[arg(long)]
        group: Option<String>,
    },
    /// List or find a topic's delayed messages, by when they are due
    Delayed(pending::Args),
    /// List or find a topic's undecided transactional messages, oldest first
    Half(pending::Args),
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
#[command(group = clap::ArgGroup::new("by").required(true))]
struct Lookup {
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
    /// Begin with the one that was sent last
    #[arg(long)]
    newest: bool,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "NEXT")]
    after: Option<String>,
}

impl Lookup {
    fn missing(&self) -> String {
        format!("no such message is stored in {}", self.topic)
    }
}

impl From<Lookup> for FindMessagesRequest {
    fn from(Lookup { topic, id, key, max, newest, after }: Lookup) -> Self {
        let by = id.map(By::Id).or(key.map(By::Key));
        Self { topic, by, max_messages: max, newest_first: newest, after }
    }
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
            Verb::Find(lookup) => {
                let missing = lookup.missing();
                let found = client.find_messages(lookup.into()).await?;
                output::note_more(found.next.as_ref());
                ensure!(!found.messages.is_empty(), missing);
                connection.show(found, json::Messages::from, |found| {
                    output::table(
                        output::MESSAGE_HEADER,
                        found.messages.iter().map(output::message_row),
                    )
                })
            }
            Verb::Trace { lookup, group } => {
                let missing = lookup.missing();
                let found =
                    client.trace(GetTraceRequest { find: Some(lookup.into()), group }).await?;
                output::note_more(found.next.as_ref());
                ensure!(!found.messages.is_empty(), missing);
                connection.show(found, json::Traces::from, |found| trace::describe(&found.messages))
            }
            Verb::Delayed(args) => args.run(false, &client, &connection).await,
            Verb::Half(args) => args.run(true, &client, &connection).await,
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

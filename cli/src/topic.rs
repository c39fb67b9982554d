//! `holdfast topic`

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use futures::future::try_join;
use holdfast_broker::{Permission, Retention};
use holdfast_client::{
    Client,
    proto::{PutTopicRequest, Topic, TopicLoss},
};
use holdfast_node::{json, parse};

use crate::{
    connection::Connection,
    export,
    output::{self, row},
    purge,
    shell::{Confirmation, if_countable, pointing_to_update},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a topic. Safe to repeat, and changes no topic that exists
    Create(Settings),
    /// List the topics
    List,
    /// Show a topic's settings and queues
    Info {
        /// The topic
        topic: String,
    },
    /// Change the settings that are given. Asks first if that deletes messages
    Update {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Write a topic's messages to standard output as JSON Lines, pending ones too
    Export(export::Export),
    /// Store an export from standard input, with its offsets and times. Safe to repeat
    Import {
        /// The topic, which is created or grown as needed
        topic: String,
    },
    /// Delete a topic's messages, read or not, with their leases and retries. Undecided transactions stay
    Purge(purge::Args),
    /// Delete a topic and its messages
    Delete {
        /// The topic
        topic: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
struct Settings {
    /// The topic
    topic: String,
    /// How many queues. The number can grow, never shrink [at creation: 4]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    queues: Option<u32>,
    /// How many shards its queues are spread over. The number cannot change [at creation: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shards: Option<u32>,
    /// How many of the queues groups are given, from the first on. 0 is all [at creation: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    read_queues: Option<u32>,
    /// How many of the queues messages are spread over, from the first on. 0 is all [at creation: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    write_queues: Option<u32>,
    /// read-write, read-only, write-only or closed [at creation: read-write]
    #[arg(long)]
    permission: Option<Permission>,
    /// Have receives take from the last queue first. A message with a priority turns this on [at creation: false]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    priorities: Option<bool>,
    /// Delete messages that are older than this, read or not. 0 keeps them. `default` keeps them for 72 hours,
    /// and then until every group has finished them [at creation: default]
    #[arg(long, value_name = "DURATION", value_parser = retention_age)]
    retention: Option<Retention>,
    /// Delete the oldest messages beyond this size. 0 sets no limit [at creation: 0]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    retention_size: Option<u64>,
    /// For how long a resend with the same id and content is stored once. 0 is off [at creation: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse::millis)]
    dedup_window: Option<u64>,
    /// Apply that window to classic RocketMQ sends too. One Message object that is sent twice is then stored
    /// once [at creation: false]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    dedup_classic: Option<bool>,
}

fn retention_age(text: &str) -> Result<Retention, String> {
    match text.trim().eq_ignore_ascii_case("default") {
        true => Ok(Retention::Default),
        false => parse::millis(text).map(Retention::Millis),
    }
}

impl From<Settings> for PutTopicRequest {
    fn from(settings: Settings) -> Self {
        Self {
            name: settings.topic,
            queues: settings.queues,
            shards: settings.shards,
            read_queues: settings.read_queues,
            write_queues: settings.write_queues,
            permission: settings.permission.map(|it| it.to_string()),
            priorities: settings.priorities,
            retention_default: settings.retention == Some(Retention::Default),
            retention_ms: settings.retention.and_then(|retention| match retention {
                Retention::Millis(ms) => Some(ms),
                Retention::Default => None,
            }),
            retention_bytes: settings.retention_size,
            dedup_window_ms: settings.dedup_window,
            dedup_classic: settings.dedup_classic,
            ..Self::default()
        }
    }
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, connection } = self;
        let client = connection.connect().await?;
        let topic = match verb {
            Verb::Create(settings) => {
                let request = PutTopicRequest { create_only: true, ..settings.into() };
                // No update changes a topic's shards.
                let names_shards = request.shards.is_some();
                client.put_topic(request).await.map_err(|error| match names_shards {
                    true => error.into(),
                    false => pointing_to_update(error, "topic"),
                })?
            }
            Verb::Update { settings, confirmation } => {
                update(&client, settings.into(), &confirmation).await?
            }
            Verb::Info { topic } => client.topic(&topic).await?,
            Verb::Export(export) => return export.run(&client).await,
            Verb::Import { topic } => return export::import(&client, &topic, &connection).await,
            Verb::Purge(purge) => return purge.run(&client, &connection).await,
            Verb::List => {
                return connection
                    .show(client.topics().await?, json::Topics::from, |topics| list(topics));
            }
            Verb::Delete { topic, confirmation } => {
                let counted = try_join(client.topic(&topic), client.preview_topic_deletion(&topic));
                let messages = if_countable(counted.await)?
                    .map_or("messages, which cannot be counted now".into(), |(it, loss)| {
                        all_messages(&it, loss)
                    });
                confirmation.ask(&format!("delete the topic {topic} and its {messages}"))?;
                client.delete_topic(&topic).await?;
                return connection
                    .done(format_args!("deleted the topic {topic} and its {messages}"));
            }
        };
        connection.show(topic, json::Topic::from, describe)
    }
}

async fn update(
    client: &Client,
    request: PutTopicRequest,
    confirmation: &Confirmation,
) -> Result<Topic> {
    let doomed = match if_countable(client.preview_topic_change(request.clone()).await)? {
        Some(loss) => (loss.messages > 0).then(|| counted(loss)),
        None => Some("what the new settings do not retain".into()),
    };
    let doomed = doomed.map(|it| format!("{it} of the topic {}", request.name));
    if let Some(doomed) = &doomed {
        confirmation.ask(&format!("delete {doomed}"))?;
    }
    let topic = client.put_topic(PutTopicRequest { must_exist: true, ..request }).await?;
    if let Some(doomed) = doomed {
        output::note(format_args!("this deletes {doomed}"));
    }
    Ok(topic)
}

fn list(topics: &[Topic]) -> String {
    let rows = topics.iter().map(|topic| {
        let extent = match topic.unavailable {
            true => row!["unavailable", "", ""],
            false => row![messages(topic), pending(topic), ByteSize(topic.stored_bytes)],
        };
        [row![topic.name, topic.queues.len()], extent, row![retention(topic)]].concat()
    });
    output::table("TOPIC QUEUES MESSAGES PENDING SIZE RETENTION", rows)
}

fn describe(topic: &Topic) -> String {
    let dedup = if topic.dedup_window_ms == 0 {
        "off".into()
    } else {
        output::duration(topic.dedup_window_ms)
    };
    let settings = output::columns([
        row!["topic", topic.name],
        row!["messages", messages(topic)],
        row!["mirrored", topic.mirrored],
        row!["delayed", topic.pending.unwrap_or_default().delayed],
        row!["half", topic.pending.unwrap_or_default().half],
        row!["size", ByteSize(topic.stored_bytes)],
        row!["retention", retention(topic)],
        row!["permission", topic.permission],
        row!["read queues", topic.read_queues],
        row!["write queues", topic.write_queues],
        row!["priorities", topic.priorities],
        row!["dedup window", dedup],
        row!["dedup classic", topic.dedup_classic],
    ]);
    let queues = topic.queues.iter().map(|queue| {
        row![queue.queue, queue.min_offset, queue.max_offset, output::optional(queue.shard)]
    });
    format!("{settings}\n{}", output::table("QUEUE MIN_OFFSET MAX_OFFSET SHARD", queues))
}

fn messages(topic: &Topic) -> u64 {
    topic.queues.iter().map(|queue| queue.max_offset.saturating_sub(queue.min_offset)).sum()
}

fn pending(topic: &Topic) -> u64 {
    topic.pending.map_or(0, |pending| pending.delayed + pending.half)
}

fn counted(loss: TopicLoss) -> String {
    let or_more = if loss.and_more { "more than " } else { "" };
    format!("{or_more}{}", output::count(loss.messages, "message"))
}

fn all_messages(topic: &Topic, loss: TopicLoss) -> String {
    let pending = topic.pending.filter(|_| pending(topic) > 0);
    let kinds = [
        pending.map(|it| format!("{} delayed, {} half", it.delayed, it.half)),
        (loss.unacked > 0).then(|| format!("{} left only as retries or replays", loss.unacked)),
    ];
    let kinds: Vec<_> = kinds.into_iter().flatten().collect();
    match kinds.is_empty() {
        true => counted(loss),
        false => format!("{} ({})", counted(loss), kinds.join(", ")),
    }
}

fn retention(topic: &Topic) -> String {
    let age = match topic.retention_default {
        true => format!("default ({}, and until read)", output::duration(topic.retention_ms)),
        false => output::duration(topic.retention_ms),
    };
    match (topic.retention_ms, topic.retention_bytes) {
        (0, 0) => "forever".into(),
        (_, 0) => age,
        (0, size) => ByteSize(size).to_string(),
        (_, size) => format!("{age} or {}", ByteSize(size)),
    }
}

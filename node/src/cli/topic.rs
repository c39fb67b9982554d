//! `holdfast topic`

use anyhow::Result;
use bytesize::ByteSize;
use holdfast_client::proto::{PutTopicRequest, Topic};
use serde_json::json;

use super::{
    Confirmation, Connection,
    output::{self, row},
};
use crate::{json, parse};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a topic. Safe to repeat
    Create(Settings),
    /// List the topics
    List,
    /// Show a topic's settings and queues
    Info {
        /// The topic
        topic: String,
    },
    /// Change the settings that are given
    Update(Settings),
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
    /// Delete messages that are older than this. 0 keeps them [at creation: 72h]
    #[arg(long, value_name = "DURATION", value_parser = parse::millis)]
    retention: Option<u64>,
    /// Delete the oldest messages beyond this size. 0 sets no limit [at creation: 0]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    retention_size: Option<u64>,
    /// For how long a resend with the same id and content is stored once. 0 is off [at creation: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse::millis)]
    dedup_window: Option<u64>,
}

impl Settings {
    fn request(self, must_exist: bool) -> PutTopicRequest {
        PutTopicRequest {
            name: self.topic,
            queues: self.queues,
            retention_ms: self.retention,
            retention_bytes: self.retention_size,
            dedup_window_ms: self.dedup_window,
            must_exist,
        }
    }
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { verb, connection } = self;
        let client = connection.connect().await?;
        let topic = match verb {
            Verb::Create(settings) => client.put_topic(settings.request(false)).await?,
            Verb::Update(settings) => client.put_topic(settings.request(true)).await?,
            Verb::Info { topic } => client.topic(&topic).await?,
            Verb::List => {
                let as_json = |topics| json!({ "topics": json::each::<_, json::Topic>(topics) });
                return connection.show(client.topics().await?, as_json, |topics| list(topics));
            }
            Verb::Delete { topic, confirmation } => {
                let messages = output::count(messages(&client.topic(&topic).await?), "message");
                confirmation.ask(&format!("delete the topic {topic} and its {messages}"))?;
                client.delete_topic(&topic).await?;
                return connection.done(format_args!("deleted the topic {topic}"));
            }
        };
        connection.show(topic, json::Topic::from, describe)
    }
}

fn list(topics: &[Topic]) -> String {
    let rows = topics.iter().map(|topic| {
        row![
            topic.name,
            topic.queues.len(),
            messages(topic),
            ByteSize(topic.stored_bytes),
            retention(topic)
        ]
    });
    output::table("TOPIC QUEUES MESSAGES SIZE RETENTION", rows)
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
        row!["size", ByteSize(topic.stored_bytes)],
        row!["retention", retention(topic)],
        row!["dedup window", dedup],
    ]);
    let queues =
        topic.queues.iter().map(|queue| row![queue.queue, queue.min_offset, queue.max_offset]);
    format!("{settings}\n{}", output::table("QUEUE MIN_OFFSET MAX_OFFSET", queues))
}

fn messages(topic: &Topic) -> u64 {
    topic.queues.iter().map(|queue| queue.max_offset.saturating_sub(queue.min_offset)).sum()
}

fn retention(topic: &Topic) -> String {
    match (topic.retention_ms, topic.retention_bytes) {
        (0, 0) => "forever".into(),
        (age, 0) => output::duration(age),
        (0, size) => ByteSize(size).to_string(),
        (age, size) => format!("{} or {}", output::duration(age), ByteSize(size)),
    }
}

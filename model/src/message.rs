//! A message, on its way in and on its way out.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Attributes, Locator, Offset, QueueId, RecallHandle, Result, TopicName, TransactionId, limits,
    text_hash,
};

/// What a sender gives and a consumer gets. Empty text means "none".
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Sent empty, it is derived from where the message is stored.
    pub id: String,
    /// What tag filters match.
    pub tag: String,
    /// What the message can be found by.
    pub keys: Vec<String>,
    /// What SQL filters match.
    pub properties: BTreeMap<String, String>,
    /// Messages with one order key share a queue, and a FIFO group delivers them one at a time.
    pub order_key: String,
    /// What describes the sending rather than the content, such as the priority and the sender's clock and host.
    /// A resend may differ in these and still count as the same message. SQL filters see those in capitals.
    pub attributes: Attributes,
    /// How often the message was sent back to a group's retry topic.
    pub redeliveries: u32,
    /// Stored after the encoded fields above, so that it is read without a copy.
    #[serde(skip)]
    pub body: Bytes,
}

impl Message {
    /// The property in which a retry's copy names the topic that the message was first sent to.
    pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
    /// The property in which a retry's copy names the message that first failed.
    pub const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";

    /// The attribute that holds the priority, under RocketMQ's name for it.
    pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";

    /// The attribute in which a retry's copy holds the locator of the message that first failed.
    const FIRST_FAILED: &str = "first_failed";

    /// Makes it a copy that stands for the message with this locator.
    pub fn set_first_failed(&mut self, first: Locator) {
        self.attributes.set(Self::FIRST_FAILED, &first.to_i64().to_string());
    }

    /// Drops what names a place in this cluster's log, and would name another message in any other.
    pub fn leave_its_cluster(&mut self) {
        self.attributes.remove(Self::FIRST_FAILED);
    }

    /// Whether its id is one that a cluster derives.
    pub fn has_derived_id(&self) -> bool {
        Locator::from_message_id(&self.id).is_some_and(|locator| locator.message_id() == self.id)
    }

    /// The message that it stands for, if it is a retry's copy.
    pub fn first_failed(&self) -> Option<Locator> {
        Locator::from_i64(self.attributes.get(Self::FIRST_FAILED)?.parse().ok()?)
    }

    /// The higher, the sooner it is received.
    pub fn priority(&self) -> Option<u32> {
        self.attributes.get(Self::PRIORITY)?.parse().ok()
    }

    /// With this priority, if one is given.
    #[must_use]
    pub fn with_priority(mut self, priority: Option<u32>) -> Self {
        self.attributes.extend(priority.map(|it| (Self::PRIORITY, it.to_string())));
        self
    }

    /// The attributes in capitals, which filters and RocketMQ's clients see as properties.
    pub fn system_properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.attributes.iter().filter(|(name, _)| !name.contains(char::is_lowercase))
    }

    /// The bytes that count towards limits and retention.
    pub fn size(&self) -> usize {
        self.body.len() + self.metadata_bytes() + self.attributes.bytes()
    }

    /// The topic that [`RETRY_TOPIC`](Self::RETRY_TOPIC) names.
    pub fn retry_topic(&self) -> Option<TopicName> {
        TopicName::new(self.properties.get(Self::RETRY_TOPIC)?).ok()
    }

    fn metadata_bytes(&self) -> usize {
        let keys: usize = self.keys.iter().map(String::len).sum();
        let properties: usize =
            self.properties.iter().map(|(name, it)| name.len() + it.len()).sum();
        self.id.len() + self.tag.len() + self.order_key.len() + keys + properties
    }

    /// The properties and bytes that a copy for a retry may have gained: its two marks, and a derived id. They
    /// count towards no limit, so that whatever could be sent can also become a dead letter.
    fn gained(&self) -> (usize, usize) {
        let marks = [Self::RETRY_TOPIC, Self::ORIGIN_ID].into_iter().filter_map(|name| {
            let length = self.properties.get(name)?.len();
            (length <= limits::TOPIC_NAME_BYTES).then_some(name.len() + length)
        });
        let id_bytes = if self.has_derived_id() { self.id.len() } else { 0 };
        marks.fold((0, id_bytes), |(count, bytes), mark| (count + 1, bytes + mark))
    }

    /// Fails if it is past a limit.
    pub fn check(&self) -> Result<()> {
        let (marks, gained_bytes) = self.gained();
        limits::check_size("the body's size in bytes", self.body.len(), limits::BODY_BYTES)?;
        limits::check_size(
            "the number of properties",
            self.properties.len() - marks,
            limits::PROPERTIES,
        )?;
        limits::check_size("the number of keys", self.keys.len(), limits::PROPERTIES)?;
        let metadata = "the size in bytes of the id, tag, keys and properties";
        limits::check_size(metadata, self.metadata_bytes() - gained_bytes, limits::METADATA_BYTES)?;
        limits::check_size(
            "the number of attributes",
            self.attributes.count(),
            limits::PROPERTIES,
        )?;
        limits::check_size(
            "the size in bytes of the attributes",
            self.attributes.bytes(),
            limits::METADATA_BYTES,
        )
    }
}

/// Serializes a message together with its body, for another node.
pub mod with_body {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Message;

    /// For `#[serde(with)]`.
    pub fn serialize<S: Serializer>(message: &Message, to: S) -> Result<S::Ok, S::Error> {
        (message, &message.body).serialize(to)
    }

    /// Likewise.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Message, D::Error> {
        Deserialize::deserialize(from).map(|(message, body)| Message { body, ..message })
    }
}

/// When a sent message becomes readable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Visibility {
    /// At once.
    #[default]
    Now,
    /// This long after it is stored.
    After(Duration),
    /// At this time, in milliseconds since the Unix epoch. A past time is due at once.
    At(u64),
    /// When its transaction is committed.
    OnCommit {
        /// Whom to ask if it stays undecided. Empty: any producer that checks the topic.
        producer_group: String,
        /// When to ask first. `None`: after 6 s.
        first_check: Option<Duration>,
    },
}

/// A message to be sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outgoing {
    /// The message.
    #[serde(with = "with_body")]
    pub message: Message,
    /// `None`: the queue of its order key, or else of its priority, or else the next in turn.
    pub queue: Option<QueueId>,
    /// When it becomes readable.
    pub visibility: Visibility,
}

/// What became of a sent message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    /// The id given, or the one derived.
    pub id: String,
    /// The queue that has it, or will.
    pub queue: QueueId,
    /// Where its bytes are.
    pub locator: Locator,
    /// Its offset, or the handle that stands in for one.
    pub outcome: Outcome,
    /// Nothing new was stored: the rest describes the copy that an earlier request stored.
    pub duplicate: bool,
}

/// See [`Sent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Readable at this offset.
    Queued(Offset),
    /// Takes its offset when due.
    Delayed(RecallHandle),
    /// Takes its offset when committed.
    Half(TransactionId),
}

/// A message read from a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// The message, with its id filled in.
    #[serde(with = "with_body")]
    pub message: Message,
    /// The topic that it was sent to. For a dead letter, that need not be the topic that it was read from.
    pub sent_to: TopicName,
    /// The queue that it was read from.
    pub queue: QueueId,
    /// Its place there.
    pub offset: Offset,
    /// When it took that place, in milliseconds since the Unix epoch. Never decreases along a queue.
    pub stored_at_ms: u64,
    /// Where its bytes are.
    pub locator: Locator,
    /// How often its producer was asked about it, if it came in a transaction. A lease does not know.
    pub checks: u32,
}

impl Stored {
    /// The topic whose data it is. A copy in a group's own topic names the one that it failed in.
    pub fn origin(&self) -> TopicName {
        let named = self.sent_to.owner().and_then(|_| self.message.retry_topic());
        named.unwrap_or_else(|| self.sent_to.clone())
    }

    /// The hash of its order key, if it has one.
    pub fn order_key_hash(&self) -> Option<u64> {
        (!self.message.order_key.is_empty()).then(|| text_hash(&self.message.order_key))
    }
}

/// A place in a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    /// The oldest message kept.
    #[default]
    Earliest,
    /// The next message to be written.
    Latest,
    /// The first message stored at or after this time, in milliseconds since the Unix epoch.
    Time(u64),
    /// This offset, or the nearest that the queue has.
    Offset(Offset),
}

/// What shows that a message repeats an earlier one. The order of the variants is the on-disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repeats {
    /// Nothing does.
    Never,
    /// The same id and content, within the topic's window. For ids that are made for each call, or chosen.
    ById,
    /// The same, if the topic has `dedup_classic`. For ids that a client keeps on an object which it may send
    /// again on purpose.
    ByIdIfOptedIn,
    /// The message is a dead letter of the one with this locator, and that has one which is still waiting.
    OfDeadLetter(Locator),
}

/// Numbers a producer's requests, so that they are stored once each and in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    /// Random, and used for one topic.
    pub producer: u64,
    /// Raised to give up a request, or after the producer has expired.
    pub epoch: u32,
    /// From 0 in each epoch.
    pub number: u64,
}

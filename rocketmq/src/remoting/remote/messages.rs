//! Pulls messages, and makes of each what Holdfast would have stored, had it been sent here.

use holdfast_broker::{Attributes, Code, Message, Result, limits};

use super::link::Remote;
use crate::{
    attributes::{
        self, DELAY_MS, DELAY_SECONDS, DELIVER_MS, FIRST_CHECK, LEVEL, PRODUCER_GROUP, START_MS,
    },
    compression::{self, Codec},
    remoting::wire::{
        Command,
        code::{reply, request},
        properties::{self, Properties},
        record::{self, Raw},
        system::{TIMER_OUT, TRANSACTIONAL},
    },
};

/// Every broker has it, so a pull in its name creates no group.
const GROUP: &str = "TOOLS_CONSUMER";
/// With a filter of its own, and without a commit or a hold.
const PULL_FLAGS: i32 = 0x4;
/// A broker gives at most what it is set to, which is 32 by default.
const MESSAGES_ASKED_FOR: u64 = 1024;

/// The properties that become attributes of the same name.
const OWN_NAMES: [&str; 8] = [
    LEVEL,
    DELAY_SECONDS,
    DELAY_MS,
    DELIVER_MS,
    START_MS,
    FIRST_CHECK,
    PRODUCER_GROUP,
    Message::PRIORITY,
];

/// A message of a RocketMQ queue.
#[derive(Debug)]
pub struct Record {
    /// Its place in the queue.
    pub offset: u64,
    /// When it took that place.
    pub stored_ms: u64,
    /// It had waited for its time or its transaction, so it shows no producer at work.
    pub was_pending: bool,
    /// Or why Holdfast cannot take it.
    pub message: Result<Message>,
}

/// What a pull found.
#[derive(Debug)]
pub struct Pulled {
    /// In order.
    pub records: Vec<Record>,
    /// Any message before this that was not returned is gone.
    pub next_offset: u64,
}

impl Remote {
    /// Some of the messages of a queue within `offsets`.
    pub async fn pull(
        &self,
        address: &str,
        (topic, queue): (&str, u32),
        offsets: std::ops::Range<u64>,
    ) -> Result<Pulled> {
        let pull = Command::question(request::PULL)
            .with("consumerGroup", GROUP)
            .with("topic", topic)
            .with("queueId", queue)
            .with("queueOffset", offsets.start)
            .with("maxMsgNums", MESSAGES_ASKED_FOR.min(offsets.end - offsets.start))
            .with("sysFlag", PULL_FLAGS)
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", 0)
            .with("subscription", "*")
            .with("subVersion", 0)
            .with("expressionType", "TAG");
        let empty = [reply::NO_NEW_MESSAGE, reply::NO_MATCHED_MESSAGE, reply::OFFSET_MOVED];
        let answer = self.ask(address, pull, &empty).await?;
        let records = record::read_all(&answer.body).map_err(|error| {
            Code::Unavailable.because(format_args!("in a reply of {address}, {error}"))
        })?;
        let records =
            records.into_iter().filter(|raw| offsets.contains(&raw.offset)).map(record_of);
        let next_offset = answer.fields.number::<u64>("nextBeginOffset")?.min(offsets.end);
        Ok(Pulled { records: records.collect(), next_offset })
    }
}

pub(crate) fn record_of(raw: Raw) -> Record {
    let text = String::from_utf8_lossy(&raw.item.properties);
    let properties = properties::decode(&text);
    Record {
        offset: raw.offset,
        stored_ms: raw.stored_ms,
        was_pending: raw.is_committed() || properties.get("REAL_TOPIC").is_some(),
        message: message_of(&raw, properties),
    }
}

fn attributes_of(raw: &Raw, properties: &mut Properties<'_>) -> Attributes {
    let mut kept = Attributes::default();
    // A proxy notes who sent it.
    match properties.take("__BORNHOST") {
        Some(host) => kept.set(attributes::BORN_HOST, host),
        None => kept.set(attributes::BORN_HOST, &raw.born_host.to_string()),
    }
    match properties.take("BORN_TIMESTAMP") {
        Some(ms) => kept.set(attributes::BORN_MS, ms),
        None => kept.set(attributes::BORN_MS, &raw.born_ms.to_string()),
    }
    kept.extend(OWN_NAMES.iter().filter_map(|name| Some((name, properties.take(name)?))));
    kept.extend(properties.take(TIMER_OUT).map(|ms| (attributes::DUE_MS, ms)));
    kept.extend((raw.item.flag != 0).then(|| (attributes::FLAG, raw.item.flag.to_string())));
    if raw.is_committed() || properties.get(TRANSACTIONAL) == Some("true") {
        kept.set(attributes::TRANSACTIONAL, "true");
    }
    kept
}

fn message_of(raw: &Raw, mut properties: Properties<'_>) -> Result<Message> {
    if !raw.is_intact {
        return Err(Code::InvalidArgument.because("its body does not match its checksum"));
    }
    let attributes = attributes_of(raw, &mut properties);
    // It covers the record as RocketMQ stored it.
    properties.take("__CRC32#");
    let mut message = properties.into_message(attributes);
    message.redeliveries = raw.redeliveries;
    if message.id.is_empty() {
        message.id = raw.offset_id();
    }
    message.body = match Codec::of_system_flags(raw.system_flags)? {
        None => raw.item.body.clone(),
        Some(codec) => compression::expand(codec, &raw.item.body, limits::BODY_BYTES)
            .map_err(|error| Code::InvalidArgument.because(error))?,
    };
    message.check().map(|()| message)
}

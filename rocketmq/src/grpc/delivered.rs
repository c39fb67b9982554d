//! Turns the broker's message into the one that a client is given.

use holdfast_broker::{Delivery, Message, Stored, TopicName};
use holdfast_proto::rocketmq::{
    self as wire, DeadLetterQueue, Digest, DigestType, Encoding, MessageType, Resource,
    SystemProperties,
};
use md5::{Digest as _, Md5};

use super::{call::Call, outgoing::RESERVED_PROPERTIES, time::timestamp};
use crate::{attributes, compression};

/// What a classic client notes on a message by itself. RocketMQ does not show these as the user's.
const CLASSIC_PROPERTIES: [&str; 9] = [
    "REPLY_TO_CLIENT",
    "CORRELATION_ID",
    "TTL",
    "MSG_TYPE",
    "ORIGIN_GROUP",
    "BUYER_ID",
    "INSTANCE_ID",
    "DUP_INFO",
    "__CRC32#",
];

/// A message leased from the topic `read_from`, which the client knows as `topic`.
pub(super) async fn leased(
    call: &Call,
    topic: Option<Resource>,
    read_from: &TopicName,
    delivery: Delivery,
) -> wire::Message {
    let Delivery { stored, receipt, attempt } = delivery;
    let origin = Some(stored.origin()).filter(|origin| origin != read_from);
    let Stored { mut message, queue, offset, stored_at_ms, .. } = stored;
    let packed = match call.quirks.needs_packed(message.body.len()) {
        true => compression::gzip(call.session.tab(), message.body.clone()).await,
        false => None,
    };
    let place = SystemProperties {
        receipt_handle: Some(receipt.to_string()),
        delivery_attempt: Some(attempt.try_into().unwrap_or(i32::MAX)),
        queue_id: queue.0.cast_signed(),
        queue_offset: Some(offset.0.cast_signed()),
        dead_letter_queue: origin
            .map(|it| DeadLetterQueue { topic: it.to_string(), message_id: message.id.clone() }),
        body_encoding: if packed.is_some() { Encoding::Gzip } else { Encoding::Identity }.into(),
        ..SystemProperties::default()
    };
    message.body = packed.unwrap_or(message.body);
    assemble(topic, message, stored_at_ms, place)
}

/// A half message, which has no place yet.
pub(super) fn half(topic: Resource, message: Message, stored_at_ms: u64) -> wire::Message {
    let place = SystemProperties { body_encoding: Encoding::Identity.into(), ..Default::default() };
    assemble(Some(topic), message, stored_at_ms, place)
}

fn assemble(
    topic: Option<Resource>,
    mut message: Message,
    stored_at_ms: u64,
    place: SystemProperties,
) -> wire::Message {
    let is_classic = attributes::is_classic(&message);
    message.properties.retain(|name, _| {
        let is_noted =
            name == Message::ORIGIN_ID || is_classic && CLASSIC_PROPERTIES.contains(&name.as_str());
        !is_noted && !RESERVED_PROPERTIES.contains(&name.as_str())
    });
    let (due_ms, priority) = (attributes::due_ms(&message, stored_at_ms), message.priority());
    let text = |name| message.attributes.get(name).map(str::to_owned);
    let kind = if message.attributes.has(attributes::TRANSACTIONAL) {
        MessageType::Transaction
    } else if due_ms.is_some() {
        MessageType::Delay
    } else if !message.order_key.is_empty() {
        MessageType::Fifo
    } else if priority.is_some() {
        MessageType::Priority
    } else {
        MessageType::Normal
    };
    let born_ms = attributes::get(&message, attributes::BORN_MS);
    // Upper-case MD5 is the one digest that all clients spell alike, and some cannot do without one.
    let checksum = hex::encode_upper(Md5::digest(&message.body));
    let system = SystemProperties {
        message_id: message.id,
        message_type: kind.into(),
        tag: Some(message.tag).filter(|tag| !tag.is_empty()),
        keys: message.keys,
        message_group: Some(message.order_key).filter(|key| !key.is_empty()),
        body_digest: Some(Digest { r#type: DigestType::Md5.into(), checksum }),
        priority: priority.map(|it| it.try_into().unwrap_or(i32::MAX)),
        born_timestamp: Some(timestamp(born_ms.unwrap_or(stored_at_ms))),
        born_host: text(attributes::BORN_HOST).unwrap_or_default(),
        store_timestamp: Some(timestamp(stored_at_ms)),
        delivery_timestamp: due_ms.map(timestamp),
        trace_context: text(attributes::TRACE_CONTEXT),
        ..place
    };
    wire::Message {
        topic,
        user_properties: message.properties,
        system_properties: Some(system),
        body: message.body,
    }
}

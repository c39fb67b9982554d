//! Messages, and the replies that carry them.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use holdfast_proto::v1::{self as proto, PullStatus, outgoing_message::Visibility};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{each, time};

/// A message to be sent. `null` is the same as an absent key.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a message object")]
pub struct NewMessage {
    /// The body, if it is UTF-8.
    body: Option<String>,
    /// The body otherwise.
    body_base64: Option<String>,
    /// A resend with the same id and content is stored once.
    id: Option<String>,
    queue: Option<u32>,
    tag: Option<String>,
    keys: Option<Vec<String>>,
    properties: Option<BTreeMap<String, String>>,
    order_key: Option<String>,
    /// The higher, the sooner a receive gets it.
    priority: Option<u32>,
    delay_ms: Option<u64>,
    deliver_at: Option<String>,
    transactional: Option<Transactional>,
    // What replies add is ignored, so that a message that was read can be sent again as it is.
    #[serde(rename = "offset")]
    #[schemars(with = "Option<serde_json::Value>", description = "Ignored.")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "stored_at")]
    #[schemars(with = "Option<serde_json::Value>", description = "Ignored.")]
    _stored_at: Option<IgnoredAny>,
    #[serde(rename = "receipt")]
    #[schemars(with = "Option<serde_json::Value>", description = "Ignored.")]
    _receipt: Option<IgnoredAny>,
    #[serde(rename = "attempt")]
    #[schemars(with = "Option<serde_json::Value>", description = "Ignored.")]
    _attempt: Option<IgnoredAny>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Transactional {
    producer_group: Option<String>,
    /// 6,000 unless given.
    first_check_ms: Option<u64>,
}

impl TryFrom<NewMessage> for proto::OutgoingMessage {
    type Error = String;

    fn try_from(new: NewMessage) -> Result<Self, String> {
        let body = match (new.body, new.body_base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(coded)) => STANDARD
                .decode(coded)
                .map_err(|error| format!("body_base64 is not base64: {error}"))?,
            (None, None) => return Err("a message needs body or body_base64".into()),
            (Some(_), Some(_)) => {
                return Err("a message takes body or body_base64, not both".into());
            }
        };
        let visibility = match (new.delay_ms, new.deliver_at, new.transactional) {
            (None, None, None) => None,
            (Some(delay_ms), None, None) => Some(Visibility::DelayMs(delay_ms)),
            (None, Some(text), None) => {
                let time = text
                    .parse::<Timestamp>()
                    .ok()
                    .and_then(|time| time.as_millisecond().try_into().ok());
                let time =
                    time.ok_or("deliver_at is not an RFC 3339 time such as 2026-03-01T09:30:00Z")?;
                Some(Visibility::DeliverAtMs(time))
            }
            (None, None, Some(Transactional { producer_group, first_check_ms })) => {
                let producer_group = producer_group.unwrap_or_default();
                Some(Visibility::Transactional(proto::Transactional {
                    producer_group,
                    first_check_ms,
                }))
            }
            _ => {
                return Err(
                    "a message takes only one of delay_ms, deliver_at and transactional".into()
                );
            }
        };
        let message = proto::Message {
            id: new.id.unwrap_or_default(),
            body: body.into(),
            tag: new.tag.unwrap_or_default(),
            keys: new.keys.unwrap_or_default(),
            properties: new.properties.unwrap_or_default(),
            order_key: new.order_key.unwrap_or_default(),
            priority: new.priority,
        };
        Ok(Self { message: Some(message), queue: new.queue, visibility })
    }
}

/// What the producer sent.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Content {
    id: String,
    /// The body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    /// The body otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    tag: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keys: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    properties: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    order_key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u32>,
}

impl From<proto::Message> for Content {
    fn from(message: proto::Message) -> Self {
        let proto::Message { id, body, tag, keys, properties, order_key, priority } = message;
        let (body, body_base64) = match String::from_utf8(body.into()) {
            Ok(text) => (Some(text), None),
            Err(binary) => (None, Some(STANDARD.encode(binary.as_bytes()))),
        };
        Self { id, body, body_base64, tag, keys, properties, order_key, priority }
    }
}

/// A stored message.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Message {
    queue: u32,
    offset: u64,
    stored_at: String,
    #[serde(flatten)]
    content: Content,
}

impl From<proto::StoredMessage> for Message {
    fn from(
        proto::StoredMessage { message, queue, offset, stored_at_ms }: proto::StoredMessage,
    ) -> Self {
        Self {
            queue,
            offset,
            stored_at: time(stored_at_ms),
            content: message.unwrap_or_default().into(),
        }
    }
}

/// A page of the messages that have an id or a key.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Messages {
    messages: Vec<Message>,
    /// The `after` of the next page. Absent at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
    /// The `after` of the page before, in the other order. Absent on the first page.
    #[serde(skip_serializing_if = "Option::is_none")]
    previous: Option<String>,
}

impl From<proto::FindMessagesResponse> for Messages {
    fn from(value: proto::FindMessagesResponse) -> Self {
        Self { messages: each(value.messages), next: value.next, previous: value.previous }
    }
}

/// A question about an undecided transaction.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Check {
    transaction_id: String,
    topic: String,
    message: Content,
}

impl From<proto::TransactionCheck> for Check {
    fn from(
        proto::TransactionCheck { transaction_id, message, topic }: proto::TransactionCheck,
    ) -> Self {
        Self { transaction_id, topic, message: message.unwrap_or_default().into() }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PullReply {
    #[schemars(extend("enum" = ["found", "no_new_message", "no_matched_message", "offset_moved"]))]
    status: &'static str,
    next_offset: u64,
    min_offset: u64,
    max_offset: u64,
    messages: Vec<Message>,
}

impl From<proto::PullResponse> for PullReply {
    fn from(reply: proto::PullResponse) -> Self {
        let status = pull_status(reply.status());
        let proto::PullResponse { next_offset, min_offset, max_offset, messages, .. } = reply;
        Self { status, next_offset, min_offset, max_offset, messages: each(messages) }
    }
}

pub fn pull_status(status: PullStatus) -> &'static str {
    match status {
        PullStatus::Found => "found",
        PullStatus::NoNewMessage => "no_new_message",
        PullStatus::NoMatchedMessage => "no_matched_message",
        PullStatus::OffsetMoved => "offset_moved",
        PullStatus::Unspecified => "unspecified",
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SendResult {
    id: String,
    queue: u32,
    /// Null for a delayed or half message.
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recall_handle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction_id: Option<String>,
    /// Present if nothing new was stored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    duplicate: bool,
}

impl From<proto::SendResult> for SendResult {
    fn from(result: proto::SendResult) -> Self {
        Self {
            offset: result.offset(),
            recall_handle: result.recall_handle().map(str::to_owned),
            transaction_id: result.transaction_id().map(str::to_owned),
            queue: result.queue,
            duplicate: result.duplicate,
            id: result.id,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<proto::OutgoingMessage, String> {
        crate::json::parse::<NewMessage>(text.as_bytes())?.try_into()
    }

    #[test]
    fn a_message_that_was_read_can_be_sent_again() {
        for body in [&b"text"[..], b"", b"\xff\x00"] {
            let message = Some(proto::Message {
                id: "i".into(),
                body: body.into(),
                tag: "t".into(),
                keys: vec!["k".into()],
                properties: [("a".into(), "b".into())].into(),
                order_key: "o".into(),
                priority: Some(3),
            });
            let stored = proto::StoredMessage {
                message: message.clone(),
                queue: 2,
                offset: 7,
                stored_at_ms: 1500,
            };
            let text = serde_json::to_string(&Message::from(stored)).unwrap();
            assert!(text.contains(r#""stored_at":"1970-01-01T00:00:01.500Z""#), "{text}");
            assert_eq!(
                read(&text),
                Ok(proto::OutgoingMessage { message, queue: Some(2), visibility: None })
            );
        }
    }

    #[test]
    fn a_bad_message_is_told_why() {
        for (text, want) in [
            (r#"{"body":"x","proprties":{}}"#, r#"did you mean "properties"?"#),
            (r#"{"body":"x","queue":-1}"#, "queue: invalid value"),
            (r#"{"body":"x","properties":{"n":5}}"#, "properties.n: invalid type"),
            (r#"{"body":"x"} {"#, "column 14: trailing characters"),
            (r#"["x"]"#, "expected a JSON object"),
            (r#"{"tag":"x"}"#, "needs body"),
            (r#"{"body":"x","body_base64":"eA=="}"#, "not both"),
            (r#"{"body_base64":"!"}"#, "not base64"),
            (r#"{"body":"x","deliver_at":"soon"}"#, "RFC 3339"),
            (r#"{"body":"x","delay_ms":1,"transactional":{}}"#, "only one of"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(want), "{text}: {error}");
        }
    }
}

//! The lines of an export. `docs/mirror.md` describes them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use holdfast_client::proto::{self, PutTopicRequest, WholeMessage, awaits::What, whole_message};
use holdfast_model::Message;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::survey::whole_of;

pub(super) const VERSION: u32 = 1;
pub(super) const END: &str = r#"{"end_of_export":true}"#;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) holdfast_export: u32,
    /// By which a second import of the file is known.
    pub(super) id: String,
    pub(super) topic: String,
    /// One for each queue.
    pub(super) first_offsets: Vec<u64>,
    #[serde(default)]
    pub(super) settings: Settings,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Settings {
    /// Null for the default.
    retention_ms: Option<u64>,
    retention_bytes: Option<u64>,
    dedup_window_ms: Option<u64>,
    dedup_classic: Option<bool>,
    read_queues: Option<u32>,
    write_queues: Option<u32>,
    permission: Option<String>,
    priorities: Option<bool>,
}

macro_rules! with_same_settings {
    ($from:expr => $to:ident $(, $rest:expr)?) => {{
        let from = $from;
        $to {
            retention_ms: from.retention_ms,
            retention_bytes: from.retention_bytes,
            dedup_window_ms: from.dedup_window_ms,
            dedup_classic: from.dedup_classic,
            read_queues: from.read_queues,
            write_queues: from.write_queues,
            permission: from.permission,
            priorities: from.priorities,
            $(..$rest)?
        }
    }};
}

impl From<PutTopicRequest> for Settings {
    fn from(request: PutTopicRequest) -> Self {
        with_same_settings!(request => Settings)
    }
}

impl Settings {
    pub(super) fn of_topic(self, name: &str) -> PutTopicRequest {
        with_same_settings!(self => PutTopicRequest, PutTopicRequest { name: name.into(), ..Default::default() })
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A message, or the end.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Line {
    queue: u32,
    #[serde(skip_serializing_if = "is_default")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    stored_at: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    deliver_at: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    transactional: Option<Transactional>,
    id: String,
    #[serde(skip_serializing_if = "is_default")]
    body: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    body_base64: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    tag: String,
    #[serde(skip_serializing_if = "is_default")]
    keys: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    properties: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    order_key: String,
    #[serde(skip_serializing_if = "is_default")]
    attributes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    redeliveries: u32,
    #[serde(skip_serializing_if = "is_default")]
    sent_to: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    origin: Option<Origin>,
    #[serde(skip_serializing)]
    pub(super) end_of_export: bool,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Transactional {
    producer_group: String,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Origin {
    queue: u32,
    offset: u64,
    attempts: u32,
    error: String,
    returns_as_copy: bool,
}

fn text_of(ms: u64) -> String {
    let time = i64::try_from(ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    format!("{:.3}", time.unwrap_or(Timestamp::MAX))
}

fn millis_of(key: &str, text: &str) -> Result<u64> {
    let ms = text
        .trim()
        .parse::<Timestamp>()
        .ok()
        .and_then(|time| time.as_millisecond().try_into().ok());
    ms.with_context(|| {
        format!("{key} is not an RFC 3339 time with its zone, such as 2026-03-01T09:30:00Z")
    })
}

impl From<WholeMessage> for Line {
    fn from(whole: WholeMessage) -> Self {
        let proto::Message { id, body, tag, keys, properties, order_key, .. } =
            whole.message.unwrap_or_default();
        let (body, body_base64) = match str::from_utf8(&body) {
            Ok(text) => (Some(text.into()), None),
            Err(_) => (None, Some(STANDARD.encode(&body))),
        };
        let origin =
            whole.origin.map(
                |whole_message::Origin { queue, offset, attempts, error, returns_as_copy }| {
                    Origin { queue, offset, attempts, error, returns_as_copy }
                },
            );
        let WholeMessage { queue, attributes, redeliveries, sent_to, .. } = whole;
        let line = Self {
            queue,
            id,
            body,
            body_base64,
            tag,
            keys,
            properties,
            order_key,
            attributes,
            redeliveries,
            sent_to,
            origin,
            ..Self::default()
        };
        match whole.awaits.and_then(|it| it.what) {
            None => Self {
                offset: Some(whole.offset),
                stored_at: Some(text_of(whole.stored_at_ms)),
                ..line
            },
            Some(What::DueMs(due_ms)) => Self { deliver_at: Some(text_of(due_ms)), ..line },
            Some(What::ProducerGroup(producer_group)) => {
                Self { transactional: Some(Transactional { producer_group }), ..line }
            }
        }
    }
}

impl TryFrom<Line> for WholeMessage {
    type Error = anyhow::Error;

    fn try_from(line: Line) -> Result<Self> {
        let body = match (line.body, line.body_base64) {
            (Some(text), None) => text.into_bytes().into(),
            (None, Some(coded)) => {
                STANDARD.decode(coded).context("body_base64 is not base64")?.into()
            }
            _ => bail!("a message has either body or body_base64"),
        };
        let (stored_at_ms, what) = match (line.stored_at, line.deliver_at, line.transactional) {
            (Some(time), None, None) => (millis_of("stored_at", &time)?, None),
            (None, Some(time), None) => (0, Some(What::DueMs(millis_of("deliver_at", &time)?))),
            (None, None, Some(it)) => (0, Some(What::ProducerGroup(it.producer_group))),
            _ => bail!("a message has one of stored_at, deliver_at and transactional"),
        };
        let Line {
            queue,
            id,
            tag,
            keys,
            properties,
            order_key,
            attributes,
            redeliveries,
            sent_to,
            ..
        } = line;
        let attributes = attributes.into();
        let message =
            Message { id, body, tag, keys, properties, order_key, attributes, redeliveries };
        message.check()?;
        let origin =
            line.origin.map(|Origin { queue, offset, attempts, error, returns_as_copy }| {
                whole_message::Origin { queue, offset, attempts, error, returns_as_copy }
            });
        let awaits = what.map(|what| proto::Awaits { what: Some(what) });
        Ok(Self { queue, stored_at_ms, awaits, sent_to, origin, ..whole_of(message) })
    }
}

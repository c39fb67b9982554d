//! Values that several requests share.

use holdfast_proto::v1::{Filter, FindMessagesRequest, Position, find_messages_request::By};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Failure, failure::invalid};
use crate::parse;

pub(super) fn filter(tag: Option<String>, sql: Option<String>) -> Result<Option<Filter>, Failure> {
    let given = |text: &String| !text.trim().is_empty();
    match (tag.filter(given), sql.filter(given)) {
        (Some(_), Some(_)) => Err(invalid("give tag or sql, not both")),
        (tag, sql) => Ok(tag.map(Filter::tag).or(sql.map(Filter::sql))),
    }
}

/// In gRPC, 0 asks for the default. Here an absent key does, and 0 is a mistake.
pub(super) fn max_messages(max: Option<u32>) -> Result<u32, Failure> {
    if max == Some(0) { Err(invalid("max must be at least 1")) } else { Ok(max.unwrap_or(0)) }
}

/// In milliseconds since the Unix epoch. A time without a zone would mean something else on each node.
pub(super) fn time(text: &str) -> Result<u64, Failure> {
    let fault =
        |_| invalid(format_args!("{text:?} is not an RFC 3339 time such as 2026-03-01T09:30:00Z"));
    text.parse::<jiff::Timestamp>().map_err(fault)?;
    parse::time(text).map_err(invalid)
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Order {
    Oldest,
    Newest,
}

/// A page of the messages with an id or a key.
pub(super) fn lookup(
    topic: String,
    (id, key): (Option<String>, Option<String>),
    (order, after, max): (Option<Order>, Option<String>, Option<u32>),
) -> Result<FindMessagesRequest, Failure> {
    let by = id.map(By::Id).xor(key.map(By::Key));
    let by =
        by.ok_or_else(|| invalid("give either id or key; to read a queue, use queues/Q/messages"))?;
    let (max_messages, newest_first) = (max_messages(max)?, order == Some(Order::Newest));
    Ok(FindMessagesRequest { topic, by: Some(by), max_messages, newest_first, after })
}

/// An offset, an RFC 3339 time, `earliest` or `latest`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an offset, an RFC 3339 time, \"earliest\" or \"latest\"")]
pub(super) enum Place {
    Offset(u64),
    Named(String),
}

impl Place {
    pub(super) fn position(self) -> Result<Position, Failure> {
        match self {
            Self::Offset(offset) => Ok(Position::offset(offset)),
            Self::Named(text) => match text.parse() {
                Ok(offset) => Ok(Position::offset(offset)),
                Err(_) if text.trim_start().starts_with(|c: char| c.is_ascii_digit()) => {
                    time(&text).and_then(|_| parse::position(&text).map_err(invalid))
                }
                Err(_) => parse::position(&text).map_err(invalid),
            },
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Offset {
    pub(super) offset: u64,
}

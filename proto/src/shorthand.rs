//! Constructors and accessors that spare callers the nesting of the generated types.

use bytes::Bytes;

use crate::v1::{
    Filter, GroupInfo, Message, Position, SendResult, StoredMessage, filter, position, send_result,
};

impl Filter {
    /// Matches every message.
    pub const ALL: Self = Self { expression: None };

    /// Matches any of the tags in `A || B`.
    pub fn tag(expression: impl Into<String>) -> Self {
        Self { expression: Some(filter::Expression::Tag(expression.into())) }
    }

    /// Matches by an SQL92 condition over properties, such as `region = 'eu' AND total > 100`.
    pub fn sql(expression: impl Into<String>) -> Self {
        Self { expression: Some(filter::Expression::Sql(expression.into())) }
    }
}

impl Position {
    /// The oldest message that is kept.
    pub const EARLIEST: Self = Self { at: Some(position::At::Earliest(position::Edge {})) };
    /// The next message to be written.
    pub const LATEST: Self = Self { at: Some(position::At::Latest(position::Edge {})) };

    /// The first message stored at or after a time, in milliseconds since the Unix epoch.
    pub const fn time_ms(time_ms: u64) -> Self {
        Self { at: Some(position::At::TimeMs(time_ms)) }
    }

    /// The message at an offset.
    pub const fn offset(offset: u64) -> Self {
        Self { at: Some(position::At::Offset(offset)) }
    }
}

impl StoredMessage {
    /// What the producer sent.
    pub fn content(&self) -> &Message {
        static EMPTY: std::sync::LazyLock<Message> = std::sync::LazyLock::new(Message::default);
        self.message.as_ref().unwrap_or_else(|| &EMPTY)
    }

    /// The message's body.
    pub fn body(&self) -> &Bytes {
        &self.content().body
    }
}

impl SendResult {
    /// Where the message was stored. Delayed and half messages have no offset yet.
    pub fn offset(&self) -> Option<u64> {
        match self.outcome {
            Some(send_result::Outcome::Offset(offset)) => Some(offset),
            _ => None,
        }
    }

    /// What cancels the message, if it is a delayed one.
    pub fn recall_handle(&self) -> Option<&str> {
        match &self.outcome {
            Some(send_result::Outcome::RecallHandle(handle)) => Some(handle),
            _ => None,
        }
    }

    /// What commits or rolls back the message, if it is a half message.
    pub fn transaction_id(&self) -> Option<&str> {
        match &self.outcome {
            Some(send_result::Outcome::TransactionId(id)) => Some(id),
            _ => None,
        }
    }
}

impl GroupInfo {
    /// The messages that it has yet to be given, over all its topics.
    pub fn lag(&self) -> u64 {
        self.topics.iter().flat_map(|topic| &topic.queues).map(|queue| queue.lag).sum()
    }

    /// The age of the oldest message that it has not finished.
    pub fn lag_ms(&self) -> u64 {
        self.topics.iter().map(|topic| topic.lag_ms).max().unwrap_or(0)
    }
}

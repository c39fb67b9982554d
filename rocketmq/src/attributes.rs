//! The names in `Message::attributes` that both RocketMQ protocols use. Numbers are decimal text.

use std::{net::SocketAddr, str::FromStr};

use holdfast_broker::Message;

/// The sender's own 32-bit flag. Absent: 0.
pub(crate) const FLAG: &str = "flag";
/// The sender's clock when it made the message, in milliseconds since the Unix epoch.
pub(crate) const BORN_MS: &str = "born_ms";
/// The sender: `ip:port`, or any host name.
pub(crate) const BORN_HOST: &str = "born_host";
/// A W3C `traceparent`.
pub(crate) const TRACE_CONTEXT: &str = "trace_context";
/// When a delayed message was to be due, in milliseconds since the Unix epoch.
pub(crate) const DUE_MS: &str = "due_ms";
/// Present if the message was sent in a transaction.
pub(crate) const TRANSACTIONAL: &str = "transactional";

// These keep the names that RocketMQ has for them as properties.

/// The delay level.
pub(crate) const LEVEL: &str = "DELAY";
/// A delay in seconds.
pub(crate) const DELAY_SECONDS: &str = "TIMER_DELAY_SEC";
/// A delay in milliseconds.
pub(crate) const DELAY_MS: &str = "TIMER_DELAY_MS";
/// A time to deliver at.
pub(crate) const DELIVER_MS: &str = "TIMER_DELIVER_MS";
/// The same. Apache's broker ignores it, but hosted ones take it, and whoever sets it means a delay.
pub(crate) const START_MS: &str = "__STARTDELIVERTIME";
/// Seconds until a transaction's first check.
pub(crate) const FIRST_CHECK: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
/// Whose transaction it was.
pub(crate) const PRODUCER_GROUP: &str = "PGROUP";

pub(crate) fn get<T: FromStr>(message: &Message, name: &str) -> Option<T> {
    message.attributes.get(name)?.parse().ok()
}

/// Only the classic protocol notes an address with its port.
pub(crate) fn is_classic(message: &Message) -> bool {
    get::<SocketAddr>(message, BORN_HOST).is_some()
}

/// When a timer was to be due. One that was set as a delay was due when the message took its offset.
pub(crate) fn due_ms(message: &Message, stored_at_ms: u64) -> Option<u64> {
    let is_relative = [DELAY_SECONDS, DELAY_MS].iter().any(|it| message.attributes.has(it));
    get(message, DUE_MS).or(is_relative.then_some(stored_at_ms))
}

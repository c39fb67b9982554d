//! The names in `Message::attributes` that both RocketMQ protocols use. Numbers are decimal text.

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
/// On a copy for a retry, the locator of the message that failed first.
pub(crate) const FIRST_FAILED: &str = "first_failed";

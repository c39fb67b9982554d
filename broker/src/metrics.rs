//! What the broker counts as it applies the log, so every node counts every message.

use prometheus_client::{metrics::counter::Counter, registry::Registry};

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub(crate) stored_messages: Counter,
    pub(crate) stored_bytes: Counter,
    pub(crate) dead_letters: Counter,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "stored_messages",
            "Messages that took an offset",
            self.stored_messages.clone(),
        );
        registry.register(
            "stored_bytes",
            "Bytes of the messages that took an offset",
            self.stored_bytes.clone(),
        );
        registry.register(
            "dead_letters",
            "Messages that leased delivery gave up on",
            self.dead_letters.clone(),
        );
    }
}

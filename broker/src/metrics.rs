//! What the broker counts. It counts stored messages as it applies the log, so every node counts them all.

use holdfast_storage::Latency;
use prometheus_client::{metrics::counter::Counter, registry::Registry};

use crate::Stored;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub(crate) stored_messages: Counter,
    pub(crate) stored_bytes: Counter,
    pub(crate) dead_letters: Counter,
    pub(crate) sends: Latency,
    delivered_messages: Counter,
    delivered_bytes: Counter,
}

impl Metrics {
    pub(crate) fn count_delivered<'a>(&self, messages: impl ExactSizeIterator<Item = &'a Stored>) {
        self.delivered_messages.inc_by(messages.len() as u64);
        self.delivered_bytes.inc_by(messages.map(|stored| stored.message.size() as u64).sum());
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("stored_messages", "Messages that took an offset", &self.stored_messages),
            ("stored_bytes", "Bytes of the messages that took an offset", &self.stored_bytes),
            (
                "delivered_messages",
                "Messages that this node gave to pulls and receives",
                &self.delivered_messages,
            ),
            (
                "delivered_bytes",
                "Bytes of the messages that this node gave out",
                &self.delivered_bytes,
            ),
            ("dead_letters", "Messages that leased delivery gave up on", &self.dead_letters),
        ] {
            registry.register(name, help, counter.clone());
        }
        self.sends.register(registry, "send", "From a send's arrival at this node to its ack");
    }
}

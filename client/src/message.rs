//! A message to be sent.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use holdfast_model::limits::millis;

use crate::proto::{self, OutgoingMessage, outgoing_message::Visibility};

/// A message to be sent: `Message::new("body").tag("paid").key("order-17")`.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Message(pub(crate) OutgoingMessage);

impl Message {
    /// A message with this body, for the topic's next queue in turn.
    pub fn new(body: impl Into<Bytes>) -> Self {
        let message = Some(proto::Message { body: body.into(), ..Default::default() });
        Self(OutgoingMessage { message, queue: None, visibility: None })
    }

    /// Names the message. Without this, the broker does.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.content().id = id.into();
        self
    }

    /// Sets the tag, by which consumers can filter.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.content().tag = tag.into();
        self
    }

    /// Adds a key by which the message can be looked up.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.content().keys.push(key.into());
        self
    }

    /// Adds a property, which SQL filters can test.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.content().properties.insert(name.into(), value.into());
        self
    }

    /// Keeps the message in order with the others of this key: they share a queue.
    pub fn order_key(mut self, key: impl Into<String>) -> Self {
        self.content().order_key = key.into();
        self
    }

    /// Has receives get the message before those of a lower priority. It picks the queue of that number, or the last.
    pub fn priority(mut self, priority: u32) -> Self {
        self.content().priority = Some(priority);
        self
    }

    /// Sends the message to this queue.
    pub fn queue(mut self, queue: u32) -> Self {
        self.0.queue = Some(queue);
        self
    }

    /// Hides the message for this long after it is stored.
    pub fn delay(self, delay: Duration) -> Self {
        self.visible(Visibility::DelayMs(millis(delay)))
    }

    /// Hides the message until this time.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.visible(Visibility::DeliverAtMs(millis(since_epoch)))
    }

    pub(crate) fn visible(mut self, visibility: Visibility) -> Self {
        self.0.visibility = Some(visibility);
        self
    }

    fn content(&mut self) -> &mut proto::Message {
        self.0.message.get_or_insert_default()
    }
}

impl From<OutgoingMessage> for Message {
    fn from(message: OutgoingMessage) -> Self {
        Self(message)
    }
}

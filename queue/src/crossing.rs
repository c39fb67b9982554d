//! The one way in which a shard writes to another. The order of the fields is the on-disk format.
//!
//! Apply gives what must cross a *ticket*, and keeps it. The shard's leader carries the oldest to their destination,
//! which takes only tickets above the last that it took from that shard. Then the source lets them go. So each arrives
//! once, whoever carries it and however often.

use holdfast_model::{Key, QueueId, TopicName};
use serde::{Deserialize, Serialize};

/// Each has a line of its own, so that a shard which is down holds up no other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Destination {
    AuditTrail,
    Queue(TopicName, QueueId),
}

impl Key for Destination {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::AuditTrail => out.push(0),
            Self::Queue(topic, queue) => {
                topic.write(out);
                queue.write(out);
            }
        }
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        match input.strip_prefix(&[0]) {
            Some(rest) => {
                *input = rest;
                Some(Self::AuditTrail)
            }
            None => Some(Self::Queue(Key::read(input)?, Key::read(input)?)),
        }
    }
}

/// The tickets of one destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassageRow {
    /// None before this is kept.
    pub first: u64,
    /// The last that is known to have arrived.
    pub delivered: u64,
    pub last: u64,
}

impl PassageRow {
    pub fn is_delivered(&self) -> bool {
        self.delivered >= self.last
    }
}

//! Reads a running RocketMQ 4.9 or 5, for a mirror.

mod link;
mod messages;
mod questions;

#[cfg(test)]
pub(super) use self::messages::record_of;
pub use self::{
    link::Remote,
    messages::{Pulled, Record},
    questions::{Broker, GroupOffsets, QueueBounds, TopicConfig, Undelivered},
};

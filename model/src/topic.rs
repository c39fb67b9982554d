//! A topic's settings, as they are asked for and as they are shown.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Code, Offset, Result, TopicName, limits};

/// For how long a topic keeps its messages, counting only the time for which the cluster runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retention {
    /// For 72 hours, and then until every group has finished them.
    Default,
    /// For this long, read or not. 0: no limit.
    Millis(u64),
}

/// What a change expects of the topic or group that it names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Existence {
    /// It is created if it is missing, and changed if not.
    #[default]
    Either,
    /// It is changed, and never created.
    Present,
    /// It is created, and never changed. If it exists with the settings given, that is no error.
    Absent,
}

/// The settings to change. See [`Topic`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in Topic")]
pub struct TopicChange {
    /// Can grow, never shrink.
    pub queues: Option<u32>,
    pub retention: Option<Retention>,
    pub retention_bytes: Option<u64>,
    pub dedup_window_ms: Option<u64>,
    pub dedup_classic: Option<bool>,
    pub existence: Existence,
}

impl TopicChange {
    /// Fails if a value is out of range for this topic.
    pub fn check(&self, name: &TopicName) -> Result<()> {
        if let Some(queues) = self.queues.filter(|queues| !(1..=limits::QUEUES).contains(queues)) {
            let fault =
                format!("{queues} queues were asked for; a topic has 1 to {}", limits::QUEUES);
            return Err(Code::InvalidArgument.because(fault));
        }
        if name.holds_dead_letters() && self.queues.is_some_and(|queues| queues > 1) {
            return Err(Code::InvalidArgument.because("a dead-letter topic has one queue"));
        }
        let window = Duration::from_millis(self.dedup_window_ms.unwrap_or(0));
        limits::check_duration("the deduplication window", window, limits::DELAY).map(drop)
    }
}

/// A topic's settings and extent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Its name.
    pub name: TopicName,
    /// For each queue, from the oldest offset kept to the next one to be written.
    pub queues: Vec<Range<Offset>>,
    /// 0: no limit.
    pub retention_ms: u64,
    /// Whether that is the default, which also keeps what a group has not finished.
    pub retention_default: bool,
    /// 0: no limit.
    pub retention_bytes: u64,
    /// For how long a resend with the same id and content is stored once. 0: off.
    pub dedup_window_ms: u64,
    /// Whether that goes for classic RocketMQ sends too.
    pub dedup_classic: bool,
    /// The size of the messages kept, the pending ones included.
    pub stored_bytes: u64,
    /// The messages that have no offset yet.
    pub pending: Pendings,
}

/// A topic's messages that have no offset yet. The order of the fields is the on-disk format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pendings {
    /// Those that wait for their time.
    pub delayed: u64,
    /// Those that wait for their transaction.
    pub half: u64,
    /// The size of both.
    pub bytes: u64,
}

impl Pendings {
    /// Counts a delayed message.
    pub fn add_delayed(&mut self, bytes: u64) {
        (self.delayed, self.bytes) = (self.delayed + 1, self.bytes + bytes);
    }

    /// Stops counting one.
    pub fn remove_delayed(&mut self, bytes: u64) {
        (self.delayed, self.bytes) = (self.delayed - 1, self.bytes - bytes);
    }

    /// Counts a half message.
    pub fn add_half(&mut self, bytes: u64) {
        (self.half, self.bytes) = (self.half + 1, self.bytes + bytes);
    }

    /// Stops counting one.
    pub fn remove_half(&mut self, bytes: u64) {
        (self.half, self.bytes) = (self.half - 1, self.bytes - bytes);
    }
}

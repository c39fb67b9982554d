//! A topic's settings, as they are asked for.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Code, Result, TopicName, limits};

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

/// The settings to change. See [`Topic`](crate::Topic).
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
    pub(crate) fn check(&self, name: &TopicName) -> Result<()> {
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

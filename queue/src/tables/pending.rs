//! Messages that have no offset yet: delayed ones, retries and halves.

use std::time::Duration;

use holdfast_model::{
    Locator, Offset, QueueId, SubscriptionId, TopicId, TopicName, UserId, limits::millis, text_hash,
};
use serde::{Deserialize, Serialize};

use crate::{rules::Rules, run_clock::RunClock};

/// Where a message that has no offset yet will go.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub topic: TopicId,
    pub queue: QueueId,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimerRow {
    pub pending: Pending,
    pub owner: UserId,
    /// The start of its key in [`Retries`](super::Retries), if it is there.
    pub retry_of: Option<(SubscriptionId, u64)>,
}

/// The place of the message that failed, and when its copy is due.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RetryRow {
    pub topic: TopicId,
    pub queue: QueueId,
    pub offset: Offset,
    pub attempts: u32,
    pub due_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HalfRow {
    pub pending: Pending,
    pub topic: TopicName,
    pub producer_group: String,
    pub stored_ms: u64,
    pub next_check_ms: u64,
    pub checks: u32,
    pub owner: UserId,
}

impl HalfRow {
    pub const LIFETIME_MS: u64 = millis(Duration::from_hours(72));
    /// So many checks come at RocketMQ's pace. The later ones wait out a long outage, and are rarer.
    const PROMPT_CHECKS: u32 = 15;

    /// The first part of the key in `Checks`: of the producer group, or of the topic if there is none.
    pub fn scope(producer_group: &str, topic: &str) -> u64 {
        if producer_group.is_empty() { !text_hash(topic) } else { text_hash(producer_group) }
    }

    pub fn check_key(&self, locator: Locator) -> (u64, u64, Locator) {
        (Self::scope(&self.producer_group, self.topic.as_str()), self.next_check_ms, locator)
    }

    /// From the check that is due to the one after it.
    pub fn check_interval_ms(&self) -> u64 {
        if self.checks < Self::PROMPT_CHECKS { 30_000 } else { 300_000 }
    }

    /// Whether its producers have had every chance, so that it is rolled back.
    pub fn is_abandoned(&self, now_ms: u64, clock: &RunClock, rules: &Rules) -> bool {
        let is_given_up = !rules.keeps_asking && self.checks >= Self::PROMPT_CHECKS;
        is_given_up && self.next_check_ms <= now_ms
            || self.stored_ms <= clock.cutoff_ms(Self::LIFETIME_MS)
    }
}

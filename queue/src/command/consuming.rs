//! What groups ask for, and what is done with their failures.

use std::ops::Range;

use holdfast_model::{
    GroupName, LedgerId, Locator, Offset, QueueId, RecallHandle, TopicId, TopicName,
};
use serde::{Deserialize, Serialize};

use crate::tables::Placement;

/// The message that a copy stands for, and how often it has failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub topic: TopicName,
    pub locator: Locator,
    pub attempts: u32,
}

impl Failure {
    /// Pairs the failures of a send with the copies that it has stored.
    pub fn with_copies(
        failures: Vec<Option<Self>>,
        placed: &[(Placement, bool)],
    ) -> Vec<(Self, Placement)> {
        let stored = failures.into_iter().zip(placed).filter(|(_, (_, is_repeat))| !is_repeat);
        stored.filter_map(|(failure, (copy, _))| Some((failure?, *copy))).collect()
    }
}

/// Has a group give up one message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skip {
    pub of: Consumption,
    pub queue: QueueId,
    pub offset: Offset,
    pub found: Whereabouts,
    pub dead_letter: bool,
    /// See [`OriginRow::returns_as_copy`](crate::tables::OriginRow::returns_as_copy).
    pub returns_as_copy: bool,
}

/// Where a group keeps a message that it has not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Whereabouts {
    /// It is the next of its queue.
    Next,
    /// Under the lease with this number.
    Leased(u64),
    /// Behind the order key with this hash.
    Blocked(u64),
    /// As a delayed copy in the group's retry topic, after this many attempts.
    Copy(RecallHandle, u32),
}

/// Points dead letters at copies of their own, so that they no longer pin the messages sent along with them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DetachLetters {
    pub group: GroupName,
    pub topic: TopicId,
    /// The runs that were copied, in order, each as its offsets.
    pub runs: Vec<Range<Offset>>,
    /// No letter before this needs a copy any more.
    pub until: Offset,
}

/// A group and a topic that it consumes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Consumption {
    pub group: GroupName,
    pub topic: TopicName,
}

impl Consumption {
    pub fn new(group: &GroupName, topic: &TopicName) -> Self {
        Self { group: group.clone(), topic: topic.clone() }
    }
}

/// What a node thinks that a receive can have. Other nodes may get there first, so apply grants what is left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub ledger: LedgerId,
    pub max_messages: usize,
    pub lease_ms: u64,
    pub request: Option<u64>,
    pub renewable: bool,
    /// Open leases that are due again, or that this same request was granted before.
    pub again: Vec<u64>,
    pub claims: Vec<Claim>,
}

/// New messages of one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Claim {
    /// Whatever comes next: for a receive that needs to look at no message.
    Next(QueueId),
    /// In `from..to`, the filter matches `picks`, given with the hashes of their order keys.
    Picked { queue: QueueId, from: Offset, to: Offset, picks: Vec<(Offset, Option<u64>)> },
}

/// Where a dead letter came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requeue {
    pub topic: TopicName,
    pub queue: QueueId,
    pub offset: Offset,
    pub key: Option<u64>,
}

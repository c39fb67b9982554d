//! What a group has taken from its queues and not finished.

use holdfast_model::{
    GroupName, Locator, Offset, QueueId, SubscriptionId, TopicId, TopicName, limits,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerRow {
    pub group: GroupName,
    pub topic: TopicId,
    pub next_lease: u64,
    pub open: u64,
    pub blocked: u64,
    /// The queues whose next message would have to wait behind its order key, when no more may.
    pub jammed: Vec<QueueId>,
    pub subscription: SubscriptionId,
}

impl LedgerRow {
    pub fn has_room(&self) -> bool {
        self.open < limits::OPEN_LEASES
    }

    /// Why the group gets no new messages from some or all queues, if that is so.
    pub fn limit_reached(&self, topic: &TopicName) -> Option<String> {
        let (count, what) = match self.has_room() {
            false => (self.open, "that are leased or wait for a retry"),
            true if self.jammed.is_empty() => return None,
            true => (self.blocked, "that wait behind their order keys"),
        };
        Some(format!(
            "group {} has {count} messages of topic {topic} {what}, which is the limit",
            self.group
        ))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockedRow {
    pub message: Leasable,
    /// A dead letter, which its topic's retention has no say in.
    pub is_replay: bool,
    /// As in a lease.
    pub is_stray: bool,
}

/// A message as a lease refers to it: complete, so that it outlives its queue's retention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leasable {
    pub locator: Locator,
    pub queue: QueueId,
    pub offset: Offset,
    pub stored_ms: u64,
    pub bytes: u64,
    /// The hash of its order key, in a FIFO group.
    pub key: Option<u64>,
}

/// A message that a group has taken from its queue and not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseRow {
    pub message: Leasable,
    /// Deliveries that count towards the group's limit.
    pub attempts: u32,
    /// Names the last delivery, as its receipt does. It grows with each.
    pub deliveries: u64,
    /// When it may be delivered again.
    pub visible_ms: u64,
    /// `None` while it waits for a consumer.
    pub holder: Option<Holder>,
    /// A replayed dead letter that its queue was not known to have. Another message may be at its offset.
    pub is_stray: bool,
    /// It is in a convoy, and is delivered only along with the first lease of its order key.
    pub is_follower: bool,
}

impl LeaseRow {
    pub fn waiting(message: Leasable, attempts: u32, visible_ms: u64) -> Self {
        let (holder, is_stray, is_follower) = Default::default();
        Self { message, attempts, deliveries: 0, visible_ms, holder, is_stray, is_follower }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The hash of the receive's request id.
    pub request: Option<u64>,
    pub renewable: bool,
    /// If this lease lapses, the message becomes a dead letter.
    pub last_attempt: bool,
}

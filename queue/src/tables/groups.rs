//! Groups: what they subscribe to, where they stand, and who has which queue.

use holdfast_model::{
    AccessKey, FilterText, LedgerId, MemberId, Offset, SubscriptionId, TopicName,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubscriptionRow {
    pub id: SubscriptionId,
    pub ledger: LedgerId,
    pub topic: TopicName,
    /// The filters that receives have used lately, each with when it was last noted.
    pub filters: Vec<(FilterText, u64)>,
    /// Until this time a start position may still apply to the queues without an offset. From then on the
    /// group reads them from their beginning.
    pub first_contact_until_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContactRow {
    /// When the group last had a consumer of the topic, to the minute. A member counts without being noted here.
    pub seen_ms: u64,
    /// The messages that retention took before the group had.
    pub missed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusalRow {
    pub reason: String,
    /// The topic that the reason names.
    pub topic: Option<TopicName>,
    /// Whose consumer it was.
    pub user: Option<AccessKey>,
    pub at_ms: u64,
}

impl RefusalRow {
    /// For one group.
    pub const KEPT: usize = 16;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetRow {
    /// The group's place, which is never beyond the queue's end.
    pub offset: Offset,
    /// The latest generation that has written here.
    pub generation: u64,
    pub unseen_seek: bool,
    /// The last commit, if it lay beyond the queue's end.
    pub overshoot: Option<Offset>,
    /// Where the queue ended when a consumer may have had a place beyond that, which it got from other messages.
    /// Kept until a pull shows that it has come back.
    pub trusted_end: Option<Offset>,
}

impl OffsetRow {
    /// What a reader of the offset is told. An overshoot reads back only while it is still beyond the queue's
    /// `end`, where nobody can go on from it and skip what has arrived since.
    pub fn reported(&self, end: Offset) -> Offset {
        self.overshoot.filter(|overshoot| *overshoot > end).unwrap_or(self.offset)
    }

    /// Whether a consumer may be at `offset` without having read what is before it.
    pub fn doubts(&self, offset: Offset) -> bool {
        self.trusted_end.is_some_and(|end| offset > end.max(self.offset))
    }

    pub fn moved_to(self, offset: Offset) -> Self {
        Self { offset, unseen_seek: false, overshoot: None, ..self }
    }

    /// After a commit of `offset` in a queue that ends before it, at `end`.
    pub fn overshot(self, offset: Offset, end: Offset) -> Self {
        Self { overshoot: Some(offset), trusted_end: self.trusted_end.or(Some(end)), ..self }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AssignmentRow {
    /// The latest generation below.
    pub version: u64,
    /// For each queue, its owner and generation.
    pub queues: Vec<(Option<MemberId>, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockRow {
    pub holder: MemberId,
    pub until_ms: u64,
}

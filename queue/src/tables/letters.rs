//! Dead letters, and what crosses from one shard to another.

use std::ops::Range;

use holdfast_model::{GroupName, Locator, Offset, QueueId, UserId};
use serde::{Deserialize, Serialize};

use super::Leasable;
use crate::{Actor, Change};

/// Something that is on its way to another shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Crossing {
    /// For a dead-letter topic.
    Letter { message: Leasable, origin: OriginRow, owner: UserId },
    /// A dead letter, for a group's leases. `message` has its place in the topic that it failed in.
    Replay { group: GroupName, message: Leasable, failed: Locator },
    /// For the audit trail.
    Event(Actor, Change),
}

impl Crossing {
    /// Where its message is, if it has one.
    pub fn locator(&self) -> Option<Locator> {
        match self {
            Self::Letter { message, .. } | Self::Replay { message, .. } => Some(message.locator),
            Self::Event(..) => None,
        }
    }
}

/// The letters of a dead-letter topic that have been replayed or dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayRow {
    pub before: Offset,
    /// In order.
    pub beyond: Vec<Range<Offset>>,
}

/// Where a dead letter was in the topic that it was sent to, and how it ended there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginRow {
    pub queue: QueueId,
    pub offset: Offset,
    pub attempts: u32,
    pub error: String,
    /// Its consumers take no leases, so a replay must go through their retry topic.
    pub returns_as_copy: bool,
}

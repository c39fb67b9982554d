//! What apply answers.

use holdfast_model::{GroupSettings, Locator, Purged, QueueId, Receipt, Result, Sought, TopicName};
use serde::{Deserialize, Serialize};

use crate::{
    mirroring::LeaseCopy,
    tables::{Leasable, Placement},
};

/// What apply tells the proposer. It is no part of the format.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// A duty has more to do.
    Unfinished,
    /// Where each message went, and whether it was there already.
    Placed(Vec<(Placement, bool)>),
    Recalled(String),
    Group(GroupSettings),
    Sought(Sought),
    Locked(Vec<QueueId>),
    Leased(Vec<Granted>),
    Settled(Vec<Result<()>>),
    Claimed(Vec<Locator>),
    /// The dead letters that were replayed or dropped.
    Letters(usize),
    /// The receipts that are still to be renewed.
    Renewed(Vec<Receipt>),
    Purged(Purged),
    /// Where the lane stands, if it was copied to one.
    Copied(u64),
    /// The leases whose messages must be copied first, by topic. The group was not moved in those topics.
    Missing(Vec<(TopicName, Vec<LeaseCopy>)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Granted {
    pub message: Leasable,
    pub receipt: Receipt,
    pub attempt: u32,
}

/// Unwraps the one kind of reply that a command has.
#[macro_export]
macro_rules! expect_reply {
    ($reply:expr, $kind:ident) => {
        match $reply {
            $crate::command::Reply::$kind(inner) => inner,
            other => unreachable!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}

pub use expect_reply;

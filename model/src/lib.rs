//! Holdfast's vocabulary: names, ids, messages, filters, rights, limits and error codes.
//!
//! Each type checks itself, and none knows of a disk, a network or a clock. The order of fields and variants of
//! those that serialize is part of the on-disk format.

mod access;
mod attributes;
mod error;
mod filter;
mod group;
mod ids;
mod key;
pub mod limits;
mod message;
mod name;
mod topic;

pub use access::{Grant, Need, Quota, QuotaChange, Right, Secret, matches_pattern};
pub use attributes::Attributes;
pub use error::{Code, Error, Result, abridged, quoted};
pub use filter::Filter;
pub use group::{
    Assigned, Fence, FilterText, GroupChange, GroupSettings, Member, Move, Protocol, Settlement,
    Sought,
};
pub use ids::{
    LedgerId, Locator, Offset, QueueId, RecallHandle, Receipt, ShardId, SubscriptionId, TopicId,
    TransactionId, UserId, text_hash,
};
pub use key::Key;
pub use message::{
    Message, Outcome, Outgoing, Position, Repeats, Sent, Sequence, Stored, Visibility, with_body,
};
pub use name::{AccessKey, GroupName, MemberId, TopicName};
pub use topic::{Existence, Layout, Pendings, Permission, Purged, Retention, Topic, TopicChange};

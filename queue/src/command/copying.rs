//! What a mirror or an import brings.

use holdfast_model::{AccessKey, TopicName};
use serde::{Deserialize, Serialize};

use super::Parcel;
use crate::{
    mirroring::{CopyTo, GroupCopy, Report, Start},
    tables::{OriginRow, UserRow},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mirroring {
    Start(Start),
    /// Its messages are in the entry around it, which names the topic that they were first sent to.
    Copy(Copies),
    /// Drops pending messages that the source no longer has.
    DropHeld {
        topic: TopicName,
        keys: Vec<u64>,
    },
    FollowGroup(GroupCopy),
    FollowUsers(Vec<(AccessKey, UserRow)>),
    Report(Report),
    /// A shard has promoted one of the source's topics.
    Promoted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copies {
    pub topic: TopicName,
    pub to: CopyTo,
    pub parcels: Vec<Parcel>,
    /// One for each parcel.
    pub pasts: Vec<Past>,
    pub has_derived_ids: bool,
}

/// What its source knew of a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Past {
    pub stored_ms: u64,
    /// What the source finds it by, with an offset or without. 0: nothing.
    pub key: u64,
    /// If it is a dead letter.
    pub origin: Option<OriginRow>,
}

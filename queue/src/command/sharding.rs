//! What a shard takes from the metadata group, and from other shards.

use holdfast_model::{GroupName, GroupSettings, Member, MemberId, ShardId, TopicName};
use serde::{Deserialize, Serialize};

use crate::{
    catalog::Edition,
    crossing::Destination,
    tables::{Crossing, TopicRow},
};

/// What the metadata says of a topic or a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    /// With the groups that knew its name, if it is new to the shard.
    Topic(TopicName, TopicRow, Vec<GroupName>),
    NoTopic(TopicName),
    Group(GroupUpdate),
    NoGroup(GroupName),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupUpdate {
    pub group: GroupName,
    /// The copy's edition, from which the members differ.
    pub from: Edition,
    pub to: Edition,
    pub settings: GroupSettings,
    pub joined: Vec<Member>,
    pub left: Vec<MemberId>,
    /// It no longer follows a mirror's source.
    pub has_arrived: bool,
}

/// The oldest of a shard's crossings for one destination, with their tickets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arrival {
    pub from: ShardId,
    pub to: Destination,
    pub crossings: Vec<(u64, Crossing)>,
}

impl Arrival {
    pub fn messages(&self) -> usize {
        self.crossings.iter().filter_map(|(_, it)| it.locator()).count()
    }
}

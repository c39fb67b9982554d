//! What a shard must adopt for its copies to match the metadata. `self` is the metadata group's view, unless said otherwise.

use holdfast_model::{GroupName, Member, ShardId, TopicName};

use super::View;
use crate::{
    catalog::{Part, Roster},
    command::{GroupUpdate, Update},
    tables::TopicRow,
};

impl View {
    /// A shard's part of a listed topic.
    pub fn part_of(&self, name: &TopicName, shard: ShardId) -> Option<TopicRow> {
        let listing = self.catalog.get(name)?;
        let (index, _) = (0..).zip(listing.shards()).find(|(_, each)| **each == shard)?;
        let parts = u32::try_from(listing.shards().len()).ok()?;
        let retention_bytes = listing.topic.retention_bytes.div_ceil(parts.into());
        Some(TopicRow {
            shard,
            part: Part { index, others: parts - 1 },
            retention_bytes,
            ..listing.topic
        })
    }

    /// Whether the metadata has yet to hear of a group's use of a listed topic.
    pub fn must_enrol(&self, group: &GroupName, topic: &TopicName, is_use: bool) -> bool {
        let Some(listing) = self.catalog.get(topic) else { return false };
        let has_shards =
            |roster: &Roster| listing.shards().iter().all(|it| roster.shards.contains(it));
        self.contact(group, topic).is_none()
            || !self.rosters.get(group).is_some_and(has_shards)
            || is_use && self.mirrored_groups.get(group).is_some_and(|it| it.arrived_ms.is_none())
    }

    /// Empty if the copy is as new as this view, or newer.
    pub fn updates_of_topic(
        &self,
        name: &TopicName,
        (shard, copies): (ShardId, &Self),
    ) -> Vec<Update> {
        let copied = copies.topics.get(name).map(|copy| copy.edition);
        match self.part_of(name, shard) {
            Some(topic) if copied >= Some(topic.edition) => Vec::new(),
            Some(topic) if copied.is_some_and(|it| it.id == topic.edition.id) => {
                vec![Update::Topic(name.clone(), topic, Vec::new())]
            }
            Some(topic) => {
                let audience: Vec<_> = self.audience(name).cloned().collect();
                let groups =
                    audience.iter().filter_map(|group| self.update_of_group(group, copies));
                groups.chain([Update::Topic(name.clone(), topic, audience.clone())]).collect()
            }
            None if copied.is_some_and(|it| it.id <= self.totals.last_id) => {
                vec![Update::NoTopic(name.clone())]
            }
            None => Vec::new(),
        }
    }

    /// Likewise `None`.
    pub fn update_of_group(&self, group: &GroupName, copies: &Self) -> Option<Update> {
        let from = copies.rosters.get(group).map(|copy| copy.edition).unwrap_or_default();
        let Some((roster, settings)) = self.rosters.get(group).zip(self.groups.get(group)) else {
            let is_gone = copies.groups.contains_key(group) && from.id <= self.totals.last_id;
            return is_gone.then(|| Update::NoGroup(group.clone()));
        };
        let (to, is_same) = (roster.edition, roster.edition.id == from.id);
        (to > from).then(|| {
            let is_known =
                |member: &Member| is_same && copies.member(group, &member.id) == Some(member);
            let left = copies.members_of(group).filter(|it| self.member(group, &it.id).is_none());
            Update::Group(GroupUpdate {
                group: group.clone(),
                from,
                to,
                settings: settings.clone(),
                joined: self.members_of(group).filter(|it| !is_known(it)).cloned().collect(),
                left: left.map(|member| member.id.clone()).collect(),
                has_arrived: self
                    .mirrored_groups
                    .get(group)
                    .is_some_and(|it| it.arrived_ms.is_some()),
            })
        })
    }

    /// In a shard's view: whether the update brings a topic or group of which it has no edition at all.
    pub fn lacks(&self, update: &Update) -> bool {
        match update {
            Update::Topic(name, topic, _) => {
                self.topics.get(name).is_none_or(|copy| copy.edition.id < topic.edition.id)
            }
            Update::Group(update) => update.from.id != update.to.id,
            Update::NoTopic(_) | Update::NoGroup(_) => false,
        }
    }

    /// For all the copies that a shard has.
    pub fn updates<'a>(
        &'a self,
        (shard, copies): (ShardId, &'a Self),
    ) -> impl Iterator<Item = Update> {
        let topics =
            copies.topics.keys().flat_map(move |name| self.updates_of_topic(name, (shard, copies)));
        copies.groups.keys().filter_map(|group| self.update_of_group(group, copies)).chain(topics)
    }
}

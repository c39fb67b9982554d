//! What a user's grants allow, given what the groups consume.
//!
//! A group, and its retry and dead-letter topics, hold the data of the topics that it consumes. So the right to the
//! group's name is not enough for whatever touches all of that.

use holdfast_model::{Grant, GroupName, Need, Right, TopicName};

use super::View;

/// To how many of a group's topics a user has a right. A group that has none is within anyone's reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    None,
    Some,
    All,
}

impl View {
    pub fn allows(&self, grants: &[Grant], need: Need<'_>) -> bool {
        if !need.is_met_by(grants) {
            return false;
        }
        let right =
            if need.right == Some(Right::Administer) { Need::ADMINISTER } else { Need::CONSUME };
        match (need.topic.and_then(|topic| Some((topic, topic.owner()?))), need.group) {
            (Some(_), _) if need.is_met_by_name(grants) => true,
            (Some((topic, owner)), _) if self.is_orphan(topic, &owner) => {
                // Nothing tells any more whose it is, but a pattern that singles the group out.
                grants
                    .iter()
                    .any(|grant| grant.groups != "*" && need.is_met_by(std::slice::from_ref(grant)))
            }
            // A reader is stopped at each message that is not its own.
            (Some((_, owner)), _) if matches!(need.right, None | Some(Right::Consume)) => {
                self.reach(grants, right, &owner) >= Reach::Some
            }
            (Some((_, owner)), _) => self.reach(grants, right, &owner) == Reach::All,
            (None, Some(group))
                if need.topic.is_none() && need.right == Some(Right::Administer) =>
            {
                self.reach(grants, right, group) == Reach::All
            }
            (None, _) => true,
        }
    }

    pub fn reach(&self, grants: &[Grant], right: Need<'_>, group: &GroupName) -> Reach {
        let topics = self.contacts_of(group).map(|(topic, _)| topic);
        let (mut allowed, mut forbidden) = (false, false);
        for topic in topics.filter(|topic| topic.owner().as_ref() != Some(group)) {
            let is_met = right.on(topic).is_met_by(grants);
            (allowed, forbidden) = (allowed || is_met, forbidden || !is_met);
        }
        match (allowed, forbidden) {
            (_, false) => Reach::All,
            (true, true) => Reach::Some,
            (false, true) => Reach::None,
        }
    }

    /// Whether the topic has outlived its group, and still has messages.
    fn is_orphan(&self, topic: &TopicName, owner: &GroupName) -> bool {
        let has_messages = |row: &crate::tables::TopicRow| self.extent(row.id).0.is_some();
        self.contacts_of(owner).next().is_none() && self.topics.get(topic).is_some_and(has_messages)
    }
}

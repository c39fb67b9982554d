//! What a user's grants allow, given what the groups consume.
//!
//! A group, and its retry and dead-letter topics, hold the data of the topics that it consumes. So the right to the
//! group's name is not enough for whatever touches all of that.

use holdfast_model::{Grant, GroupName, Need, Right, TopicName, UserId};

use super::View;

/// To how many of a group's topics a user has a right. A group that has none yet goes by its founder's.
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
        let owned = need.topic.and_then(|topic| Some((topic, topic.owner()?)));
        let entered = need.group.filter(|group| owned.as_ref().is_none_or(|it| it.1 != **group));
        if entered.is_some_and(|group| self.is_stranger(grants, need, group)) {
            return false;
        }
        match (owned, need.group) {
            (Some(_), _) if need.is_met_by_name(grants) => true,
            // Nothing tells any more whose it is.
            (Some((topic, owner)), _) if self.is_orphan(topic, &owner) => names_group(grants, need),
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
        let (mut allowed, mut forbidden) = (false, false);
        for topic in self.topics_of(group) {
            let is_met = right.on(topic).is_met_by(grants);
            (allowed, forbidden) = (allowed || is_met, forbidden || !is_met);
        }
        match (allowed, forbidden) {
            (false, false) if self.is_reserved(grants, right.within(group), group) => Reach::None,
            (_, false) => Reach::All,
            (true, true) => Reach::Some,
            (false, true) => Reach::None,
        }
    }

    /// Whether `*` is all that would let the user into a group of other people's topics. Once in, with a topic of
    /// its own, it would hold up their retries and dead letters, and keep them from changing their group.
    fn is_stranger(&self, grants: &[Grant], need: Need<'_>, group: &GroupName) -> bool {
        if names_group(grants, need)
            || need.topic.is_some_and(|it| self.contact(group, it).is_some())
        {
            return false;
        }
        let right = need.right.map(|it| if it == Right::Administer { Right::Consume } else { it });
        let mut topics = self.topics_of(group).peekable();
        match topics.peek() {
            Some(_) => !topics.any(|topic| Need { right, ..Need::ANY.on(topic) }.is_met_by(grants)),
            None => self.is_reserved(grants, need, group),
        }
    }

    /// Whether a group that has no topics yet was founded by another team: by a user who consumes none of the
    /// topics that these grants do.
    fn is_reserved(&self, grants: &[Grant], need: Need<'_>, group: &GroupName) -> bool {
        let id = self.founders.get(group.as_str()).filter(|_| !names_group(grants, need));
        let founder =
            id.and_then(|id| self.users.iter().find(|(name, _)| UserId::of(name.as_str()) == *id));
        founder.is_some_and(|(_, founder)| {
            let shares = |own: &Grant| founder.grants.iter().any(|it| it.shares_topics_with(own));
            need.right != Some(Right::Monitor) && !grants.iter().any(shares)
        })
    }

    /// With repeats. A group of broadcast consumers has nothing but its members to tell by.
    fn topics_of<'a>(&'a self, group: &'a GroupName) -> impl Iterator<Item = &'a TopicName> {
        let subscribed = self.members_of(group).flat_map(|member| member.subscriptions.keys());
        let mut contacts = self.contacts_of(group).map(|(topic, _)| topic).peekable();
        let subscribed = contacts.peek().is_none().then_some(subscribed).into_iter().flatten();
        contacts.chain(subscribed).filter(move |topic| topic.owner().as_ref() != Some(group))
    }

    /// Whether the topic has outlived its group, and still has messages.
    fn is_orphan(&self, topic: &TopicName, owner: &GroupName) -> bool {
        let has_messages = |row: &crate::tables::TopicRow| self.extent(row.id).0.is_some();
        let may_have_some = || self.catalog.get(topic).is_some_and(|listing| listing.is_orphaned);
        self.contacts_of(owner).next().is_none()
            && (self.topics.get(topic).is_some_and(has_messages) || may_have_some())
    }
}

/// Whether the need is met by a grant that singles its groups out.
fn names_group(grants: &[Grant], need: Need<'_>) -> bool {
    grants.iter().any(|grant| grant.groups != "*" && need.is_met_by(std::slice::from_ref(grant)))
}

//! Which connection of this node each group member is on, so that it can be told when its group changes.

use std::{collections::HashMap, sync::Arc};

use holdfast_broker::{Credentials, GroupName, MemberId};
use parking_lot::Mutex;

use super::{
    client::Client,
    line::Line,
    wire::{Command, Language, code::request},
};

#[derive(Default)]
pub(super) struct Roster(Mutex<HashMap<GroupName, Members>>);

type Members = HashMap<MemberId, (Arc<Line>, Language)>;

impl Roster {
    /// Replaces any older connection of the member, which may have missed changes in between.
    pub(super) fn add(
        &self,
        group: &GroupName,
        member: &MemberId,
        client: &Client,
        language: Language,
    ) {
        let older = self
            .0
            .lock()
            .entry(group.clone())
            .or_default()
            .insert(member.clone(), (Arc::clone(&client.line), language));
        if older.is_none_or(|(older, _)| !Arc::ptr_eq(&older, &client.line)) {
            tell(&client.line, group);
        }
    }

    /// Returns false, and does nothing, if the member has moved to another connection.
    pub(super) fn remove(&self, group: &GroupName, member: &MemberId, client: &Client) -> bool {
        let mut groups = self.0.lock();
        let Some(members) = groups.get_mut(group) else { return false };
        let is_own = members.get(member).is_some_and(|(line, _)| Arc::ptr_eq(line, &client.line));
        if is_own && members.remove(member).is_some() && members.is_empty() {
            groups.remove(group);
        }
        is_own
    }

    pub(super) fn line_to(&self, group: &GroupName, member: &MemberId) -> Option<Arc<Line>> {
        self.0.lock().get(group)?.get(member).map(|(line, _)| Arc::clone(line))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Makes the members of one group, or of all, share out their queues again.
    pub(super) fn rebalance(&self, only: Option<&GroupName>, is_told: fn(Language) -> bool) {
        let groups = self.0.lock();
        let chosen: Vec<_> = match only {
            Some(group) => groups.get_key_value(group).into_iter().collect(),
            None => groups.iter().collect(),
        };
        for (group, members) in chosen {
            let told = members.values().filter(|(_, language)| is_told(*language));
            told.for_each(|(line, _)| tell(line, group));
        }
    }
}

/// A client that is too far behind to be told still rebalances by itself every 20 s.
fn tell(line: &Line, group: &GroupName) {
    line.nudge(Command::notice(request::CONSUMERS_CHANGED).with("consumerGroup", group));
}

/// This node stops vouching for the members on a closed connection. They stay while another node does.
pub(super) fn part(client: &Client) {
    let session = client.node.broker.session(Credentials::Anonymous);
    let consumers = std::mem::take(&mut *client.consumers.lock());
    for (group, consumer) in consumers {
        if client.node.roster.remove(&group, &consumer.id, client) {
            session.detach(&group, &consumer.id);
        }
    }
}

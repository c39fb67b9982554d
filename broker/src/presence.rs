//! Which group members are alive. Heartbeats stay out of the log: each node vouches for the members that it
//! hears from, in the report that its peers fetch every second, and the leader removes those that nobody does.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use bytes::Bytes;
use dashmap::DashMap;
use holdfast_model::{GroupName, MemberId, ShardId, UserId, text_hash};
use holdfast_queue::view::{Holders, reached::Reached};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{group_rates::Spent, notice::Notice};

/// How long a member may go with no node vouching for it.
const GRACE: Duration = Duration::from_secs(3);

/// What a node tells its peers.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) held_pulls: usize,
    pub(crate) members: Vec<u64>,
    pub(crate) takes_clients: bool,
    pub(crate) disk_short: bool,
    /// How long ago the last entry that it has applied was written.
    pub(crate) applied_age_ms: u64,
    pub(crate) has_users: bool,
    pub(crate) connections: Vec<(UserId, u64)>,
    pub(crate) group_rates: Spent,
    pub(crate) notice: Option<Notice>,
    pub(crate) digests: Vec<(ShardId, Digest)>,
}

/// What a node without a replica must know of a shard.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub(crate) has_halves: bool,
    /// For each user with a quota: the bytes that it has stored, and the microseconds of its rate that it has ever spent
    /// and still owes.
    pub(crate) usage: BTreeMap<UserId, (u64, u64, u64)>,
    pub(crate) holders: Holders,
    pub(crate) refuses_sends: bool,
    pub(crate) reached: Vec<Reached>,
}

impl Report {
    pub(crate) fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("a report is plain data").into()
    }

    /// A peer that has not answered yet has an empty report.
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes).unwrap_or_default()
    }
}

fn member_hash(group: &GroupName, member: &MemberId) -> u64 {
    text_hash(group.as_str()).rotate_left(1) ^ text_hash(member.as_str())
}

/// The members that this node vouches for, and until when.
#[derive(Default)]
pub(crate) struct Presence(DashMap<u64, Instant>);

impl Presence {
    pub(crate) fn vouch(&self, group: &GroupName, member: &MemberId, lifetime: Duration) {
        self.0.insert(member_hash(group, member), Instant::now() + lifetime);
    }

    pub(crate) fn withdraw(&self, group: &GroupName, member: &MemberId) {
        self.0.remove(&member_hash(group, member));
    }

    pub(crate) fn vouched_for(&self) -> Vec<u64> {
        let now = Instant::now();
        self.0.retain(|_, until| *until > now);
        self.0.iter().map(|member| *member.key()).collect()
    }
}

/// Since when the leader has missed each member. A new leader starts empty, so all get the full grace.
#[derive(Default)]
pub(crate) struct Absences(HashMap<u64, Instant>);

impl Absences {
    /// Takes the roll, and returns the members that have been missed for too long.
    pub(crate) fn roll_call<'a>(
        &mut self,
        members: impl Iterator<Item = &'a (GroupName, MemberId)>,
        vouched_for: &HashSet<u64>,
        now: Instant,
    ) -> Vec<(GroupName, MemberId)> {
        let before = std::mem::take(&mut self.0);
        let gone = members.filter(|(group, member)| {
            let hash = member_hash(group, member);
            !vouched_for.contains(&hash)
                && *self.0.entry(hash).or_insert(before.get(&hash).copied().unwrap_or(now)) + GRACE
                    <= now
        });
        gone.cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_goes_only_after_an_unbroken_absence() {
        let member = [(GroupName::new("g").unwrap(), MemberId::new("m").unwrap())];
        let (start, mut absences) = (Instant::now(), Absences::default());
        for (second, present, gone) in
            [(0, false, 0), (2, false, 0), (3, true, 0), (4, false, 0), (7, false, 1)]
        {
            let vouched = member
                .iter()
                .filter(|_| present)
                .map(|(group, id)| member_hash(group, id))
                .collect();
            let now = start + Duration::from_secs(second);
            assert_eq!(
                absences.roll_call(member.iter(), &vouched, now).len(),
                gone,
                "at {second} s"
            );
        }
    }
}

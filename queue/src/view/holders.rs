//! Which topics retention has work in, and which groups keep it from more.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use holdfast_model::{GroupName, Offset, QueueId, TopicName, limits::millis};

use super::View;
use crate::{command::Trim, retention::Limits, run_clock::RunClock, tables::TopicRow};

/// A group with no consumer of a topic for this long holds nothing back.
const ABSENCE_MS: u64 = millis(Duration::from_hours(30 * 24));
/// The same while the disks are short of space.
const ABSENCE_WHEN_SHORT_MS: u64 = millis(Duration::from_hours(72));

/// For each topic that keeps messages past their age, the groups that have yet to finish them.
pub type Holders = BTreeMap<TopicName, BTreeSet<GroupName>>;

/// What is past its retention.
#[derive(Default)]
pub struct Overdue {
    pub trims: Vec<Trim>,
    pub holders: Holders,
}

impl View {
    pub fn overdue(&self, clock: &RunClock, disks_are_short: bool) -> Overdue {
        let absence_ms = if disks_are_short { ABSENCE_WHEN_SHORT_MS } else { ABSENCE_MS };
        let mut overdue = Overdue::default();
        for (name, topic) in &self.topics {
            let (limits, (oldest_ms, bytes)) = (Limits::of(*topic, clock), self.extent(topic.id));
            let is_too_large = limits.excess_bytes(bytes) > 0;
            if !is_too_large && !oldest_ms.is_some_and(|oldest_ms| limits.is_too_old(oldest_ms)) {
                continue;
            }
            let (present, absent) = self.roll_call(name, *topic, clock.cutoff_ms(absence_ms));
            let mut is_due = is_too_large;
            for (queue, row) in self.queues_of(topic.id) {
                if row.oldest_ms.is_some_and(|oldest_ms| limits.is_too_old(oldest_ms)) {
                    let holders =
                        present.iter().filter(|it| self.progress(it, *topic, queue) <= row.min);
                    let holders: Vec<_> = holders.cloned().collect();
                    is_due |= holders.is_empty() && self.unreplayed_from(name, *topic) > row.min;
                    if !holders.is_empty() {
                        overdue.holders.entry(name.clone()).or_default().extend(holders);
                    }
                }
            }
            overdue.trims.extend(is_due.then(|| Trim { topic: name.clone(), absent }));
        }
        overdue
    }

    /// The offset from which a queue would be kept, whatever its age, if the topic had these settings.
    pub fn held_from(&self, name: &TopicName, topic: TopicRow, clock: &RunClock) -> Vec<Offset> {
        let (present, _) = self.roll_call(name, topic, clock.cutoff_ms(ABSENCE_MS));
        let of_queue = |queue| {
            let offsets = present.iter().map(|group| self.progress(group, topic, queue));
            offsets.fold(self.unreplayed_from(name, topic), Offset::min)
        };
        topic.queue_ids().map(of_queue).collect()
    }

    /// The groups that may hold the topic back, and those that would but have had no consumer since `since_ms`.
    fn roll_call(
        &self,
        name: &TopicName,
        topic: TopicRow,
        since_ms: u64,
    ) -> (Vec<GroupName>, Vec<GroupName>) {
        self.audience(name).filter(|_| topic.has_default_retention()).cloned().partition(|group| {
            self.contact(group, name).is_some_and(|contact| contact.seen_ms >= since_ms)
                || self.members_of(group).any(|member| member.subscriptions.contains_key(name))
        })
    }

    fn progress(&self, group: &GroupName, topic: TopicRow, queue: QueueId) -> Offset {
        self.offset(group, topic.id, queue).unwrap_or_default().offset
    }

    fn unreplayed_from(&self, name: &TopicName, topic: TopicRow) -> Offset {
        let owner = name.failed_by().filter(|_| topic.has_default_retention());
        owner
            .and_then(|group| self.dead_letters(&group))
            .map_or(Offset(u64::MAX), |(_, it)| it.span().start)
    }
}

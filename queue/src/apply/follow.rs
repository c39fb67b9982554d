//! Groups that follow their source, until they are first used here.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_model::{Code, GroupName, GroupSettings, Offset, QueueId, TopicId};
use holdfast_storage::{Read, Result};

use super::{Applied, Apply};
use crate::{
    command::{Consumption, Reply},
    letters::Waiting,
    mirroring::{GroupCopy, LaneRow, LeaseCopy, MirroredGroupRow, Progress},
    tables::{
        Contacts, Groups, Leasable, LeaseRow, Leases, MirroredGroups, OffsetRow, Offsets,
        ReplayRow, Replays, Rosters, Subscriptions,
    },
    unacked::{Unacked, each_unacked},
};

/// How a ledger knows one of its messages.
type Place = (QueueId, Offset, bool);

fn place(Unacked { message, is_stray }: Unacked) -> Place {
    (message.queue, message.offset, is_stray)
}

/// How a ledger comes to have the source's leases.
#[derive(Default)]
struct Plan {
    kept: BTreeMap<Place, LeaseCopy>,
    added: Vec<(Leasable, LeaseCopy)>,
    missing: Vec<LeaseCopy>,
}

impl Apply<'_, '_> {
    pub(super) fn note_arrival(&mut self, group: &GroupName) -> Applied<()> {
        if self.totals.following_groups > 0
            && self.txn.get::<MirroredGroups>(group)?.is_some_and(|it| it.arrived_ms.is_none())
        {
            self.stop_following(group)?;
        }
        Ok(())
    }

    /// Ends the group's following, and opens its own topics.
    pub(super) fn stop_following(&mut self, group: &GroupName) -> Applied<()> {
        if let Some(row) =
            self.txn.get::<MirroredGroups>(group)?.filter(|it| it.arrived_ms.is_none())
        {
            self.txn.put::<MirroredGroups>(
                group,
                &MirroredGroupRow { arrived_ms: Some(self.now_ms), ..row },
            );
            self.totals.following_groups -= 1;
            self.revise_group(group, &[])?;
        }
        self.open_own_topics(group)
    }

    pub(super) fn open_own_topics(&mut self, group: &GroupName) -> Applied<()> {
        self.open(&group.retry_topic())?;
        self.open(&group.dead_letter_topic())
    }

    /// For a group that is deleted.
    pub(super) fn forget_source_of(&mut self, group: &GroupName) -> Result<()> {
        if let Some(row) = self.txn.get::<MirroredGroups>(group)? {
            self.totals.following_groups -= u64::from(row.arrived_ms.is_none());
            self.txn.delete::<MirroredGroups>(group);
        }
        Ok(())
    }

    pub(super) fn follow_group(&mut self, source: &str, copy: GroupCopy) -> Applied {
        let GroupCopy { group, change, leased_topics, topics, taken_letters, only_enters } = copy;
        let known = self.txn.get::<MirroredGroups>(&group)?;
        let is_used = !self.txn.scan_prefix::<Contacts>(&group, 1)?.is_empty();
        let is_taken = match &known {
            Some(known) => known.source != source,
            // For a shard, the metadata group has seen to that, and has the settings.
            None => is_used && !self.totals.is_shard,
        };
        if is_taken {
            let fault =
                format!("the name of group {group} is taken: it has consumed other topics here");
            return Err(Code::Conflict.because(fault).into());
        }
        let settings = self.group(&group)?;
        let arrived_ms = known.as_ref().map_or(is_used.then_some(self.now_ms), |it| it.arrived_ms);
        if known.is_none() {
            self.txn.put::<MirroredGroups>(
                &group,
                &MirroredGroupRow { source: source.into(), arrived_ms },
            );
            self.totals.following_groups += u64::from(arrived_ms.is_none());
        }
        let has_topics = !self.txn.scan_prefix::<Subscriptions>(&group, 1)?.is_empty();
        let follows = known.is_none()
            || self.may_follow(&group)? && (has_topics || !self.is_promoted(source)?);
        let wanted = GroupSettings { leased_topics, ..change.applied_to(settings.clone()) };
        let is_changed = follows && !self.totals.is_shard && wanted != settings;
        if is_changed {
            self.txn.put::<Groups>(&group, &wanted);
        }
        // Without a roster, the shards of its own topics would not adopt it.
        if is_changed || self.txn.get::<Rosters>(&group)?.is_none() {
            self.revise_group(&group, &[])?;
        }
        let (has_arrived, mut missing) = (arrived_ms.is_some(), Vec::new());
        for progress in topics {
            let Some((topic, mirror)) = self.mirror_of(source, &progress.topic)? else { continue };
            let of = Consumption::new(&group, &progress.topic);
            // Without a place in a topic, a consumer would begin at its end.
            let is_new = self.txn.get::<Subscriptions>(&(group.clone(), topic.id))?.is_none();
            if is_new || !has_arrived && mirror.promoted_ms.is_none() {
                self.placed_subscription(&of, topic.id)?;
                if !only_enters {
                    let lacking =
                        self.follow_in(&of, topic.id, &self.lanes(source, topic.id)?, progress)?;
                    missing.extend((!lacking.is_empty()).then_some((of.topic, lacking)));
                }
            }
        }
        let letters = self.mirror_of(source, &group.dead_letter_topic())?;
        if let Some((topic, _)) =
            letters.filter(|(it, _)| it.is_mirrored && missing.is_empty() && !only_enters)
            && let [lane] = &self.lanes(source, topic.id)?[..]
        {
            let taken = taken_letters
                .iter()
                .filter_map(|it| Some(lane.place_of(it.start)?..lane.place_of(it.end)?));
            // Replaced as the leases are, so that a replayed letter is always in one of the two.
            let all = Waiting::of(&ReplayRow::default(), self.queue(topic.id, lane.queue)?);
            self.txn.put::<Replays>(&topic.id, &all.without(taken).row());
        }
        Ok(Reply::Missing(missing))
    }

    /// Returns the leases whose messages are not here. It changes nothing then.
    fn follow_in(
        &mut self,
        of: &Consumption,
        topic: TopicId,
        lanes: &[LaneRow],
        Progress { offsets, leases, .. }: Progress,
    ) -> Applied<Vec<LeaseCopy>> {
        let ledger = self.ledger_of(of, topic)?;
        if ledger.row.open > 0 || !leases.is_empty() {
            let mut present = BTreeSet::new();
            each_unacked(self.txn, ledger.id, |it| _ = present.insert(place(it)))?;
            let plan = self.plan(topic, lanes, &present, leases)?;
            if !plan.missing.is_empty() {
                return Ok(plan.missing);
            }
            self.forget_leases(ledger.id, &|it| !plan.kept.contains_key(&place(it)))?;
            self.carry_over(of, topic, plan)?;
        }
        for lane in lanes.iter().filter(|lane| lane.group.is_none()) {
            if let Some(offset) = offsets.get(&lane.name).and_then(|offset| lane.place_of(*offset))
            {
                let row = OffsetRow { offset, ..OffsetRow::default() };
                self.txn.put::<Offsets>(&(ledger.row.subscription, lane.queue), &row);
            }
        }
        Ok(Vec::new())
    }

    fn plan(
        &self,
        topic: TopicId,
        lanes: &[LaneRow],
        present: &BTreeSet<Place>,
        leases: Vec<LeaseCopy>,
    ) -> Result<Plan> {
        let mut plan = Plan::default();
        for lease in leases {
            let lane = lanes.get(lease.queue.0 as usize).filter(|_| !lease.is_stray);
            // The group's offset stays before it.
            if lane.and_then(|lane| lane.same_until).is_some_and(|until| lease.offset >= until) {
                continue;
            }
            let offset = lane.and_then(|lane| lane.message_at(lease.offset));
            let places = [
                offset.map(|it| (lease.queue, it, false)),
                Some((lease.queue, Offset(lease.offset), true)),
            ];
            if let Some(place) = places.into_iter().flatten().find(|it| present.contains(it)) {
                plan.kept.insert(place, lease);
                continue;
            }
            match offset
                .map(|it| self.messages(topic, lease.queue, it, 1))
                .transpose()?
                .and_then(|mut it| it.pop())
            {
                Some(message) => {
                    plan.added.push((Leasable { key: lease.order_key, ..message }, lease))
                }
                None => plan.missing.push(lease),
            }
        }
        Ok(plan)
    }

    fn carry_over(&mut self, of: &Consumption, topic: TopicId, plan: Plan) -> Applied<()> {
        let mut ledger = self.ledger_of(of, topic)?;
        for (key, row) in self.txn.scan_prefix::<Leases>(&ledger.id, usize::MAX)? {
            if let Some(&LeaseCopy { attempts, visible_ms, .. }) =
                plan.kept.get(&place(row.unacked()))
                && (attempts, visible_ms) != (row.attempts, row.visible_ms)
            {
                self.txn.put::<Leases>(&key, &LeaseRow { attempts, visible_ms, ..row });
            }
        }
        for (message, lease) in plan.added {
            self.take(
                &mut ledger,
                Unacked { message, is_stray: false },
                lease.attempts,
                lease.visible_ms,
            )?;
        }
        self.save_ledger(&ledger);
        Ok(())
    }
}

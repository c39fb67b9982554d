//! Storing a source's messages, with their times and at their offsets.

use holdfast_model::{Code, GroupName, Locator, Offset, Repeats, TopicName, text_hash};
use holdfast_storage::{Expiring, Read};

use super::{Applied, Apply};
use crate::{
    command::{Consumption, Copies, Parcel, Past, Release, Reply},
    mirroring::{CopyTo, LaneRow, LeaseCopy, MirrorRow},
    tables::{Lanes, Leasable, Mirrors, Origins, Pending, Placed, Placement, TopicRow, Topics},
    unacked::Unacked,
};

/// Where copies go.
pub(super) struct Target<'a> {
    pub(super) name: &'a TopicName,
    pub(super) topic: TopicRow,
    pub(super) source: u64,
    pub(super) mirror: MirrorRow,
}

pub(super) type Copy<'a> = (Locator, &'a Parcel, &'a Past);

impl Apply<'_, '_> {
    pub(super) fn copy(&mut self, source: &str, copies: Copies) -> Applied {
        let Copies { topic: name, to, parcels, pasts, has_derived_ids } = copies;
        let slots = (self.next_slot..)
            .map(|it| u16::try_from(it).expect("an entry's messages are limited"));
        self.next_slot += parcels.len();
        let copies = parcels.iter().zip(&pasts).zip(slots);
        let copies: Vec<_> = copies
            .map(|((parcel, past), slot)| (Locator::new(self.index, slot), parcel, past))
            .collect();
        let unknown =
            || Code::NotFound.because(format_args!("topic {name} is no copy of that source"));
        let (topic, mirror) = self.mirror_of(source, &name)?.ok_or_else(unknown)?;
        self.check_room_for_bytes(&parcels)?;
        let mut target =
            Target { name: &name, topic, source: text_hash(source), mirror: mirror.clone() };
        let mut next = 0;
        match to {
            CopyTo::Lane { lost: 1.., .. } if mirror.is_import => {
                return Err(Code::InvalidArgument.because("an import skips no offsets").into());
            }
            CopyTo::Lane { lane: number, from, lost, mark } => {
                let key = (topic.id, target.source, number);
                let mut lane = self.txn.get::<Lanes>(&key)?.ok_or_else(unknown)?;
                if lane.next == from {
                    self.copy_lane(&mut target, (number, &mut lane), lost, &copies)?;
                    self.txn.put::<Lanes>(&key, &LaneRow { mark, ..lane.clone() });
                }
                next = lane.next;
            }
            CopyTo::Held => {
                // A mirror has the source's limit, and must hold new halves before it may drop old ones.
                if mirror.is_import {
                    let is_half = |it: &&Parcel| matches!(it.release, Release::OnCommit { .. });
                    self.check_room_for_halves(
                        Some(topic),
                        parcels.iter().filter(is_half).count() as u64,
                    )?;
                }
                copies.into_iter().try_for_each(|copy| self.hold(&mut target, copy))?;
            }
            CopyTo::Leases(group, leases) => self.copy_leases(&target, &group, &copies, leases)?,
        }
        if target.mirror != mirror {
            self.txn.put::<Mirrors>(&(topic.id, source.into()), &target.mirror);
        }
        if has_derived_ids && !topic.has_foreign_ids {
            self.txn.put::<Topics>(&name, &TopicRow { has_foreign_ids: true, ..topic });
        }
        Ok(Reply::Copied(next))
    }

    fn copy_lane(
        &mut self,
        target: &mut Target<'_>,
        (number, lane): (u32, &mut LaneRow),
        mut lost: u64,
        copies: &[Copy<'_>],
    ) -> Applied<()> {
        let (id, queue) = (target.topic.id, lane.queue);
        let mut stored = copies.len() as u64;
        target.mirror.lost = target.mirror.lost.saturating_add(lost);
        if let Some(group) = lane.group.clone() {
            // A mirror of this cluster tells leases apart by their places.
            let offsets = (u64::from(number) << 32) + lane.next + lost..;
            let lease = |((_, _, past), offset): (&Copy<'_>, u64)| LeaseCopy {
                offset,
                attempts: past.origin.as_ref().map_or(0, |origin| origin.attempts),
                ..LeaseCopy::default()
            };
            self.copy_leases(
                target,
                &group,
                copies,
                copies.iter().zip(offsets).map(lease).collect(),
            )?;
            lane.advance(lost, stored, Offset(0)..Offset(0));
        } else {
            // A queue that has had nothing yet can begin later, and keep the source's offsets.
            let is_untouched = lane.next == lane.start && lane.same_until == Some(lane.start);
            if is_untouched && self.queue(id, queue)?.max.0 == lane.start {
                lane.start += std::mem::take(&mut lost);
                (lane.next, lane.same_until) = (lane.start, Some(lane.start));
                self.begin_queue(id, queue, lane.start);
            }
            let (first, mut times_ms) = (self.queue(id, queue)?.max, Vec::new());
            for copy @ (_, _, past) in copies {
                if target.mirror.held == 0 || !self.has_had(target, past.key)? {
                    self.append_copy(target.topic, lane, *copy)?;
                    times_ms.push(past.stored_ms);
                }
            }
            self.backdate(id, queue, &times_ms)?;
            stored = times_ms.len() as u64;
            lane.advance(lost, copies.len() as u64, first..first.plus(times_ms.len()));
        }
        if stored > 0 && target.mirror.promoted_ms.is_some() && !target.mirror.is_import {
            target.mirror.late += stored;
            target.mirror.last_late_ms = Some(self.now_ms);
        }
        Ok(())
    }

    fn append_copy(
        &mut self,
        topic: TopicRow,
        lane: &LaneRow,
        (locator, parcel, past): Copy<'_>,
    ) -> Applied<()> {
        let (queue, owner) = (lane.queue, self.payer.user);
        self.store_bytes(owner, parcel.bytes)?;
        let offset = self.append(
            locator,
            Pending { topic: topic.id, queue, bytes: parcel.bytes },
            owner,
            0,
        )?;
        self.index(
            topic,
            Repeats::Never,
            parcel,
            Placement { locator, queue, state: Placed::Queued(offset) },
        )?;
        self.note_key(topic, parcel.route, (queue, offset));
        if let Some(value) = past.origin.clone() {
            self.txn
                .put::<Origins>(&(topic.id, offset), &Expiring { written_ms: self.now_ms, value });
        }
        Ok(())
    }

    /// For messages that a group is owed and that no queue here has.
    fn copy_leases(
        &mut self,
        target: &Target<'_>,
        group: &GroupName,
        copies: &[Copy<'_>],
        leases: Vec<LeaseCopy>,
    ) -> Applied<()> {
        let mut ledger = self.ledger_of(&Consumption::new(group, target.name), target.topic.id)?;
        self.check_room_for_lease(&ledger)?;
        for (&(locator, parcel, past), lease) in copies.iter().zip(leases) {
            let message = Leasable {
                locator,
                queue: lease.queue,
                offset: Offset(lease.offset),
                stored_ms: Some(past.stored_ms)
                    .filter(|ms| (1..self.now_ms).contains(ms))
                    .unwrap_or(self.now_ms),
                bytes: parcel.bytes,
                key: lease.order_key,
            };
            self.take(
                &mut ledger,
                Unacked { message, is_stray: true },
                lease.attempts,
                lease.visible_ms,
            )?;
        }
        self.save_ledger(&ledger);
        Ok(())
    }
}

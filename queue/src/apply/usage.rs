//! What each user has stored and created, so that none can use up what all share.

use std::collections::btree_map::Entry;

use holdfast_model::{Code, GroupName, MemberId, Quota, TopicName, UserId};
use holdfast_storage::{Read, Result};

use super::{Applied, Apply};
use crate::{
    command::{Parcel, Payer, Toll},
    tables::{Charges, Footprint, GROUP_CHARGE, UsageRow, Usages},
};

/// Something that a user pays for while it exists.
#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Topic(&'a TopicName),
    Group(&'a GroupName),
    Contact(&'a GroupName, &'a TopicName),
    Member(&'a GroupName, &'a MemberId),
    /// Those that a contact's receives have used.
    Filters(&'a GroupName, &'a TopicName),
}

impl Item<'_> {
    fn key(self) -> (u8, String, String) {
        let (kind, first, second) = match self {
            Self::Topic(topic) => (0, topic.as_str(), ""),
            Self::Group(group) => (GROUP_CHARGE, group.as_str(), ""),
            Self::Contact(group, topic) => (2, group.as_str(), topic.as_str()),
            Self::Member(group, member) => (3, group.as_str(), member.as_str()),
            Self::Filters(group, topic) => (4, group.as_str(), topic.as_str()),
        };
        (kind, first.into(), second.into())
    }
}

impl Apply<'_, '_> {
    pub(super) fn usage(&mut self, user: UserId) -> Result<&mut UsageRow> {
        Ok(match self.usages.entry(user) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(fresh) => {
                fresh.insert(self.txn.get::<Usages>(&user)?.unwrap_or_default())
            }
        })
    }

    pub(super) fn flush_usages(&mut self) {
        for (user, usage) in std::mem::take(&mut self.usages) {
            match usage == UsageRow::default() {
                true => self.txn.delete::<Usages>(&user),
                false => self.txn.put::<Usages>(&user, &usage),
            }
        }
    }

    pub(super) fn spend_rate(&mut self) -> Result<()> {
        let (Payer { user, toll, .. }, now_us) = (self.payer, self.now_ms * 1000);
        if toll.cost_us > 0 {
            let usage = self.usage(user)?;
            usage.spent_us += toll.cost_us;
            usage.paid_at_us = usage.paid_at_us.max(now_us) + toll.cost_us;
        }
        Ok(())
    }

    pub(super) fn check_room_for_bytes(&mut self, parcels: &[Parcel]) -> Applied<()> {
        let Payer { user, toll: Toll { most_stored_bytes, .. }, .. } = self.payer;
        if most_stored_bytes > 0 {
            let more = parcels.iter().map(|parcel| parcel.bytes).sum();
            Quota::check_stored_bytes(self.usage(user)?.stored_bytes, more, most_stored_bytes)?;
        }
        Ok(())
    }

    pub(super) fn store_bytes(&mut self, owner: UserId, bytes: u64) -> Result<()> {
        if owner != UserId::default() {
            self.usage(owner)?.stored_bytes += bytes;
        }
        Ok(())
    }

    pub(super) fn free_bytes(&mut self, owner: UserId, bytes: u64) -> Result<()> {
        if owner != UserId::default() {
            self.usage(owner)?.stored_bytes -= bytes;
        }
        Ok(())
    }

    /// Adds to what an item costs the user who first paid for it. Refuses if that is past the user's share.
    pub(super) fn charge(&mut self, item: Item<'_>, more: Footprint) -> Applied<()> {
        // The root counts what users share. It never sees the filters, so each shard counts its own.
        let is_counted_here = !self.totals.is_shard || matches!(item, Item::Filters(..));
        if !self.payer.has_share || !is_counted_here {
            return Ok(());
        }
        let user = self.paid_for(item)?.map_or(self.payer.user, |(user, _)| user);
        let own = self.usage(user)?.footprint;
        if let Some(excess) = own.excess(more, &self.totals) {
            return Err(Code::LimitReached.because(format_args!("the user {excess}")).into());
        }
        Ok(self.bill(user, item, more)?)
    }

    /// For an item whose size changes. It costs the most that it has been.
    pub(super) fn charge_up_to(&mut self, item: Item<'_>, rows: u64) -> Applied<()> {
        match rows.saturating_sub(self.paid_for(item)?.map_or(0, |(_, paid)| paid.rows)) {
            0 => Ok(()),
            rows => self.charge(item, Footprint { rows, ..Footprint::default() }),
        }
    }

    /// Charges for a topic of dead letters, even past the user's share.
    pub(super) fn charge_for_letters(&mut self, group: &GroupName) -> Result<()> {
        let sharer = (self.payer.has_share && !self.totals.is_shard).then_some(self.payer.user);
        let creator = self.paid_for(Item::Group(group))?.map(|(user, _)| user);
        let one_topic = Footprint { topics: 1, groups: 0, rows: 1 };
        let topic = group.dead_letter_topic();
        creator.or(sharer).map_or(Ok(()), |user| self.bill(user, Item::Topic(&topic), one_topic))
    }

    fn bill(&mut self, user: UserId, item: Item<'_>, more: Footprint) -> Result<()> {
        let before = self.paid_for(item)?.unwrap_or_default().1;
        let footprint = &mut self.usage(user)?.footprint;
        *footprint = footprint.combined(more, u64::saturating_add);
        self.txn.put::<Charges>(&item.key(), &(user, before.combined(more, u64::saturating_add)));
        Ok(())
    }

    fn paid_for(&self, item: Item<'_>) -> Result<Option<(UserId, Footprint)>> {
        self.txn.get::<Charges>(&item.key())
    }

    pub(super) fn refund(&mut self, item: Item<'_>) -> Result<()> {
        if let Some((user, paid)) = self.paid_for(item)? {
            self.txn.delete::<Charges>(&item.key());
            let footprint = &mut self.usage(user)?.footprint;
            *footprint = footprint.combined(paid, u64::saturating_sub);
        }
        Ok(())
    }

    /// Whose a group's dead letters are: the consumer's who gives them up, or else the group's creator's.
    pub(super) fn owner_of_letters(&self, group: &GroupName) -> Result<UserId> {
        if self.payer.user != UserId::default() {
            return Ok(self.payer.user);
        }
        Ok(self.paid_for(Item::Group(group))?.unwrap_or_default().0)
    }
}

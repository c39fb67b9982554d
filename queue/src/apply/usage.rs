//! What each user has stored and created, so that none can use up what all share.

use std::collections::btree_map::Entry;

use holdfast_model::{Code, GroupName, MemberId, TopicName, UserId};
use holdfast_storage::{Read, Result};

use super::{Applied, Apply};
use crate::tables::{Charges, Footprint, UsageRow, Usages};

/// Something that a user pays for while it exists.
#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Topic(&'a TopicName),
    Group(&'a GroupName),
    Contact(&'a GroupName, &'a TopicName),
    Member(&'a GroupName, &'a MemberId),
}

impl Item<'_> {
    fn key(self) -> (u8, String, String) {
        let (kind, first, second) = match self {
            Self::Topic(topic) => (0, topic.as_str(), ""),
            Self::Group(group) => (1, group.as_str(), ""),
            Self::Contact(group, topic) => (2, group.as_str(), topic.as_str()),
            Self::Member(group, member) => (3, group.as_str(), member.as_str()),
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
        if !self.payer.has_share {
            return Ok(());
        }
        let (user, before) = self
            .txn
            .get::<Charges>(&item.key())?
            .unwrap_or((self.payer.user, Footprint::default()));
        let own = self.usage(user)?.footprint;
        if let Some(excess) = own.excess(more, &self.totals) {
            return Err(Code::LimitReached.because(format_args!("the user {excess}")).into());
        }
        self.usage(user)?.footprint = own.combined(more, u64::saturating_add);
        self.txn.put::<Charges>(&item.key(), &(user, before.combined(more, u64::saturating_add)));
        Ok(())
    }

    pub(super) fn refund(&mut self, item: Item<'_>) -> Result<()> {
        if let Some((user, paid)) = self.txn.get::<Charges>(&item.key())? {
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
        Ok(self.txn.get::<Charges>(&Item::Group(group).key())?.unwrap_or_default().0)
    }
}

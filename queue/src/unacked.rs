//! The messages that a group has taken from a topic and not finished.

use std::{collections::BTreeMap, ops::Bound};

use holdfast_model::{LedgerId, QueueId};
use holdfast_storage::{Read, Result, Table};

use crate::tables::{Blocked, BlockedRow, Chains, Convoys, Leasable, LeaseRow, Leases, QueueRow};

const PAGE_ROWS: usize = 4096;

/// A message that is leased, waits for a retry, or waits behind its order key.
#[derive(Clone, Copy)]
pub struct Unacked {
    pub message: Leasable,
    /// See [`LeaseRow::is_stray`].
    pub is_stray: bool,
}

impl Unacked {
    /// Whether the group could not get it again from `queue`, which is the one that it names.
    pub fn is_last_copy(&self, queue: QueueRow) -> bool {
        self.is_stray || !(queue.min..queue.max).contains(&self.message.offset)
    }
}

impl LeaseRow {
    pub fn unacked(&self) -> Unacked {
        Unacked { message: self.message, is_stray: self.is_stray }
    }
}

impl BlockedRow {
    pub fn unacked(&self) -> Unacked {
        Unacked { message: self.message, is_stray: self.is_stray }
    }
}

/// The queues that a seek moves.
pub struct Moving {
    pub queues: BTreeMap<QueueId, QueueRow>,
    /// Which takes in a letter from a queue that only an earlier topic of this name had.
    pub every_queue: bool,
}

impl Moving {
    pub fn forgets(&self, unacked: Unacked) -> bool {
        self.queues.get(&unacked.message.queue).is_some_and(|queue| !unacked.is_last_copy(*queue))
    }

    /// How many of a ledger's messages in these queues the seek forgets, and how many it keeps.
    pub fn count(&self, state: &impl Read, ledger: LedgerId) -> Result<(u64, u64)> {
        let (mut forgotten, mut kept) = (0, 0);
        each_unacked(state, ledger, |unacked| {
            if self.forgets(unacked) {
                forgotten += 1;
            } else if self.every_queue || self.queues.contains_key(&unacked.message.queue) {
                kept += 1;
            }
        })?;
        Ok((forgotten, kept))
    }
}

/// What one pass over a ledger's leases finds.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The lease of the message that was stored first.
    pub oldest: Option<LeaseRow>,
    /// The messages that wait behind their order keys.
    pub blocked: BTreeMap<QueueId, u64>,
    pub leases: u32,
}

impl Survey {
    pub fn of(state: &impl Read, ledger: LedgerId) -> Result<Self> {
        let (mut survey, mut chains) = (Self::default(), BTreeMap::new());
        each_row::<Chains>(state, (ledger, 0), (ledger, u64::MAX), |(_, key), chain| {
            chains.extend((!chain.is_empty()).then(|| (*key, chain.end - chain.start)));
        })?;
        each_row::<Leases>(state, (ledger, 0), (ledger, u64::MAX), |_, lease| {
            let age = |it: &LeaseRow| (it.message.stored_ms, it.message.locator);
            if survey.oldest.is_none_or(|oldest| age(lease) < age(&oldest)) {
                survey.oldest = Some(*lease);
            }
            if let Some(blocked) = lease.message.key.and_then(|key| chains.remove(&key)) {
                *survey.blocked.entry(lease.message.queue).or_default() += blocked;
            }
            survey.leases += 1;
        })?;
        Ok(survey)
    }
}

/// How many messages cannot be finished before this lease is.
pub fn waiting_behind(state: &impl Read, ledger: LedgerId, lease: &LeaseRow) -> Result<u64> {
    let Some(key) = lease.message.key.filter(|_| !lease.is_follower) else { return Ok(0) };
    let chain = state.get::<Chains>(&(ledger, key))?.unwrap_or_default();
    let convoy = state.get::<Convoys>(&(ledger, key))?.unwrap_or_default();
    Ok(chain.end - chain.start + convoy.len() as u64)
}

/// Shows `visit` each of a ledger's messages.
pub fn each_unacked(
    state: &impl Read,
    ledger: LedgerId,
    mut visit: impl FnMut(Unacked),
) -> Result<()> {
    each_row::<Leases>(state, (ledger, 0), (ledger, u64::MAX), |_, row| visit(row.unacked()))?;
    let last = (ledger, u64::MAX, u64::MAX);
    each_row::<Blocked>(state, (ledger, 0, 0), last, |_, row| visit(row.unacked()))
}

pub(crate) fn each_row<T: Table<Key: Copy>>(
    state: &impl Read,
    first: T::Key,
    last: T::Key,
    mut visit: impl FnMut(&T::Key, &T::Value),
) -> Result<()> {
    let mut from = Bound::Included(first);
    loop {
        let page = state.scan::<T>((from, Bound::Included(last)), PAGE_ROWS)?;
        let Some((end, _)) = page.last() else { return Ok(()) };
        from = Bound::Excluded(*end);
        page.iter().for_each(|(key, row)| visit(key, row));
    }
}

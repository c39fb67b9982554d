//! The messages that a group has taken from a topic and not finished, for commands that would destroy them.

use std::{collections::BTreeMap, ops::Bound};

use holdfast_model::{LedgerId, QueueId};
use holdfast_storage::{Read, Result, Table};

use crate::tables::{Blocked, BlockedRow, Leasable, LeaseRow, Leases, QueueRow};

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

/// Shows `visit` each of a ledger's messages.
pub fn each_unacked(
    state: &impl Read,
    ledger: LedgerId,
    mut visit: impl FnMut(Unacked),
) -> Result<()> {
    each_row::<Leases>(state, (ledger, 0), (ledger, u64::MAX), |row| visit(row.unacked()))?;
    let last = (ledger, u64::MAX, u64::MAX);
    each_row::<Blocked>(state, (ledger, 0, 0), last, |row| visit(row.unacked()))
}

fn each_row<T: Table<Key: Copy>>(
    state: &impl Read,
    first: T::Key,
    last: T::Key,
    mut visit: impl FnMut(&T::Value),
) -> Result<()> {
    let mut from = Bound::Included(first);
    loop {
        let page = state.scan::<T>((from, Bound::Included(last)), PAGE_ROWS)?;
        let Some((end, _)) = page.last() else { return Ok(()) };
        from = Bound::Excluded(*end);
        page.iter().for_each(|(_, row)| visit(row));
    }
}

//! The open leases, in the orders in which they are asked for. In RocksDB each ack would leave a tombstone
//! in such an index, for every later poll to step over.

use std::collections::{BTreeSet, HashMap};

use crate::{
    Receipt,
    ids::LedgerId,
    tables::{Holder, LeaseRow},
};

#[derive(Default)]
pub(crate) struct LeaseIndex {
    leases: HashMap<(LedgerId, u64), Summary>,
    /// Those that can be delivered again, by when.
    by_visibility: BTreeSet<(LedgerId, u64, u64)>,
    /// Those on their last attempt, by when they lapse.
    last_attempts: BTreeSet<(u64, LedgerId, u64)>,
    by_request: BTreeSet<(LedgerId, u64, u64)>,
}

#[derive(Clone, Copy)]
struct Summary {
    deliveries: u64,
    visible_ms: u64,
    holder: Option<Holder>,
}

impl LeaseIndex {
    pub(super) fn set(&mut self, key: (LedgerId, u64), row: Option<LeaseRow>) {
        if let Some(old) = self.leases.remove(&key) {
            self.index(key, old, false);
        }
        if let Some(LeaseRow { deliveries, visible_ms, holder, .. }) = row {
            let summary = Summary { deliveries, visible_ms, holder };
            self.leases.insert(key, summary);
            self.index(key, summary, true);
        }
    }

    fn index(
        &mut self,
        (ledger, lease): (LedgerId, u64),
        Summary { visible_ms, holder, .. }: Summary,
        present: bool,
    ) {
        fn mark<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
            _ = if present { set.insert(item) } else { set.remove(&item) };
        }
        match holder {
            Some(Holder { last_attempt: true, .. }) => {
                mark(&mut self.last_attempts, (visible_ms, ledger, lease), present)
            }
            _ => mark(&mut self.by_visibility, (ledger, visible_ms, lease), present),
        }
        if let Some(request) = holder.and_then(|holder| holder.request) {
            mark(&mut self.by_request, (ledger, request, lease), present);
        }
    }

    pub(crate) fn due(&self, ledger: LedgerId, now_ms: u64) -> impl Iterator<Item = u64> {
        self.by_visibility
            .range((ledger, 0, 0)..=(ledger, now_ms, u64::MAX))
            .map(|(_, _, lease)| *lease)
    }

    pub(crate) fn next_visible_ms(&self, ledger: LedgerId) -> Option<u64> {
        self.by_visibility
            .range((ledger, 0, 0)..=(ledger, u64::MAX, u64::MAX))
            .next()
            .map(|(_, at_ms, _)| *at_ms)
    }

    pub(crate) fn granted_to(&self, ledger: LedgerId, request: u64) -> impl Iterator<Item = u64> {
        self.by_request
            .range((ledger, request, 0)..=(ledger, request, u64::MAX))
            .map(|(_, _, lease)| *lease)
    }

    /// The leases whose last attempt has lapsed.
    pub(crate) fn spent(&self, now_ms: u64) -> impl Iterator<Item = (LedgerId, u64)> {
        let lapsed = self.last_attempts.iter().take_while(move |(at_ms, _, _)| *at_ms <= now_ms);
        lapsed.map(|(_, ledger, lease)| (*ledger, *lease))
    }

    pub(crate) fn is_renewable(&self, receipt: &Receipt) -> bool {
        self.leases.get(&(receipt.ledger, receipt.lease)).is_some_and(|lease| {
            lease.deliveries == receipt.delivery
                && lease.holder.is_some_and(|holder| holder.renewable)
        })
    }
}

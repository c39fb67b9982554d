//! The open leases that fall due first, in the orders in which they are asked for. In RocksDB each ack would leave a
//! tombstone in such an index, for every later poll to step over.
//!
//! It is a cache, so that what a group has abandoned costs no memory. Invariant: a lease that its ledger's window
//! lacks is not visible before that window's horizon. Whoever reaches the horizon loads the window again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use holdfast_model::{LedgerId, Receipt};
use holdfast_storage::{Read, Store};

use crate::tables::{Holder, LeaseRow, Leases};

const PAGE_ROWS: usize = 1024;
const WINDOW_LEASES: usize = 16_384;
/// An idle window of up to this size costs less than it would to load.
const IDLE_LEASES: usize = 16;
/// A window that is full of leases which nobody can have yet is not loaded more often.
const LOAD_INTERVAL_MS: u64 = 250;

#[derive(Default)]
pub struct LeaseIndex {
    windows: BTreeMap<LedgerId, Window>,
    size: usize,
}

/// What is known of one ledger.
#[derive(Default)]
pub struct Window {
    leases: HashMap<u64, Summary>,
    /// Those that can be delivered again, and then those on their last attempt, by when they lapse.
    by_time: [BTreeSet<(u64, u64)>; 2],
    by_request: BTreeSet<(u64, u64)>,
    /// For each of the two kinds, no lease that is missing lapses before this.
    horizons: Horizons,
    is_idle: bool,
    next_load_ms: u64,
    /// During a load: the leases that have changed since it began, and the horizons of those dropped since.
    loading: Option<(HashSet<u64>, Horizons)>,
}

type Horizons = [Option<u64>; 2];

fn lower(horizon: &mut Option<u64>, to: Option<u64>) {
    *horizon = horizon.iter().copied().chain(to).min();
}

#[derive(Clone, Copy)]
struct Summary {
    deliveries: u64,
    visible_ms: u64,
    holder: Option<Holder>,
}

impl Summary {
    fn kind(&self) -> usize {
        self.holder.is_some_and(|holder| holder.last_attempt).into()
    }

    fn request(&self) -> Option<u64> {
        self.holder?.request
    }
}

impl Window {
    /// Blocks.
    pub fn read(store: &Store, ledger: LedgerId) -> holdfast_storage::Result<Self> {
        let (mut window, mut from) = (Self::default(), 0);
        loop {
            let page =
                store.read().scan::<Leases>((ledger, from)..=(ledger, u64::MAX), PAGE_ROWS)?;
            let Some(((_, last), _)) = page.last() else { return Ok(window) };
            from = last + 1;
            page.into_iter().for_each(|((_, number), lease)| window.add(number, lease));
        }
    }

    /// Takes in a lease, and drops the one that lapses last if there are too many.
    fn add(&mut self, number: u64, lease: LeaseRow) {
        let LeaseRow { deliveries, visible_ms, holder, is_follower, .. } = lease;
        // A follower never falls due.
        if !is_follower {
            self.insert(number, Summary { deliveries, visible_ms, holder });
        }
    }

    fn insert(&mut self, number: u64, lease: Summary) {
        self.remove(number);
        self.leases.insert(number, lease);
        self.by_time[lease.kind()].insert((lease.visible_ms, number));
        self.by_request.extend(lease.request().map(|request| (request, number)));
        self.shrink_to(WINDOW_LEASES);
    }

    fn remove(&mut self, number: u64) -> Option<Summary> {
        let lease = self.leases.remove(&number)?;
        self.by_time[lease.kind()].remove(&(lease.visible_ms, number));
        lease.request().map(|request| self.by_request.remove(&(request, number)));
        Some(lease)
    }

    fn shrink_to(&mut self, leases: usize) {
        while self.leases.len() > leases
            && let Some((_, number)) = self.by_time.iter().filter_map(BTreeSet::last).max().copied()
            && let Some(dropped) = self.remove(number)
        {
            let since_load = self.loading.as_mut().map(|(_, horizons)| horizons);
            for horizons in [&mut self.horizons].into_iter().chain(since_load) {
                lower(&mut horizons[dropped.kind()], Some(dropped.visible_ms));
            }
        }
    }

    fn due(&self, kind: usize, now_ms: u64) -> impl Iterator<Item = u64> {
        self.by_time[kind].range(..=(now_ms, u64::MAX)).map(|(_, number)| *number)
    }

    /// When a load may turn up a lease of this kind that has lapsed.
    fn load_ms(&self, kind: usize) -> Option<u64> {
        self.horizons[kind].map(|horizon| horizon.max(self.next_load_ms))
    }

    fn needs_load(&self, kind: usize, now_ms: u64) -> bool {
        self.load_ms(kind).is_some_and(|at_ms| at_ms <= now_ms)
            && self.due(kind, now_ms).next().is_none()
    }
}

impl LeaseIndex {
    /// How many leases a node keeps in memory.
    pub const MOST: usize = 4 * WINDOW_LEASES;

    /// Starts a window of a ledger whose leases are on the disk alone.
    pub(super) fn start_cold(&mut self, ledger: LedgerId) {
        self.windows.insert(ledger, Window { horizons: [Some(0); 2], ..Window::default() });
    }

    /// For a ledger that is gone, or has no lease.
    pub(super) fn forget(&mut self, ledger: LedgerId) {
        self.size -= self.windows.remove(&ledger).map_or(0, |window| window.leases.len());
    }

    pub(super) fn set(&mut self, (ledger, number): (LedgerId, u64), row: Option<LeaseRow>) {
        self.change(ledger, |window| {
            window.is_idle = false;
            window.loading.as_mut().map(|(changed, _)| changed.insert(number));
            match row {
                Some(row) => window.add(number, row),
                None => _ = window.remove(number),
            }
        });
    }

    fn change(&mut self, ledger: LedgerId, change: impl FnOnce(&mut Window)) {
        let window = self.windows.entry(ledger).or_default();
        self.size -= window.leases.len();
        change(window);
        self.size += window.leases.len();
        self.shrink_to(Self::MOST);
    }

    /// Halves the largest windows until no more than so many leases are in memory.
    pub fn shrink_to(&mut self, leases: usize) {
        while self.size > leases
            && let Some(largest) =
                self.windows.values_mut().max_by_key(|window| window.leases.len())
        {
            let half = largest.leases.len() / 2;
            self.size -= largest.leases.len() - half;
            largest.shrink_to(half);
            largest.leases.shrink_to_fit();
        }
    }

    /// Empties the windows that have not changed since the last call.
    pub fn drop_idle(&mut self) {
        for window in self.windows.values_mut() {
            if std::mem::replace(&mut window.is_idle, true) && window.leases.len() > IDLE_LEASES {
                self.size -= window.leases.len();
                window.shrink_to(0);
                window.leases.shrink_to_fit();
            }
        }
    }

    /// Whether a receive must have the window loaded: for what is due or, if it may be a repeat, for the leases
    /// that it was granted before. The latter is worth a load only if all `open` leases fit.
    pub fn needs_load(&self, ledger: LedgerId, open: u64, may_repeat: bool, now_ms: u64) -> bool {
        self.windows.get(&ledger).is_some_and(|window| {
            let is_cold =
                window.horizons != [None; 2] && window.is_idle && window.next_load_ms <= now_ms;
            window.needs_load(0, now_ms) || may_repeat && is_cold && open <= WINDOW_LEASES as u64
        })
    }

    pub fn may_lack_due(&self, ledger: LedgerId, now_ms: u64) -> bool {
        self.windows.get(&ledger).and_then(|it| it.horizons[0]).is_some_and(|at_ms| at_ms <= now_ms)
    }

    /// The ledgers that may have a last attempt which has lapsed and is not in memory.
    pub fn unseen_spent(&self, now_ms: u64) -> impl Iterator<Item = LedgerId> {
        self.windows
            .iter()
            .filter(move |(_, window)| window.needs_load(1, now_ms))
            .map(|(id, _)| *id)
    }

    /// Call it before reading the ledger's rows. False if another load is under way.
    pub fn begin_load(&mut self, ledger: LedgerId, now_ms: u64) -> bool {
        let Some(window) = self.windows.get_mut(&ledger) else { return false };
        (window.next_load_ms, window.is_idle) = (now_ms + LOAD_INTERVAL_MS, false);
        window.loading.is_none() && window.loading.replace(Default::default()).is_none()
    }

    /// What has changed meanwhile is newer than what was `read`.
    pub fn finish_load(&mut self, ledger: LedgerId, read: Window) {
        let loading = self.windows.get_mut(&ledger).and_then(|window| window.loading.take());
        let Some((changed, mut horizons)) = loading else { return };
        horizons
            .iter_mut()
            .zip(read.horizons)
            .for_each(|(horizon, of_read)| lower(horizon, of_read));
        self.change(ledger, |window| {
            window.horizons = horizons;
            for (number, lease) in
                read.leases.into_iter().filter(|(number, _)| !changed.contains(number))
            {
                window.insert(number, lease);
            }
        });
    }

    pub fn due(&self, ledger: LedgerId, now_ms: u64) -> impl Iterator<Item = u64> {
        self.windows.get(&ledger).into_iter().flat_map(move |window| window.due(0, now_ms))
    }

    pub fn next_visible_ms(&self, ledger: LedgerId) -> Option<u64> {
        let window = self.windows.get(&ledger)?;
        window.by_time[0]
            .first()
            .map(|(at_ms, _)| *at_ms)
            .into_iter()
            .chain(window.load_ms(0))
            .min()
    }

    pub fn granted_to(&self, ledger: LedgerId, request: u64) -> impl Iterator<Item = u64> {
        let granted = self
            .windows
            .get(&ledger)
            .map(|it| it.by_request.range((request, 0)..=(request, u64::MAX)));
        granted.into_iter().flatten().map(|(_, number)| *number)
    }

    /// The leases whose last attempt has lapsed.
    pub fn spent(&self, now_ms: u64) -> impl Iterator<Item = (LedgerId, u64)> {
        self.windows
            .iter()
            .flat_map(move |(id, window)| window.due(1, now_ms).map(|number| (*id, number)))
    }

    /// False only if the lease is known to need no renewal.
    pub fn may_be_renewable(&self, receipt: &Receipt) -> bool {
        self.windows.get(&receipt.ledger).is_some_and(|window| {
            match window.leases.get(&receipt.lease) {
                Some(lease) => {
                    lease.deliveries == receipt.delivery
                        && lease.holder.is_some_and(|it| it.renewable)
                }
                None => window.horizons != [None; 2],
            }
        })
    }

    /// How many leases are in memory.
    pub fn size(&self) -> usize {
        self.size
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::tables::Leasable;

    const LEDGER: LedgerId = LedgerId(1);

    fn lease(visible_ms: u64) -> LeaseRow {
        let (locator, queue, offset) = Default::default();
        LeaseRow::waiting(
            Leasable { locator, queue, offset, stored_ms: 0, bytes: 0, key: None },
            0,
            visible_ms,
        )
    }

    fn read(rows: &BTreeMap<u64, u64>) -> Window {
        let mut window = Window::default();
        rows.iter().for_each(|(number, visible_ms)| window.add(*number, lease(*visible_ms)));
        window
    }

    #[test]
    fn memory_is_bounded_and_what_is_abandoned_takes_none() {
        let mut index = LeaseIndex::default();
        for ledger in (0..5).map(LedgerId) {
            (0..20_000).for_each(|number| index.set((ledger, number), Some(lease(number))));
            assert!(index.size() <= LeaseIndex::MOST);
        }
        assert_eq!(index.due(LedgerId(0), 2).collect::<Vec<_>>(), [0, 1, 2]);
        index.drop_idle();
        index.drop_idle();
        assert_eq!((index.size(), index.next_visible_ms(LedgerId(0))), (0, Some(0)));
    }

    /// Against a plain map, with changes and evictions in the middle of loads.
    #[test]
    fn no_lease_that_is_due_goes_unnoticed() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut index, mut rows, mut loading) = (LeaseIndex::default(), BTreeMap::new(), None);
        for now_ms in (0..20_000).map(|step| step * LOAD_INTERVAL_MS) {
            let number = random.random_range(0..60);
            match random.random_range(0..10) {
                0 => (0..2).for_each(|_| index.drop_idle()),
                1 if index.begin_load(LEDGER, now_ms) => loading = Some(read(&rows)),
                2 => loading.take().into_iter().for_each(|read| index.finish_load(LEDGER, read)),
                3..6 => index.set((LEDGER, number), rows.remove(&number).and(None)),
                _ => {
                    rows.insert(number, now_ms + random.random_range(0..40) * LOAD_INTERVAL_MS);
                    index.set((LEDGER, number), Some(lease(rows[&number])));
                }
            }
            assert!(index.due(LEDGER, now_ms).all(|number| rows[&number] <= now_ms));
            if let Some(first_ms) = rows.values().min() {
                let noticed_ms = index.next_visible_ms(LEDGER).expect("there are leases");
                assert!(noticed_ms <= (*first_ms).max(now_ms + LOAD_INTERVAL_MS));
            }
        }
    }
}

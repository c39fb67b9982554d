//! Picks from damaged WALs the writes that can be replayed.
//!
//! A write to the log stands alone, so each whole one is kept. A write to the state builds on the one before, so
//! none is kept after one is lost.

use super::operations;
use crate::{engine::Family, wal::writes::Write};

/// Follows the writes of a store's WALs in order.
#[derive(Debug, Default)]
pub(super) struct Sieve {
    flushed: u64,
    /// The sequence number after the last write seen.
    next: Option<u64>,
    has_hole: bool,
    /// The first write that is lost, of those with a whole one behind them.
    first_lost: Option<u64>,
    /// Whether a write to the state is lost.
    pub(super) state_is_cut: bool,
    /// The highest sequence number that a stamp shows to be synced.
    pub(super) synced: u64,
}

impl Sieve {
    /// `flushed` is the highest sequence number in the tables.
    pub(super) fn new(flushed: u64) -> Self {
        Self { flushed, ..Self::default() }
    }

    pub(super) fn keeps(&mut self, write: &Write, bytes: &[u8]) -> bool {
        let next = self.next.unwrap_or(0);
        if write.first < next {
            return false;
        }
        let follows = write.first == next
            || (write.adjoins && self.next.is_none() && write.first <= self.flushed + 1);
        self.has_hole |= !follows;
        // Behind a hole, only a stamp tells a write from the bytes of a message.
        if self.has_hole && write.stamp.is_none() {
            return false;
        }
        // An installed snapshot takes sequence numbers that no WAL has.
        if !follows && (!write.adjoins || write.first > self.flushed + 1) {
            self.first_lost.get_or_insert(next);
        }
        let stamp = write.stamp.unwrap_or_default();
        self.state_is_cut |= !follows && stamp.state >= next.max(1);
        (self.next, self.synced) = (Some(write.next), self.synced.max(stamp.synced));
        !(self.state_is_cut && is_to_state(bytes))
    }

    /// Whether writes that were synced are missing before the last one seen.
    pub(super) fn has_gap(&self, marked: u64) -> bool {
        self.first_lost.is_some_and(|lost| lost <= marked.max(self.synced))
    }

    /// Whether writes that were synced are missing after the last one seen.
    pub(super) fn ends_early(&self, marked: u64) -> bool {
        let reached = self.next.map_or(0, |next| next.saturating_sub(1)).max(self.flushed);
        reached < marked.max(self.synced) || (self.has_hole && self.synced == 0)
    }
}

fn is_to_state(write: &[u8]) -> bool {
    let first = operations::all_in(write).next().and_then(|first| first.family());
    matches!(first, Some(Family::State | Family::Expiring))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wal::writes::Stamp;

    /// One letter for each write, to the log or to the state. A capital is a write that is lost.
    fn kept(sketch: &str) -> String {
        let (mut sieve, mut state) = (Sieve::new(0), 0);
        let writes = sketch.chars().zip(1..).filter(|(kind, first)| {
            let stamp = Some(Stamp { synced: first - 1, state });
            let family = if kind.eq_ignore_ascii_case(&'s') { 2 } else { 1 };
            state = if family == 2 { *first } else { state };
            let write = Write { first: *first, next: first + 1, stamp, adjoins: true, end: 0 };
            kind.is_lowercase() && sieve.keeps(&write, &[&[0; 12][..], &[5, family, 0, 0]].concat())
        });
        writes.map(|(kind, _)| kind).collect()
    }

    #[test]
    fn the_state_ends_where_a_write_to_it_is_lost_and_the_log_goes_on() {
        for (sketch, want) in
            [("lsls", "lsls"), ("lsLlsl", "lslsl"), ("lslSlsl", "lslll"), ("LSls", "l")]
        {
            assert_eq!(kept(sketch), want, "{sketch}");
        }
    }
}

//! Picks from damaged WALs the writes that can be replayed.
//!
//! A write to the log stands alone, so each whole one is kept. A write to the state builds on the one before, so
//! none is kept after one is lost.

use crate::wal::writes::Write;

/// RocksDB's numbers for the two families of the state.
const STATE: u8 = 2;
const EXPIRING: u8 = 3;

/// Follows the writes of a store's WALs in order.
#[derive(Debug, Default)]
pub(super) struct Sieve {
    flushed: u64,
    /// The sequence number after the last write seen.
    next: Option<u64>,
    has_hole: bool,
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
        let stamp = write.stamp.unwrap_or_default();
        self.state_is_cut |= !follows && stamp.state >= next.max(1);
        (self.next, self.synced) = (Some(write.next), self.synced.max(stamp.synced));
        !(self.state_is_cut && is_to_state(bytes))
    }

    /// Whether writes that were synced are missing after the last one seen.
    pub(super) fn ends_early(&self, marked: u64) -> bool {
        let reached = self.next.map_or(0, |next| next.saturating_sub(1)).max(self.flushed);
        reached < marked.max(self.synced) || (self.has_hole && self.synced == 0)
    }
}

/// An operation on any family but the default one has a tag above 3, and then the family's number.
fn is_to_state(write: &[u8]) -> bool {
    matches!(write.get(12..14), Some(&[tag, family]) if tag > 3 && (STATE..=EXPIRING).contains(&family))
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
            let family = if kind.eq_ignore_ascii_case(&'s') { STATE } else { 1 };
            state = if family == STATE { *first } else { state };
            let write = Write { first: *first, next: first + 1, stamp, adjoins: true, end: 0 };
            kind.is_lowercase() && sieve.keeps(&write, &[&[0; 12][..], &[5, family]].concat())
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

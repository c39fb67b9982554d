//! How far a queue's offset may be committed while its messages finish out of order.

use std::collections::BTreeSet;

#[derive(Debug)]
pub(super) struct Progress {
    /// Pulled, and not yet handled or handed back to the broker.
    unfinished: BTreeSet<u64>,
    /// Where the next pull starts.
    next: u64,
}

impl Progress {
    pub(super) fn new(start: u64) -> Self {
        Self { unfinished: BTreeSet::new(), next: start }
    }

    /// The offset of the oldest unfinished message, or else of the next one to be pulled.
    pub(super) fn safe_offset(&self) -> u64 {
        self.unfinished.first().copied().unwrap_or(self.next)
    }

    /// How many offsets would be read again after a crash.
    pub(super) fn span(&self) -> u64 {
        self.next.saturating_sub(self.safe_offset())
    }

    pub(super) fn pulled(&mut self, offsets: impl IntoIterator<Item = u64>, next: u64) {
        self.unfinished.extend(offsets);
        self.next = next;
    }

    /// Returns whether the safe offset has moved.
    pub(super) fn finish(&mut self, offset: u64) -> bool {
        let oldest = self.unfinished.first() == Some(&offset);
        self.unfinished.remove(&offset);
        oldest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_stops_at_the_oldest_unfinished_message() {
        let mut progress = Progress::new(10);
        assert_eq!(progress.safe_offset(), 10);
        // A filter skipped the offsets in between.
        progress.pulled([12, 13, 17], 20);
        assert_eq!((progress.safe_offset(), progress.span()), (12, 8));
        for (finished, moved, safe) in [(13, false, 12), (12, true, 17), (17, true, 20)] {
            assert_eq!((progress.finish(finished), progress.safe_offset()), (moved, safe));
        }
    }
}

//! Which of a group's dead letters are still waiting: neither replayed nor dropped.

use std::ops::Range;

use holdfast_model::{Code, Offset, Result, limits};

use crate::tables::{QueueRow, ReplayRow};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waiting {
    /// In order, and none of them empty.
    ranges: Vec<Range<Offset>>,
    /// That of the dead-letter topic.
    end: Offset,
}

impl Waiting {
    pub fn of(taken: &ReplayRow, queue: QueueRow) -> Self {
        let starts = [taken.before].into_iter().chain(taken.beyond.iter().map(|gap| gap.end));
        let ends = taken.beyond.iter().map(|gap| gap.start).chain([queue.max]);
        let ranges = starts.zip(ends).map(|(start, end)| start.max(queue.min)..end);
        Self { ranges: ranges.filter(|range| !range.is_empty()).collect(), end: queue.max }
    }

    pub fn ranges(&self) -> &[Range<Offset>] {
        &self.ranges
    }

    /// From the oldest letter to the topic's end.
    pub fn span(&self) -> Range<Offset> {
        self.ranges.first().map_or(self.end, |first| first.start)..self.end
    }

    pub fn count(&self) -> usize {
        self.ranges.iter().map(|range| range.end.since(range.start)).sum()
    }

    pub fn has(&self, offset: Offset) -> bool {
        let at = self.ranges.partition_point(|range| range.end <= offset);
        self.ranges.get(at).is_some_and(|range| range.contains(&offset))
    }

    #[must_use]
    pub fn without(mut self, taken: impl IntoIterator<Item = Range<Offset>>) -> Self {
        for gap in taken.into_iter().filter(|gap| !gap.is_empty()) {
            let first = self.ranges.partition_point(|range| range.end <= gap.start);
            let hit = first..self.ranges.partition_point(|range| range.start < gap.end);
            if !hit.is_empty() {
                let (start, end) = (self.ranges[first].start, self.ranges[hit.end - 1].end);
                let rest = [start..gap.start, gap.end..end];
                self.ranges.splice(hit, rest.into_iter().filter(|range| !range.is_empty()));
            }
        }
        self
    }

    pub fn check_gaps(&self) -> Result<()> {
        if self.row().beyond.len() > limits::LETTER_GAPS {
            return Err(Code::LimitReached.because(format_args!(
                "that would leave more than {} gaps among the dead letters: replay or drop the oldest first",
                limits::LETTER_GAPS
            )));
        }
        Ok(())
    }

    pub fn row(&self) -> ReplayRow {
        let ends = self.ranges.iter().skip(1).map(|next| next.start).chain([self.end]);
        let gaps = self.ranges.iter().zip(ends).map(|(range, end)| range.end..end);
        ReplayRow {
            before: self.span().start,
            beyond: gaps.filter(|gap| !gap.is_empty()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut dice = Xoshiro256PlusPlus::seed_from_u64(1);
        let (mut queue, mut row, mut want) = <(QueueRow, ReplayRow, BTreeSet<_>)>::default();
        for _ in 0..2000 {
            want.extend((0..dice.random_range(0..3)).map(|more| queue.max.plus(more)));
            queue.max = want.last().map_or(queue.max, |last| queue.max.max(last.plus(1)));
            queue.min =
                queue.min.max(Offset(queue.max.0.saturating_sub(dice.random_range(30..99))));
            let start = queue.min.plus(dice.random_range(0..60));
            let gap = start..start.plus(dice.random_range(0..4));
            want.retain(|offset| *offset >= queue.min && !gap.contains(offset));
            row = Waiting::of(&row, queue).without([gap]).row();
            let waiting = Waiting::of(&row, queue);
            let got: BTreeSet<_> =
                (0..queue.max.0).map(Offset).filter(|it| waiting.has(*it)).collect();
            assert_eq!((&got, waiting.count()), (&want, want.len()));
            assert_eq!(waiting.span().start, *want.first().unwrap_or(&queue.max));
        }
    }

    #[test]
    fn gaps_are_limited() {
        let queue = QueueRow { max: Offset(9000), ..QueueRow::default() };
        let every_other = |gaps| (0..gaps).map(|n| Offset(2 * n + 1)..Offset(2 * n + 2));
        let all = Waiting::of(&ReplayRow::default(), queue);
        assert!(all.clone().without(every_other(1024)).check_gaps().is_ok());
        assert_eq!(
            all.without(every_other(1025)).check_gaps().unwrap_err().code,
            Code::LimitReached
        );
    }
}

//! Ages that count only the time for which the cluster ran.
//!
//! Log time is wall time, so it leaps over a stop, over the life of a backup, and with a jump of most clocks.
//! The leader therefore reports now and then how long it has seen the cluster run, by a stopwatch. Whatever log
//! time has gained beyond that is noted as a *pause*. Every doubt makes a message younger, never older.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Less than this is the stopwatch's own error.
const SHORTEST_PAUSE_MS: u64 = 1000;
const MAX_PAUSES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunClock {
    /// The log time of the last report. Nothing ages beyond it.
    pub as_of_ms: u64,
    /// In log time, oldest first.
    pauses: Vec<Range<u64>>,
}

impl RunClock {
    /// The clock of a cluster that has never stopped.
    pub fn unbroken(as_of_ms: u64) -> Self {
        Self { as_of_ms, pauses: Vec::new() }
    }

    /// Whether the cluster has paused, if it ran for `ran_ms` between the last report and `now_ms`.
    pub fn has_paused(&self, ran_ms: u64, now_ms: u64) -> bool {
        self.lost_ms(ran_ms, now_ms) >= SHORTEST_PAUSE_MS
    }

    fn lost_ms(&self, ran_ms: u64, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.as_of_ms).saturating_sub(ran_ms)
    }

    /// The clock after a report. Nobody knows when the pause was, so it is put last, where it spares the most.
    pub fn advanced(mut self, ran_ms: u64, now_ms: u64) -> Self {
        if self.has_paused(ran_ms, now_ms) {
            self.pauses.push(now_ms - self.lost_ms(ran_ms, now_ms)..now_ms);
        }
        if self.pauses.len() > MAX_PAUSES {
            // The shortest joins the next, which makes what lies between them younger by no more than its length.
            let length = |at: &usize| self.pauses[*at].end - self.pauses[*at].start;
            let shortest = (0..MAX_PAUSES).min_by_key(length).expect("there are pauses");
            let moved = self.pauses.remove(shortest);
            self.pauses[shortest].start -= moved.end - moved.start;
        }
        self.as_of_ms = self.as_of_ms.max(now_ms);
        self
    }

    /// The log time before which everything is more than `age_ms` old.
    pub fn cutoff_ms(&self, age_ms: u64) -> u64 {
        let (mut end_ms, mut left_ms) = (self.as_of_ms, age_ms);
        for pause in self.pauses.iter().rev() {
            let Some(rest_ms) = left_ms.checked_sub(end_ms - pause.end) else { break };
            (end_ms, left_ms) = (pause.start, rest_ms);
        }
        end_ms.saturating_sub(left_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const S: u64 = 1000;

    #[test]
    fn an_age_leaves_out_the_pauses() {
        // Runs from 100 s to 110 s and from 500 s to 520 s.
        let clock = RunClock::unbroken(100 * S).advanced(10 * S, 500 * S).advanced(20 * S, 520 * S);
        for (case, age, want) in [
            ("within the last run", 5, 515),
            ("the whole of the last run", 20, 110),
            ("across the pause", 25, 105),
            ("before the first report", 60, 70),
            ("before the epoch", 900, 0),
        ] {
            assert_eq!(clock.cutoff_ms(age * S), want * S, "{case}");
        }
    }

    #[test]
    fn a_stopwatch_that_is_a_little_off_makes_no_pause() {
        for ran_ms in [9 * S + 1, 10 * S, 99 * S] {
            assert_eq!(RunClock::unbroken(S).advanced(ran_ms, 11 * S), RunClock::unbroken(11 * S));
        }
    }

    #[test]
    fn many_pauses_are_merged_and_age_nothing_sooner() {
        let mut clock = RunClock::unbroken(1000 * S);
        for report in 1..=1000 {
            clock = clock.advanced(S, (1000 + 10 * report) * S);
        }
        assert_eq!(clock.pauses.len(), MAX_PAUSES);
        for ran in 0..1000 {
            let exact_ms = clock.as_of_ms - 10 * ran * S - 9 * S;
            assert!((exact_ms - 100 * S..=exact_ms).contains(&clock.cutoff_ms(ran * S)), "{ran} s");
        }
        assert_eq!(clock.cutoff_ms(1000 * S), 1000 * S);
    }
}

//! Runs a mirror, and tells how it fares.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use holdfast_mirror::{Mirror, Round};
use tokio::time::Instant;

use crate::{
    output::{self, count},
    shell::stop_signal,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// With `--once`, a problem that lasts this long will not pass.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns the last round.
pub(super) async fn run(mut mirror: Mirror, once: bool) -> Result<Round> {
    let (mut teller, mut last) = (Teller::new(), Round::default());
    let mut fine_at = Instant::now();
    let goes_on = |round: &Round| {
        teller.tell(round);
        if round.problems.is_empty() || round.copied > last.copied {
            fine_at = Instant::now();
        }
        last = round.clone();
        !once || !round.is_complete() && fine_at.elapsed() < PATIENCE
    };
    let has_ended = stop_signal()?.run_until_cancelled(mirror.run(goes_on)).await.is_some();
    ensure!(!once || has_ended, "stopped before all was copied");
    ensure!(!once || last.problems.is_empty(), "not all was copied: {}", last.problems.join("; "));
    Ok(last)
}

struct Teller {
    problems: BTreeSet<String>,
    told_at: Instant,
    told_copied: u64,
    has_caught_up: bool,
}

impl Teller {
    fn new() -> Self {
        Self {
            problems: BTreeSet::new(),
            told_at: Instant::now(),
            told_copied: 0,
            has_caught_up: false,
        }
    }

    fn tell(&mut self, round: &Round) {
        let problems: BTreeSet<_> = round.problems.iter().cloned().collect();
        problems
            .difference(&self.problems)
            .for_each(|it| output::note(format_args!("error: {it}")));
        if problems.is_empty() && !self.problems.is_empty() {
            output::note("all is being copied again");
        }
        self.problems = problems;
        let (more, passed) = (round.copied - self.told_copied, self.told_at.elapsed());
        let has_just_caught_up = round.is_complete() && !self.has_caught_up;
        if has_just_caught_up || more > 0 && passed >= PROGRESS_INTERVAL {
            let rate = more as f64 / passed.as_secs_f64();
            let state = match round.remaining() {
                _ if round.is_complete() => "following".into(),
                remaining => format!("{remaining} to go"),
            };
            output::note(format_args!(
                "copied {}, {rate:.0} a second; {state}",
                count(round.copied, "message")
            ));
            (self.told_at, self.told_copied) = (Instant::now(), round.copied);
            self.has_caught_up |= has_just_caught_up;
        }
    }
}

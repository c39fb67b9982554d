//! The time that a leader stamps on entries: what a majority's clocks have reached. Retention and timers
//! follow it, so one clock that runs ahead, the leader's included, expires nothing.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::config::millis;
use crate::types::{MemberId, Membership};

#[expect(clippy::disallowed_methods, reason = "the cluster's time is made of these readings")]
pub(crate) fn wall_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
}

/// The last reading of each peer's wall clock.
pub(crate) struct Clocks {
    readings: HashMap<MemberId, Reading>,
    /// Older readings are ignored: the clock may have been corrected since.
    max_age: Duration,
}

struct Reading {
    reported_ms: u64,
    asked: Instant,
    answered: Instant,
}

impl Clocks {
    pub(crate) fn new(max_age: Duration) -> Self {
        Self { readings: HashMap::new(), max_age }
    }

    pub(crate) fn record(
        &mut self,
        peer: MemberId,
        reported_ms: u64,
        asked: Instant,
        answered: Instant,
    ) {
        self.readings.insert(peer, Reading { reported_ms, asked, answered });
    }

    /// The latest time that a quorum has reached, or zero while too few clocks are known.
    pub(crate) fn majority_ms(
        &self,
        membership: &Membership,
        me: MemberId,
        own_ms: u64,
        now: Instant,
    ) -> u64 {
        let reached = membership.get_joint_config().iter().map(|voters| {
            let clock = |voter: &MemberId| {
                if *voter == me { own_ms } else { self.estimate(voter, own_ms, now) }
            };
            let mut clocks: Vec<u64> = voters.iter().map(clock).collect();
            clocks.sort_unstable_by(|a, b| b.cmp(a));
            clocks.get(clocks.len() / 2).copied().unwrap_or(0)
        });
        reached.min().unwrap_or(0)
    }

    /// The peer read its clock between the question and the answer. If ours lies within that doubt, the two
    /// agree. If not, only the earliest time is sure: the doubt is as long as the peer's slowest fsync.
    fn estimate(&self, peer: &MemberId, own_ms: u64, now: Instant) -> u64 {
        let fresh =
            self.readings.get(peer).filter(|reading| now - reading.answered <= self.max_age);
        fresh.map_or(0, |reading| {
            let since = |moment: Instant| reading.reported_ms.saturating_add(millis(now - moment));
            // Both the report and the time since were rounded down.
            let possible = since(reading.answered)..=since(reading.asked).saturating_add(2);
            if possible.contains(&own_ms) { own_ms } else { *possible.start() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stamp_is_what_a_majority_has_reached() {
        let membership =
            Membership::new_with_defaults(vec![[1, 2, 3].map(MemberId::from).into()], []);
        let asked = Instant::now();
        let after = |ms| asked + Duration::from_millis(ms);
        for (case, own, peers, now, want) in [
            ("all agree within the round trip", 1005, vec![1000, 1001], 10, 1005),
            ("the leader is ahead", 9000, vec![1000, 1000], 10, 1000),
            ("the leader is behind", 5, vec![1000, 1000], 10, 1000),
            ("a follower is ahead", 1005, vec![9000, 1000], 10, 1005),
            ("a follower is ahead and the other unknown", 1005, vec![9000], 10, 1005),
            ("readings move on with the monotonic clock", 9000, vec![1000, 1000], 510, 1500),
            ("readings are too old", 9000, vec![1000, 1000], 1011, 0),
            ("no readings", 1005, vec![], 10, 0),
        ] {
            let mut clocks = Clocks::new(Duration::from_secs(1));
            for (peer, reported) in (2..).zip(peers) {
                clocks.record(MemberId::from(peer), reported, asked, after(10));
            }
            assert_eq!(
                clocks.majority_ms(&membership, MemberId::from(1), own, after(now)),
                want,
                "{case}"
            );
        }
    }
}

//! Slows the guessing of secrets.
//!
//! Failures are counted for each address and access key, so that a stranger can lock nobody else out. Each is
//! answered later than the one before. A guesser need not wait for its answers, so only so many may be owed at
//! once; beyond that no secret is even looked at.

use std::{
    collections::{HashMap, VecDeque},
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use holdfast_model::UserId;
use parking_lot::Mutex;
use tokio::time::Instant;

const FREE_FAILURES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(50);
/// Below the timeouts of RocketMQ's clients, which then still show why they were refused.
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const OWED_AT_MOST: usize = 32;
const REMEMBERED_FOR: Duration = Duration::from_mins(5);
/// Further guessers share one count.
const GUESSERS: usize = 4096;

/// Who tries, and as whom. Keys that no user has are all one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Guesser(Option<IpAddr>, UserId);

impl Guesser {
    pub(crate) fn new(address: IpAddr, user: UserId) -> Self {
        let network = match address.to_canonical() {
            // One host commonly has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        Self(Some(network), user)
    }
}

#[derive(Default)]
pub(crate) struct Logins(Mutex<HashMap<Guesser, Record>>);

#[derive(Default)]
struct Record {
    failures: u32,
    /// When the latest failures are answered. Never empty.
    answers: VecDeque<Instant>,
}

impl Logins {
    fn key(records: &HashMap<Guesser, Record>, who: Guesser) -> Guesser {
        if records.len() < GUESSERS || records.contains_key(&who) {
            who
        } else {
            Guesser(None, who.1)
        }
    }

    pub(crate) fn may_try(&self, who: Guesser, now: Instant) -> bool {
        let records = self.0.lock();
        let record = records.get(&Self::key(&records, who));
        record.is_none_or(|it| it.answers.len() < OWED_AT_MOST || it.answers[0] <= now)
    }

    /// Returns when to answer, and whether this is where the slowing begins.
    pub(crate) fn fail(&self, who: Guesser, now: Instant) -> (Instant, bool) {
        let mut records = self.0.lock();
        let key = Self::key(&records, who);
        let record = records.entry(key).or_default();
        record.failures = record.failures.saturating_add(1);
        let delay = match record.failures.checked_sub(FREE_FAILURES + 1) {
            None => Duration::ZERO,
            Some(doublings) => (FIRST_DELAY * (1 << doublings.min(10))).min(LONGEST_DELAY),
        };
        record.answers.push_back(now + delay);
        if record.answers.len() > OWED_AT_MOST {
            record.answers.pop_front();
        }
        (now + delay, record.failures == FREE_FAILURES + 1)
    }

    pub(crate) fn forget_old(&self, now: Instant) {
        self.0
            .lock()
            .retain(|_, it| it.answers.back().is_some_and(|last| *last + REMEMBERED_FOR > now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guesser(address: &str) -> Guesser {
        Guesser::new(address.parse().unwrap(), UserId::of("root"))
    }

    #[test]
    fn each_failure_is_answered_later_and_one_who_waits_is_never_shut_out() {
        let (logins, mut now, mut delays) = (Logins::default(), Instant::now(), Vec::new());
        for _ in 0..100 {
            assert!(logins.may_try(guesser("10.0.0.1"), now));
            let (answer, _) = logins.fail(guesser("10.0.0.1"), now);
            delays.push((answer - std::mem::replace(&mut now, answer)).as_millis());
        }
        assert_eq!(delays[..10], [0, 0, 0, 50, 100, 200, 400, 800, 1000, 1000]);
        logins.forget_old(now + REMEMBERED_FOR);
        assert_eq!(logins.fail(guesser("10.0.0.1"), now).0, now);
    }

    #[test]
    fn one_who_does_not_wait_gets_few_tries_and_shuts_nobody_else_out() {
        let (logins, start) = (Logins::default(), Instant::now());
        let tries = (0..10_000)
            .map(|ms| (guesser(&format!("fd00::{ms:x}")), start + Duration::from_millis(ms)));
        let looked_at = tries
            .filter(|(who, now)| logins.may_try(*who, *now) && logins.fail(*who, *now).0 >= *now);
        assert!(looked_at.count() <= 11 * OWED_AT_MOST);
        assert!(logins.may_try(guesser("fd00:1::1"), start));
    }
}

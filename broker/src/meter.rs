//! Holds something to a rate. It counts time: what is used costs as long as the rate takes to allow it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// What may be used at once, after a rest.
pub(crate) const BURST: Duration = Duration::from_secs(1);

/// The moment until which all is spent.
#[derive(Default)]
pub(crate) struct Meter(Mutex<Option<Instant>>);

impl Meter {
    pub(crate) fn spend(&self, cost: Duration) {
        let (mut until, now) = (self.0.lock(), Instant::now());
        *until = Some(until.unwrap_or(now).max(now) + cost);
    }

    pub(crate) fn refund(&self, cost: Duration) {
        let mut until = self.0.lock();
        *until = until.and_then(|until| until.checked_sub(cost));
    }

    /// How far the spending is ahead of the present.
    pub(crate) fn debt(&self) -> Duration {
        self.0
            .lock()
            .map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    /// Takes on what was spent in a shard, where `owed` is left of it. A replica that catches up tells of much that was
    /// paid long ago, so the debt grows no further than a sender could have run it up.
    pub(crate) fn spend_of(&self, spent: Duration, owed: Duration) {
        let (mut until, now, cost) = (self.0.lock(), Instant::now(), spent.min(owed));
        let before = until.unwrap_or(now).max(now);
        *until = Some((before + cost).min(now + owed.max(2 * BURST + cost)).max(before));
    }

    pub(crate) fn forgive(&self) {
        *self.0.lock() = None;
    }
}

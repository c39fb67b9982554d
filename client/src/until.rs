//! Where a reader of a topic stops: at what was its end when the reader began, or at a time that may be yet to come.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::try_join_all;
use holdfast_model::limits::{DEFAULT_WAIT, DELAY};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep_until},
};

use crate::{Client, Position, Pull, PullResponse, Result, call::persist, proto::position::At};

/// A time's offsets are looked up this long after it, since the cluster's clock may be behind this one.
const CLOCK_ERROR: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub(crate) struct Until {
    position: Position,
    /// From when the ends can be known.
    known_at: Instant,
    ends: Arc<OnceCell<Vec<u64>>>,
}

impl Until {
    pub(crate) fn new(position: Position) -> Self {
        #[expect(clippy::disallowed_methods, reason = "the user means the time of day")]
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let ahead = match position.at {
            Some(At::TimeMs(ms)) => (Duration::from_millis(ms) + CLOCK_ERROR).saturating_sub(now),
            _ => Duration::ZERO,
        };
        Self { position, known_at: Instant::now() + ahead.min(100 * DELAY), ends: Arc::default() }
    }

    /// For each queue, the first offset that is not to be read. Waits for the time to come.
    pub(crate) async fn ends(&self, client: &Client, topic: &str) -> Result<&[u64]> {
        sleep_until(self.known_at).await;
        let find = async || {
            let queues = client.topic(topic).await?.queues;
            try_join_all(queues.iter().map(|it| client.find_offset(topic, it.queue, self.position)))
                .await
        };
        Ok(self.ends.get_or_try_init(|| persist(find)).await?)
    }

    /// An offset up to which a queue can surely be read.
    pub(crate) fn known_end(&self, queue: u32) -> u64 {
        self.ends.get().and_then(|ends| ends.get(queue as usize)).copied().unwrap_or(0)
    }

    /// Makes a pull that returns nothing beyond the end. `None` once it begins there.
    pub(crate) async fn pull(&self, pull: Pull) -> Result<Option<PullResponse>> {
        let (client, topic, queue, offset) = pull.place();
        let ahead = self.known_at.saturating_duration_since(Instant::now());
        if let (Some(At::TimeMs(time_ms)), false) = (self.position.at, ahead.is_zero()) {
            let brief = pull.clone().wait(ahead.min(DEFAULT_WAIT));
            let mut reply = persist(|| brief.clone().into_future()).await?;
            let early = reply.messages.partition_point(|message| message.stored_at_ms < time_ms);
            let late = reply.messages.drain(early..).next();
            reply.next_offset = late.as_ref().map_or(reply.next_offset, |late| late.offset);
            if late.is_none() || early > 0 {
                return Ok(Some(reply));
            }
        }
        let end = self.ends(client, topic).await?.get(queue as usize).copied().unwrap_or(0);
        if offset >= end {
            return Ok(None);
        }
        let bounded = pull.clone().before(end);
        persist(|| bounded.clone().into_future()).await.map(Some)
    }
}

/// Repeats a pull until it is answered. `None` at the end, if there is one.
pub(crate) async fn pull(pull: Pull, until: Option<&Until>) -> Result<Option<PullResponse>> {
    match until {
        Some(until) => until.pull(pull).await,
        None => persist(|| pull.clone().into_future()).await.map(Some),
    }
}

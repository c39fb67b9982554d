//! The lock that keeps two ordered members from handling one queue at once.

use std::time::Duration;

use holdfast_model::limits::millis;
use tokio::time::{Instant, sleep, timeout_at};

use super::Consumer;
use crate::{
    Result,
    call::{Backoff, persist, rpc},
    proto::{LockQueuesRequest, UnlockQueuesRequest},
};

/// A dead member's locks end sooner, with its membership.
const DURATION: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(10);

pub(super) struct QueueLock<'a> {
    pub(super) settings: &'a Consumer,
    pub(super) queue: u32,
}

impl QueueLock<'_> {
    /// Waits for the lock, and returns the time until which it surely lasts.
    pub(super) async fn acquire(&self) -> Result<Instant> {
        let mut backoff = Backoff::default();
        loop {
            if let Some(expiry) = persist(|| self.request()).await? {
                return Ok(expiry);
            }
            sleep(backoff.next()).await;
        }
    }

    /// Renews the lock, and returns only when it is lost.
    pub(super) async fn keep(&self, mut expiry: Instant) -> Result<()> {
        loop {
            sleep(RENEW_EVERY).await;
            match timeout_at(expiry, persist(|| self.request())).await.unwrap_or(Ok(None))? {
                Some(later) => expiry = later,
                None => return Ok(()),
            }
        }
    }

    pub(super) async fn release(&self) {
        let Consumer { client, group, member, topic, .. } = self.settings;
        let (group, member, topic) = (group.clone(), member.clone(), topic.clone());
        let request = UnlockQueuesRequest { group, member, topic, queues: vec![self.queue] };
        if let Err(error) = rpc!(client, Once, groups.unlock_queues(request)) {
            tracing::warn!(%error, self.queue, "could not release a lock, which will run out by itself");
        }
    }

    async fn request(&self) -> Result<Option<Instant>> {
        let Consumer { client, group, member, topic, .. } = self.settings;
        let (group, member, topic) = (group.clone(), member.clone(), topic.clone());
        let request = LockQueuesRequest {
            group,
            member,
            topic,
            queues: vec![self.queue],
            duration_ms: millis(DURATION),
        };
        // Counted from before the request, so that it ends here no later than at the broker.
        let expiry = Instant::now() + DURATION;
        let locked = rpc!(client, Idempotent, groups.lock_queues(request))?.locked;
        Ok(locked.contains(&self.queue).then_some(expiry))
    }
}

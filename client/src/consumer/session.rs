//! What the tasks of one running consumer share: the handler, its turns, and the way to stop.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use holdfast_model::{abridged, limits::STEP_TEXT_BYTES};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep},
};

use super::{Consumer, Delivery, Mode};
use crate::{
    CancellationToken, Code, Error, Result, StoredMessage,
    call::{Backoff, persist, rpc},
    proto::{Group, RetryRequest},
};

/// The broker removes a member, and frees its locks, no sooner than this after a heartbeat: that is
/// when the node that took the heartbeat is lost too.
const MEMBERSHIP_IS_SURE_FOR: Duration = Duration::from_secs(3);
const ROOM_POLL: Duration = Duration::from_secs(5);

pub(super) type Handler =
    Box<dyn Fn(Delivery) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// The right to run one call of the handler.
pub(super) type Turn = OwnedSemaphorePermit;

pub(super) struct Session {
    pub(super) settings: Consumer,
    /// Cancelled by the user, or by the first error.
    pub(super) stop: CancellationToken,
    /// When the last heartbeat that was answered had been sent.
    pub(super) confirmed: watch::Sender<Instant>,
    handler: Handler,
    turns: Arc<Semaphore>,
    error: OnceLock<Error>,
}

impl Session {
    pub(super) fn new(settings: Consumer, handler: Handler) -> Arc<Self> {
        Arc::new(Self {
            stop: settings.stop.child_token(),
            confirmed: watch::Sender::new(Instant::now()),
            turns: Arc::new(Semaphore::new(settings.concurrency)),
            error: OnceLock::new(),
            handler,
            settings,
        })
    }

    /// Runs a part of the consumer. Its failure stops all of the others.
    pub(super) async fn or_stop<T>(&self, part: impl Future<Output = Result<T>>) -> Option<T> {
        part.await.map_err(|error| self.fail(error)).ok()
    }

    pub(super) fn fail(&self, error: Error) {
        let _ = self.error.set(error);
        self.stop.cancel();
    }

    pub(super) fn outcome(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until the handler may be called, or returns `None` once `stop` is cancelled.
    pub(super) async fn turn(&self, stop: &CancellationToken) -> Option<Turn> {
        let turn = async {
            let turn = self.turns.clone().acquire_owned().await.ok()?;
            if self.settings.mode == Mode::Ordered {
                // A member that was frozen or cut off may have lost its locks without knowing.
                self.confirmed
                    .subscribe()
                    .wait_for(|sent| sent.elapsed() < MEMBERSHIP_IS_SURE_FOR)
                    .await
                    .ok()?;
            }
            Some(turn)
        };
        stop.run_until_cancelled(turn).await.flatten().filter(|_| !stop.is_cancelled())
    }

    pub(super) async fn handle(
        &self,
        message: StoredMessage,
        attempt: u32,
        _turn: &Turn,
    ) -> Result<(), String> {
        let (queue, offset) = (message.queue, message.offset);
        let result = (self.handler)(Delivery { message, attempt }).await;
        // Failing is also how a handler leaves its message to the next consumer.
        if let Err(error) = &result
            && !self.stop.is_cancelled()
        {
            tracing::warn!(queue, offset, attempt, error, "the handler failed");
        }
        result
    }

    /// Tries a message once, and leaves any further tries to the broker. Returns whether the offset
    /// may move past it.
    pub(super) async fn try_once(
        &self,
        message: StoredMessage,
        turn: Turn,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let (queue, offset) = (message.queue, message.offset);
        let Err(error) = self.handle(message, 1, &turn).await else { return Ok(true) };
        // The group's retries may be full, and then they need the turns to make room.
        drop(turn);
        stop.run_until_cancelled(self.hand_back(queue, offset, 1, &error))
            .await
            .transpose()
            .map(|done| done.is_some())
    }

    /// Tries a message here until it succeeds or becomes a dead letter. Returns whether the offset
    /// may move past it.
    pub(super) async fn insist(
        &self,
        message: StoredMessage,
        mut turn: Turn,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let mut attempt = 1;
        while let Err(error) = self.handle(message.clone(), attempt, &turn).await {
            // An ordered queue waits here without keeping the others from their turns. A broadcast
            // has no bound on its waiting messages but the turns, so it keeps this one.
            let kept = Some(turn).filter(|_| self.settings.mode == Mode::Broadcast);
            let Some(again) =
                stop.run_until_cancelled(self.after_failure(&message, attempt, &error)).await
            else {
                return Ok(false);
            };
            if !again? {
                break;
            }
            turn = match kept {
                Some(turn) => turn,
                None => match self.turn(stop).await {
                    Some(turn) => turn,
                    None => return Ok(false),
                },
            };
            attempt += 1;
        }
        Ok(true)
    }

    /// Waits out the group's delay and returns true, or makes a dead letter and returns false.
    async fn after_failure(
        &self,
        message: &StoredMessage,
        attempt: u32,
        error: &str,
    ) -> Result<bool> {
        let group = persist(|| self.group()).await?;
        if attempt >= group.max_attempts {
            self.hand_back(message.queue, message.offset, attempt, error).await?;
            return Ok(false);
        }
        let delay =
            group.retry_delays_ms.get(attempt as usize - 1).or(group.retry_delays_ms.last());
        sleep(Duration::from_millis(delay.copied().unwrap_or_default())).await;
        Ok(true)
    }

    async fn group(&self) -> Result<Group> {
        let Consumer { client, group, .. } = &self.settings;
        let mut backoff = Backoff::default();
        loop {
            match client.group_settings(group).await {
                // Our wait for retries is about to create it, which takes no administrator's right.
                Err(error) if error.code() == Code::GroupNotFound => sleep(backoff.next()).await,
                settings => return settings,
            }
        }
    }

    async fn hand_back(&self, queue: u32, offset: u64, attempts: u32, error: &str) -> Result<()> {
        let Consumer { client, group, topic, .. } = &self.settings;
        let (group, topic, error) =
            (group.clone(), topic.clone(), abridged(error, STEP_TEXT_BYTES));
        let request = RetryRequest { group, topic, queue, offset, attempts, error };
        loop {
            match persist(|| async { rpc!(client, Idempotent, groups.retry(request.clone())) })
                .await
            {
                // Retention has taken the message, so there is nothing left to retry.
                Err(error) if error.code() == Code::NotFound => return Ok(()),
                Err(error) if error.code() == Code::LimitReached => {
                    tracing::warn!(%error, "waiting for room among the group's retries");
                    sleep(ROOM_POLL).await;
                }
                result => return result.map(drop),
            }
        }
    }
}

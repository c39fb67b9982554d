//! The worker of one assigned queue: pulls, calls the handler and commits, all three at once.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::sleep,
};

use super::{Consumer, Mode, lock::QueueLock, progress::Progress, session::Session};
use crate::{
    CancellationToken, Code, Result, StoredMessage,
    call::{persist, rpc},
    proto::{CommitOffsetRequest, GetOffsetRequest},
    pull::resume_after,
    until,
};

/// A queue buffers at most three pulls: one being handled, one waiting, and one on its way.
const PULL_MESSAGES: u32 = 256;
/// Pulls pause this far ahead of a slow message, which bounds what a crash repeats.
const MAX_SPAN: u64 = 4096;
/// The least time between commits. What was handled since the last is repeated if the queue moves.
const COMMIT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Worker {
    pub(super) session: Arc<Session>,
    pub(super) queue: u32,
    pub(super) generation: u64,
    /// Cancelled when the assignment or the consumer ends.
    pub(super) stop: CancellationToken,
}

impl Worker {
    pub(super) async fn run(&self) -> Result<()> {
        let result = match self.session.settings.mode {
            Mode::Ordered => self.consume_under_lock().await,
            Mode::Concurrent | Mode::Broadcast => self.consume().await,
        };
        match result {
            // The next heartbeat tells what has become of the queue.
            Err(error) if error.code() == Code::StaleGeneration => {
                self.stop.cancel();
                Ok(())
            }
            result => result,
        }
    }

    async fn consume_under_lock(&self) -> Result<()> {
        let lock = QueueLock { settings: &self.session.settings, queue: self.queue };
        while let Some(expiry) = self.stop.run_until_cancelled(lock.acquire()).await {
            let expiry = expiry?;
            tokio::select! {
                biased;
                lost = lock.keep(expiry) => lost?,
                result = self.consume() => {
                    lock.release().await;
                    return result;
                }
            }
            tracing::warn!(
                self.queue,
                "lost the queue's lock; starting again from the stored offset"
            );
        }
        // The last request for it may have been granted.
        lock.release().await;
        Ok(())
    }

    async fn consume(&self) -> Result<()> {
        let Some(start) = self.stop.run_until_cancelled(persist(|| self.first_offset())).await
        else {
            return Ok(());
        };
        let mut committed = start?;
        let progress = watch::Sender::new(Progress::new(committed));
        let (pulled, batches) = mpsc::channel(1);
        let background = async {
            let Err(error) = tokio::select! {
                failed = self.pull(committed, &progress, pulled) => failed,
                failed = self.commit_often(&progress, &mut committed) => failed,
            };
            if error.code() == Code::StaleGeneration {
                self.stop.cancel();
            } else {
                self.session.fail(error);
            }
            std::future::pending().await
        };
        tokio::select! {
            () = self.dispatch(batches, &progress) => {}
            () = background => {}
        }
        let safe = progress.borrow().safe_offset();
        if safe == committed {
            return Ok(());
        }
        match self.commit(safe).await {
            // Only this queue is moving, and the consumer outlives any outage.
            Err(error) if error.is_transient() && !self.session.stop.is_cancelled() => {
                tracing::warn!(self.queue, %error, "the queue's next owner will repeat some messages");
                Ok(())
            }
            result => result,
        }
    }

    /// Where the group stands. The broker decides whether the start position still applies.
    async fn first_offset(&self) -> Result<u64> {
        let Consumer { client, group, topic, start, .. } = &self.session.settings;
        let (group, topic, start) = (group.clone(), topic.clone(), Some(*start));
        let request = GetOffsetRequest { group, topic, queue: self.queue, start };
        Ok(rpc!(client, Idempotent, groups.get_offset(request))?.offset.unwrap_or(0))
    }

    async fn pull(
        &self,
        mut offset: u64,
        progress: &watch::Sender<Progress>,
        pulled: mpsc::Sender<Vec<StoredMessage>>,
    ) -> Result<Infallible> {
        let Consumer { client, group, topic, filter, until, .. } = &self.session.settings;
        loop {
            let _ = progress.subscribe().wait_for(|progress| progress.span() < MAX_SPAN).await;
            let pull = client
                .pull(topic, self.queue, offset)
                .group(group)
                .max(PULL_MESSAGES)
                .filter(filter.clone());
            let Some(reply) = until::pull(pull, until.as_ref()).await? else {
                return std::future::pending().await;
            };
            offset = resume_after(offset, &reply);
            progress.send_modify(|progress| {
                progress.pulled(reply.messages.iter().map(|it| it.offset), offset)
            });
            if pulled.send(reply.messages).await.is_err() {
                // The worker is finishing, and wants no more.
                std::future::pending::<()>().await;
            }
        }
    }

    /// Returns once the worker is stopped and its calls of the handler have ended.
    async fn dispatch(
        &self,
        mut batches: mpsc::Receiver<Vec<StoredMessage>>,
        progress: &watch::Sender<Progress>,
    ) {
        let mut calls = JoinSet::new();
        'batches: while let Some(Some(batch)) = self.stop.run_until_cancelled(batches.recv()).await
        {
            for message in batch {
                let Some(turn) = self.session.turn(&self.stop).await else { break 'batches };
                let (session, stop, progress) =
                    (self.session.clone(), self.stop.clone(), progress.clone());
                let ordered = session.settings.mode == Mode::Ordered;
                calls.spawn(async move {
                    let offset = message.offset;
                    let finished = match ordered {
                        true => session.or_stop(session.insist(message, turn, &stop)).await,
                        false => session.or_stop(session.try_once(message, turn, &stop)).await,
                    };
                    if finished == Some(true) {
                        progress.send_if_modified(|progress| progress.finish(offset));
                    }
                });
                if ordered {
                    calls.join_next().await;
                }
                while calls.try_join_next().is_some() {}
            }
        }
        drop(batches);
        calls.join_all().await;
    }

    async fn commit_often(
        &self,
        progress: &watch::Sender<Progress>,
        committed: &mut u64,
    ) -> Result<Infallible> {
        let mut changes = progress.subscribe();
        loop {
            let _ = changes.wait_for(|progress| progress.safe_offset() != *committed).await;
            let safe = changes.borrow().safe_offset();
            persist(|| self.commit(safe)).await?;
            *committed = safe;
            sleep(COMMIT_PAUSE).await;
        }
    }

    async fn commit(&self, offset: u64) -> Result<()> {
        let Consumer { client, group, topic, .. } = &self.session.settings;
        let (group, topic, generation) = (group.clone(), topic.clone(), Some(self.generation));
        let request = CommitOffsetRequest { group, topic, queue: self.queue, offset, generation };
        rpc!(client, Idempotent, groups.commit_offset(request)).map(drop)
    }
}

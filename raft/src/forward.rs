//! Carries the outbox to the leader, which may be this node.
//!
//! A follower keeps its link to the leader open even when idle, because that is how it learns at once that
//! the leader's process has died. A shard's has the node's failure detector for that.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::ClientWriteResult;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::consensus::Consensus;
use crate::error::invalid;
use crate::peer::{Callee, Calls, Link, Purpose, within};
use crate::propose::Outbox;
use crate::takeover::Takeover;
use crate::types::{Callback, Command, MemberId, Proposal, Types, Vote};

/// The pause before trying again, short because clients are waiting.
const RETRY: Duration = Duration::from_millis(5);

pub(crate) struct Forwarding {
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) takeover: Arc<Takeover>,
}

impl Forwarding {
    /// Runs for the life of the replica.
    pub(crate) async fn deliver(self: Arc<Self>) {
        let mut views = self.consensus.view.subscribe();
        loop {
            let view = views.borrow_and_update().clone();
            let to_this_leader = async {
                match view.leader {
                    Some(leader) if leader == self.consensus.me => self.deliver_locally().await,
                    Some(leader) if self.consensus.is_quiet() => {
                        self.deliver_remotely(leader, view.vote).await
                    }
                    Some(leader) => {
                        let watch = self.takeover.watch(view.vote);
                        futures::join!(self.deliver_remotely(leader, view.vote), watch);
                    }
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = views.wait_for(|next| (next.vote, next.leader) != (view.vote, view.leader)) => {}
                () = to_this_leader => {}
            }
        }
    }

    /// Waits for something to send. Nothing is sent without recent contact, so that a node which is cut off can
    /// tell its clients for certain that their writes were not stored.
    async fn next_batch(&self) -> Vec<Proposal> {
        loop {
            if self.consensus.in_contact() {
                let batch = self.outbox.next_batch(Instant::now());
                if !batch.is_empty() {
                    return batch;
                }
            } else if self.outbox.bytes() > 0 {
                sleep(RETRY).await;
                continue;
            }
            self.outbox.ready.notified().await;
        }
    }

    async fn deliver_locally(&self) {
        loop {
            self.outbox.rewind();
            let refused = Arc::new(Notify::new());
            loop {
                tokio::select! {
                    biased;
                    () = refused.notified() => break,
                    batch = self.next_batch() => self.append(batch, &refused).await,
                }
            }
            sleep(RETRY).await;
        }
    }

    async fn deliver_remotely(&self, leader: MemberId, vote: Vote) {
        let mut failed_dials = 0;
        loop {
            match self.calls.connect(Callee::Member(leader), Purpose::Forwarding).await {
                Ok(link) => {
                    failed_dials = 0;
                    self.outbox.rewind();
                    let Err(error) = self.forward(link).await;
                    tracing::debug!(%error, "the link to the leader ended");
                    sleep(RETRY).await;
                }
                Err(_) if self.consensus.is_quiet() => self.await_need().await,
                Err(error) => {
                    tracing::debug!(%error, "cannot reach the leader");
                    failed_dials += 1;
                    self.takeover.after_failed_dial(vote, failed_dials).await;
                }
            }
        }
    }

    /// Pauses until there is something to send.
    async fn await_need(&self) {
        // What was given up on the last link would otherwise keep its room, and nothing new might fit.
        self.outbox.rewind();
        sleep(RETRY).await;
        while self.outbox.bytes() == 0 {
            self.outbox.ready.notified().await;
        }
    }

    async fn forward(&self, link: Link) -> io::Result<std::convert::Infallible> {
        let (is_on_trunk, Link { mut reader, mut writer }) = (link.is_on_trunk(), link);
        let send = async {
            loop {
                let mut batch = self.next_batch().await;
                let payloads = batch
                    .iter_mut()
                    .map(|proposal| std::mem::take(&mut proposal.payload))
                    .collect();
                writer.push(&batch, payloads)?;
                writer.flush().await?;
            }
        };
        let listen = async {
            loop {
                let sign_of_life = reader.message::<()>();
                if is_on_trunk {
                    sign_of_life.await?;
                } else {
                    within(self.consensus.config.stall_timeout(), sign_of_life).await?;
                }
            }
        };
        tokio::select! {
            biased;
            ended = listen => ended,
            ended = send => ended,
        }
    }

    /// The leader's end of a follower's link. It sends only signs of life, and refuses by hanging up.
    pub(crate) async fn receive(&self, mut link: Link) -> io::Result<()> {
        let refused = Arc::new(Notify::new());
        let mut signs_of_life = tokio::time::interval(self.consensus.config.stall_timeout() / 4);
        loop {
            tokio::select! {
                biased;
                () = refused.notified() => return Ok(()),
                _ = signs_of_life.tick(), if !link.is_on_trunk() => link.writer.send(&()).await?,
                frame = link.reader.frame::<Vec<Proposal>>() => {
                    let (mut batch, payloads) = frame?;
                    if batch.len() != payloads.len() {
                        return Err(invalid("a batch's proposals and payloads differ in number"));
                    }
                    batch.iter_mut().zip(payloads).for_each(|(proposal, payload)| proposal.payload = payload);
                    self.append(batch, &refused).await;
                }
            }
        }
    }

    /// Stamps proposals and hands them to Raft, which signals `refused` if it does not keep one.
    async fn append(&self, batch: Vec<Proposal>, refused: &Arc<Notify>) {
        let time_ms = self.consensus.stamp_ms();
        for proposal in batch {
            let signal = refused.clone();
            let on_result = Callback(Box::new(move |result: ClientWriteResult<Types>| {
                if result.is_err() {
                    signal.notify_one();
                }
            }));
            if self
                .consensus
                .raft()
                .client_write_ff(Command::Run { proposal, time_ms }, Some(on_result))
                .await
                .is_err()
            {
                refused.notify_one();
            }
        }
    }
}

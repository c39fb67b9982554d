//! The sends that share one request, and how each learns its outcome.
//!
//! A batch has one channel for all of its sends, so queueing a message allocates nothing of its own.

use std::{
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{
    FutureExt,
    channel::oneshot,
    future::{Shared, poll_fn},
};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use crate::{Error, Result, SendResult, proto::OutgoingMessage};

/// Sends are merged up to this size, so that a small pull reads little.
const BATCH_BYTES: usize = 256 << 10;

type Ticket = Shared<oneshot::Receiver<Arc<Outcome>>>;

#[derive(Debug)]
enum Outcome {
    Done(Result<Vec<SendResult>>),
    /// The batch was cut in two before this message: ask the half.
    Split {
        at: usize,
        front: Ticket,
        back: Ticket,
    },
}

#[derive(Debug)]
pub(super) struct Batch {
    pub(super) messages: Vec<OutgoingMessage>,
    pub(super) deadline: Instant,
    /// Where each send begins in `messages`. A send is never split.
    starts: Vec<usize>,
    /// Its share of the producer's buffer.
    room: Option<OwnedSemaphorePermit>,
    outcome: oneshot::Sender<Arc<Outcome>>,
    ticket: Ticket,
}

impl Batch {
    pub(super) fn new(deadline: Instant) -> Self {
        let (outcome, ticket) = oneshot::channel();
        Self {
            messages: Vec::new(),
            deadline,
            starts: Vec::new(),
            room: None,
            outcome,
            ticket: ticket.shared(),
        }
    }

    pub(super) fn has_room_for(&self, more: &OwnedSemaphorePermit) -> bool {
        self.room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits) + more.num_permits()
            <= BATCH_BYTES
    }

    pub(super) fn add(
        &mut self,
        send: impl IntoIterator<Item = OutgoingMessage>,
        room: OwnedSemaphorePermit,
    ) -> Claim {
        match &mut self.room {
            Some(held) => held.merge(room),
            None => self.room = Some(room),
        }
        let start = self.messages.len();
        self.starts.push(start);
        self.messages.extend(send);
        Claim { ticket: self.ticket.clone(), messages: start..self.messages.len() }
    }

    pub(super) fn is_merged(&self) -> bool {
        self.starts.len() > 1
    }

    /// Cuts a merged batch in two, to find the one send that got it refused.
    pub(super) fn split(mut self) -> [Self; 2] {
        let (mut front, mut back) = (Self::new(self.deadline), Self::new(self.deadline));
        let later = self.starts.split_off(self.starts.len() / 2);
        let at = later[0];
        back.starts = later.iter().map(|start| start - at).collect();
        back.messages = self.messages.split_off(at);
        // The back half finishes last, so the buffer stays taken until both have.
        back.room = self.room;
        (front.starts, front.messages) = (self.starts, self.messages);
        let outcome = Outcome::Split { at, front: front.ticket.clone(), back: back.ticket.clone() };
        let _ = self.outcome.send(Arc::new(outcome));
        [front, back]
    }

    pub(super) fn finish(self, result: Result<Vec<SendResult>>) {
        let result = result.and_then(|results| match results.len() == self.messages.len() {
            true => Ok(results),
            false => {
                Err(Error::unknown("the node's reply does not have one result for each message"))
            }
        });
        let _ = self.outcome.send(Arc::new(Outcome::Done(result)));
    }
}

/// One send's part in the outcome of its batch.
#[derive(Debug)]
pub(super) struct Claim {
    ticket: Ticket,
    messages: Range<usize>,
}

impl Claim {
    pub(super) fn failed(error: Error) -> Self {
        let batch = Batch::new(Instant::now());
        let ticket = batch.ticket.clone();
        batch.finish(Err(error));
        Self { ticket, messages: 0..0 }
    }

    pub(super) async fn all(mut self) -> Result<Vec<SendResult>> {
        poll_fn(|cx| self.poll(cx, <[_]>::to_vec)).await
    }

    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        take: impl Fn(&[SendResult]) -> T,
    ) -> Poll<Result<T>> {
        loop {
            let outcome = ready!(self.ticket.poll_unpin(cx))
                .map_err(|_| Error::unknown("the runtime stopped"))?;
            match &*outcome {
                Outcome::Done(Ok(results)) => {
                    return Poll::Ready(Ok(take(&results[self.messages.clone()])));
                }
                Outcome::Done(Err(error)) => return Poll::Ready(Err(error.clone())),
                Outcome::Split { at, front, .. } if self.messages.start < *at => {
                    self.ticket = front.clone()
                }
                Outcome::Split { at, back, .. } => {
                    self.ticket = back.clone();
                    self.messages = self.messages.start - at..self.messages.end - at;
                }
            }
        }
    }
}

/// The outcome of a queued message. Dropping this does not cancel the send.
#[derive(Debug)]
#[must_use = "the send may yet fail"]
pub struct Pending(pub(super) Claim);

impl Future for Pending {
    type Output = Result<SendResult>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(cx, |results| results[0].clone())
    }
}

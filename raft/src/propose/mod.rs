//! Proposals that run exactly once and in order, from any node and across failovers.
//!
//! A node numbers its proposals and keeps them until it applies them itself, which is also where it gets the
//! reply: the leader sends none. Whenever a copy may have been lost it sends them all again. Apply runs only
//! each origin's next number ([`sequence`]), so the extra copies do nothing.

mod outbox;
mod sequence;

use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::outbox::Outbox;
pub(crate) use self::sequence::{Sequences, Turn};
use crate::error::ProposeError;

/// Puts payloads into the log, and returns what the machine made of them.
pub struct Proposer<R> {
    outbox: Arc<Outbox>,
    reply: PhantomData<fn() -> R>,
}

impl<R> Clone for Proposer<R> {
    fn clone(&self) -> Self {
        Self::new(self.outbox.clone())
    }
}

impl<R> Proposer<R> {
    pub(crate) fn new(outbox: Arc<Outbox>) -> Self {
        Self { outbox, reply: PhantomData }
    }
}

impl<R: Send + 'static> Proposer<R> {
    /// Queues `payload` before it returns, so payloads are applied in the order of the calls. The future
    /// resolves once this node has applied it, and waits out elections until `deadline`. Dropping the future
    /// does not take the proposal back.
    pub fn propose(
        &self,
        payload: Bytes,
        deadline: Instant,
    ) -> impl Future<Output = Result<R, ProposeError>> + Send + 'static + use<R> {
        let outbox = self.outbox.clone();
        let queued = outbox.push(payload, deadline);
        async move {
            let (ticket, mut reply) = queued?;
            let reply = match timeout_at(deadline, &mut reply).await {
                Ok(reply) => reply.ok(),
                Err(_) if outbox.withdraw(ticket) => Some(Err(ProposeError::Unavailable)),
                Err(_) => reply.try_recv().ok(),
            };
            let reply = reply.unwrap_or(Err(ProposeError::OutcomeUnknown))?;
            Ok(*reply.downcast().expect("`start` pairs a proposer with its machine"))
        }
    }
}

//! The task that keeps a producer's window moving, over one stream after another.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{Outbox, window::Window};
use crate::Result;
use crate::{Code, Error, call::Backoff, proto::send_stream_response::Outcome, transport::Node};

/// With this many requests in flight, a batch that still has room waits and grows.
const EAGER_REQUESTS: usize = 2;
/// An idle producer closes its stream and starts a new epoch, long before the broker forgets it.
const IDLE: Duration = Duration::from_secs(600);

pub(super) async fn run(outbox: Arc<Outbox>) {
    let patience = outbox.client.nodes.patience();
    let mut driver = Driver {
        outbox,
        window: Window::new(rand::random()),
        backoff: Backoff::default(),
        patience,
        shard: None,
        refusal: None,
    };
    while driver.await_work().await {
        let nodes = driver.outbox.client.nodes.clone();
        let (index, node) = match nodes.pick(driver.shard).await {
            Ok(picked) => picked,
            Err(error) => {
                driver.window.interrupted(error, Instant::now());
                continue;
            }
        };
        let ended = tokio::select! {
            biased;
            ended = driver.stream(index, &node) => ended,
            () = nodes.forsaken(index) => Err(node.silence()),
        };
        let Err(error) = ended else { continue };
        let (transient, busy) = (error.is_transient(), driver.window.len() > 0);
        let is_nodes_fault = error.code() != Code::RateLimited;
        if !is_nodes_fault {
            driver.window.slow_down(Instant::now(), driver.outbox.client.timeout);
        }
        tracing::debug!(%error, "a send stream ended");
        driver.window.interrupted(error, Instant::now());
        if transient && busy {
            if is_nodes_fault {
                nodes.failed(index);
            }
            sleep(driver.backoff.next()).await;
        }
    }
}

struct Driver {
    outbox: Arc<Outbox>,
    window: Window,
    backoff: Backoff,
    /// How long a stream may go without progress. It doubles each time that it runs out.
    patience: Duration,
    /// Whose replicas it should send to, once a node has said so.
    shard: Option<u32>,
    /// The last since a request was stored.
    refusal: Option<Error>,
}

impl Driver {
    /// Returns false once the producer is dropped and has nothing left to send.
    async fn await_work(&mut self) -> bool {
        let idle_since = Instant::now();
        loop {
            // Read before the batches are, so that none queued before the drop is missed.
            let closed = self.outbox.closed.is_cancelled();
            self.take_batches();
            if self.window.len() > 0 {
                if idle_since.elapsed() > IDLE {
                    self.window.renumber();
                }
                return true;
            }
            if closed {
                return false;
            }
            tokio::select! {
                () = self.outbox.new_batch.notified() => {}
                () = self.outbox.closed.cancelled() => {}
            }
        }
    }

    fn take_batches(&mut self) {
        let mut batches = self.outbox.batches.lock();
        while !self.window.is_full() && (batches.len() > 1 || self.window.len() < EAGER_REQUESTS) {
            let Some(batch) = batches.pop_front() else { break };
            self.window.push(batch);
        }
    }

    /// Sends through one node until something goes wrong, or until another is better and all replies are in.
    async fn stream(&mut self, index: usize, node: &Node) -> Result<()> {
        // The window bounds this channel.
        let (requests, receiver) = mpsc::unbounded_channel();
        let (mut messaging, nodes) = (node.messaging(), self.outbox.client.nodes.clone());
        let mut alarm = pin!(sleep_until(self.alarm()));
        // Nothing is written until the stream is open, so a failure to open leaves nothing in doubt.
        let mut replies = tokio::select! {
            opened = messaging.send_stream(UnboundedReceiverStream::new(receiver)) => {
                opened.map_err(|status| node.error(&status))?.into_inner()
            }
            () = &mut alarm => return Err(self.stalled(node)),
        };
        let (mut outranked, mut is_leaving) = (pin!(nodes.outranked(index, self.shard)), false);
        while !is_leaving || self.window.awaits_replies() {
            let was_idle = self.window.len() == 0;
            self.take_batches();
            while !is_leaving && let Some(request) = self.window.next_request(&self.outbox.topic) {
                // If the stream is broken, its replies will say why.
                let _ = requests.send(request);
            }
            let idle = self.window.len() == 0;
            if was_idle && !idle {
                alarm.as_mut().reset(self.alarm());
            }
            tokio::select! {
                biased;
                () = &mut outranked, if !is_leaving => is_leaving = true,
                reply = replies.message() => match reply.map(|reply| reply.and_then(|reply| reply.outcome)) {
                    Ok(Some(Outcome::Stored(reply))) => {
                        self.window.stored(reply.results);
                        (self.backoff, self.refusal) = (Backoff::default(), None);
                        self.patience = nodes.patience();
                        alarm.as_mut().reset(self.alarm());
                        if std::mem::replace(&mut self.shard, reply.shard) != reply.shard {
                            outranked.set(nodes.outranked(index, reply.shard));
                        }
                    }
                    Ok(Some(Outcome::Error(error))) => return Err(self.refusal.insert(error.into()).clone()),
                    Ok(None) => return Err(node.silence()),
                    // The end of a stream is no verdict on the requests that were on it.
                    Err(status) => return Err(node.error(&status).in_doubt()),
                },
                () = self.outbox.new_batch.notified() => {}
                () = &mut alarm => return Err(self.stalled(node)),
                () = self.outbox.closed.cancelled(), if idle => return Ok(()),
            }
        }
        Ok(())
    }

    /// When to give up on the present stream, unless it makes progress first.
    fn alarm(&self) -> Instant {
        let now = Instant::now();
        self.window.deadline().map_or(now + IDLE, |deadline| deadline.min(now + self.patience))
    }

    fn stalled(&mut self, node: &Node) -> Error {
        self.patience = (self.patience * 2).min(self.outbox.client.timeout);
        node.silence().after(self.refusal.as_ref())
    }
}

//! Calls between nodes, for the layer above. Each is a stream on a trunk: a request, and then a reply or the end.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::Either;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::detector::Detector;
use crate::error::CallError;
use crate::life::Life;
use crate::peer::{Link, Opening, Trunks};

/// A request from a node, which may be this one.
#[derive(Debug)]
pub struct Call {
    /// The caller.
    pub from: u32,
    /// What it sent.
    pub request: Bytes,
    /// Is closed when the caller has stopped waiting. Dropping it gives the caller [`CallError::Lost`].
    pub reply: oneshot::Sender<Bytes>,
}

pub(crate) struct Exchange {
    me: u32,
    trunks: Arc<Trunks>,
    detector: Arc<Detector>,
    life: Life,
    incoming: mpsc::UnboundedSender<Call>,
    untaken: Mutex<Option<mpsc::UnboundedReceiver<Call>>>,
}

impl Exchange {
    pub(crate) fn new(me: u32, trunks: Arc<Trunks>, detector: Arc<Detector>, life: Life) -> Self {
        let (incoming, untaken) = mpsc::unbounded_channel();
        Self { me, trunks, detector, life, incoming, untaken: Mutex::new(Some(untaken)) }
    }

    pub(crate) fn take_calls(&self) -> mpsc::UnboundedReceiver<Call> {
        self.untaken.lock().take().expect("a node's calls are taken once")
    }

    pub(crate) fn call(
        &self,
        node: u32,
        request: Bytes,
    ) -> impl Future<Output = Result<Bytes, CallError>> + Send + 'static + use<> {
        if node == self.me {
            let reply = self.hand_in(node, request);
            return Either::Left(async { reply.await.map_err(|_| CallError::Lost) });
        }
        let death = self.detector.death_of(node);
        let sent = death.and_then(|death| {
            Some((death, self.trunks.open(node, &Opening::Call, vec![request]).ok()?))
        });
        Either::Right(async move {
            let (death, (mut link, connected)) = sent.ok_or(CallError::NotSent)?;
            tokio::select! {
                biased;
                reply = link.reader.frame::<()>() => match reply {
                    Ok(((), mut payloads)) => payloads.pop().ok_or(CallError::Lost),
                    Err(_) if connected.get() => Err(CallError::Lost),
                    Err(_) => Err(CallError::NotSent),
                },
                () = death.cancelled() => Err(CallError::Lost),
            }
        })
    }

    /// Hands a peer's call in before it returns, which keeps their order.
    pub(crate) fn receive(&self, from: u32, request: Bytes, mut link: Link) {
        let reply = self.hand_in(from, request);
        self.life.spawn(async move {
            tokio::select! {
                biased;
                reply = reply => drop(reply.map(|reply| link.writer.push(&(), vec![reply]))),
                _ = link.reader.message::<()>() => {}
            }
        });
    }

    fn hand_in(&self, from: u32, request: Bytes) -> oneshot::Receiver<Bytes> {
        let (reply, replied) = oneshot::channel();
        _ = self.incoming.send(Call { from, request, reply });
        replied
    }
}

//! Many conversations on one connection, a *trunk*. Each is a stream of frames, which only the dialler opens.
//!
//! A stream has no flow control and no timeout. Its user bounds what it has sent and not had answered, and it ends with
//! its trunk, which is what is watched.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// A frame of a stream: its payloads, and then its message.
pub(super) type Parts = Vec<Bytes>;

/// The message of a trunk's frame.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Signal {
    /// With the stream's first frame.
    Open(u64),
    Data(u64),
    Close(u64),
    /// The other end is still there.
    Ping,
}

/// The streams of one trunk.
pub(super) struct Streams {
    outgoing: UnboundedSender<(Signal, Parts)>,
    /// `None` once the trunk has ended.
    open: Mutex<Option<BTreeMap<u64, UnboundedSender<Parts>>>>,
    unanswered: AtomicUsize,
}

impl Streams {
    /// Also returns what there is to send.
    pub(super) fn new() -> (Arc<Self>, UnboundedReceiver<(Signal, Parts)>) {
        let (outgoing, to_send) = unbounded_channel();
        let open = Mutex::new(Some(BTreeMap::new()));
        (Arc::new(Self { outgoing, open, unanswered: AtomicUsize::new(0) }), to_send)
    }

    pub(super) fn add(self: &Arc<Self>, id: u64) -> (Stream, UnboundedReceiver<Parts>) {
        let (deliver, incoming) = unbounded_channel();
        if let Some(open) = &mut *self.open.lock() {
            open.insert(id, deliver);
        }
        (Stream { streams: self.clone(), id, unanswered: 0 }, incoming)
    }

    pub(super) fn send(&self, signal: Signal, parts: Parts) -> io::Result<()> {
        self.outgoing.send((signal, parts)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// A frame for a stream that this end has closed is dropped.
    pub(super) fn deliver(&self, id: u64, parts: Parts) {
        if let Some(stream) = self.open.lock().as_ref().and_then(|open| open.get(&id)) {
            _ = stream.send(parts);
        }
    }

    /// Tells whether it was open.
    pub(super) fn close(&self, id: u64) -> bool {
        self.open.lock().as_mut().and_then(|open| open.remove(&id)).is_some()
    }

    pub(super) fn end(&self) {
        self.open.lock().take();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.open.lock().is_none()
    }
}

/// The sending half of a stream. Dropping it closes both, behind what was sent.
pub(super) struct Stream {
    streams: Arc<Streams>,
    id: u64,
    unanswered: usize,
}

impl Stream {
    pub(super) fn send(&self, parts: Parts) -> io::Result<()> {
        self.streams.send(Signal::Data(self.id), parts)
    }

    /// Sets this stream's share of the bytes that await an answer, and returns those of its whole trunk.
    pub(super) fn set_unanswered(&mut self, bytes: usize) -> usize {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.unanswered, bytes));
        self.streams.unanswered.fetch_add(change, Relaxed).wrapping_add(change)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.set_unanswered(0);
        if self.streams.close(self.id) {
            _ = self.streams.send(Signal::Close(self.id), Vec::new());
        }
    }
}

//! Carries the streams of one trunk. Whatever they send during one write shares the next.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use super::frame::{Link, Reader, Writer, from_parts};
use super::hello::Hello;
use super::stream::{Parts, Signal, Streams};

/// How many pings each end sends while the other waits for one.
const PINGS: u32 = 4;

/// The first message of a stream.
#[derive(Serialize, Deserialize)]
pub(crate) enum Opening {
    /// Asks for the callee's pulses.
    Pulses,
    /// Followed by a request of the layer above.
    Call,
    /// Goes on as a connection to a shard's replica does.
    Shard(Hello),
}

/// One end of a trunk. Its streams end when it is dropped.
pub(crate) struct Trunk {
    pub(super) streams: Arc<Streams>,
    to_send: UnboundedReceiver<(Signal, Parts)>,
}

impl Trunk {
    pub(crate) fn new() -> Self {
        let (streams, to_send) = Streams::new();
        Self { streams, to_send }
    }

    /// Runs until the connection breaks, or has brought nothing for as long as `patience`. `accept` gets the streams
    /// that the other end opens, in their order.
    pub(crate) async fn carry(
        mut self,
        Link { reader, writer }: Link,
        patience: Duration,
        accept: impl FnMut(Opening, Vec<Bytes>, Link),
    ) -> io::Result<Infallible> {
        let (has_read, has_written) = (reader.activity(), AtomicBool::new(false));
        tokio::select! {
            biased;
            ended = write(writer, &mut self.to_send, &has_written) => ended,
            ended = read(reader, &self.streams, accept) => ended,
            ended = watch(&self.streams, &has_read, &has_written, patience) => ended,
        }
    }
}

impl Drop for Trunk {
    fn drop(&mut self) {
        self.streams.end();
    }
}

async fn write(
    mut writer: Writer,
    to_send: &mut UnboundedReceiver<(Signal, Parts)>,
    has_written: &AtomicBool,
) -> io::Result<Infallible> {
    let mut frames = Vec::new();
    loop {
        // The trunk holds a sender, so this waits for at least one.
        to_send.recv_many(&mut frames, 256).await;
        for (signal, parts) in frames.drain(..) {
            has_written.fetch_or(!matches!(signal, Signal::Ping), Relaxed);
            writer.push(&signal, parts)?;
        }
        writer.flush().await?;
    }
}

async fn read(
    mut reader: Reader,
    streams: &Arc<Streams>,
    mut accept: impl FnMut(Opening, Vec<Bytes>, Link),
) -> io::Result<Infallible> {
    loop {
        match reader.frame().await? {
            (Signal::Open(id), parts) => {
                let (opening, payloads) = from_parts(parts)?;
                accept(opening, payloads, Link::on_trunk(streams, id));
            }
            (Signal::Data(id), parts) => streams.deliver(id, parts),
            (Signal::Close(id), _) => _ = streams.close(id),
            (Signal::Ping, _) => {}
        }
    }
}

/// Counts pauses rather than time, so that a node which stood still does not blame its peers.
async fn watch(
    streams: &Streams,
    has_read: &AtomicBool,
    has_written: &AtomicBool,
    patience: Duration,
) -> io::Result<Infallible> {
    let mut silent = 0;
    while silent < PINGS {
        sleep(patience / PINGS).await;
        if !has_written.swap(false, Relaxed) {
            streams.send(Signal::Ping, Vec::new())?;
        }
        silent = if has_read.swap(false, Relaxed) { 0 } else { silent + 1 };
    }
    Err(io::ErrorKind::TimedOut.into())
}

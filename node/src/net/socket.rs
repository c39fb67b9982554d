//! Streams that report what a connection costs: whether its client reads, and how large hyper's buffer has grown.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use holdfast_broker::{Account, Room};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{
    sniff::write_through,
    watch::{Unread, Watch},
};

/// What hyper's read buffer has after a first request.
const FIRST_BUFFER_BYTES: usize = 16 << 10;

pub(super) struct Socket {
    pub(super) tcp: Box<dyn holdfast_host::Socket>,
    watch: Arc<Watch>,
    /// From the first write that had to wait until all is written.
    blocked: Option<Unread>,
}

impl Socket {
    pub(super) fn new(tcp: Box<dyn holdfast_host::Socket>, watch: Arc<Watch>) -> Self {
        Self { tcp, watch, blocked: None }
    }

    fn note(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        match (&written, &self.blocked) {
            (Poll::Pending, None) => self.blocked = Some(Unread::new(&self.watch)),
            (Poll::Ready(Ok(bytes)), Some(blocked)) => blocked.count(*bytes),
            _ => {}
        }
        self.watch.set_socket_full(written.is_pending());
        written
    }
}

/// After an orderly close the kernel would go on keeping what a stalled client has not read.
impl Drop for Socket {
    fn drop(&mut self) {
        if self.blocked.is_some() && self.watch.dropped.is_cancelled() {
            _ = self.tcp.reset_on_close();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_read(cx, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write(cx, bytes);
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write_vectored(cx, slices);
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.blocked = None;
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}

/// An HTTP/1 connection's read buffer grows with long heads and fast bodies, and never shrinks. It is at most twice
/// what hyper offers to be filled.
pub(super) struct Growing<S> {
    stream: S,
    account: Account,
    largest: usize,
    rooms: Vec<Room>,
}

impl<S> Growing<S> {
    pub(super) fn new(stream: S, account: Account) -> Self {
        Self { stream, account, largest: FIRST_BUFFER_BYTES, rooms: Vec::new() }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Growing<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if into.remaining() > this.largest {
            let largest = into.remaining().next_power_of_two();
            this.rooms.push(this.account.grown(2 * (largest - this.largest)));
            this.largest = largest;
        }
        Pin::new(&mut this.stream).poll_read(cx, into)
    }
}

write_through!(Growing);

//! Passes what an HTTP/2 client sends through an [`AuthorityMender`].

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use holdfast_rocketmq::grpc::AuthorityMender;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::sniff::{HTTP2_PREFACE, write_through};

const READ_BYTES: usize = 16 << 10;

/// A connection, from its preface on.
pub(super) struct Mended<S> {
    stream: S,
    mender: AuthorityMender,
    held: BytesMut,
    /// How many of the next bytes, held or not, may pass. `usize::MAX`: all that will ever come.
    cleared: usize,
}

impl<S> Mended<S> {
    pub(super) fn new(stream: S) -> Self {
        Self {
            stream,
            mender: AuthorityMender::default(),
            held: BytesMut::new(),
            cleared: HTTP2_PREFACE.len(),
        }
    }

    fn clear_frame(&mut self) -> Option<()> {
        self.mender.clear_frame(&mut self.held).map(|cleared| self.cleared = cleared)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Mended<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.cleared == usize::MAX && this.held.is_empty() {
            this.held = BytesMut::new();
            return Pin::new(&mut this.stream).poll_read(cx, into);
        }
        while this.held.is_empty() || this.cleared == 0 && this.clear_frame().is_none() {
            this.held.reserve(READ_BYTES);
            // Safe to abandon: it reads nothing unless it is ready.
            if ready!(pin!(this.stream.read_buf(&mut this.held)).poll(cx))? == 0 {
                return Poll::Ready(Ok(()));
            }
        }
        let length = this.cleared.min(this.held.len()).min(into.remaining());
        into.put_slice(&this.held[..length]);
        this.held.advance(length);
        if this.cleared != usize::MAX {
            this.cleared -= length;
        }
        Poll::Ready(Ok(()))
    }
}

write_through!(Mended);

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_are_mended_however_they_arrive() {
        let request = |authority: &[u8]| {
            let (headers, data) =
                (b"\0\0\x09\x01\x04\0\0\0\x01\x41\x07", b"\0\0\x01\0\x01\0\0\0\x01x");
            [HTTP2_PREFACE, &[headers, authority, data].concat().repeat(2)].concat()
        };
        for (sent, want) in [(b"a:1;b:2", b"-------"), (b"node1:2", b"node1:2")] {
            for piece in [1, 7, 1000] {
                let (mut client, server) = tokio::io::duplex(piece);
                tokio::spawn(async move { client.write_all(&request(sent)).await });
                let mut read = Vec::new();
                Mended::new(server).read_to_end(&mut read).await.unwrap();
                assert_eq!(read, request(want), "{piece} at a time");
            }
        }
    }
}

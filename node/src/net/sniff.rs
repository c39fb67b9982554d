//! Tells protocols apart by their first bytes.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use holdfast_rocketmq::{Remoting, grpc::has_request};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

pub(super) const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// Far more than the few small frames that come before a first request.
const OPENING_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Tls,
    /// RocketMQ's classic protocol.
    Remoting,
    /// Also whatever is none of the others, since an HTTP error is the most readable answer to it.
    Http1,
    /// Plain requests, and both gRPC APIs.
    Http2,
}

/// `None` while the bytes so far could begin either of two protocols.
fn recognise(first: &[u8]) -> Option<Protocol> {
    match first {
        [0x16, ..] => Some(Protocol::Tls),
        [byte, ..] if Remoting::may_open_with(*byte) => Some(Protocol::Remoting),
        _ if first.starts_with(HTTP2_PREFACE) => Some(Protocol::Http2),
        _ if HTTP2_PREFACE.starts_with(first) => None,
        _ => Some(Protocol::Http1),
    }
}

/// Reads until the protocol is known. The stream returned gives those bytes again.
pub(super) async fn sniff<S: AsyncRead + Unpin>(
    mut stream: S,
) -> io::Result<(Protocol, Rewound<S>)> {
    let mut first = Vec::with_capacity(HTTP2_PREFACE.len());
    loop {
        if stream.read_buf(&mut first).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(protocol) = recognise(&first) {
            return Ok((protocol, Rewound { first: first.into(), stream }));
        }
    }
}

/// Reads an HTTP/2 connection as far as its first request. The stream returned gives those bytes again.
pub(super) async fn first_request<S: AsyncRead + Unpin>(mut stream: S) -> io::Result<Rewound<S>> {
    let mut first = Vec::new();
    while !has_request(first.get(HTTP2_PREFACE.len()..).unwrap_or_default()) {
        if first.len() > OPENING_BYTES || stream.read_buf(&mut first).await? == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    Ok(Rewound { first: first.into(), stream })
}

pub(super) struct Rewound<S> {
    first: Bytes,
    stream: S,
}

impl<S> Rewound<S> {
    pub(super) fn get_ref(&self) -> &S {
        &self.stream
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Rewound<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.first.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, into);
        }
        let length = self.first.len().min(into.remaining());
        into.put_slice(&self.first[..length]);
        self.first.advance(length);
        Poll::Ready(Ok(()))
    }
}

/// For a wrapper of `stream` that changes only what is read.
macro_rules! write_through {
    ($reader:ident) => {
        impl<S: tokio::io::AsyncWrite + Unpin> tokio::io::AsyncWrite for $reader<S> {
            fn poll_write(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.stream).poll_write(cx, bytes)
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[io::IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                self.stream.is_write_vectored()
            }

            fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.stream).poll_flush(cx)
            }

            fn poll_shutdown(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                Pin::new(&mut self.stream).poll_shutdown(cx)
            }
        }
    };
}

pub(super) use write_through;

write_through!(Rewound);

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn bytes_that_arrive_one_by_one_are_recognised_and_none_is_lost() {
        for (sent, want) in [
            (&b"\x16\x03\x01"[..], Protocol::Tls),
            (b"\x00\x00\x00\x40", Protocol::Remoting),
            (b"\x01\x00\x00\x00", Protocol::Remoting),
            (b"GET / HTTP/1.1\r\n", Protocol::Http1),
            (b"PUT / HTTP/1.1\r\n", Protocol::Http1),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0", Protocol::Http2),
            (b"\xff", Protocol::Http1),
        ] {
            let (mut client, server) = tokio::io::duplex(1);
            tokio::spawn(async move { client.write_all(sent).await });
            let (protocol, mut stream) = sniff(server).await.unwrap();
            let mut received = Vec::new();
            stream.read_to_end(&mut received).await.unwrap();
            assert_eq!((protocol, &received[..]), (want, sent));
        }
    }
}

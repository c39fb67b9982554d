//! The body of an HTTP or gRPC reply. Its bytes keep their room, and are watched, until the socket has taken them.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use holdfast_broker::{Full, OpenTab, Room, STEP_BYTES};
use hyper::body::{Body, Frame, SizeHint};

use super::watch::{Unread, Watch};
use crate::grpc::{self, Method};

/// What tonic's buffer for a stream's replies starts with.
const FIRST_BUFFER_BYTES: usize = 8 << 10;

pub(super) struct Reply {
    body: axum::body::Body,
    tab: OpenTab,
    watch: Arc<Watch>,
    method: Option<Method>,
    /// What is left of the part that `body` gave last. Parts go out in pieces, so that progress can be seen.
    rest: Option<(Bytes, Arc<Part>)>,
    /// An endless stream pays for its largest part, since tonic keeps a buffer of that size.
    largest: usize,
    /// Ends a gRPC call early.
    refusal: Option<Full>,
}

struct Part {
    unread: Unread,
    _room: Room,
}

struct Piece(Bytes, Arc<Part>);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.1.unread.count(self.0.len());
    }
}

impl Reply {
    pub(super) fn new(
        body: axum::body::Body,
        tab: OpenTab,
        watch: Arc<Watch>,
        method: Option<Method>,
    ) -> Self {
        tab.answered();
        if method.is_some_and(Method::is_endless) {
            tab.rest();
        }
        Self { body, tab, watch, method, rest: None, largest: FIRST_BUFFER_BYTES, refusal: None }
    }

    fn take(&mut self, bytes: Bytes) {
        match self.method {
            Some(method) if method.is_listing() => {
                self.refusal = self.tab.listing(bytes.len()).err();
                if self.refusal.is_some() {
                    return;
                }
            }
            Some(method) if method.is_endless() && bytes.len() > self.largest => {
                self.refusal = self.tab.admit(bytes.len() - self.largest).err();
                self.largest = bytes.len();
            }
            _ => {}
        }
        let part = Part { unread: Unread::new(&self.watch), _room: self.tab.cover(bytes.len()) };
        self.rest = Some((bytes, Arc::new(part)));
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        loop {
            if let Some((mut rest, part)) = self.rest.take() {
                let piece = rest.split_to(rest.len().min(STEP_BYTES));
                self.rest = (!rest.is_empty()).then(|| (rest, part.clone()));
                return Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(Piece(piece, part))))));
            }
            if let Some(full) = self.refusal.take() {
                self.body = axum::body::Body::empty();
                let trailers = grpc::trailers(&grpc::status(full.into()));
                return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
            }
            match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(bytes)) => self.take(bytes),
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.refusal.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(0, |(rest, _)| rest.len() as u64);
        self.body
            .size_hint()
            .exact()
            .map(|bytes| SizeHint::with_exact(bytes + rest))
            .unwrap_or_default()
    }
}

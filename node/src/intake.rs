//! Reads the bodies of HTTP requests and the messages of gRPC calls, each only once its caller has shown
//! credentials and there is memory for it. Until then flow control holds the client back.

use std::time::Duration;

use bytes::Bytes;
use holdfast_broker::{
    Arrival, Code, Need, OpenTab, Result, Session, Tab,
    limits::{self, UNCOUNTED_BYTES},
};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

/// The largest send, with room for base64 and the JSON around it.
const BODY_BYTES: usize = limits::REQUEST_BYTES / 2 * 3;
/// A body of unknown length is given room in these steps.
const GUESSES: [usize; 4] = [UNCOUNTED_BYTES, 16 << 10, 512 << 10, BODY_BYTES];
const PASS_OVER_TIMEOUT: Duration = Duration::from_secs(60);
/// Of a gRPC message: a flag, and its length.
const PREFIX_BYTES: usize = 5;

pub(crate) struct Intake {
    body: Incoming,
    /// What has been taken from `body` and not yet used.
    chunk: Bytes,
    /// How much the client can send before any of it is read.
    window: usize,
    /// Of the present gRPC message.
    unread: usize,
}

/// What stands before a gRPC message.
#[derive(Clone, Copy)]
pub(crate) struct Prefix(pub(crate) [u8; PREFIX_BYTES]);

impl Prefix {
    pub(crate) fn length(self) -> usize {
        let [_, length @ ..] = self.0;
        u32::from_be_bytes(length) as usize
    }
}

impl Intake {
    pub(crate) fn new(body: Incoming, window: usize) -> Self {
        Self { body, chunk: Bytes::new(), window, unread: 0 }
    }

    pub(crate) fn window(&self) -> usize {
        self.window
    }

    /// The whole body of an HTTP request.
    pub(crate) async fn whole(&mut self, session: &Session) -> Result<Bytes> {
        let announced = self.body.size_hint().exact();
        let announced = announced.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        let mut bytes = Vec::new();
        for most in announced.as_ref().map_or(&GUESSES[..], std::slice::from_ref) {
            check_size(*most, BODY_BYTES)?;
            self.make_room(session, *most, bytes.len()).await?;
            bytes.reserve_exact(announced.unwrap_or(0));
            // One byte more, to tell whether it ends here.
            if !self.fill(&mut bytes, most + 1, session.tab()).await? {
                session.tab().uploaded(bytes.len());
                return Ok(bytes.into());
            }
        }
        Err(too_large(bytes.len(), BODY_BYTES))
    }

    /// Waits for as long as it takes until a stream has more. False at its end.
    pub(crate) async fn has_more(&mut self) -> Result<bool> {
        while self.chunk.is_empty() {
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            let broken = |error| invalid(format_args!("the body broke off: {error}"));
            self.chunk = frame.map_err(broken)?.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    /// `None` at the end of the call.
    pub(crate) async fn prefix(&mut self, limit: usize, tab: &Tab) -> Result<Option<Prefix>> {
        let mut bytes = Vec::new();
        self.fill(&mut bytes, PREFIX_BYTES, tab).await?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let prefix = Prefix(bytes.try_into().map_err(|_| cut_short())?);
        check_size(prefix.length(), limit)?;
        self.unread = prefix.length();
        Ok(Some(prefix))
    }

    /// The message that [`prefix`](Self::prefix) has announced.
    pub(crate) async fn message(&mut self, session: &Session) -> Result<Bytes> {
        self.make_room(session, self.unread, 0).await?;
        session.tab().uploaded(self.unread);
        self.paid_message(session.tab()).await
    }

    /// The same, for a caller that has seen to its room.
    pub(crate) async fn paid_message(&mut self, tab: &Tab) -> Result<Bytes> {
        let mut bytes = Vec::with_capacity(self.unread);
        let filled = self.fill(&mut bytes, self.unread, tab).await;
        self.unread -= bytes.len();
        if filled? { Ok(bytes.into()) } else { Err(cut_short()) }
    }

    /// Reads, and does not keep, the rest of a message that was refused.
    pub(crate) async fn pass_over_message(&mut self, tab: &Tab) -> Result<()> {
        self.pass_over(self.unread, tab).await
    }

    /// The same for a whole body, while the refusal goes out: many clients read no reply until they have sent
    /// everything, and would see only a broken pipe.
    pub(crate) fn pass_over_body(mut self, tab: OpenTab) {
        if tab.admit(0).is_ok() {
            tokio::spawn(async move { self.pass_over(usize::MAX, &tab).await });
        }
    }

    async fn pass_over(&mut self, mut bytes: usize, tab: &Tab) -> Result<()> {
        tab.answered();
        tab.rest();
        let passed = async {
            while bytes > 0 && self.has_more().await? {
                bytes -= self.chunk.split_to(bytes.min(self.chunk.len())).len();
            }
            Ok(())
        };
        timeout(PASS_OVER_TIMEOUT, passed).await.map_err(|_| cut_short())?
    }

    async fn make_room(&self, session: &Session, bytes: usize, in_hand: usize) -> Result<()> {
        if bytes > UNCOUNTED_BYTES {
            session.authorize(Need::ANY).await?;
            session.tab().upload(bytes, bytes.min(in_hand + self.window)).await?;
        }
        Ok(())
    }

    /// Appends until `bytes` has `length`. False if the body ends first.
    async fn fill(&mut self, bytes: &mut Vec<u8>, length: usize, tab: &Tab) -> Result<bool> {
        let mut arrival = Arrival::begin(tab);
        while bytes.len() < length {
            if !arrival.next(self.has_more()).await?? {
                return Ok(false);
            }
            let part = self.chunk.split_to(self.chunk.len().min(length - bytes.len()));
            arrival.count(part.len());
            bytes.extend_from_slice(&part);
        }
        Ok(true)
    }
}

/// Waits for room to decode a body of `bytes` that will grow by `growth`. A small one needs none.
pub(crate) async fn unpack(tab: &Tab, bytes: usize, growth: usize) -> Result<()> {
    if bytes.max(growth) > UNCOUNTED_BYTES {
        tab.unpack(growth).await?;
    }
    Ok(())
}

fn check_size(given: usize, limit: usize) -> Result<()> {
    if given > limit { Err(too_large(given, limit)) } else { Ok(()) }
}

fn too_large(given: usize, limit: usize) -> holdfast_broker::Error {
    Code::TooLarge
        .because(format_args!("the request has {given} bytes or more; the limit is {limit}"))
}

fn cut_short() -> holdfast_broker::Error {
    invalid("the call ends within a message")
}

fn invalid(cause: impl std::fmt::Display) -> holdfast_broker::Error {
    Code::InvalidArgument.because(cause)
}

//! Reads a call's messages before tonic does, which would gather any amount before anything is checked.

use std::{convert::Infallible, sync::Arc};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use holdfast_broker::{Error, Need, Result, Session, limits};
use holdfast_proto::{
    Counts,
    v1::{MAX_ENCODED_BYTES, MAX_OBJECTS, MAX_VALUES},
};
use http::{HeaderMap, Request, header::CONTENT_TYPE};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use prost::Message as _;

use super::status;
use crate::intake::{self, Intake};

/// How many times its bytes a request other than a send is taken to have once it is decoded.
const GROWTH: usize = 16;
const MIRROR: &str = "/holdfast.v1.Mirror";
/// The buffers of a stream that stays open.
const STREAM_BYTES: usize = 16 << 10;

/// What a call's path says about its cost.
#[derive(Clone, Copy)]
pub(crate) struct Method {
    kind: Kind,
    /// Of one message.
    limit: usize,
    pub(crate) is_rocketmq: bool,
    is_mirror: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Send,
    SendStream,
    /// Streams in both directions.
    Conversation,
    /// One request, and replies for as long as the caller likes.
    Subscription,
    /// Changes nothing, and may have a long reply.
    Listing,
    Other,
}

/// The requests of a `SendStream`, in the call's extensions. tonic would keep a buffer as large as the largest of
/// them for as long as the stream lasts.
#[derive(Clone)]
pub(super) struct SendRequests(pub(super) Arc<Mutex<Option<Intake>>>);

impl Method {
    pub(crate) fn of(path: &str) -> Self {
        let (service, name) = path.rsplit_once('/').unwrap_or_default();
        let kind = match name {
            "Send" | "SendMessage" => Kind::Send,
            "SendStream" => Kind::SendStream,
            "Telemetry" | "ServerReflectionInfo" => Kind::Conversation,
            "CheckTransactions" | "Watch" => Kind::Subscription,
            _ if ["Get", "List", "Query"].iter().any(|verb| name.starts_with(verb)) => {
                Kind::Listing
            }
            _ => Kind::Other,
        };
        let limit = match (kind, service) {
            (Kind::Send | Kind::SendStream, _) => MAX_ENCODED_BYTES,
            // Room for the most receipts that one request may settle.
            (_, "/holdfast.v1.Groups") => 2 << 20,
            (_, MIRROR) if name == "Copy" => MAX_ENCODED_BYTES,
            // Room for a group's leases, or for a line on each topic.
            (_, MIRROR) => 4 << 20,
            // Room for a user with the most grants.
            (_, "/holdfast.v1.Admin") => 256 << 10,
            _ => 1 << 20,
        };
        Self {
            kind,
            limit,
            is_rocketmq: holdfast_rocketmq::grpc::serves(path),
            is_mirror: service == MIRROR,
        }
    }

    pub(crate) fn is_endless(self) -> bool {
        matches!(self.kind, Kind::SendStream | Kind::Conversation | Kind::Subscription)
    }

    pub(crate) fn is_listing(self) -> bool {
        self.kind == Kind::Listing
    }

    /// The body that tonic is to read.
    pub(crate) async fn read(
        self,
        request: &mut Request<()>,
        mut intake: Intake,
        session: &Session,
    ) -> Result<Body> {
        let tab = session.tab();
        tab.admit(if self.is_endless() { STREAM_BYTES } else { 0 })?;
        if self.kind == Kind::SendStream {
            request.extensions_mut().insert(SendRequests(Arc::new(Mutex::new(Some(intake)))));
            return Ok(Body::empty());
        }
        if self.kind == Kind::Conversation {
            return Ok(self.conversation(intake, session.clone()));
        }
        let Some(prefix) = intake.prefix(self.limit, tab).await? else { return Ok(Body::empty()) };
        let message = intake.message(session).await?;
        // To the call's end, or its stream would be reset. A second message is too large for this limit.
        intake.prefix(0, tab).await?;
        let growth = match (self.kind, self.is_rocketmq) {
            _ if self.is_mirror => {
                let counts = Counts::of_nested(&message);
                limits::check_size(
                    "the number of the request's parts",
                    counts.messages,
                    MAX_OBJECTS,
                )?;
                limits::check_size("the number of their fields", counts.values, MAX_VALUES)?;
                decoded_bytes(counts)
            }
            (Kind::Send, false) => decoded_bytes(Counts::of_send(&message)),
            (Kind::Send, true) => decoded_bytes(Counts::of_rocketmq_send(&message)),
            _ if message.len() < limits::UNCOUNTED_BYTES / 4 => 0,
            _ => GROWTH * message.len(),
        };
        intake::unpack(tab, message.len(), growth).await?;
        // Apart, so that tonic's buffer gets the message's size and no more.
        let parts = [Bytes::copy_from_slice(&prefix.0), message];
        Ok(Body::from_stream(stream::iter(parts.map(Ok::<_, Infallible>))))
    }

    /// Each message is paid for as long as the stream lasts, since tonic keeps its buffer. It never waits for room:
    /// this is polled only while the client reads its replies, and would hold up those behind it.
    fn conversation(self, intake: Intake, session: Session) -> Body {
        let next = move |(mut intake, session, mut paid): (Intake, Session, usize)| async move {
            let tab = session.tab();
            if !intake.has_more().await? {
                return Ok(None);
            }
            let Some(prefix) = intake.prefix(self.limit, tab).await? else { return Ok(None) };
            if prefix.length() > paid {
                session.authorize(Need::ANY).await?;
                tab.admit(2 * (prefix.length() - paid))?;
                paid = prefix.length();
            }
            let message = [&prefix.0[..], &intake.paid_message(tab).await?].concat();
            Ok(Some((Bytes::from(message), (intake, session, paid))))
        };
        let messages = stream::try_unfold((intake, session, limits::UNCOUNTED_BYTES), next);
        Body::from_stream(messages.map_err(status))
    }

    /// The reply to a call that never reached its service.
    pub(crate) fn refusal(self, headers: &HeaderMap, error: Error) -> Response {
        if !self.is_rocketmq {
            return status(error).into_http();
        }
        let reply = holdfast_rocketmq::grpc::refusal(headers, error).encode_to_vec();
        let length = u32::try_from(reply.len()).expect("a status is short").to_be_bytes();
        let frames = [
            Frame::data(Bytes::from([&[0][..], &length, &reply].concat())),
            Frame::trailers(trailers(&tonic::Status::ok(""))),
        ];
        let body = Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))));
        let response = Response::builder().header(CONTENT_TYPE, "application/grpc").body(body);
        response.expect("the header is valid")
    }
}

pub(super) fn decoded_bytes(Counts { messages, values }: Counts) -> usize {
    limits::decoded_bytes(messages, values)
}

pub(crate) fn trailers(status: &tonic::Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).expect("a status of our own is valid");
    trailers
}

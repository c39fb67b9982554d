//! Reads the parts of a request. Unlike axum's own extractors, these fail with the API's error reply.

use std::{error::Error, sync::Arc, time::Duration};

use axum::extract::{FromRequest, FromRequestParts, Request};
use bytes::Bytes;
use holdfast_broker::{Code, limits};
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Failure, Shared, failure::invalid};
use crate::{json, parse::with_nearest_key, serve::native::Native};

/// The largest send, with room for base64 and the JSON around it.
const BODY_BYTES: usize = limits::REQUEST_BYTES / 2 * 3;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

impl FromRequestParts<Shared> for Native {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Result<Self, Failure> {
        Ok(Self::for_request(&shared.broker, &parts.headers, &parts.extensions))
    }
}

pub(super) struct Path<T>(pub(super) T);

impl<T: DeserializeOwned + Send> FromRequestParts<Shared> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Result<Self, Failure> {
        let path = axum::extract::Path::from_request_parts(parts, shared).await;
        path.map(|path| Self(path.0)).map_err(|error| invalid(error.body_text()))
    }
}

pub(super) struct Query<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequestParts<Shared> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Failure> {
        axum::extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(|error| {
            let cause = error.source().map_or_else(|| error.body_text(), ToString::to_string);
            let unknown_key =
                cause.find("unknown field").map(|start| with_nearest_key(&cause[start..]));
            invalid(format_args!("in the query: {}", unknown_key.unwrap_or(cause)))
        })
    }
}

/// The bytes of request bodies that may be in memory at once.
#[derive(Clone)]
pub(super) struct Budget(Arc<Semaphore>);

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes.clamp(BODY_BYTES, 1 << 30))))
    }

    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Failure> {
        let share = u32::try_from(bytes)
            .ok()
            .and_then(|bytes| self.0.clone().try_acquire_many_owned(bytes).ok());
        share.ok_or_else(|| {
            Code::Overloaded.because("too many request bodies are under way; try again").into()
        })
    }
}

/// A whole body, counted against the [`Budget`] for as long as its share lives.
pub(super) struct RawBody {
    pub(super) bytes: Bytes,
    pub(super) share: OwnedSemaphorePermit,
}

impl FromRequest<Shared> for RawBody {
    type Rejection = Failure;

    async fn from_request(request: Request, shared: &Shared) -> Result<Self, Failure> {
        let read =
            tokio::time::timeout(BODY_TIMEOUT, Self::read(request.into_body(), &shared.bodies))
                .await;
        read.map_err(|_| invalid(format_args!("the body did not arrive within {BODY_TIMEOUT:?}")))?
    }
}

impl RawBody {
    async fn read(mut body: axum::body::Body, budget: &Budget) -> Result<Self, Failure> {
        let (mut bytes, mut share) = (Vec::new(), budget.take(0)?);
        loop {
            let least = body.size_hint().lower().saturating_add(bytes.len() as u64);
            if least > BODY_BYTES as u64 {
                let cause = format_args!(
                    "the request has {least} bytes or more; the limit is {BODY_BYTES}"
                );
                return Err(Code::TooLarge.because(cause).into());
            }
            let Some(frame) = body.frame().await else {
                return Ok(Self { bytes: bytes.into(), share });
            };
            let frame =
                frame.map_err(|error| invalid(format_args!("the body broke off: {error}")))?;
            let Some(chunk) = frame.data_ref() else { continue };
            // Counted as it arrives, so that a promised length alone takes nothing from others.
            share.merge(budget.take(chunk.len().min(BODY_BYTES - bytes.len()))?);
            bytes.extend_from_slice(chunk);
        }
    }
}

/// Reads JSON, whatever the content type. An empty body stands for `{}`.
pub(super) fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    json::parse(if body.trim_ascii().is_empty() { b"{}" } else { body }).map_err(invalid)
}

/// Runs `work` on `bytes` of input, off the async workers if that would hold them up.
pub(super) fn sized<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 256 << 10 { tokio::task::block_in_place(work) } else { work() }
}

pub(super) struct Body<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Shared> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, shared: &Shared) -> Result<Self, Failure> {
        let body = RawBody::from_request(request, shared).await?;
        sized(body.bytes.len(), || from_json(&body.bytes)).map(Self)
    }
}

//! Reads the parts of a request. Unlike axum's own extractors, these fail with the API's error reply.

use std::{error::Error, marker::PhantomData};

use axum::extract::{FromRequest, FromRequestParts, Request};
use bytes::Bytes;
use holdfast_broker::{Code, Session, Tab, limits};
use holdfast_proto::v1::{MAX_OBJECTS, MAX_VALUES};
use http::request::Parts;
use serde::de::DeserializeOwned;

use super::{Failure, Shared, failure::invalid};
use crate::{intake, json, native::Native, parse::with_nearest_key};

impl FromRequestParts<Shared> for Native {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Result<Self, Failure> {
        Ok(Self::for_request(&shared.broker, &parts.extensions))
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

/// A body that the listener has read whole. Decoding it, as bytes or as the JSON of a `T`, waits for room.
pub(super) struct RawBody<T> {
    bytes: Bytes,
    tab: Tab,
    json: PhantomData<fn() -> T>,
}

impl<T> FromRequest<Shared> for RawBody<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &Shared) -> Result<Self, Failure> {
        let session = request.extensions().get::<Session>();
        let tab = session.expect("the listener marks each request").tab().clone();
        let bytes = axum::body::to_bytes(request.into_body(), usize::MAX).await;
        Ok(Self { bytes: bytes.map_err(invalid)?, tab, json: PhantomData })
    }
}

impl<T: DeserializeOwned> RawBody<T> {
    pub(super) async fn bytes(self) -> Result<Bytes, Failure> {
        intake::unpack(&self.tab, self.bytes.len(), 0).await?;
        Ok(self.bytes)
    }

    /// Reads JSON, whatever the content type, and hands it to `convert`. An empty body stands for `{}`.
    pub(super) async fn json<U>(
        self,
        convert: impl FnOnce(T) -> Result<U, Failure>,
    ) -> Result<U, Failure> {
        let Self { bytes, tab, .. } = self;
        let (objects, values) = sized(bytes.len(), || count_json(&bytes));
        if objects > MAX_OBJECTS || values > MAX_VALUES {
            let cause = format_args!(
                "the request has {objects} objects and {values} values; the limits are {MAX_OBJECTS} and {MAX_VALUES}"
            );
            return Err(Code::TooLarge.because(cause).into());
        }
        intake::unpack(&tab, bytes.len(), limits::decoded_bytes(objects, values)).await?;
        sized(bytes.len(), || {
            let parsed = json::parse(if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes });
            drop(bytes);
            convert(parsed.map_err(invalid)?)
        })
    }
}

/// About how many objects and values there are. Parsed, a small one takes many times its bytes.
fn count_json(text: &[u8]) -> (usize, usize) {
    let (mut objects, mut values, mut in_string) = (0, 1, false);
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{', false) => objects += 1,
            (b',', false) => values += 1,
            _ => {}
        }
    }
    (objects, values)
}

/// Runs `work` on `bytes` of input, off the async workers if that would hold them up.
#[expect(clippy::disallowed_methods, reason = "no simulated request is so large")]
fn sized<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 256 << 10 { tokio::task::block_in_place(work) } else { work() }
}

pub(super) struct Body<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Shared> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, shared: &Shared) -> Result<Self, Failure> {
        RawBody::from_request(request, shared).await?.json(|body| Ok(Self(body))).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_stands_in_a_string_is_not_counted() {
        assert_eq!(count_json(br#"{"a":[{},"{,\",{\\",{}]}"#), (3, 3));
    }
}

//! The error reply of the HTTP API.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use holdfast_broker::{Code, Error};
use holdfast_proto::v1::ERROR_CODE_KEY;
use http::{HeaderValue, StatusCode, header::RETRY_AFTER};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{errors::statuses, json};

pub(crate) struct Failure {
    pub(super) status: StatusCode,
    pub(super) error: Error,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Refusal {
    error: json::Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { status: statuses(error.code).0, error }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self { status, error: Error { code, message } } = self;
        let body = Json(Refusal { error: json::Error { code: code.as_str().into(), message } });
        let mut response = (status, [(ERROR_CODE_KEY, code.as_str())], body).into_response();
        if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> Failure {
    // The cause may quote the request, which can be far longer than anyone would read.
    let cause = cause.to_string();
    Code::InvalidArgument.because(&cause[..cause.floor_char_boundary(1024)]).into()
}

//! The HTTP API: JSON in and out around the [native operations](crate::native). `routes.rs` lists it.

mod admin;
mod extract;
mod failure;
mod groups;
mod inspection;
mod leases;
mod messages;
mod openapi;
mod probes;
mod routes;
mod users;
mod values;

use std::sync::Arc;

use axum::{Json, Router};
use holdfast_broker::{Broker, Code, Message};
use http::{Method, Request, StatusCode, Uri};
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

pub(crate) use self::failure::Failure;
use crate::json;

type Reply<T = json::Empty> = Result<Json<T>, Failure>;

#[derive(Clone)]
struct Shared(Arc<State>);

struct State {
    broker: Broker,
    registry: Registry,
    stopping: CancellationToken,
}

impl std::ops::Deref for Shared {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

pub(crate) fn router(broker: Broker, registry: Registry, stopping: CancellationToken) -> Router {
    let state = State { broker, registry, stopping };
    let operations = routes::sections().into_iter().flat_map(|(_, operations)| operations);
    let router =
        operations.fold(crate::console::router(), |router, it| router.route(it.path, it.router));
    router
        .fallback(no_such_path)
        .method_not_allowed_fallback(no_such_method)
        .with_state(Shared(Arc::new(state)))
}

async fn no_such_path() -> Failure {
    Code::NotFound.because("there is no such path; /v1/openapi.json lists them").into()
}

async fn no_such_method(method: Method) -> Failure {
    Failure {
        status: StatusCode::METHOD_NOT_ALLOWED,
        ..failure::invalid(format_args!("this path takes no {method}"))
    }
}

/// Lets `%DLQ%billing` stand in a path as it is written. Neither prefix is a valid escape, so nothing else
/// could be meant.
pub(crate) fn with_literal_system_topics<B>(mut request: Request<B>) -> Request<B> {
    let is_literal = |segment: &str| segment.starts_with("%DLQ%") || segment.starts_with("%RETRY%");
    let uri = request.uri();
    if uri.path().split('/').any(is_literal) {
        let escape = |segment: &str| {
            if is_literal(segment) { segment.replace('%', "%25") } else { segment.into() }
        };
        let path = uri.path().split('/').map(escape).collect::<Vec<_>>().join("/");
        if let Ok(escaped) = format!("{path}?{}", uri.query().unwrap_or_default()).parse::<Uri>() {
            *request.uri_mut() = escaped;
        }
    }
    request
}

/// What a message takes in a reply. JSON writes a control character as six bytes.
pub(crate) fn encoded_size(message: &Message) -> usize {
    let escaped = |text: &[u8]| -> usize {
        let control = text.iter().filter(|byte| **byte < b' ').count();
        5 * control + text.iter().filter(|byte| matches!(byte, b'"' | b'\\')).count()
    };
    let body = &message.body;
    let in_body = if str::from_utf8(body).is_ok() { escaped(body) } else { body.len() / 3 };
    let properties = message.properties.iter().flat_map(|(name, value)| [name, value]);
    let texts = [&message.id, &message.tag, &message.order_key].into_iter();
    let texts = texts.chain(&message.keys).chain(properties);
    message.size() + in_body + texts.map(|text| escaped(text.as_bytes())).sum::<usize>()
}

fn reply<T>(body: impl Into<T>) -> Reply<T> {
    Ok(Json(body.into()))
}

/// The reply of an operation that has nothing to tell.
fn done<T>(_: T) -> Reply {
    Ok(Json(json::Empty {}))
}

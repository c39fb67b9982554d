//! The HTTP API: JSON in and out around the [native operations](crate::native). `openapi.json` describes it.

mod admin;
mod extract;
mod failure;
mod groups;
mod leases;
mod messages;
mod probes;
mod users;
mod values;

use std::sync::Arc;

use axum::{
    Json, Router,
    response::{IntoResponse, Response},
    routing::{MethodRouter, delete, get, post, put},
};
use holdfast_broker::{Broker, Code, Message};
use http::{Method, Request, StatusCode, Uri, header::CONTENT_TYPE};
use prometheus_client::registry::Registry;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

pub(crate) use self::failure::Failure;

const OPENAPI: &str = include_str!("openapi.json");

type Reply = Result<Response, Failure>;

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

fn routes() -> Vec<(&'static str, MethodRouter<Shared>)> {
    vec![
        ("/healthz", get(probes::alive)),
        ("/readyz", get(probes::ready)),
        ("/metrics", get(probes::metrics)),
        ("/v1/openapi.json", get(([(CONTENT_TYPE, "application/json")], OPENAPI))),
        ("/v1/cluster", get(admin::cluster)),
        ("/v1/cluster/nodes/{node}", put(admin::add_node).delete(admin::remove_node)),
        ("/v1/cluster/transfer-leader", post(admin::transfer_leader)),
        ("/v1/users", get(users::users).post(users::create_user)),
        ("/v1/users/{access_key}", delete(users::delete_user)),
        ("/v1/users/{access_key}/grant", post(users::grant)),
        ("/v1/users/{access_key}/revoke", post(users::revoke)),
        ("/v1/users/{access_key}/rotate", post(users::rotate)),
        ("/v1/users/{access_key}/quota", put(users::quota)),
        ("/v1/audit", get(users::audit)),
        ("/v1/topics", get(admin::topics)),
        (
            "/v1/topics/{topic}",
            get(admin::topic)
                .put(admin::put_topic)
                .patch(admin::put_topic)
                .delete(admin::delete_topic),
        ),
        ("/v1/topics/{topic}/preview", post(admin::preview_topic_change)),
        ("/v1/topics/{topic}/preview-deletion", get(admin::preview_topic_deletion)),
        ("/v1/topics/{topic}/messages", get(messages::find).post(messages::send)),
        ("/v1/topics/{topic}/queues/{queue}/messages", get(messages::pull)),
        ("/v1/topics/{topic}/queues/{queue}/offset", get(messages::find_offset)),
        ("/v1/topics/{topic}/recall", post(messages::recall)),
        ("/v1/topics/{topic}/transaction-checks", post(messages::transaction_checks)),
        ("/v1/transactions/{transaction_id}/commit", post(messages::end_transaction::<true>)),
        ("/v1/transactions/{transaction_id}/rollback", post(messages::end_transaction::<false>)),
        ("/v1/groups", get(groups::list)),
        ("/v1/groups/{group}", get(groups::info).put(groups::put).delete(groups::delete)),
        ("/v1/groups/{group}/offsets/{topic}/{queue}", get(groups::offset).put(groups::commit)),
        ("/v1/groups/{group}/seek", post(groups::seek)),
        ("/v1/groups/{group}/heartbeat", post(groups::heartbeat)),
        ("/v1/groups/{group}/leave", post(groups::leave)),
        ("/v1/groups/{group}/lock", post(groups::lock)),
        ("/v1/groups/{group}/unlock", post(groups::unlock)),
        ("/v1/groups/{group}/receive", post(leases::receive)),
        ("/v1/groups/{group}/ack", post(leases::ack)),
        ("/v1/groups/{group}/nack", post(leases::nack)),
        ("/v1/groups/{group}/extend", post(leases::extend)),
        ("/v1/groups/{group}/release", post(leases::release)),
        ("/v1/groups/{group}/retry", post(leases::retry)),
        ("/v1/groups/{group}/dead-letters", get(leases::dead_letters)),
        ("/v1/groups/{group}/dead-letters/replay", post(leases::replay)),
        ("/v1/groups/{group}/dead-letters/drop", post(leases::drop_letters)),
    ]
}

pub(crate) fn router(broker: Broker, registry: Registry, stopping: CancellationToken) -> Router {
    let state = State { broker, registry, stopping };
    let router = routes()
        .into_iter()
        .fold(crate::console::router(), |router, (path, methods)| router.route(path, methods));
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

fn reply(body: impl Serialize) -> Reply {
    Ok(Json(body).into_response())
}

/// `{"name": [...]}`, with each item converted to `T`.
fn list<T: Serialize>(name: &'static str, items: Vec<impl Into<T>>) -> Reply {
    let items: Vec<T> = items.into_iter().map(Into::into).collect();
    reply(std::collections::BTreeMap::from([(name, items)]))
}

/// The reply of an operation that has nothing to tell.
fn done<T>(_: T) -> Reply {
    reply(serde_json::json!({}))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The cluster tests hold the methods and the shapes against a running node.
    #[test]
    fn the_description_has_every_path() {
        let description: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let described: BTreeSet<_> =
            description["paths"].as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(described, routes().into_iter().map(|(path, _)| path).collect());
    }
}

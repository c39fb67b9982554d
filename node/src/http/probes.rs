//! What supervisors and monitors ask for. None of it needs credentials or a leader.

use axum::{extract::State, response::IntoResponse};
use holdfast_broker::Code;
use http::header::CONTENT_TYPE;
use serde_json::json;

use super::{Reply, Shared, reply};
use crate::{metrics, native::Native};

pub(super) async fn alive() -> Reply {
    reply(json!({"status": "alive"}))
}

pub(super) async fn ready(State(shared): State<Shared>) -> Reply {
    if shared.stopping.is_cancelled() || shared.broker.is_draining() {
        return Err(Code::Unavailable.because("this node is stopping").into());
    }
    let replica = shared.broker.replica();
    if replica.leader().is_none() || !*replica.serving().borrow() {
        return Err(Code::Unavailable
            .because("this node has no leader, or has not caught up")
            .into());
    }
    reply(json!({"status": "ready"}))
}

pub(super) async fn metrics(State(shared): State<Shared>, api: Native) -> Reply {
    api.session().check_admitted()?;
    // Some collectors read the store.
    let encoded = tokio::task::spawn_blocking(move || {
        metrics::encode(&shared.registry, &shared.broker, api.backlogs()).ok()
    });
    let text = encoded
        .await
        .ok()
        .flatten()
        .ok_or_else(|| Code::Unavailable.because("cannot gather the metrics"))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response())
}

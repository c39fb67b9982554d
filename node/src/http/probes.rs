//! What supervisors and monitors ask for. None of it needs credentials or a leader.

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use holdfast_broker::Code;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Failure, Reply, Shared,
    openapi::{Draft, Part},
    reply,
};
use crate::{metrics, native::Native};

#[derive(Serialize, JsonSchema)]
pub(super) struct Status {
    status: &'static str,
}

pub(super) async fn alive() -> Reply<Status> {
    reply(Status { status: "alive" })
}

pub(super) async fn ready(State(shared): State<Shared>) -> Reply<Status> {
    if shared.stopping.is_cancelled() || shared.broker.is_draining() {
        return Err(Code::Unavailable.because("this node is stopping").into());
    }
    let replica = shared.broker.replica();
    if replica.leader().is_none() || !*replica.serving().borrow() {
        return Err(Code::Unavailable
            .because("this node has no leader, or has not caught up")
            .into());
    }
    if !*shared.broker.started().borrow() {
        return Err(Code::Unavailable.because("this node's shards have not caught up").into());
    }
    reply(Status { status: "ready" })
}

pub(super) struct Scrape(String);

impl IntoResponse for Scrape {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], self.0)
            .into_response()
    }
}

impl Part for Scrape {
    fn describe(draft: &mut Draft<'_>) {
        draft.reply::<String>("200", "application/openmetrics-text");
    }
}

pub(super) async fn metrics(State(shared): State<Shared>, api: Native) -> Result<Scrape, Failure> {
    api.session().check_admitted().await?;
    let (backlogs, usage) = (api.session().backlogs().await?, api.session().local_usage().await);
    let mirrors = api.session().local_mirrors().await;
    // Some collectors read the store.
    let host = shared.broker.config().raft.host.clone();
    let encoded = host.blocking(move || {
        metrics::encode(&shared.registry, &shared.broker, backlogs, &usage, &mirrors).ok()
    });
    let text =
        encoded.await.ok_or_else(|| Code::Unavailable.because("cannot gather the metrics"))?;
    Ok(Scrape(text))
}

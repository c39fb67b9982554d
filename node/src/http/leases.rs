//! Leased delivery, retries and dead letters.

use holdfast_proto::v1::{
    self as proto,
    settle_request::{self, Action},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    Reply, done,
    extract::{Body, Path, Query},
    list, reply,
    values::{Place, filter, max_messages},
};
use crate::{json, native::Native};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Receive {
    topic: String,
    max: Option<u32>,
    wait_ms: Option<u64>,
    lease_ms: Option<u64>,
    tag: Option<String>,
    sql: Option<String>,
    from: Option<Place>,
    retries_only: Option<bool>,
    request_id: Option<String>,
}

pub(super) async fn receive(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Receive>,
) -> Reply {
    let request = proto::ReceiveRequest {
        group,
        topic: body.topic,
        max_messages: max_messages(body.max)?,
        wait_ms: body.wait_ms,
        lease_ms: body.lease_ms,
        filter: filter(body.tag, body.sql)?,
        start: body.from.map(Place::position).transpose()?,
        retries_only: body.retries_only.unwrap_or_default(),
        request_id: body.request_id.unwrap_or_default(),
    };
    list::<json::Delivery>("messages", api.receive(request).await?.deliveries)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ack {
    receipts: Vec<String>,
}

pub(super) async fn ack(
    api: Native,
    Path(group): Path<String>,
    Body(Ack { receipts }): Body<Ack>,
) -> Reply {
    settle(api, group, receipts, Action::Ack(settle_request::Ack {})).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nack {
    receipts: Vec<String>,
    delay_ms: Option<u64>,
}

pub(super) async fn nack(api: Native, Path(group): Path<String>, Body(body): Body<Nack>) -> Reply {
    settle(
        api,
        group,
        body.receipts,
        Action::Nack(settle_request::Nack { delay_ms: body.delay_ms }),
    )
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Extend {
    receipts: Vec<String>,
    lease_ms: u64,
}

pub(super) async fn extend(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Extend>,
) -> Reply {
    settle(
        api,
        group,
        body.receipts,
        Action::Extend(settle_request::Extend { lease_ms: body.lease_ms }),
    )
    .await
}

pub(super) async fn release(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Nack>,
) -> Reply {
    let release = settle_request::Release { delay_ms: body.delay_ms.unwrap_or(0) };
    settle(api, group, body.receipts, Action::Release(release)).await
}

async fn settle(api: Native, group: String, receipts: Vec<String>, action: Action) -> Reply {
    let settled =
        api.settle(proto::SettleRequest { group, receipts, action: Some(action) }).await?;
    let results = settled.results.into_iter().map(|result| match result.error {
        None => json!({"ok": true}),
        Some(proto::Error { code, message }) => {
            json!({"ok": false, "error": {"code": code, "message": message}})
        }
    });
    reply(json!({"results": results.collect::<Vec<_>>()}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Retry {
    topic: String,
    queue: u32,
    offset: u64,
    attempts: u32,
}

pub(super) async fn retry(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Retry>,
) -> Reply {
    let Retry { topic, queue, offset, attempts } = body;
    done(api.retry(proto::RetryRequest { group, topic, queue, offset, attempts }).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    #[serde(default)]
    offset: u64,
    max: Option<u32>,
}

pub(super) async fn dead_letters(
    api: Native,
    Path(group): Path<String>,
    Query(Page { offset, max }): Query<Page>,
) -> Reply {
    let request = proto::ListDeadLettersRequest { group, offset, max_messages: max_messages(max)? };
    list::<json::DeadLetter>("messages", api.list_dead_letters(request).await?.dead_letters)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Replay {
    max: Option<u32>,
}

pub(super) async fn replay(
    api: Native,
    Path(group): Path<String>,
    Body(Replay { max }): Body<Replay>,
) -> Reply {
    let request = proto::ReplayDeadLettersRequest { group, max_messages: max_messages(max)? };
    reply(json::Replayed::from(api.replay_dead_letters(request).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Dropping {
    before_offset: u64,
}

pub(super) async fn drop_letters(
    api: Native,
    Path(group): Path<String>,
    Body(Dropping { before_offset }): Body<Dropping>,
) -> Reply {
    let request = proto::DropDeadLettersRequest { group, before_offset };
    reply(json::Dropped::from(api.drop_dead_letters(request).await?))
}

//! Leased delivery, retries and dead letters.

use holdfast_proto::v1::{
    self as proto,
    settle_request::{self, Action},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Failure, Reply, done,
    extract::{Body, Path, Query},
    failure::invalid,
    reply,
    values::{Place, filter, max_messages},
};
use crate::{json, native::Native};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Receive {
    topic: String,
    /// 32 unless given.
    max: Option<u32>,
    /// 15,000 unless given; 0 answers at once. Cut to 60,000.
    wait_ms: Option<u64>,
    /// 30,000 unless given.
    lease_ms: Option<u64>,
    /// Tags joined by `||`, or `*`.
    tag: Option<String>,
    /// SQL92 over properties. Not together with `tag`.
    sql: Option<String>,
    /// Where a group that is new to the topic starts: `earliest` unless given.
    from: Option<Place>,
    retries_only: Option<bool>,
    /// In a FIFO group, lease several messages of an order key together, in order.
    batch_keys: Option<bool>,
    /// Repeated after a failure, returns the leases that the lost reply carried.
    request_id: Option<String>,
    /// What traces call the caller.
    member: Option<String>,
}

pub(super) async fn receive(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Receive>,
) -> Reply<json::Deliveries> {
    let request = proto::ReceiveRequest {
        group,
        topic: body.topic,
        max_messages: max_messages(body.max)?,
        wait_ms: body.wait_ms,
        lease_ms: body.lease_ms,
        filter: filter(body.tag, body.sql)?,
        start: body.from.map(Place::position).transpose()?,
        retries_only: body.retries_only.unwrap_or_default(),
        batch_keys: body.batch_keys.unwrap_or_default(),
        request_id: body.request_id.unwrap_or_default(),
        member: body.member.unwrap_or_default(),
    };
    reply(api.receive(request).await?.deliveries)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Ack {
    receipts: Vec<String>,
}

pub(super) async fn ack(
    api: Native,
    Path(group): Path<String>,
    Body(Ack { receipts }): Body<Ack>,
) -> Reply<json::Settlements> {
    settle(api, group, receipts, Action::Ack(settle_request::Ack {})).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nack {
    receipts: Vec<String>,
    /// How long they stay hidden. Absent: the group's delay.
    delay_ms: Option<u64>,
    /// Why, for traces and dead letters.
    error: Option<String>,
}

pub(super) async fn nack(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Nack>,
) -> Reply<json::Settlements> {
    let nack =
        settle_request::Nack { delay_ms: body.delay_ms, error: body.error.unwrap_or_default() };
    settle(api, group, body.receipts, Action::Nack(nack)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Extend {
    receipts: Vec<String>,
    lease_ms: u64,
}

pub(super) async fn extend(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Extend>,
) -> Reply<json::Settlements> {
    settle(
        api,
        group,
        body.receipts,
        Action::Extend(settle_request::Extend { lease_ms: body.lease_ms }),
    )
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Release {
    receipts: Vec<String>,
    /// How long they stay hidden.
    delay_ms: Option<u64>,
}

pub(super) async fn release(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Release>,
) -> Reply<json::Settlements> {
    let release = settle_request::Release { delay_ms: body.delay_ms.unwrap_or(0) };
    settle(api, group, body.receipts, Action::Release(release)).await
}

async fn settle(
    api: Native,
    group: String,
    receipts: Vec<String>,
    action: Action,
) -> Reply<json::Settlements> {
    let settled =
        api.settle(proto::SettleRequest { group, receipts, action: Some(action) }).await?;
    reply(settled.results.into_iter().map(|result| result.error).collect::<Vec<_>>())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Retry {
    topic: String,
    queue: u32,
    offset: u64,
    /// At the group's limit it becomes a dead letter.
    attempts: u32,
    /// Why, for traces and dead letters.
    error: Option<String>,
}

pub(super) async fn retry(
    api: Native,
    Path(group): Path<String>,
    Body(body): Body<Retry>,
) -> Reply {
    let Retry { topic, queue, offset, attempts, error } = body;
    let error = error.unwrap_or_default();
    done(api.retry(proto::RetryRequest { group, topic, queue, offset, attempts, error }).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    #[serde(default)]
    offset: u64,
    /// 32 unless given.
    max: Option<u32>,
}

pub(super) async fn dead_letters(
    api: Native,
    Path(group): Path<String>,
    Query(Page { offset, max }): Query<Page>,
) -> Reply<json::DeadLetters> {
    let request = proto::ListDeadLettersRequest { group, offset, max_messages: max_messages(max)? };
    reply(api.list_dead_letters(request).await?.dead_letters)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Replay {
    /// 32 unless given, or 1,024 with `offsets`.
    max: Option<u32>,
    /// Only the letters at these offsets, in place of the oldest. A call ends after about 1 MiB of them.
    offsets: Option<Vec<u64>>,
}

/// An empty choice must not stand for the oldest.
fn chosen(offsets: Option<Vec<u64>>) -> Result<Vec<u64>, Failure> {
    match offsets {
        Some(offsets) if offsets.is_empty() => Err(invalid("offsets needs at least one offset")),
        offsets => Ok(offsets.unwrap_or_default()),
    }
}

pub(super) async fn replay(
    api: Native,
    Path(group): Path<String>,
    Body(Replay { max, offsets }): Body<Replay>,
) -> Reply<json::Replayed> {
    let (max_messages, offsets) = (max_messages(max)?, chosen(offsets)?);
    let request = proto::ReplayDeadLettersRequest { group, max_messages, offsets };
    reply(api.replay_dead_letters(request).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Dropping {
    /// The offset of the first letter to keep.
    before_offset: Option<u64>,
    /// The letters at these offsets.
    offsets: Option<Vec<u64>>,
    /// Count them, and keep them.
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn drop_letters(
    api: Native,
    Path(group): Path<String>,
    Body(Dropping { before_offset, offsets, dry_run }): Body<Dropping>,
) -> Reply<json::Dropped> {
    if before_offset.is_none() && offsets.is_none() {
        return Err(invalid("give before_offset or offsets"));
    }
    let (before_offset, offsets) = (before_offset.unwrap_or(0), chosen(offsets)?);
    let request = proto::DropDeadLettersRequest { group, before_offset, offsets, dry_run };
    reply(api.drop_dead_letters(request).await?)
}

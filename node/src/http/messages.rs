//! Sending, pulling and finding messages.

use std::time::Duration;

use futures::StreamExt;
use holdfast_broker::{Code, limits};
use holdfast_proto::v1::{self as proto, outgoing_message::Visibility};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Failure, Reply, done,
    extract::{Body, Path, Query, RawBody},
    failure::invalid,
    reply,
    values::{Offset, Order, Place, filter, lookup, max_messages},
};
use crate::{json, native::Native};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Send {
    messages: Vec<json::NewMessage>,
}

/// With `raw=true` the body is one message's bytes, and the rest of that message stands here.
#[derive(Default, Deserialize, PartialEq, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SendQuery {
    #[serde(default)]
    raw: bool,
    id: Option<String>,
    queue: Option<u32>,
    tag: Option<String>,
    key: Option<String>,
    order_key: Option<String>,
    priority: Option<u32>,
    delay_ms: Option<u64>,
}

impl SendQuery {
    async fn messages(self, body: RawBody<Send>) -> Result<Vec<proto::OutgoingMessage>, Failure> {
        if self.raw {
            let message = proto::Message {
                id: self.id.unwrap_or_default(),
                body: body.bytes().await?,
                tag: self.tag.unwrap_or_default(),
                keys: self.key.into_iter().collect(),
                order_key: self.order_key.unwrap_or_default(),
                priority: self.priority,
                ..Default::default()
            };
            let visibility = self.delay_ms.map(Visibility::DelayMs);
            return Ok(vec![proto::OutgoingMessage {
                message: Some(message),
                queue: self.queue,
                visibility,
            }]);
        }
        if self != Self::default() {
            return Err(invalid("the query describes a message only with raw=true"));
        }
        let convert = |(n, message): (usize, json::NewMessage)| {
            message.try_into().map_err(|cause| invalid(format_args!("messages[{n}]: {cause}")))
        };
        body.json(|send: Send| send.messages.into_iter().enumerate().map(convert).collect()).await
    }
}

pub(super) async fn send(
    api: Native,
    Path(topic): Path<String>,
    Query(query): Query<SendQuery>,
    body: RawBody<Send>,
) -> Reply<json::SendResults> {
    let messages = query.messages(body).await?;
    let sent = api.send(proto::SendRequest { topic, messages, sequence: None }).await?;
    reply(sent.results)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pull {
    #[serde(default)]
    offset: u64,
    /// 32 unless given.
    max: Option<u32>,
    /// 15,000 unless given; 0 answers at once. Cut to 60,000.
    wait_ms: Option<u64>,
    /// Tags joined by `||`, or `*`.
    tag: Option<String>,
    /// SQL92 over properties. Not together with `tag`.
    sql: Option<String>,
    /// The group whose `max_rate` and pause apply.
    group: Option<String>,
    /// Where to stop. From there on the pull is answered at once.
    before_offset: Option<u64>,
}

pub(super) async fn pull(
    api: Native,
    Path((topic, queue)): Path<(String, u32)>,
    Query(query): Query<Pull>,
) -> Reply<json::PullReply> {
    let Pull { offset, max, wait_ms, tag, sql, group, before_offset } = query;
    let (max_messages, filter) = (max_messages(max)?, filter(tag, sql)?);
    let request = proto::PullRequest {
        topic,
        queue,
        offset,
        max_messages,
        wait_ms,
        filter,
        commit: None,
        group,
        before_offset,
    };
    reply(api.pull(request).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Find {
    id: Option<String>,
    key: Option<String>,
    /// 32 unless given.
    max: Option<u32>,
    /// By when they were sent: `oldest` first unless given.
    order: Option<Order>,
    /// The `next` of a page in this order, or the `previous` of one in the other.
    after: Option<String>,
}

pub(super) async fn find(
    api: Native,
    Path(topic): Path<String>,
    Query(Find { id, key, max, order, after }): Query<Find>,
) -> Reply<json::Messages> {
    reply(api.find_messages(lookup(topic, (id, key), (order, after, max))?).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FindOffset {
    at: Place,
}

pub(super) async fn find_offset(
    api: Native,
    Path((topic, queue)): Path<(String, u32)>,
    Query(query): Query<FindOffset>,
) -> Reply<Offset> {
    let found = api
        .find_offset(proto::FindOffsetRequest {
            topic,
            queue,
            position: Some(query.at.position()?),
        })
        .await?;
    reply(Offset { offset: found.offset })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Recall {
    recall_handle: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Recalled {
    id: String,
}

pub(super) async fn recall(
    api: Native,
    Path(topic): Path<String>,
    Body(Recall { recall_handle }): Body<Recall>,
) -> Reply<Recalled> {
    reply(Recalled { id: api.recall(proto::RecallRequest { topic, recall_handle }).await?.id })
}

pub(super) async fn end_transaction<const COMMIT: bool>(
    api: Native,
    Path(transaction_id): Path<String>,
) -> Reply {
    done(
        api.end_transaction(proto::EndTransactionRequest { transaction_id, commit: COMMIT })
            .await?,
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Checks {
    producer_group: Option<String>,
    /// 15,000 unless given; 0 answers at once. Cut to 60,000.
    wait_ms: Option<u64>,
}

/// A long poll for the half messages that the broker asks about.
pub(super) async fn transaction_checks(
    api: Native,
    Path(topic): Path<String>,
    Body(body): Body<Checks>,
) -> Reply<json::Checks> {
    let request = proto::CheckTransactionsRequest {
        topic,
        producer_group: body.producer_group.unwrap_or_default(),
    };
    let wait = body.wait_ms.map_or(limits::DEFAULT_WAIT, Duration::from_millis).min(limits::WAIT);
    api.session().tab().hold(0).map_err(|full| Code::TooManyHolds.because(full))?;
    let mut batches =
        api.check_transactions(request).await?.ready_chunks(limits::DEFAULT_MAX_MESSAGES);
    let batch = tokio::time::timeout(wait, batches.next()).await.ok().flatten().unwrap_or_default();
    reply(batch)
}

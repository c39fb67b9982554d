//! An operator's questions, and the actions that go with them.

use holdfast_proto::v1 as proto;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Reply, done,
    extract::{Body, Path, Query},
    reply,
    values::{Order, lookup, max_messages, time},
};
use crate::{json, native::Native};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TraceQuery {
    id: Option<String>,
    key: Option<String>,
    /// Only in this group.
    group: Option<String>,
    /// 32 unless given.
    max: Option<u32>,
    /// By when they were sent: `oldest` first unless given.
    order: Option<Order>,
    /// An earlier page's `next`.
    after: Option<String>,
}

pub(super) async fn trace(
    api: Native,
    Path(topic): Path<String>,
    Query(TraceQuery { id, key, group, max, order, after }): Query<TraceQuery>,
) -> Reply<json::Traces> {
    let find = Some(lookup(topic, (id, key), (order, after, max))?);
    reply(api.get_trace(proto::GetTraceRequest { find, group }).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PendingQuery {
    id: Option<String>,
    key: Option<String>,
    /// 32 unless given. A page may end sooner, and even be empty.
    max: Option<u32>,
    /// An earlier page's `next`.
    after: Option<String>,
}

pub(super) async fn pending<const HALF: bool>(
    api: Native,
    Path(topic): Path<String>,
    Query(PendingQuery { id, key, max, after }): Query<PendingQuery>,
) -> Reply<json::PendingMessages> {
    let max_messages = max_messages(max)?;
    let request = proto::ListPendingRequest { topic, half: HALF, id, key, after, max_messages };
    reply(api.list_pending(request).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LeaseQuery {
    topic: Option<String>,
    /// 32 unless given. A page may end sooner.
    max: Option<u32>,
    /// An earlier page's `next`.
    after: Option<String>,
}

pub(super) async fn leases(
    api: Native,
    Path(group): Path<String>,
    Query(LeaseQuery { topic, max, after }): Query<LeaseQuery>,
) -> Reply<json::Leases> {
    let request =
        proto::ListLeasesRequest { group, topic, after, max_messages: max_messages(max)? };
    reply(api.list_leases(request).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Skip {
    topic: String,
    queue: u32,
    offset: u64,
    /// Keep it among the group's dead letters.
    #[serde(default)]
    dead_letter: bool,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn skip(
    api: Native,
    Path(group): Path<String>,
    Body(Skip { topic, queue, offset, dead_letter, dry_run }): Body<Skip>,
) -> Reply<json::Standing> {
    let request = proto::SkipMessageRequest { group, topic, queue, offset, dead_letter, dry_run };
    reply(api.skip_message(request).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Purge {
    /// Only what was stored before this RFC 3339 time. Absent: everything, delayed messages too.
    before: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn purge(
    api: Native,
    Path(name): Path<String>,
    Query(NoQuery {}): Query<NoQuery>,
    Body(Purge { before, dry_run }): Body<Purge>,
) -> Reply<json::Purged> {
    let before_ms = before.as_deref().map(time).transpose()?;
    reply(api.purge_topic(proto::PurgeTopicRequest { name, before_ms, dry_run }).await?)
}

/// A `before` or `dry_run` that was put into the query must not leave a purge of everything.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoQuery {}

pub(super) async fn mirrors(api: Native) -> Reply<json::Mirrors> {
    reply(api.list_mirrors(proto::ListMirrorsRequest {}).await?)
}

pub(super) async fn usage(api: Native) -> Reply<json::Usage> {
    reply(api.get_usage(proto::GetUsageRequest {}).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClientQuery {
    /// 1,000 unless given.
    max: Option<u32>,
}

pub(super) async fn clients(api: Native, Query(query): Query<ClientQuery>) -> Reply<json::Clients> {
    reply(
        api.list_clients(proto::ListClientsRequest { max_clients: max_messages(query.max)? })
            .await?,
    )
}

pub(super) async fn disconnect(api: Native, Path(id): Path<String>) -> Reply {
    done(api.disconnect_client(proto::DisconnectClientRequest { id }).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RightsQuery {
    topic: Option<String>,
    group: Option<String>,
}

pub(super) async fn rights(
    api: Native,
    Query(RightsQuery { topic, group }): Query<RightsQuery>,
) -> Reply<json::Rights> {
    reply(api.get_rights(proto::GetRightsRequest { topic, group }).await?)
}

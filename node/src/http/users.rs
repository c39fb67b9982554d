//! Users, and the audit trail.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use holdfast_proto::v1 as proto;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Failure, Reply, done,
    extract::{Body, Path, Query},
    openapi::{Draft, Part},
    reply,
    values::{max_messages, time},
};
use crate::{json, native::Native};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewUser {
    access_key: String,
    /// Absent: the broker makes one.
    secret: Option<String>,
    grants: Option<Vec<json::Grant>>,
}

pub(super) struct Created(json::NewUser);

impl IntoResponse for Created {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self.0)).into_response()
    }
}

impl Part for Created {
    fn describe(draft: &mut Draft<'_>) {
        draft.reply::<json::NewUser>("201", "application/json");
    }
}

pub(super) async fn create_user(
    api: Native,
    Body(NewUser { access_key, secret, grants }): Body<NewUser>,
) -> Result<Created, Failure> {
    let (secret, grants) = (secret.unwrap_or_default(), json::each(grants.unwrap_or_default()));
    let created = api.create_user(proto::CreateUserRequest { access_key, secret, grants }).await?;
    Ok(Created(created.into()))
}

pub(super) async fn users(api: Native) -> Reply<json::Users> {
    reply(api.list_users(proto::ListUsersRequest {}).await?.users)
}

pub(super) async fn grant(
    api: Native,
    Path(access_key): Path<String>,
    Body(grant): Body<json::Grant>,
) -> Reply<json::User> {
    reply(
        api.grant_right(proto::GrantRightRequest { access_key, grant: Some(grant.into()) }).await?,
    )
}

pub(super) async fn revoke(
    api: Native,
    Path(access_key): Path<String>,
    Body(grant): Body<json::Grant>,
) -> Reply<json::User> {
    reply(
        api.revoke_right(proto::RevokeRightRequest { access_key, grant: Some(grant.into()) })
            .await?,
    )
}

pub(super) async fn delete_user(api: Native, Path(access_key): Path<String>) -> Reply {
    done(api.delete_user(proto::DeleteUserRequest { access_key }).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rotation {
    /// Absent: the broker makes one.
    secret: Option<String>,
    /// For how long the present secret still counts: an hour unless given.
    overlap_ms: Option<u64>,
}

pub(super) async fn rotate(
    api: Native,
    Path(access_key): Path<String>,
    Body(Rotation { secret, overlap_ms }): Body<Rotation>,
) -> Reply<json::NewUser> {
    let request =
        proto::RotateSecretRequest { access_key, secret: secret.unwrap_or_default(), overlap_ms };
    reply(api.rotate_secret(request).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Quota {
    messages_per_second: Option<u64>,
    bytes_per_second: Option<u64>,
    stored_bytes: Option<u64>,
    connections: Option<u64>,
}

pub(super) async fn quota(
    api: Native,
    Path(access_key): Path<String>,
    Body(quota): Body<Quota>,
) -> Reply<json::User> {
    let Quota { messages_per_second, bytes_per_second, stored_bytes, connections } = quota;
    let request = proto::SetQuotaRequest {
        access_key,
        messages_per_second,
        bytes_per_second,
        stored_bytes,
        connections,
    };
    reply(api.set_quota(request).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Audit {
    user: Option<String>,
    /// An action such as `topic.delete`, or its first word.
    action: Option<String>,
    target: Option<String>,
    /// An RFC 3339 time.
    since: Option<String>,
    /// Only events with a lower number.
    before: Option<u64>,
    /// 1,000 unless given.
    max: Option<u32>,
}

pub(super) async fn audit(api: Native, Query(query): Query<Audit>) -> Reply<json::AuditEvents> {
    let Audit { user, action, target, since, before, max } = query;
    let (since_ms, max_events) = (since.as_deref().map(time).transpose()?, max_messages(max)?);
    let request =
        proto::ListAuditEventsRequest { user, action, target, since_ms, before, max_events };
    reply(api.list_audit_events(request).await?.events)
}

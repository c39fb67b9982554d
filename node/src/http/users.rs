//! Users, and the audit trail.

use axum::response::IntoResponse;
use holdfast_proto::v1 as proto;
use http::StatusCode;
use serde::Deserialize;

use super::{
    Reply, done,
    extract::{Body, Path, Query},
    list, reply,
    values::{max_messages, time},
};
use crate::{json, native::Native};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewUser {
    access_key: String,
    secret: Option<String>,
    grants: Option<Vec<json::Grant>>,
}

pub(super) async fn create_user(
    api: Native,
    Body(NewUser { access_key, secret, grants }): Body<NewUser>,
) -> Reply {
    let (secret, grants) = (secret.unwrap_or_default(), json::each(grants.unwrap_or_default()));
    let created = api.create_user(proto::CreateUserRequest { access_key, secret, grants }).await?;
    Ok((StatusCode::CREATED, reply(json::NewUser::from(created))?).into_response())
}

pub(super) async fn users(api: Native) -> Reply {
    list::<json::User>("users", api.list_users(proto::ListUsersRequest {}).await?.users)
}

pub(super) async fn grant(
    api: Native,
    Path(access_key): Path<String>,
    Body(grant): Body<json::Grant>,
) -> Reply {
    reply(json::User::from(
        api.grant_right(proto::GrantRightRequest { access_key, grant: Some(grant.into()) }).await?,
    ))
}

pub(super) async fn revoke(
    api: Native,
    Path(access_key): Path<String>,
    Body(grant): Body<json::Grant>,
) -> Reply {
    reply(json::User::from(
        api.revoke_right(proto::RevokeRightRequest { access_key, grant: Some(grant.into()) })
            .await?,
    ))
}

pub(super) async fn delete_user(api: Native, Path(access_key): Path<String>) -> Reply {
    done(api.delete_user(proto::DeleteUserRequest { access_key }).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rotation {
    secret: Option<String>,
    overlap_ms: Option<u64>,
}

pub(super) async fn rotate(
    api: Native,
    Path(access_key): Path<String>,
    Body(Rotation { secret, overlap_ms }): Body<Rotation>,
) -> Reply {
    let request =
        proto::RotateSecretRequest { access_key, secret: secret.unwrap_or_default(), overlap_ms };
    reply(json::NewUser::from(api.rotate_secret(request).await?))
}

#[derive(Deserialize)]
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
) -> Reply {
    let Quota { messages_per_second, bytes_per_second, stored_bytes, connections } = quota;
    let request = proto::SetQuotaRequest {
        access_key,
        messages_per_second,
        bytes_per_second,
        stored_bytes,
        connections,
    };
    reply(json::User::from(api.set_quota(request).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Audit {
    user: Option<String>,
    action: Option<String>,
    target: Option<String>,
    since: Option<String>,
    before: Option<u64>,
    max: Option<u32>,
}

pub(super) async fn audit(api: Native, Query(query): Query<Audit>) -> Reply {
    let Audit { user, action, target, since, before, max } = query;
    let (since_ms, max_events) = (since.as_deref().map(time).transpose()?, max_messages(max)?);
    let request =
        proto::ListAuditEventsRequest { user, action, target, since_ms, before, max_events };
    list::<json::AuditEvent>("events", api.list_audit_events(request).await?.events)
}

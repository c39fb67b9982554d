//! The operations of the `Admin` service on users, and on the audit trail.

use std::time::Duration;

use holdfast_broker::{
    AccessKey, AuditEvent, AuditQuery, Change, Code, Grant, Quota, QuotaChange, Result, Right,
    Secret, User, limits,
};
use holdfast_proto::v1 as proto;

use super::Native;

const DEFAULT_MAX_EVENTS: usize = 1000;

impl Native {
    pub(crate) async fn create_user(
        &self,
        request: proto::CreateUserRequest,
    ) -> Result<proto::CreateUserResponse> {
        let secret = secret(request.secret);
        let grants = request.grants.into_iter().map(grant).collect::<Result<_>>()?;
        let created = self
            .session
            .create_user(&AccessKey::new(&request.access_key)?, secret.clone(), grants)
            .await?;
        Ok(proto::CreateUserResponse {
            user: Some(user(created)),
            secret: secret.expose().to_owned(),
        })
    }

    pub(crate) async fn list_users(
        &self,
        _: proto::ListUsersRequest,
    ) -> Result<proto::ListUsersResponse> {
        Ok(proto::ListUsersResponse {
            users: self.session.users().await?.into_iter().map(user).collect(),
        })
    }

    pub(crate) async fn grant_right(
        &self,
        request: proto::GrantRightRequest,
    ) -> Result<proto::User> {
        let grant = grant(request.grant.unwrap_or_default())?;
        self.session.grant(&AccessKey::new(&request.access_key)?, grant).await.map(user)
    }

    pub(crate) async fn revoke_right(
        &self,
        request: proto::RevokeRightRequest,
    ) -> Result<proto::User> {
        let grant = grant(request.grant.unwrap_or_default())?;
        self.session.revoke(&AccessKey::new(&request.access_key)?, grant).await.map(user)
    }

    pub(crate) async fn rotate_secret(
        &self,
        request: proto::RotateSecretRequest,
    ) -> Result<proto::CreateUserResponse> {
        let (name, secret) = (AccessKey::new(&request.access_key)?, secret(request.secret));
        let overlap = request.overlap_ms.map_or(limits::DEFAULT_OVERLAP, Duration::from_millis);
        let rotated = self.session.rotate_secret(&name, secret.clone(), overlap).await?;
        Ok(proto::CreateUserResponse {
            user: Some(user(rotated)),
            secret: secret.expose().to_owned(),
        })
    }

    pub(crate) async fn set_quota(&self, request: proto::SetQuotaRequest) -> Result<proto::User> {
        let proto::SetQuotaRequest {
            access_key,
            messages_per_second,
            bytes_per_second,
            stored_bytes,
            connections,
        } = request;
        let change =
            QuotaChange { messages_per_second, bytes_per_second, stored_bytes, connections };
        self.session.set_quota(&AccessKey::new(&access_key)?, change).await.map(user)
    }

    pub(crate) async fn list_audit_events(
        &self,
        request: proto::ListAuditEventsRequest,
    ) -> Result<proto::ListAuditEventsResponse> {
        let proto::ListAuditEventsRequest { user, action, target, since_ms, before, max_events } =
            request;
        let max_events = if max_events == 0 { DEFAULT_MAX_EVENTS } else { max_events as usize };
        let events = self
            .session
            .audit(AuditQuery { user, action, target, since_ms, before, max_events })
            .await?;
        Ok(proto::ListAuditEventsResponse { events: events.into_iter().map(event).collect() })
    }

    pub(crate) async fn delete_user(
        &self,
        request: proto::DeleteUserRequest,
    ) -> Result<proto::DeleteUserResponse> {
        self.session.delete_user(&AccessKey::new(&request.access_key)?).await?;
        Ok(proto::DeleteUserResponse {})
    }
}

fn secret(given: String) -> Secret {
    if given.is_empty() { Secret::generate() } else { Secret::new(given) }
}

fn event(AuditEvent { number, at_ms, actor, change }: AuditEvent) -> proto::AuditEvent {
    let Change { action, target, old, new } = change;
    let user = actor.user.map(|user| user.to_string()).unwrap_or_default();
    proto::AuditEvent {
        number,
        at_ms,
        user,
        address: actor.address,
        action,
        target,
        old_json: old,
        new_json: new,
    }
}

pub(super) fn grant(grant: proto::Grant) -> Result<Grant> {
    let right = match grant.right() {
        proto::Right::Produce => Right::Produce,
        proto::Right::Consume => Right::Consume,
        proto::Right::Administer => Right::Administer,
        proto::Right::Monitor => Right::Monitor,
        proto::Right::Unspecified => {
            return Err(Code::InvalidArgument
                .because("a grant needs a right: produce, consume, administer or monitor"));
        }
    };
    Ok(Grant { right, topics: grant.topics, groups: grant.groups })
}

pub(super) fn user(user: User) -> proto::User {
    let grants = user.grants.into_iter().map(|Grant { right, topics, groups }| {
        let right = match right {
            Right::Produce => proto::Right::Produce,
            Right::Consume => proto::Right::Consume,
            Right::Administer => proto::Right::Administer,
            Right::Monitor => proto::Right::Monitor,
        };
        proto::Grant { right: right.into(), topics, groups }
    });
    let Quota { messages_per_second, bytes_per_second, stored_bytes, connections } = user.quota;
    proto::User {
        access_key: user.access_key.to_string(),
        grants: grants.collect(),
        quota: Some(proto::Quota {
            messages_per_second,
            bytes_per_second,
            stored_bytes,
            connections,
        }),
        stored_bytes: user.stored_bytes,
        old_secret_until_ms: user.old_secret_until_ms,
    }
}

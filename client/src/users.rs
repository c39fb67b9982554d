//! Users, their rights and quotas, and the audit trail.

use std::time::Duration;

use holdfast_model::limits::millis;

use crate::{
    Client, Result,
    call::rpc,
    proto::{
        AuditEvent, CreateUserRequest, CreateUserResponse, DeleteUserRequest, Grant,
        GrantRightRequest, ListAuditEventsRequest, ListUsersRequest, RevokeRightRequest,
        RotateSecretRequest, SetQuotaRequest, User,
    },
};

impl Client {
    /// Creates a user. Without a secret, the broker makes one. The first user turns access control on.
    pub async fn create_user(
        &self,
        access_key: &str,
        secret: Option<&str>,
        grants: Vec<Grant>,
    ) -> Result<CreateUserResponse> {
        let secret = secret.unwrap_or_default().into();
        rpc!(
            self,
            Once,
            admin.create_user(CreateUserRequest { access_key: access_key.into(), secret, grants })
        )
    }

    /// All users, without their secrets.
    pub async fn users(&self) -> Result<Vec<User>> {
        Ok(rpc!(self, Read, admin.list_users(ListUsersRequest {}))?.users)
    }

    /// Gives a user a right.
    pub async fn grant(&self, access_key: &str, grant: Grant) -> Result<User> {
        rpc!(
            self,
            Once,
            admin.grant_right(GrantRightRequest {
                access_key: access_key.into(),
                grant: Some(grant)
            })
        )
    }

    /// Takes back a right, spelt as it was granted.
    pub async fn revoke(&self, access_key: &str, grant: Grant) -> Result<User> {
        rpc!(
            self,
            Once,
            admin.revoke_right(RevokeRightRequest {
                access_key: access_key.into(),
                grant: Some(grant)
            })
        )
    }

    /// Gives a user a new secret; without one, the broker makes it. The present secret counts for `overlap` more.
    pub async fn rotate_secret(
        &self,
        access_key: &str,
        secret: Option<&str>,
        overlap: Duration,
    ) -> Result<CreateUserResponse> {
        let request = RotateSecretRequest {
            access_key: access_key.into(),
            secret: secret.unwrap_or_default().into(),
            overlap_ms: Some(millis(overlap)),
        };
        rpc!(self, Once, admin.rotate_secret(request))
    }

    /// Changes the parts of a user's quota that are given.
    pub async fn set_quota(&self, request: SetQuotaRequest) -> Result<User> {
        rpc!(self, Idempotent, admin.set_quota(request))
    }

    /// The administrative changes that match, newest first.
    pub async fn audit_events(&self, request: ListAuditEventsRequest) -> Result<Vec<AuditEvent>> {
        Ok(rpc!(self, Read, admin.list_audit_events(request))?.events)
    }

    /// Deletes a user.
    pub async fn delete_user(&self, access_key: &str) -> Result<()> {
        rpc!(self, Once, admin.delete_user(DeleteUserRequest { access_key: access_key.into() }))
            .map(drop)
    }
}

//! Users, and the audit trail.

use holdfast_proto::v1 as proto;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{each, time};

#[derive(Debug, Serialize, JsonSchema)]
pub struct User {
    access_key: String,
    grants: Vec<Grant>,
    /// Over the whole cluster. 0: no limit.
    quota: Quota,
    /// The size of the user's messages that are kept.
    stored_bytes: u64,
    /// Until when the secret before the last rotation counts.
    old_secret_until: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Quota {
    messages_per_second: u64,
    bytes_per_second: u64,
    stored_bytes: u64,
    connections: u64,
}

impl From<proto::User> for User {
    fn from(value: proto::User) -> Self {
        let proto::Quota { messages_per_second, bytes_per_second, stored_bytes, connections } =
            value.quota.unwrap_or_default();
        Self {
            access_key: value.access_key,
            grants: each(value.grants),
            quota: Quota { messages_per_second, bytes_per_second, stored_bytes, connections },
            stored_bytes: value.stored_bytes,
            old_secret_until: value.old_secret_until_ms.map(time),
        }
    }
}

/// The one reply that shows a secret.
#[derive(Debug, Serialize, JsonSchema)]
pub struct NewUser {
    #[serde(flatten)]
    user: User,
    secret: String,
}

impl From<proto::CreateUserResponse> for NewUser {
    fn from(value: proto::CreateUserResponse) -> Self {
        let proto::CreateUserResponse { user, secret } = value;
        Self { user: user.unwrap_or_default().into(), secret }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    right: Right,
    /// A pattern in which `*` stands for any text.
    #[serde(default)]
    topics: String,
    /// Likewise. A new grant to `consume` or `administer` needs both.
    #[serde(default)]
    groups: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// Send messages
    Produce,
    /// Read messages
    Consume,
    /// Produce, consume, and change settings
    Administer,
    /// Read metrics, and nothing else
    Monitor,
    /// A right that is newer than this program.
    #[serde(skip_deserializing)]
    #[value(skip)]
    Unknown,
}

impl From<proto::Grant> for Grant {
    fn from(grant: proto::Grant) -> Self {
        let right = match grant.right() {
            proto::Right::Produce => Right::Produce,
            proto::Right::Consume => Right::Consume,
            proto::Right::Administer => Right::Administer,
            proto::Right::Monitor => Right::Monitor,
            proto::Right::Unspecified => Right::Unknown,
        };
        Self { right, topics: grant.topics, groups: grant.groups }
    }
}

impl From<Grant> for proto::Grant {
    fn from(Grant { right, topics, groups }: Grant) -> Self {
        Self { right: proto::Right::from(right).into(), topics, groups }
    }
}

impl From<Right> for proto::Right {
    fn from(right: Right) -> Self {
        match right {
            Right::Produce => Self::Produce,
            Right::Consume => Self::Consume,
            Right::Administer => Self::Administer,
            Right::Monitor => Self::Monitor,
            Right::Unknown => Self::Unspecified,
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AuditEvent {
    number: u64,
    at: String,
    /// Empty while there were no users, and for a node that acted on its own files.
    user: String,
    address: String,
    action: String,
    target: String,
    /// The values before; null if there were none.
    old: Value,
    /// The values after.
    new: Value,
}

impl From<proto::AuditEvent> for AuditEvent {
    fn from(value: proto::AuditEvent) -> Self {
        let proto::AuditEvent { number, at_ms, user, address, action, target, old_json, new_json } =
            value;
        let [old, new] = [old_json, new_json].map(|text| text.parse().unwrap_or_default());
        Self { number, at: time(at_ms), user, address, action, target, old, new }
    }
}

//! The record of an administrative change. The order of the fields is the on-disk format.

use holdfast_model::AccessKey;
use serde::{Deserialize, Serialize};

/// Who made a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// `None` while there are no users, and for a node that acts on its own files.
    pub user: Option<AccessKey>,
    /// Where the request came from.
    pub address: String,
}

/// What was changed, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Such as `topic.delete`.
    pub action: String,
    /// The name of the topic, group or user, or the number of the node.
    pub target: String,
    /// The values before, as JSON. Never a secret.
    pub old: String,
    /// The values after.
    pub new: String,
}

impl Change {
    pub fn new(
        action: &str,
        target: impl ToString,
        old: &serde_json::Value,
        new: &serde_json::Value,
    ) -> Self {
        Self {
            action: action.into(),
            target: target.to_string(),
            old: old.to_string(),
            new: new.to_string(),
        }
    }
}

/// One line of the audit trail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEvent {
    /// Grows with each event.
    pub number: u64,
    /// In milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// Who.
    pub actor: Actor,
    /// What.
    pub change: Change,
}

//! What groups did with messages, for traces.

use holdfast_model::{FilterText, TopicId};
use serde::{Deserialize, Serialize};

use super::Placement;
use crate::source::Client;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRow {
    pub messages: u64,
    /// The index of its entry, and its place among that entry's steps.
    pub order: (u64, u32),
    pub action: Action,
    pub attempts: u32,
    pub client: Option<Client>,
    pub error: String,
}

/// What a group did with a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Delivered,
    Acked,
    Failed,
    Released,
    Dead,
    Replayed,
    /// A classic consumer has failed it, or its dead letter was replayed. It goes on as this copy in a retry topic.
    Copied(TopicId, Placement),
    /// By an operator.
    Skipped,
    /// By a consumer with this filter, if that is known and is not `*`.
    Committed(Option<FilterText>),
    /// A receive has looked at it. Unless it was delivered or blocked then, the filter did not match.
    Passed,
    /// It has to wait behind its order key.
    Blocked,
    /// Its lease had run out when it was delivered again.
    Lapsed,
    /// The group began after it, or was moved past it.
    Jumped,
    Rewound,
}

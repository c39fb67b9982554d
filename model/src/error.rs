//! Why a request failed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of a request.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Calls the macro `$define` with every code and its stable name. The client's own enum is made from it too.
#[macro_export]
macro_rules! with_codes {
    ($define:ident) => {
        $define! {
            /// A value is out of range or malformed.
            InvalidArgument = "invalid_argument",
            /// A topic, group, member or user name is not allowed.
            InvalidName = "invalid_name",
            /// A filter does not parse.
            InvalidFilter = "invalid_filter",
            /// The text was never a receipt of this group.
            InvalidReceipt = "invalid_receipt",
            /// A message or request is past a size limit.
            TooLarge = "too_large",
            /// There is no such topic.
            TopicNotFound = "topic_not_found",
            /// The topic has no such queue.
            QueueNotFound = "queue_not_found",
            /// There is no such group.
            GroupNotFound = "group_not_found",
            /// There is no such user.
            UserNotFound = "user_not_found",
            /// There is no such message, offset or transaction.
            NotFound = "not_found",
            /// The request contradicts the present state.
            Conflict = "conflict",
            /// A limit or a quota is used up, and waiting a moment will not help.
            LimitReached = "limit_reached",
            /// A later owner of the queue has committed, or the group was moved.
            StaleGeneration = "stale_generation",
            /// The lease has ended, or the message has been delivered again.
            StaleReceipt = "stale_receipt",
            /// An earlier request of this producer has not been stored: resend from there.
            SequenceGap = "sequence_gap",
            /// The producer's epoch is unknown or over: start a new one.
            ProducerExpired = "producer_expired",
            /// The credentials are missing or wrong.
            Unauthenticated = "unauthenticated",
            /// The user lacks the right.
            Forbidden = "forbidden",
            /// This node holds as many pulls as it may.
            TooManyHolds = "too_many_holds",
            /// This node has no memory for the request: try again shortly.
            Overloaded = "overloaded",
            /// The caller is going faster than it may, on any node: try again shortly.
            RateLimited = "rate_limited",
            /// This node cannot serve: try another.
            Unavailable = "unavailable",
            /// The write was proposed and has no verdict. It may yet take effect.
            OutcomeUnknown = "outcome_unknown",
            /// Sends are refused until space is freed.
            DiskFull = "disk_full",
            /// The request is meant for another cluster than this node's.
            WrongCluster = "wrong_cluster",
            /// The topic's permission does not allow this, until an operator changes it.
            TopicClosed = "topic_closed",
        }
    };
}

macro_rules! define_code {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// What a program should do about an error. After any code but `OutcomeUnknown`, nothing was changed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The stable name, as the APIs show it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

with_codes!(define_code);

impl Code {
    /// Whether the same request may well succeed in a moment, or on another node.
    pub fn is_passing(self) -> bool {
        matches!(
            self,
            Self::TooManyHolds
                | Self::Overloaded
                | Self::RateLimited
                | Self::Unavailable
                | Self::OutcomeUnknown
        )
    }

    /// An error with this code.
    pub fn because(self, message: impl fmt::Display) -> Error {
        Error { code: self, message: message.to_string() }
    }
}

/// A code for programs and a sentence for people. Text from a client appears in it only quoted and escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    /// What to do about it.
    pub code: Code,
    /// The cause.
    pub message: String,
}

/// Quotes a client's text for an error message, cut to a readable length.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(140)];
    if shown.len() < text.len() { format!("{shown:?}...") } else { format!("{shown:?}") }
}

/// The text, cut to about `bytes`.
pub fn abridged(text: &str, bytes: usize) -> String {
    match text.len() > bytes {
        true => format!("{}…", &text[..text.floor_char_boundary(bytes)]),
        false => text.to_owned(),
    }
}

//! Why a request failed.

use std::fmt;

use holdfast_raft::{BackupError, MembershipError, ProposeError, Unavailable};

use crate::{Full, TooSlow};

/// The result of a request.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a program should do about an error. After any code but `OutcomeUnknown`, nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// A value is out of range or malformed.
    InvalidArgument,
    /// A topic, group, member or user name is not allowed.
    InvalidName,
    /// A filter does not parse.
    InvalidFilter,
    /// The text was never a receipt of this group.
    InvalidReceipt,
    /// A message or request is past a size limit.
    TooLarge,
    /// There is no such topic.
    TopicNotFound,
    /// The topic has no such queue.
    QueueNotFound,
    /// There is no such group.
    GroupNotFound,
    /// There is no such user.
    UserNotFound,
    /// There is no such message, offset or transaction.
    NotFound,
    /// The request contradicts the present state.
    Conflict,
    /// A limit or a quota is used up, and waiting a moment will not help.
    LimitReached,
    /// A later owner of the queue has committed, or the group was moved.
    StaleGeneration,
    /// The lease has ended, or the message has been delivered again.
    StaleReceipt,
    /// An earlier request of this producer has not been stored: resend from there.
    SequenceGap,
    /// The producer's epoch is unknown or over: start a new one.
    ProducerExpired,
    /// The credentials are missing or wrong.
    Unauthenticated,
    /// The user lacks the right.
    Forbidden,
    /// This node holds as many pulls as it may.
    TooManyHolds,
    /// This node has no memory for the request: try again shortly.
    Overloaded,
    /// The caller is going faster than it may, on any node: try again shortly.
    RateLimited,
    /// This node cannot serve: try another.
    Unavailable,
    /// The write was proposed and has no verdict. It may yet take effect.
    OutcomeUnknown,
    /// Sends are refused until space is freed.
    DiskFull,
    /// The request is meant for another cluster than this node's.
    WrongCluster,
}

impl Code {
    /// The stable name, as the APIs show it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidArgument => "invalid_argument",
            Self::InvalidName => "invalid_name",
            Self::InvalidFilter => "invalid_filter",
            Self::InvalidReceipt => "invalid_receipt",
            Self::TooLarge => "too_large",
            Self::TopicNotFound => "topic_not_found",
            Self::QueueNotFound => "queue_not_found",
            Self::GroupNotFound => "group_not_found",
            Self::UserNotFound => "user_not_found",
            Self::NotFound => "not_found",
            Self::Conflict => "conflict",
            Self::LimitReached => "limit_reached",
            Self::StaleGeneration => "stale_generation",
            Self::StaleReceipt => "stale_receipt",
            Self::SequenceGap => "sequence_gap",
            Self::ProducerExpired => "producer_expired",
            Self::Unauthenticated => "unauthenticated",
            Self::Forbidden => "forbidden",
            Self::TooManyHolds => "too_many_holds",
            Self::Overloaded => "overloaded",
            Self::RateLimited => "rate_limited",
            Self::Unavailable => "unavailable",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::DiskFull => "disk_full",
            Self::WrongCluster => "wrong_cluster",
        }
    }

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
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What to do about it.
    pub code: Code,
    /// The cause.
    pub message: String,
}

/// Quotes a client's text for an error message, cut to a readable length.
pub(crate) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(140)];
    if shown.len() < text.len() { format!("{shown:?}...") } else { format!("{shown:?}") }
}

impl From<Unavailable> for Error {
    fn from(_: Unavailable) -> Self {
        no_leader()
    }
}

pub(crate) fn no_such_transaction() -> Error {
    Code::NotFound.because("there is no such transaction, or it ended over an hour ago")
}

pub(crate) fn no_leader() -> Error {
    Code::Unavailable.because("this node has no leader with a quorum; try another node")
}

impl From<ProposeError> for Error {
    fn from(error: ProposeError) -> Self {
        match error {
            ProposeError::Unavailable => no_leader(),
            ProposeError::Overloaded => {
                Code::Overloaded.because("too much is waiting to be written; try again")
            }
            ProposeError::OutcomeUnknown => Code::OutcomeUnknown
                .because("the write was not confirmed in time, and may yet take effect"),
        }
    }
}

impl From<TooSlow> for Error {
    fn from(too_slow: TooSlow) -> Self {
        match too_slow {
            TooSlow::InTheWay => Code::Overloaded.because(format_args!("{too_slow}; try again")),
            TooSlow::Late => Code::InvalidArgument.because(too_slow),
        }
    }
}

impl From<Full> for Error {
    fn from(full: Full) -> Self {
        Code::Overloaded.because(format_args!("{full}; try again"))
    }
}

impl From<MembershipError> for Error {
    fn from(error: MembershipError) -> Self {
        match error {
            MembershipError::Refused(reason) => Code::Conflict.because(reason),
            MembershipError::Unavailable => Code::OutcomeUnknown.because(error),
        }
    }
}

impl From<BackupError> for Error {
    fn from(error: BackupError) -> Self {
        match error {
            BackupError::Busy => Code::Overloaded.because(error),
            BackupError::Unavailable => no_leader(),
        }
    }
}

/// A failed read. The store has faulted and the node is about to stop, so the client should move on.
impl From<holdfast_storage::Error> for Error {
    fn from(error: holdfast_storage::Error) -> Self {
        tracing::error!(%error, "a read failed");
        Code::Unavailable.because("this node cannot read its disk; try another node")
    }
}

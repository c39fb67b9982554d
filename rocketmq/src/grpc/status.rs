//! Failures, in the protocol's codes.

use std::fmt;

use holdfast_broker as broker;
use holdfast_proto::rocketmq::Code;

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub(super) code: Code,
    pub(super) message: String,
}

impl Failure {
    pub(super) fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string() }
    }

    /// Whether the same call may succeed in a moment, or on another node.
    pub(super) fn is_passing(&self) -> bool {
        matches!(self.code, Code::HaNotAvailable | Code::ProxyTimeout | Code::TooManyRequests)
    }
}

/// Fails with `code` and `message` unless the condition `holds`.
pub(super) fn require(holds: bool, code: Code, message: impl fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::new(code, message)) }
}

impl From<broker::Error> for Failure {
    fn from(broker::Error { code, message }: broker::Error) -> Self {
        use broker::Code::*;
        let code = match code {
            InvalidArgument | InvalidName | SequenceGap | ProducerExpired => Code::BadRequest,
            InvalidFilter => Code::IllegalFilterExpression,
            InvalidReceipt | StaleReceipt => Code::InvalidReceiptHandle,
            TooLarge => Code::PayloadTooLarge,
            TopicNotFound => Code::TopicNotFound,
            GroupNotFound => Code::ConsumerGroupNotFound,
            QueueNotFound | UserNotFound | NotFound => Code::NotFound,
            Conflict | StaleGeneration | LimitReached => Code::PreconditionFailed,
            Unauthenticated => Code::Unauthorized,
            Forbidden | TopicClosed => Code::Forbidden,
            TooManyHolds | Overloaded | RateLimited => Code::TooManyRequests,
            Unavailable | WrongCluster => Code::HaNotAvailable,
            OutcomeUnknown => Code::ProxyTimeout,
            DiskFull => Code::InternalServerError,
        };
        Self { code, message }
    }
}

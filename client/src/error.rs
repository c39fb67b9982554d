//! Why a call failed, and whether it may have changed anything.

use std::{fmt, iter};

use tonic::Status;

use crate::proto;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The call changed nothing, and never will.
    #[error("{message} ({code})")]
    Rejected {
        /// The stable name of the cause.
        code: Code,
        /// The cause, for people.
        message: String,
    },
    /// The call got no verdict: it may have taken effect, or may yet.
    #[error("{message} (outcome_unknown)")]
    OutcomeUnknown {
        /// The last thing that went wrong.
        message: String,
    },
}

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The stable name of a failure, the same as in the HTTP API.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* $variant,)*
            /// A code that is newer than this client.
            Other(String),
        }

        impl Code {
            /// The code as it is spelt on the wire, such as `topic_not_found`.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }

        impl From<&str> for Code {
            fn from(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    other => Self::Other(other.to_owned()),
                }
            }
        }
    };
}

holdfast_model::with_codes!(codes);

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Error {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        match code {
            Code::OutcomeUnknown => Self::unknown(message),
            code => Self::Rejected { code, message: message.into() },
        }
    }

    pub(crate) fn unknown(message: impl Into<String>) -> Self {
        Self::OutcomeUnknown { message: message.into() }
    }

    /// The stable name of the failure.
    pub fn code(&self) -> Code {
        match self {
            Self::Rejected { code, .. } => code.clone(),
            Self::OutcomeUnknown { .. } => Code::OutcomeUnknown,
        }
    }

    /// The cause, for people.
    pub fn message(&self) -> &str {
        let (Self::Rejected { message, .. } | Self::OutcomeUnknown { message }) = self;
        message
    }

    /// Whether the call may have taken effect.
    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self, Self::OutcomeUnknown { .. })
    }

    /// Whether the cause lies with the cluster, so that the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.code(),
            Code::OutcomeUnknown
                | Code::Unavailable
                | Code::Overloaded
                | Code::TooManyHolds
                | Code::RateLimited
        )
    }

    /// The same failure, for a call of which an earlier try got no verdict.
    pub(crate) fn in_doubt(self) -> Self {
        match self {
            Self::Rejected { .. } => Self::unknown(format!("one try got no verdict; then: {self}")),
            unknown => unknown,
        }
    }

    /// A try that its deadline cuts short must not hide why an earlier one had to be repeated.
    pub(crate) fn after(self, earlier: Option<&Self>) -> Self {
        match (self, earlier.filter(|it| it.is_transient())) {
            (Self::OutcomeUnknown { message }, Some(earlier)) => {
                Self::unknown(format!("{message}; before that: {}", earlier.message()))
            }
            (error, _) => error,
        }
    }

    /// The same failure, for a call that cannot have changed anything.
    pub(crate) fn harmless(self) -> Self {
        match self {
            Self::OutcomeUnknown { message } => Self::new(Code::Unavailable, message),
            rejected => rejected,
        }
    }

    pub(crate) fn from_status(status: &Status, address: &str) -> Self {
        if let Some(code) =
            status.metadata().get(proto::ERROR_CODE_KEY).and_then(|c| c.to_str().ok())
        {
            return Self::new(code.into(), status.message());
        }
        let causes = || iter::successors(std::error::Error::source(status), |cause| cause.source());
        let cause =
            causes().last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        let message = format!("{address}: {cause}");
        match status.code() {
            _ if causes().any(|cause| cause.is::<tonic::ConnectError>()) => {
                Self::new(Code::Unavailable, message)
            }
            // The gRPC layer gives these two before any handler runs.
            tonic::Code::OutOfRange => Self::new(Code::TooLarge, message),
            tonic::Code::Unimplemented => Self::new("unimplemented".into(), message),
            _ => Self::unknown(message),
        }
    }
}

impl From<proto::Error> for Error {
    fn from(error: proto::Error) -> Self {
        Self::new(error.code.as_str().into(), error.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_named_refusal_counts_as_rejected() {
        for (name, want) in [
            (Some("topic_not_found"), Code::TopicNotFound),
            (Some("from_the_future"), Code::Other("from_the_future".into())),
            (Some("outcome_unknown"), Code::OutcomeUnknown),
            (None, Code::OutcomeUnknown),
        ] {
            let mut status = Status::unavailable("why");
            if let Some(name) = name {
                status.metadata_mut().insert(proto::ERROR_CODE_KEY, name.parse().unwrap());
            }
            let error = Error::from_status(&status, "node:1");
            assert_eq!(error.is_outcome_unknown(), want == Code::OutcomeUnknown, "{name:?}");
            assert_eq!(error.code(), want);
        }
    }
}

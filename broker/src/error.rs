//! What a caller is told when Raft or the memory budget refuses.

use holdfast_model::{Code, Error};
use holdfast_raft::{BackupError, MembershipError, ProposeError};

use crate::{Full, TooSlow};

pub(crate) fn no_leader() -> Error {
    Code::Unavailable.because("this node has no leader with a quorum; try another node")
}

pub(crate) fn of_write(error: ProposeError) -> Error {
    match error {
        ProposeError::Unavailable => no_leader(),
        ProposeError::Overloaded => {
            Code::Overloaded.because("too much is waiting to be written; try again")
        }
        ProposeError::OutcomeUnknown => Code::OutcomeUnknown
            .because("the write was not confirmed in time, and may yet take effect"),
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

pub(crate) fn of_membership(error: MembershipError) -> Error {
    match error {
        MembershipError::Refused(reason) => Code::Conflict.because(reason),
        MembershipError::Unavailable => Code::OutcomeUnknown.because(error),
    }
}

pub(crate) fn of_backup(error: BackupError) -> Error {
    match error {
        BackupError::Busy => Code::Overloaded.because(error),
        BackupError::Unavailable => no_leader(),
    }
}

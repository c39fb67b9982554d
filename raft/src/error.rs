//! What each operation can fail with.

use std::io;

use serde::{Deserialize, Serialize};

/// Why a replica did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The settings contradict each other or the data directory.
    #[error("{0}")]
    Config(String),
    /// The peer port could not be opened.
    #[error("cannot listen for peers on {address}: {cause}")]
    Listen {
        /// The address asked for.
        address: String,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The store failed.
    #[error(transparent)]
    Storage(#[from] holdfast_storage::Error),
    /// The log and the state could not be loaded.
    #[error("cannot load the replicated log: {0}")]
    Load(String),
    /// The cluster has moved on to a format that this release cannot apply.
    #[error(transparent)]
    TooOld(#[from] TooOld),
}

/// This release cannot apply what its cluster writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the cluster uses format {needed} and this release knows formats up to {known}: upgrade this node"
)]
pub struct TooOld {
    needed: u32,
    known: u32,
}

impl TooOld {
    /// Fails if the format that is `needed` is newer than the newest one `known`.
    pub fn check(needed: u32, known: u32) -> Result<(), Self> {
        if needed > known { Err(Self { needed, known }) } else { Ok(()) }
    }
}

/// Why a proposal has no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    /// It never left this node, and never will.
    #[error("no leader is within reach; nothing was stored")]
    Unavailable,
    /// It was not taken: too much is waiting already.
    #[error("too many writes are waiting; nothing was stored")]
    Overloaded,
    /// It was sent, and may have been applied or may yet be, once.
    #[error("the write was not confirmed in time, and may or may not be stored")]
    OutcomeUnknown,
}

/// This node could not confirm in time that it is up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node cannot confirm with a leader that it is up to date")]
pub struct Unavailable;

/// Why the membership or the leader did not change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum MembershipError {
    /// The change is unsafe or makes no sense, for the reason given.
    #[error("{0}")]
    Refused(String),
    /// No leader confirmed the change in time. It may yet happen, and is safe to ask for again.
    #[error("no leader confirmed the change in time")]
    Unavailable,
}

/// Why a call to a node has no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// It never left this node, and never will.
    #[error("the node is out of reach")]
    NotSent,
    /// It may have been carried out, or may yet be.
    #[error("the node did not reply")]
    Lost,
}

/// Why a backup did not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupError {
    /// A node takes one at a time.
    #[error("this node is already taking a backup")]
    Busy,
    /// It might have left out acknowledged writes.
    #[error("{Unavailable}")]
    Unavailable,
}

pub(crate) fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

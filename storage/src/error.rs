//! What can go wrong with a store.

use std::io;

/// The result of an operation on an open store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault of the store. It stops the node, and is never a reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Stored bytes fail their checksum, or are missing. That is this disk's fault, so peers can repair it.
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    /// Bytes that pass their checksum do not decode, or contradict each other. That is a bug, which every
    /// replica may hit alike, so none may give up its store over it.
    #[error("internal error: {0}")]
    Bug(String),
    /// The disk refused a read, write or fsync.
    #[error("disk failure: {0}")]
    Io(String),
    /// The store is that of a replica which has been removed. This alone is no fault.
    #[error("this node no longer holds the shard")]
    Removed,
}

impl From<rocksdb::Error> for Error {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            rocksdb::ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Io(error.into_string()),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Bug(format!("a stored value does not decode: {error}"))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// A failed read. The store has faulted and the node is about to stop, so the client should move on.
impl From<Error> for holdfast_model::Error {
    fn from(error: Error) -> Self {
        if error == Error::Removed {
            return holdfast_model::Code::Unavailable.because(format!("{error}; try again"));
        }
        tracing::error!(%error, "a read failed");
        holdfast_model::Code::Unavailable
            .because("this node cannot read its disk; try another node")
    }
}

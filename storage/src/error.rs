//! What can go wrong with a store.

use std::{io, path::PathBuf};

use crate::FORMAT_VERSION;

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

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum OpenError {
    #[error("data directory {0:?} is locked by another Holdfast process")]
    Locked(PathBuf),
    #[error("{0:?} is not a Holdfast data directory, and is not empty")]
    Foreign(PathBuf),
    #[error("data directory {path:?} belongs to node {stored}, not to node {given}")]
    WrongNode { path: PathBuf, stored: u32, given: u32 },
    #[error(
        "data directory {path:?} has format {stored}; this release reads format {FORMAT_VERSION}: upgrade Holdfast"
    )]
    NewerFormat { path: PathBuf, stored: u32 },
    #[error("data directory {path:?} is damaged: {reason}")]
    Damaged { path: PathBuf, reason: String },
    #[error("internal error in data directory {path:?}: {reason}")]
    Bug { path: PathBuf, reason: String },
    #[error("cannot use data directory {path:?}: {reason}")]
    Io { path: PathBuf, reason: String },
}

impl OpenError {
    pub(crate) fn at(path: impl Into<PathBuf>, error: impl Into<Error>) -> Self {
        let path = path.into();
        match error.into() {
            Error::Damaged(reason) => Self::Damaged { path, reason },
            Error::Bug(reason) => Self::Bug { path, reason },
            Error::Io(reason) => Self::Io { path, reason },
        }
    }
}

/// A failed read. The store has faulted and the node is about to stop, so the client should move on.
impl From<Error> for holdfast_model::Error {
    fn from(error: Error) -> Self {
        tracing::error!(%error, "a read failed");
        holdfast_model::Code::Unavailable
            .because("this node cannot read its disk; try another node")
    }
}

//! The bugs that `scripts/plant` builds into a node.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

/// Names the bug that a node turns on.
pub(crate) const VARIABLE: &str = "PLANTED_BUG";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Bug {
    /// Acknowledge without an fsync
    NoFsync,
    /// Acknowledge a large entry without an fsync of its body
    NoBodyFsync,
    /// Acknowledge before a quorum has the write
    NoQuorum,
    /// Let a node carry on with an old copy of its store
    TrustOldCopy,
    /// Store every resend again
    NoDedup,
    /// Wake no held pull on a follower
    NoFollowerWake,
    /// Let a lagging follower answer "offset moved" without asking the leader
    StaleOffsetMoved,
}

impl fmt::Display for Bug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

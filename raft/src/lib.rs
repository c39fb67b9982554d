//! Holdfast's replicated log, on openraft.
//!
//! [`start`] runs a [`Machine`] on every node of a cluster. Any node takes proposals through its
//! [`Proposer`]: each is fsynced on a quorum, then applied once, and in the order proposed, on all nodes.
//! The [`Replica`] tells a reader when its node is up to date, and changes the membership.
//!
//! A cluster forms by itself from its list of peers. A member is a node *together with its disk*, so a node
//! that comes back empty cannot vote until it has been refilled, from the log or from a snapshot. Nor can
//! one whose store its peers know to be an old copy.
//!
//! Left out: payloads are opaque here, and there is one Raft group, although the peer protocol names it.

mod backup;
mod barrier;
mod clock;
mod config;
mod consensus;
mod disk;
mod error;
mod forward;
mod machine;
mod maintenance;
mod members;
mod memory;
mod metrics;
mod monitor;
mod peer;
mod propose;
mod replica;
mod replication;
mod server;
mod start;
mod status;
mod store;
mod survey;
mod types;

pub use backup::{Backup, BackupHeader, BackupReader};
pub use config::{Config, NEWEST_FORMAT};
pub use error::{BackupError, MembershipError, ProposeError, StartError, TooOld, Unavailable};
pub use machine::{Committed, Machine};
pub use peer::PeerTls;
pub use propose::Proposer;
pub use replica::Replica;
pub use start::start;
pub use status::{NodeStatus, Role, Status};
pub use store::{offline, salvage};

/// The largest payload that can be proposed.
const MAX_PAYLOAD: usize = 32 << 20;

/// Runs work that blocks on a thread where it may, and passes its panic on.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

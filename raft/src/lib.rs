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
//! That group is the *root*, of which every node is a member. On it a node [starts](Replica::start_shard) its replicas
//! of *shards*: further groups made of the same parts, which share the node's trunks and its failure detector.
//!
//! The parts, from the bottom up. Each is handed those that it uses, in `start`:
//!
//! | Modules | Job |
//! |---|---|
//! | `propose`, `memory`, `store` | numbering proposals, remembering promises, and openraft's log and state |
//! | `consensus`, `disk`, `detector` | what this node knows: its leader, its contact, the time, who has room, and who is alive |
//! | `peer` | connections, trunks and single calls |
//! | `pulses`, `exchange` | what nodes say to each other, whatever shards they hold |
//! | `takeover` | replacing a leader that has died or fallen silent |
//! | `survey`, `barrier`, `forward` | asking peers how they are, and taking reads and writes to the leader |
//! | `replication`, `members` | votes, appends and snapshots; who belongs |
//! | `server`, `monitor`, `maintenance` | a replica's answers, and its tasks in the background |
//! | `quiet`, `shards`, `port` | a shard's replica without heartbeats, what all of them share, and the peer port |
//!
//! Left out: payloads are opaque here, and where a shard belongs is decided above.

mod backup;
mod barrier;
mod clock;
mod config;
mod consensus;
mod counters;
mod detector;
mod disk;
mod error;
mod exchange;
mod forward;
mod life;
mod machine;
mod maintenance;
mod members;
mod memory;
mod metrics;
mod monitor;
mod peer;
mod port;
mod propose;
mod pulses;
mod quiet;
mod replica;
mod replication;
mod server;
mod shards;
mod start;
mod status;
mod store;
mod survey;
mod takeover;
mod types;
mod view;

pub use backup::{Backup, Cut};
pub use config::{Config, MAX_NODES_WITH_SHARDS, NEWEST_FORMAT, PeerTls};
pub use disk::Disks;
pub use error::{
    BackupError, CallError, MembershipError, ProposeError, StartError, TooOld, Unavailable,
};
pub use exchange::Call;
pub use machine::{Committed, Machine, SoleHolder};
pub use members::Seating;
pub use propose::Proposer;
pub use replica::Replica;
pub use start::start;
pub use status::{NodeStatus, Role, Status};
pub use store::{BackupHeader, BackupPart, BackupReader, offline, salvage};

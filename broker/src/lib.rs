//! One node's broker: sessions, rights, quotas, pulls and the hold service, around a replica of the queue.
//!
//! A front end asks the [`Broker`] for a [`Session`], and calls it. From there a request takes one of two ways:
//!
//! ```text
//! write:  session ─► writer (merges) ─► Raft log ─► apply, on every node ─► view ─► PullRequestHoldService
//! read:   session ─► view, and the log entries that it points at; if there is nothing yet, hold ◄────┘
//! ```
//!
//! Left out: wire protocols. RocketMQ's included, they are all translations to `Session`.

mod admission;
mod broker;
mod budget;
mod clients;
mod commons;
mod config;
mod credentials;
mod duties;
mod error;
#[cfg(test)]
mod frozen;
mod governor;
mod group_rates;
mod hold;
mod lanes;
mod logins;
mod machine;
mod meter;
mod metrics;
mod notice;
mod pace;
mod presence;
mod session;
mod shard;
mod shards;
mod stragglers;
mod tenants;
mod view_lock;
mod writer;

pub use admission::Admission;
pub use broker::Broker;
pub use budget::{
    Account, Arrival, Budget, Full, Lane, OpenTab, Room, STEP_BYTES, STEP_TIME, Tab, TooSlow,
};
pub use clients::{ClientId, ClientInfo, Introduction, Listed, Rates};
pub use config::{Config, DEFAULT_SHARDS, MAX_REPLICAS};
pub use credentials::Credentials;
/// The vocabulary of a session's calls, so that a front end needs this crate alone.
pub use holdfast_model::*;
pub use holdfast_queue::{
    AuditEvent, Change,
    command::Past,
    founded_shards, mirroring,
    offline::{Inventory, LostMessages, lost_messages, messages_in},
    source::Client,
    tables::{Action, OriginRow, UserRow},
    trace::{Standing, State, Step},
    view::{Amount, Traffic},
};
pub use holdfast_raft::Role;
pub use machine::offline_machine;
pub use session::{
    Assignment, AuditQuery, Backlog, By, CheckScope, ClientList, Commit, DeadLetter, Delivery,
    GroupInfo, GroupQueue, GroupTopic, GroupTrace, LeaseCursor, LettersTaken, Lookup, Loss,
    MessageTrace, Mirror, Mirrors, Oldest, OpenLease, Overview, Page, PendingKind, PendingMessage,
    PendingQuery, PullRequest, PullStatus, Pulled, PurgeOutcome, ReceiveRequest, Refusal, Rights,
    SeekRequest, SendRequest, Session, SkipRequest, Start, TopicUsage, TransactionCheck,
    TransactionChecks, Usage, User, UserUsage, Wait, Waiter, Whole,
};
pub use shard::{Cluster, Node, ShardInfo};
pub use tenants::Connection;

//! Holdfast's queue model: topics, pulls, holds, groups, timers and transactions.
//!
//! A front end asks the [`Broker`] for a [`Session`], and calls it. From there a request takes one of two ways:
//!
//! ```text
//! write:  session ─► writer (merges) ─► Raft log ─► apply, on every node ─► view ─► PullRequestHoldService
//! read:   session ─► view, and the log entries that it points at; if there is nothing yet, hold ◄────┘
//! ```
//!
//! All shared state lives in `tables` and changes only in `apply`, which reads no clock and no setting of
//! its node. The `view` is a copy in memory of the small tables. Whatever needs a clock or a message's content,
//! such as a timer or a filter, is decided outside apply and arrives in a `command`.
//!
//! Left out: wire protocols. RocketMQ's included, they are all translations to `Session`.

mod access;
mod admission;
mod apply;
mod audit;
mod broker;
mod budget;
mod command;
mod duties;
mod entry;
mod error;
mod filter;
mod format1;
#[cfg(test)]
mod frozen;
mod group;
mod group_rates;
mod hold;
mod ids;
pub mod limits;
mod logins;
mod message;
mod meter;
mod metrics;
mod name;
mod pace;
mod presence;
mod read;
mod retention;
mod rules;
mod run_clock;
mod salvage;
mod session;
mod stragglers;
mod tables;
mod tenants;
mod topic;
mod view;
mod writer;

pub use access::{Credentials, Grant, Need, Quota, QuotaChange, Right, Secret};
pub use admission::Admission;
pub use audit::{Actor, AuditEvent, Change};
pub use broker::{Broker, Cluster, Config, Node};
pub use budget::{
    Account, Arrival, Budget, Full, Lane, OpenTab, Room, STEP_BYTES, STEP_TIME, Tab, TooSlow,
};
pub use command::Sequence;
pub use error::{Code, Error, Result};
pub use filter::Filter;
pub use group::{
    Assigned, Fence, FilterText, GroupChange, GroupSettings, Member, Protocol, Settlement,
};
pub use holdfast_raft::Role;
pub use ids::{Locator, Offset, QueueId, RecallHandle, Receipt, TransactionId};
pub use message::{Message, Outcome, Outgoing, Position, Sent, Stored, Visibility};
pub use name::{AccessKey, GroupName, MemberId, TopicName};
pub use salvage::{LostMessages, lost_messages, messages_in};
pub use session::{
    Assignment, AuditQuery, Backlog, CheckScope, Commit, Delivery, GroupInfo, GroupQueue,
    GroupTopic, LettersTaken, Loss, Move, Pendings, PullRequest, PullStatus, Pulled,
    ReceiveRequest, Refusal, Repeats, SeekRequest, SendRequest, Session, Sought, Start, Topic,
    TransactionCheck, TransactionChecks, User, stored_topics,
};
pub use tenants::Peer;
pub use topic::{Existence, Retention, TopicChange};

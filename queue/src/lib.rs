//! The replicated state machine: topics, queues, groups, leases, timers, transactions and users.
//!
//! ```text
//! command ─► entry ─► (the Raft log) ─► apply ─► tables ─► view, read
//! ```
//!
//! All shared state lives in [`tables`], and changes only in [`StateMachine::apply`], which reads no clock and no
//! setting of its node. The [`view`] is a copy in memory of the small tables. Whatever needs a clock or a message's
//! content, such as a timer or a filter, is decided outside and arrives in a [`command`].
//!
//! Left out: Raft, threads and waiting. The broker brings those.

#![expect(
    missing_docs,
    reason = "for the broker alone; rows and commands are documented where a name is not enough"
)]

mod apply;
mod audit;
pub mod catalog;
pub mod command;
pub mod crossing;
pub mod entry;
mod format1;
#[cfg(test)]
mod fuzz;
pub mod letters;
pub mod mirroring;
pub mod missing;
pub mod offline;
pub mod progress;
pub mod read;
pub mod retention;
pub mod rules;
pub mod run_clock;
mod sightings;
pub mod source;
pub mod tables;
pub mod trace;
pub mod unacked;
pub mod view;

pub use apply::{
    Effects, FIRST_CONTACT_MS, Stamp, StateMachine, begin_history, founded_shards, seat_alone,
};
pub use audit::{Actor, AuditEvent, Change};

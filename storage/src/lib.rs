//! Holdfast's commit log and state, in one RocksDB.
//!
//! A [`Store`] holds two things. The **log** is a sequence of opaque entries, appended without blocking and
//! fsynced in groups. The **state** is a set of typed [`Table`]s, changed through a [`Txn`] and never fsynced
//! on its own, because the log can replay it. Both share one write-ahead log, and a `Txn` is written after
//! the entries that it rests on, so no row survives a crash that its entry did not.
//!
//! Message bodies stay in their entries. A row that points into an entry *pins* it, and only entries with no
//! pin are ever reclaimed. The payload of a large entry lies in a file beside RocksDB, and can be read in parts.
//!
//! The store that a [`DataDir`] opens is the node's *root*. It holds a store for each replica of a shard, with a log
//! and a state of its own. All share the write-ahead log, the body files, the caches and every fsync.
//!
//! The first I/O error or bad checksum faults all of them for good: none confirms a further write.
//!
//! A store takes its files, its RocksDB and its one thread from a [`Disk`]. The simulator gives it one in memory.
//!
//! Left out: this crate knows nothing of Raft, topics or the network, and is not async. Methods block unless
//! they say otherwise.

mod bodies;
mod changes;
mod db;
mod dir;
mod disk;
mod engine;
mod entry;
mod error;
mod fetched;
mod files;
mod flusher;
mod format1;
mod gauges;
mod identity;
mod journal;
mod log;
mod mark;
mod metrics;
mod note;
mod options;
mod payload;
mod pins;
mod reader;
mod reclaim;
mod roster;
mod scrub;
mod shelf;
mod snapshot;
mod spool;
mod state;
mod store;
mod table;
mod tails;
#[cfg(test)]
mod tests;
mod txn;
mod wal;
mod wreck;

pub use changes::Changes;
pub use dir::{DataDir, OpenError};
pub use disk::Disk;
pub use engine::{DiskStats, Expiry};
pub use entry::LogEntry;
pub use error::{Error, Result};
pub use files::{MemoryFiles, Space};
pub use flusher::Flusher;
pub use identity::{FORMAT_VERSION, Identity};
pub use metrics::Latency;
pub use note::Note;
pub use options::Options;
pub use payload::Payload;
pub use reader::Reader;
pub use scrub::ScrubCursor;
pub use snapshot::{Export, Staged, Staging, rows_in};
pub use store::Store;
pub use table::{Expiring, Read, Table};
pub use txn::Txn;
pub use wreck::{Copied, Wreck};

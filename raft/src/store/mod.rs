//! openraft's log and state machine, on the store.

mod applying;
mod backup_file;
mod export;
mod founding;
#[cfg(test)]
mod fuzz;
mod handle;
mod leap;
mod log;
pub mod offline;
mod refound;
pub mod salvage;
mod state;
#[cfg(test)]
mod suite;

use holdfast_storage::{Read, Result, Store, Table};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::backup_file::BackupWriter;
pub use self::backup_file::{BackupHeader, BackupPart, BackupReader};
pub(crate) use self::export::Exporting;
pub(crate) use self::founding::found;
pub(crate) use self::handle::StoreHandle;
pub(crate) use self::log::LogStore;
pub(crate) use self::refound::was_interrupted;
pub(crate) use self::state::{
    Applied, Audience, Snapshot, SnapshotData, SnapshotMeta, StateMachine,
};
use crate::config::BASE_FORMAT;
use crate::memory::{Era, Eras};
use crate::propose::Sequences;
use crate::types::{LogId, StoredMembership};

const VOTE: &str = "vote";
const PURGED: &str = "purged";

/// What applying the log has come to, beside the machine's own rows. It is written with every batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// First, so that any release can read it.
    pub(crate) format: u32,
    pub(crate) applied: Option<LogId>,
    pub(crate) time_ms: u64,
    pub(crate) sequences: Sequences,
}

impl Table for Progress {
    const ID: u8 = 2;
    type Key = ();
    type Value = Self;
}

impl Progress {
    pub(crate) fn load(state: &impl Read) -> Result<Self> {
        let stored = state.get::<Self>(&())?.unwrap_or_default();
        Ok(Self { format: stored.format.max(BASE_FORMAT), ..stored })
    }
}

/// The last membership applied.
struct Members;

impl Table for Members {
    const ID: u8 = 3;
    type Key = ();
    type Value = StoredMembership;
}

pub(crate) fn snapshot_meta(state: &impl Read) -> Result<SnapshotMeta> {
    let last_membership = state.get::<Members>(&())?.unwrap_or_default();
    Ok(SnapshotMeta { last_log_id: Progress::load(state)?.applied, last_membership })
}

/// The era of the entry at `index`, if that is applied and eras were recorded by then. Blocks.
pub(crate) fn era_at(store: &Store, index: u64) -> Result<Option<(u64, Era)>> {
    let state = store.read();
    if Progress::load(&state)?.applied.is_none_or(|applied| applied.index < index) {
        return Ok(None);
    }
    Ok(state.scan_back::<Eras>(..=index, 1)?.pop())
}

fn read_meta<T: DeserializeOwned>(store: &Store, name: &str) -> Result<Option<T>> {
    Ok(store.meta(name)?.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("Raft's records are plain data")
}

//! Work on the store of a node that is not running. Everything here blocks.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use holdfast_model::ShardId;
use holdfast_storage::{Error, Read, Result, ScrubCursor, Staging, Store, rows_in};
use openraft::LogIdOptionExt;

use super::log::{BATCH_BYTES, from_stored};
pub use super::refound::refound;
use super::{
    BackupPart, BackupReader, LogStore, PURGED, Progress, StoreHandle, encode, snapshot_meta,
};
use crate::error::invalid;
use crate::machine::Machine;
use crate::types::LogId;
use crate::view::by_node;

/// Where an entry is in the history of one cluster. Ordered as elections order logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The term in which it was written.
    pub term: u64,
    /// The node that wrote it. A term can have several leaders, each of which deposes those with lower ids.
    pub leader: u32,
    /// Its index in the log.
    pub index: u64,
}

impl Position {
    fn of(id: LogId) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id.node, index: id.index }
    }
}

/// What a store holds.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The format that its cluster writes.
    pub cluster_format: u32,
    /// The last log entry. Of several survivors, the one with the greatest knows most.
    pub last_entry: Option<Position>,
    /// The last entry that was applied. Later ones may or may not have been committed.
    pub applied: Option<u64>,
    /// The last entry that only a snapshot can replace.
    pub purged: Option<u64>,
    /// The log time of the last change applied, in Unix milliseconds.
    pub time_ms: u64,
    /// The peer address of each member, as last applied.
    pub members: BTreeMap<u32, String>,
}

/// Describes a store.
pub fn summarize(store: &Arc<Store>) -> Result<Summary> {
    let log = LogStore::open(StoreHandle::offline(store))?.state()?;
    let progress = Progress::load(&store.read())?;
    Ok(Summary {
        cluster_format: progress.format,
        last_entry: log.last_log_id.map(Position::of),
        applied: progress.applied.index(),
        purged: log.last_purged_log_id.index(),
        time_ms: progress.time_ms,
        members: members(&store.read())?,
    })
}

/// The peer address of each member, as last applied.
pub fn members(state: &impl Read) -> Result<BTreeMap<u32, String>> {
    let meta = snapshot_meta(state)?;
    let members = by_node(meta.last_membership.membership()).into_iter();
    Ok(members.map(|(node, (_, member))| (node, member.peer_address.clone())).collect())
}

/// Checks every checksum, that the log has no gap, and that every entry which the state points into exists: in a root,
/// and in each of its shards.
pub fn verify(store: &Arc<Store>) -> Result<()> {
    store.open_shards().iter().try_for_each(|(_, shard)| verify(shard))?;
    let mut cursor = Some(ScrubCursor::default());
    while let Some(from) = cursor {
        cursor = store.scrub(from, usize::MAX)?;
    }
    let log = LogStore::open(StoreHandle::offline(store))?;
    log.check_covers(Progress::load(&store.read())?.applied)?;
    let state = log.state()?;
    let (mut next, end) = (state.last_purged_log_id.next_index(), state.last_log_id.next_index());
    while next < end {
        for stored in store.entries(next..end, BATCH_BYTES)? {
            if from_stored(stored)?.log_id.index != next {
                return Err(store.fail(Error::Bug(format!("log entry {next} is missing"))));
            }
            next += 1;
        }
    }
    let mut export = store.export(0)?;
    while export.next_chunk()?.is_some() {}
    Ok(())
}

/// Fills an empty store from a backup, and [`refound`]s the cluster on it.
pub fn restore<M: Machine>(
    root: &Arc<Store>,
    backup: BackupReader<impl io::Read>,
    peers: &BTreeMap<u32, String>,
    machine: impl Fn(&Arc<Store>) -> M,
) -> io::Result<()> {
    let (mut of, mut filling) = (None, None::<Filling>);
    for part in backup.parts() {
        match part? {
            BackupPart::Heading(next) => {
                // A cut that broke off is followed by another of the same shard.
                filling.take().filter(|_| next != of).map(Filling::finish).transpose()?;
                of = next;
            }
            BackupPart::Chunk(chunk) => match &mut filling {
                Some(filling) => filling.write(&chunk)?,
                None => filling.insert(Filling::begin(root, of)?).write(&chunk)?,
            },
        }
    }
    filling.filter(|_| of.is_none()).ok_or_else(|| io::Error::other(EMPTY))?.finish()?;
    // A shard without a cut was founded after the backup began.
    Ok(refound(root, peers, machine).map(drop)?)
}

/// Gives a root a copy of another node's replica, in the place of its own. [`refound`] must follow.
pub fn take_over(root: &Arc<Store>, replica: &Store) -> io::Result<()> {
    super::refound::begin(root)?;
    let (mut export, mut filling) = (replica.export(0)?, Filling::begin(root, replica.shard())?);
    while let Some(chunk) = export.next_chunk()? {
        filling.write(&chunk)?;
    }
    let (mut next, store) = (Progress::load(&export)?.applied.next_index(), filling.finish()?);
    while let batch = replica.entries(next..u64::MAX, BATCH_BYTES)?
        && let Some(last) = batch.last()
    {
        next = last.index + 1;
        store.append(batch, drop);
        store.sync()?;
    }
    Ok(())
}

const EMPTY: &str = "the backup is empty";

/// A group that is given a state from elsewhere.
struct Filling {
    store: Arc<Store>,
    staging: Staging,
    applied: Option<LogId>,
}

impl Filling {
    /// A shard gets a new replica.
    fn begin(root: &Arc<Store>, of: Option<ShardId>) -> io::Result<Self> {
        let anew =
            |shard| root.remove_shard(shard).and_then(|()| root.open_shard(shard, rand::random()));
        let store = of.map_or_else(|| Ok(Arc::clone(root)), anew)?;
        Ok(Self { staging: store.stage()?, store, applied: None })
    }

    fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        if self.applied.is_none() {
            self.applied = rows_in::<Progress>(chunk)?.pop().and_then(|((), it)| it.applied);
        }
        self.staging.write(chunk)
    }

    fn finish(self) -> io::Result<Arc<Store>> {
        let Self { store, staging, applied } = self;
        let applied = applied.ok_or_else(|| io::Error::other(EMPTY))?;
        store.install(staging.finish()?, &[(PURGED, &encode(&applied))])?;
        check_cut(&store, applied).map(|()| store)
    }
}

/// Checksums tell only that a backup is as it was written. A new history must be able to follow it.
fn check_cut(store: &Store, applied: LogId) -> io::Result<()> {
    let fault = if Progress::load(&store.read())?.applied != Some(applied) {
        "it is of more than one log index"
    } else if ShardId::of_index(applied.index) != store.shard().unwrap_or(ShardId(0)) {
        "its log index is another shard's"
    } else if applied.leader_id.term >= u64::MAX / 2 {
        "no cluster reaches its term"
    } else if store.last_entry()?.is_some_and(|last| last.index > applied.index) {
        "it has a log entry beyond its state"
    } else {
        return Ok(());
    };
    Err(invalid(format!("the backup is malformed: {fault}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{MemberId, Vote};

    #[test]
    fn positions_rank_logs_as_elections_do() {
        let id = |term: u64, node: u64, index: u64| {
            LogId::new(Vote::new(term, MemberId::from(node)).leader_id, index)
        };
        for (case, behind, ahead) in [
            ("a later term, with a shorter log", id(4, 3, 90), id(5, 1, 10)),
            ("a later leader of the same term, with a shorter log", id(5, 1, 90), id(5, 2, 10)),
            ("the same leader, with a longer log", id(5, 2, 10), id(5, 2, 11)),
        ] {
            assert!(behind < ahead, "{case}");
            assert!(Position::of(behind) < Position::of(ahead), "{case}");
        }
    }
}

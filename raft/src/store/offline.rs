//! Work on the store of a node that is not running. Everything here blocks.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use holdfast_storage::{Error, Read, Result, ScrubCursor, Store};
use openraft::{EntryPayload, LogIdOptionExt};

use super::applying::{Applying, Effect};
use super::log::{BATCH_BYTES, from_stored, to_stored};
use super::{
    BackupReader, LogStore, PURGED, Progress, StoreHandle, VOTE, encode, leap, read_meta,
    snapshot_meta,
};
use crate::clock::wall_ms;
use crate::config::NEWEST_FORMAT;
use crate::machine::{Erased, Machine};
use crate::types::{Entry, LogId, Member, MemberId, Membership, Vote};
use crate::view::by_node;

/// Stands for a disk that has yet to announce itself.
const NO_DISK: u64 = 0;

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

/// Checks every checksum, that the log has no gap, and that every entry which the state points into exists.
pub fn verify(store: &Arc<Store>) -> Result<()> {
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
pub fn restore(
    store: &Arc<Store>,
    backup: BackupReader<impl io::Read>,
    peers: &BTreeMap<u32, String>,
    machine: impl Machine,
) -> io::Result<()> {
    let mut staging = store.stage()?;
    backup.chunks().try_for_each(|chunk| staging.write(&chunk?))?;
    store.install(staging.finish()?, &[])?;
    let applied = Progress::load(&store.read())?
        .applied
        .ok_or_else(|| io::Error::other("the backup is empty"))?;
    store.put_meta(PURGED, &encode(&applied))?;
    Ok(refound(store, peers, machine)?)
}

/// Makes this store's node the only voter of a new cluster, which keeps all that is in its log. The other `peers`
/// get places that they take by starting empty. Safe to repeat if it is interrupted.
///
/// Whatever the old cluster committed without this node is lost. The cluster gets a new id, so that the old
/// members cannot mix their logs with this one if they ever come back. Its log goes on at a far higher index, so
/// that nothing which names a lost entry names a new one.
pub fn refound(
    store: &Arc<Store>,
    peers: &BTreeMap<u32, String>,
    machine: impl Machine,
) -> Result<()> {
    let identity = store.identity();
    let me = MemberId { node: identity.node, disk: identity.disk };
    let newest_format = Progress::load(&store.read())?.format;
    let place = |node| if node == me.node { me } else { MemberId { node, disk: NO_DISK } };
    let record = |node| Member {
        peer_address: peers.get(&node).cloned().unwrap_or_default(),
        newest_format,
        ..Member::default()
    };
    let members: BTreeMap<_, _> =
        peers.keys().chain([&me.node]).map(|node| (place(*node), record(*node))).collect();
    let membership =
        Membership::new(vec![[me].into()], members).expect("the one voter has a record");

    let last = LogStore::open(StoreHandle::offline(store))?.state()?.last_log_id;
    let voted = read_meta::<Vote>(store, VOTE)?.map(|vote| vote.leader_id.term);
    let vote = Vote::new(voted.max(last.map(|last| last.leader_id.term)).unwrap_or(0) + 1, me);
    store.set_cluster(rand::random())?;
    store.put_meta(VOTE, &encode(&vote))?;

    let mut state = Applying::new(store, Box::new(Erased(machine)), NEWEST_FORMAT)?;
    apply_the_rest(store, &mut state)?;
    let landing = leap::landing(last.index().unwrap_or(0), wall_ms());
    let [first, second] = [landing, landing + 1].map(|index| LogId::new(vote.leader_id, index));
    // The pointer goes first: a state beyond the log could not be opened for a repeat.
    store.put_meta(PURGED, &encode(&first))?;
    let mut txn = store.txn();
    state.apply(&mut txn, Entry { log_id: first, payload: EntryPayload::Blank })?;
    state.machine.begin_history(&mut txn, last.next_index()..landing)?;
    txn.write_at_commit();
    state.commit(txn)?;
    append_synced(
        store,
        vec![Entry { log_id: second, payload: EntryPayload::Membership(membership) }],
    )
}

/// Applies what is left of the log, which cannot be replayed once there is a gap behind it.
fn apply_the_rest(store: &Store, state: &mut Applying) -> Result<()> {
    loop {
        let next = state.progress.applied.next_index();
        let (batch, mut txn) = (store.entries(next..u64::MAX, BATCH_BYTES)?, store.txn());
        if batch.is_empty() {
            return Ok(());
        }
        for stored in batch {
            if let Effect::TooOld(too_old) = state.apply(&mut txn, from_stored(stored)?)? {
                return Err(io::Error::other(too_old).into());
            }
        }
        state.commit(txn)?;
    }
}

pub(super) fn append_synced(store: &Store, entries: Vec<Entry>) -> Result<()> {
    store.append(entries.into_iter().map(to_stored).collect(), drop);
    store.sync()
}

#[cfg(test)]
mod tests {
    use super::*;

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

//! Makes a new cluster of one stopped node. Everything here blocks.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use holdfast_model::ShardId;
use holdfast_storage::{Result, Store, Txn};
use openraft::{EntryPayload, LogIdOptionExt};

use super::applying::{Applying, Effect};
use super::log::{BATCH_BYTES, from_stored, to_stored};
use super::{LogStore, PURGED, StoreHandle, VOTE, encode, leap, read_meta};
use crate::clock::wall_ms;
use crate::config::NEWEST_FORMAT;
use crate::machine::{AnyMachine, Erased, Machine, SoleHolder};
use crate::types::{Entry, LogId, Member, MemberId, Membership, Vote};

/// Stands for a disk that has yet to announce itself.
const NO_DISK: u64 = 0;
/// Not empty while the store is of neither the old cluster nor the new.
const REFOUNDING: &str = "refounding";

/// Keeps the node from starting until [`refound`] has ended. A replica that was replaced has forgotten its vote.
pub(super) fn begin(root: &Store) -> Result<()> {
    root.put_meta(REFOUNDING, &[1])
}

pub(crate) fn was_interrupted(root: &Store) -> Result<bool> {
    Ok(root.meta(REFOUNDING)?.is_some_and(|mark| !mark.is_empty()))
}

/// Makes this store's node the only voter of a new cluster and of each of its shards, which keep all that is in their
/// logs. The other `peers` get places that they take by starting empty. Safe to repeat if it is interrupted. Returns
/// the shards that the node has no data of, which begin empty.
///
/// Whatever the old cluster committed without this node is lost. The cluster gets a new id, so that the old
/// members cannot mix their logs with this one if they ever come back. Its logs go on at far higher indexes, so
/// that nothing which names a lost entry names a new one.
pub fn refound<M: Machine>(
    root: &Arc<Store>,
    peers: &BTreeMap<u32, String>,
    machine: impl Fn(&Arc<Store>) -> M,
) -> Result<Vec<ShardId>> {
    let machine = |store: &Arc<Store>| -> AnyMachine { Box::new(Erased(machine(store))) };
    let me = member(root);
    begin(root)?;
    root.set_cluster(rand::random())?;
    let top = Ending::of(root, machine(root))?;

    let mut ends = BTreeMap::new();
    for (shard, store) in root.open_shards() {
        ends.extend(last_entry(&store)?.map(|last| (shard, last.index - shard.first_index())));
    }
    let shards = top.state.machine.shards(&root.txn(), &Vec::from_iter(ends.keys().copied()))?;
    for (stray, _) in root.shards()?.into_iter().filter(|(shard, _)| !shards.contains(shard)) {
        root.remove_shard(stray)?;
    }
    // All land at the same place in their indexes, so the root tells how far a shard that is lost may have leapt.
    let furthest = ends.values().copied().chain(top.last.index()).max();
    let landing = leap::landing(furthest.unwrap_or(0), wall_ms());
    let mut replicas = BTreeMap::from_iter(root.shards()?);
    for shard in &shards {
        let store =
            root.open_shard(*shard, *replicas.entry(*shard).or_insert_with(rand::random))?;
        let members = [(member(&store), Member::seated(landing))].into();
        Ending::of(&store, machine(&store))?.leap(landing, members, |_, _| Ok(()))?;
    }

    let place = |node| if node == me.node { me } else { MemberId { node, disk: NO_DISK } };
    let record = |node| Member {
        peer_address: peers.get(&node).cloned().unwrap_or_default(),
        newest_format: top.state.progress.format,
        ..Member::default()
    };
    let members = peers.keys().chain([&me.node]).map(|it| (place(*it), record(*it))).collect();
    let holder = SoleHolder { node: me.node, disk: me.disk, version: landing, replicas };
    top.leap(landing, members, |machine, txn| machine.seat_alone(txn, &holder))?;
    root.put_meta(REFOUNDING, &[])?;
    Ok(shards.into_iter().filter(|shard| !ends.contains_key(shard)).collect())
}

fn member(store: &Store) -> MemberId {
    let identity = store.identity();
    MemberId { node: identity.node, disk: identity.disk }
}

pub(super) fn last_entry(store: &Arc<Store>) -> Result<Option<LogId>> {
    Ok(LogStore::open(StoreHandle::offline(store))?.state()?.last_log_id)
}

/// A group whose old log is all applied.
struct Ending<'a> {
    store: &'a Store,
    state: Applying,
    last: Option<LogId>,
    vote: Vote,
}

impl<'a> Ending<'a> {
    fn of(store: &'a Arc<Store>, machine: AnyMachine) -> Result<Self> {
        let last = last_entry(store)?;
        let voted = read_meta::<Vote>(store, VOTE)?.map(|vote| vote.leader_id.term);
        let term = voted.max(last.map(|last| last.leader_id.term)).unwrap_or(0) + 1;
        let vote = Vote::new(term, member(store));
        store.put_meta(VOTE, &encode(&vote))?;
        let mut state = Applying::new(store, machine, NEWEST_FORMAT)?;
        apply_the_rest(store, &mut state)?;
        Ok(Self { store, state, last, vote })
    }

    /// Goes on at `landing` within its indexes, with this node as the only voter of `members`.
    fn leap(
        self,
        landing: u64,
        members: BTreeMap<MemberId, Member>,
        also: impl FnOnce(&mut AnyMachine, &mut Txn<'_>) -> Result<()>,
    ) -> Result<()> {
        let Self { store, mut state, last, vote } = self;
        let start = store.shard().map_or(0, ShardId::first_index);
        let [first, second] = [0, 1].map(|step| LogId::new(vote.leader_id, start + landing + step));
        // The pointer goes first: a state beyond the log could not be opened for a repeat. It syncs the state too,
        // which could not be replayed any more.
        store.put_meta(PURGED, &encode(&first))?;
        let mut txn = store.txn();
        state.apply(&mut txn, Entry { log_id: first, payload: EntryPayload::Blank })?;
        state.machine.begin_history(&mut txn, last.next_index().max(start)..first.index)?;
        also(&mut state.machine, &mut txn)?;
        txn.write_at_commit();
        state.commit(txn)?;
        let membership = Membership::new(vec![[member(store)].into()], members);
        let payload = EntryPayload::Membership(membership.expect("the one voter has a record"));
        append_synced(store, vec![Entry { log_id: second, payload }])
    }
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

//! What the nodes' stores must show.
//!
//! A group's replicas have the same state whenever they have applied the same entries, also after a replay, a
//! snapshot or a refill. And a replica that was deleted has forgotten its vote, so its id is never used again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use holdfast_raft::offline;
use holdfast_storage::{Result, Store};

use crate::trace;

/// A Raft group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Group {
    Metadata,
    Shard(u32),
}

/// For each group, the nodes that have a replica, and the index that each has applied.
pub(crate) type Applied = BTreeMap<Group, BTreeMap<u32, Option<u64>>>;

/// The store of each replica that a node has open.
pub(super) fn of(root: Arc<Store>) -> Vec<(Group, Arc<Store>)> {
    let shards = root.open_shards().into_iter();
    let shards = shards.map(|(shard, store)| (Group::Shard(shard.0.into()), store));
    shards.chain([(Group::Metadata, root)]).collect()
}

/// For each index of each group, the first node that was seen there, and the checksum of its state.
#[derive(Default)]
pub(super) struct States(BTreeMap<(Group, u64), (u32, u32)>);

impl States {
    /// Returns the index that the replica has applied. One whose disk fails is passed over.
    pub(super) fn look_at(&mut self, node: u32, group: Group, store: &Arc<Store>) -> Option<u64> {
        let read = || -> Result<_> {
            Ok((offline::summarize(store)?.applied, store.export(0)?.checksum()?))
        };
        let (index, checksum) = read().ok()?;
        let (index, (first, expected)) =
            (index?, *self.0.entry((group, index?)).or_insert((node, checksum)));
        trace::count("states compared", (first != node).into());
        if checksum != expected {
            let explanation =
                format!("after entry {index} of {group:?}, node {node} is not as node {first} was");
            trace::fail("states-differ", explanation);
        }
        Some(index)
    }
}

/// A shard, and a replica's id in it.
type Name = (u16, u64);

/// For each node, the replicas that it had when last seen, and those that it has deleted.
#[derive(Default)]
pub(super) struct Lives(BTreeMap<u32, (BTreeSet<Name>, BTreeSet<Name>)>);

impl Lives {
    pub(super) fn look_at(&mut self, node: u32, store: &Store) {
        let Ok(shards) = store.shards() else { return };
        let now: BTreeSet<Name> = shards.into_iter().map(|(shard, id)| (shard.0, id)).collect();
        let (held, deleted) = self.0.entry(node).or_default();
        for (shard, id) in now.iter().filter(|name| deleted.remove(name)) {
            let explanation = format!(
                "node {node} deleted replica {id:x} of shard {shard}, and has made it anew"
            );
            trace::fail("votes-again", explanation);
        }
        trace::count("replicas deleted", held.difference(&now).count() as u64);
        deleted.extend(held.difference(&now));
        *held = now;
    }
}

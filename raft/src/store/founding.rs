//! The state with which a shard begins.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_storage::{Result, Store};

use super::{Members, PURGED, Progress, encode, read_meta};
use crate::types::{LeaderId, LogId, Member, MemberId, Membership, StoredMembership};

/// Gives a store that has applied nothing the state that every founder writes: as if the entry at `first_index` had
/// named the founders, and been purged. Whoever lacks it is therefore sent a snapshot. Blocks, and is safe to repeat.
pub(crate) fn found(store: &Store, first_index: u64, founders: BTreeSet<MemberId>) -> Result<()> {
    let progress = Progress::load(&store.read())?;
    if progress.applied.is_some() {
        return Ok(());
    }
    let first = LogId::new(LeaderId { term: 0, node_id: MemberId::NOBODY }, first_index);
    let records: BTreeMap<_, _> = founders.iter().map(|id| (*id, Member::seated(0))).collect();
    let membership = Membership::new(vec![founders], records).expect("each founder has a record");
    // The pointer goes first: a state beyond the log could not be opened for a repeat. The record of the start, which
    // follows, syncs both.
    store.put_meta_unsynced(PURGED, &encode(&first))?;
    let mut txn = store.txn();
    txn.put::<Members>(&(), &StoredMembership::new(Some(first), membership));
    txn.put::<Progress>(&(), &Progress { applied: Some(first), ..progress });
    txn.write_at_commit();
    txn.commit().map(drop)
}

/// How far the log is purged. The pointer of a founding that a crash cut short does not count: by the next start the
/// shard may have begun without this founder, which must then be filled like any other.
pub(super) fn purged(store: &Store) -> Result<Option<LogId>> {
    let purged: Option<LogId> = read_meta(store, PURGED)?;
    let is_founding = store.shard().is_some() && purged.is_some_and(|it| it.leader_id.term == 0);
    let is_cut_short = is_founding && Progress::load(&store.read())?.applied.is_none();
    Ok(purged.filter(|_| !is_cut_short))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use holdfast_model::ShardId;
    use holdfast_storage::{DataDir, Disk, MemoryFiles, Options};

    use super::*;

    #[test]
    fn a_founding_that_is_cut_short_leaves_no_state_behind_its_log() {
        let shard = ShardId(1);
        let open = |files: &MemoryFiles| {
            let disk = Disk::in_memory(files.clone(), 32 << 10, drop);
            let dir = DataDir::lock_on(disk, Path::new("/data")).unwrap();
            dir.open(1, &Options { memory_bytes: 0 }).unwrap().open_shard(shard, 7).unwrap()
        };
        for writes in 0.. {
            let mut files = MemoryFiles::default();
            let store = open(&files);
            files.fail_after(writes);
            let founded = found(&store, shard.first_index(), [1.into()].into());
            files.kill();
            let store = open(&files);
            let applied = Progress::load(&store.read()).unwrap().applied;
            assert_eq!(purged(&store).unwrap(), applied, "after {writes} writes");
            if founded.is_ok() {
                return assert!(applied.is_some() && writes > 1);
            }
        }
    }
}

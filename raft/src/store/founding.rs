//! The state with which a shard begins.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_storage::{Result, Store};

use super::{Members, PURGED, Progress, encode};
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

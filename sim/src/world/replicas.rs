//! Whether all nodes have the same state whenever they have applied the same entries, also after a replay, a
//! snapshot or a refill.

use std::{collections::BTreeMap, sync::Arc};

use holdfast_raft::offline;
use holdfast_storage::{Result, Store};

use crate::trace;

/// For each index, the first node that was seen there, and the checksum of its state.
#[derive(Default)]
pub(super) struct States(BTreeMap<u64, (u32, u32)>);

impl States {
    /// Returns the index that the node has applied. One whose disk fails is passed over.
    pub(super) fn look_at(&mut self, node: u32, store: &Arc<Store>) -> Option<u64> {
        let read = || -> Result<_> {
            Ok((offline::summarize(store)?.applied, store.export(0)?.checksum()?))
        };
        let (index, checksum) = read().ok()?;
        let (index, (first, expected)) =
            (index?, *self.0.entry(index?).or_insert((node, checksum)));
        trace::count("states compared", (first != node).into());
        if checksum != expected {
            let explanation =
                format!("after entry {index}, node {node} is not as node {first} was");
            trace::fail("states-differ", explanation);
        }
        Some(index)
    }
}

//! Going on from a restore, a recovery or a salvage. Consumers may still have places, and generations, that they
//! got in the history that was lost.

use holdfast_storage::{Read, Result, Txn};

use crate::tables::{Assignments, OffsetRow, Offsets, Queues, Subscriptions, Totals};

/// Readies the only copy of a state for a log that goes on at `first_index`, far beyond the lost one.
pub fn begin_history(txn: &mut Txn<'_>, first_index: u64) -> Result<()> {
    let mut totals = txn.get::<Totals>(&())?.unwrap_or_default();
    // Ids leap as the log has, and for the same reason.
    totals.last_id += first_index;
    totals.first_generation = totals.last_id;
    txn.put::<Totals>(&(), &totals);
    for ((_, topic), subscription) in txn.scan::<Subscriptions>(.., usize::MAX)? {
        if let Some(mut assignment) = txn.get::<Assignments>(&subscription.id)? {
            assignment.version = totals.first_generation;
            assignment.queues.iter_mut().for_each(|(_, it)| *it = totals.first_generation);
            txn.put::<Assignments>(&subscription.id, &assignment);
        }
        for (key, row) in txn.scan_prefix::<Offsets>(&subscription.id, usize::MAX)? {
            let end = txn.get::<Queues>(&(topic, key.1))?.unwrap_or_default().max;
            txn.put::<Offsets>(
                &key,
                &OffsetRow { trusted_end: row.trusted_end.or(Some(end)), ..row },
            );
        }
    }
    Ok(())
}

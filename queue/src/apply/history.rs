//! Going on from a restore, a recovery or a salvage. Consumers may still have places, and generations, that they
//! got in the history that was lost.

use std::ops::{Bound, Range};

use holdfast_storage::{Read, Result, Table, Txn};

use super::ROWS_AT_ONCE;
use crate::tables::{
    Answers, Assignments, Ids, OffsetRow, Offsets, Placement, Producers, Queues, Subscriptions,
    Totals,
};

/// Readies the only copy of a state for a log that leaps over `skipped`, far beyond the lost one.
pub fn begin_history(txn: &mut Txn<'_>, skipped: Range<u64>) -> Result<()> {
    forget_lost_sends(txn, &skipped)?;
    let mut totals = txn.get::<Totals>(&())?.unwrap_or_default();
    // Ids leap as the log has, and for the same reason.
    totals.last_id += skipped.end;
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

/// A salvaged store may still have the rows by which their repeats are known, and would acknowledge those unstored.
fn forget_lost_sends(txn: &mut Txn<'_>, skipped: &Range<u64>) -> Result<()> {
    let is_lost = |placement: &Placement| skipped.contains(&placement.locator.entry());
    each_row::<Answers>(txn, |txn, key @ &(scope, producer, _), answer| {
        if answer.value.iter().any(is_lost) {
            txn.delete::<Answers>(key);
            txn.delete::<Producers>(&(scope, producer));
        }
    })?;
    each_row::<Ids>(txn, |txn, key, row| {
        if is_lost(&row.value.placement) {
            txn.delete::<Ids>(key);
        }
    })
}

fn each_row<T: Table>(
    txn: &mut Txn<'_>,
    mut visit: impl FnMut(&mut Txn<'_>, &T::Key, &T::Value),
) -> Result<()> {
    let mut after = Bound::Unbounded;
    loop {
        let mut rows = txn.scan::<T>((after, Bound::Unbounded), ROWS_AT_ONCE)?;
        rows.iter().for_each(|(key, value)| visit(txn, key, value));
        let Some((last, _)) = rows.pop() else { return Ok(()) };
        after = Bound::Excluded(last);
    }
}

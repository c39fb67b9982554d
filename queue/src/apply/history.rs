//! Going on from a restore, a recovery or a salvage. Consumers may still have places, and generations, that they
//! got in the history that was lost.

use std::{
    collections::BTreeMap,
    ops::{Bound, Range},
};

use holdfast_meta::{Seat, ShardRow, Standing};
use holdfast_model::ShardId;
use holdfast_storage::{Read, Result, Table, Txn};

use super::ROWS_AT_ONCE;
use crate::{
    crossing::PassageRow,
    tables::{
        Answers, Assignments, Catalog, Ids, Nodes, OffsetRow, Offsets, Passages, Placement, Plans,
        Producers, Queues, Rosters, Shards, Subscriptions, Totals,
    },
};

/// Readies the only copy of a state for a log that leaps over `skipped`, far beyond the lost one.
pub fn begin_history(txn: &mut Txn<'_>, skipped: Range<u64>) -> Result<()> {
    forget_lost_sends(txn, &skipped)?;
    let mut totals = txn.get::<Totals>(&())?.unwrap_or_default();
    // Ids leap as the log has, and for the same reason.
    let first = ShardId::of_index(skipped.start).first_index();
    totals.last_id = totals.last_id.max(first) + (skipped.end - skipped.start);
    totals.first_generation = totals.last_id;
    totals.crossings_held_until_ms = 0;
    txn.put::<Totals>(&(), &totals);
    // A destination may be older than this state. It knows by the tickets what it has.
    each_row::<Passages>(txn, |txn, to, passage| {
        txn.put::<Passages>(to, &PassageRow { delivered: passage.first - 1, ..*passage });
    })?;
    if txn.get::<Plans>(&())?.is_some() {
        revise_everything(txn, totals.last_id)?;
    }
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

/// A shard may have adopted changes that the metadata has lost, and would take what is left for older.
fn revise_everything(txn: &mut Txn<'_>, version: u64) -> Result<()> {
    each_row::<Catalog>(txn, |txn, name, listing| {
        let mut listing = listing.clone();
        listing.topic.edition.version = version;
        txn.put::<Catalog>(name, &listing);
    })?;
    each_row::<Rosters>(txn, |txn, group, roster| {
        let mut roster = roster.clone();
        roster.edition.version = version;
        txn.put::<Rosters>(group, &roster);
    })
}

/// In the metadata: the shards that have been founded. Those `held` may have lost their row.
pub fn founded_shards(state: &impl Read, held: &[ShardId]) -> Result<Vec<ShardId>> {
    let rows = BTreeMap::from_iter(state.scan::<Shards>(.., usize::MAX)?);
    let planned = state.get::<Plans>(&())?.into_iter().flat_map(|plan| plan.seated_shards());
    Ok(planned.filter(|shard| rows.contains_key(shard) || held.contains(shard)).collect())
}

/// In the metadata: puts every shard on one node's disk, as the replica given, and forgets what was known of nodes.
pub fn seat_alone(
    txn: &mut Txn<'_>,
    (node, disk): (u32, u64),
    replicas: &BTreeMap<ShardId, u64>,
    version: u64,
) -> Result<()> {
    for (shard, &replica) in replicas {
        let seats = vec![Seat { node, disk, replica, standing: Standing::Member }];
        txn.put::<Shards>(shard, &ShardRow { version, seats, founders: Vec::new() });
    }
    each_row::<Nodes>(txn, |txn, node, _| txn.delete::<Nodes>(node))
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

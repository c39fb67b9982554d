//! Giving messages their offsets, and finding them by offset.

use std::collections::{BTreeMap, btree_map};

use holdfast_model::{Locator, Offset, QueueId, TopicId, UserId};
use holdfast_storage::{Expiring, Read, Result};

use super::Apply;
use crate::{
    read::runs_from,
    tables::{Homes, Leasable, Pending, QueueRow, Queues, Run, Runs},
};

/// Queues that have grown, with their new runs: written once, however many messages went in.
#[derive(Default)]
pub(super) struct Appends(BTreeMap<(TopicId, QueueId), Grown>);

/// A queue's new row, and its new runs with their ends.
type Grown = (QueueRow, Vec<(Offset, Run)>);

impl Apply<'_, '_> {
    /// Appends a message, whose entry must be pinned, to a queue.
    pub(super) fn append(
        &mut self,
        locator: Locator,
        Pending { topic, queue, bytes }: Pending,
        owner: UserId,
        checks: u32,
    ) -> Result<Offset> {
        let (row, runs) = match self.appends.0.entry((topic, queue)) {
            btree_map::Entry::Occupied(grown) => grown.into_mut(),
            btree_map::Entry::Vacant(fresh) => fresh
                .insert((self.txn.get::<Queues>(&(topic, queue))?.unwrap_or_default(), Vec::new())),
        };
        let offset = row.max;
        *row = QueueRow {
            max: offset.plus(1),
            bytes: row.bytes + bytes,
            oldest_ms: row.oldest_ms.or(Some(self.now_ms)),
            ..*row
        };
        let kind = (locator.entry(), owner, checks);
        match runs.last_mut().filter(|(_, run)| (run.entry, run.owner, run.checks) == kind) {
            Some((end, run)) => {
                *end = row.max;
                run.bytes += bytes;
                run.slots.push(locator.slot());
            }
            None => {
                self.txn.pin(locator.entry())?;
                runs.push((
                    row.max,
                    Run {
                        entry: locator.entry(),
                        stored_ms: self.now_ms,
                        bytes,
                        slots: vec![locator.slot()],
                        owner,
                        checks,
                        earlier_ms: Vec::new(),
                    },
                ));
            }
        }
        Ok(offset)
    }

    /// Gives the one run that a queue has just gained the times of its source, as far as times may not go back along a
    /// queue, nor lie ahead.
    pub(super) fn backdate(
        &mut self,
        topic: TopicId,
        queue: QueueId,
        times_ms: &[u64],
    ) -> Result<()> {
        let before = self.queue(topic, queue)?;
        let newest =
            runs_from(self.txn, topic, queue, Offset(before.max.0.saturating_sub(1)), 1)?.pop();
        let mut floor_ms = newest.map_or(0, |(_, run)| run.stored_ms).min(self.now_ms);
        if let Some((row, runs)) = self.appends.0.get_mut(&(topic, queue))
            && let [(_, run)] = &mut runs[..]
        {
            let raise = |time_ms: &u64| {
                floor_ms = (*time_ms).clamp(floor_ms, self.now_ms);
                floor_ms
            };
            let times_ms: Vec<_> = times_ms.iter().map(raise).collect();
            run.stored_ms = floor_ms;
            run.earlier_ms = times_ms.into_iter().map(|time_ms| floor_ms - time_ms).collect();
            row.oldest_ms = before.oldest_ms.or(Some(floor_ms));
        }
        self.flush_appends();
        Ok(())
    }

    pub(super) fn flush_appends(&mut self) {
        for ((topic, queue), (row, runs)) in std::mem::take(&mut self.appends.0) {
            self.txn.put::<Queues>(&(topic, queue), &row);
            for (end, run) in runs {
                self.txn.put::<Homes>(
                    &(topic, run.entry, queue, end),
                    &Expiring { written_ms: self.now_ms, value: () },
                );
                self.txn.put::<Runs>(&(topic, queue, end), &run);
            }
        }
    }

    pub(super) fn queue(&self, topic: TopicId, queue: QueueId) -> Result<QueueRow> {
        Ok(self.txn.get::<Queues>(&(topic, queue))?.unwrap_or_default())
    }

    /// A proposer may have found `offset` in a topic that has since been made anew.
    pub(super) fn within_queue(
        &self,
        topic: TopicId,
        queue: QueueId,
        offset: Offset,
    ) -> Result<Offset> {
        let row = self.queue(topic, queue)?;
        Ok(if offset > row.max && self.rules.keeps_offsets_in_queues { row.min } else { offset })
    }

    /// Up to `limit` consecutive messages from `from` on; none if the queue no longer has that offset.
    pub(super) fn messages(
        &self,
        topic: TopicId,
        queue: QueueId,
        from: Offset,
        limit: usize,
    ) -> Result<Vec<Leasable>> {
        let runs = runs_from(self.txn, topic, queue, from, limit.min(8))?;
        let kept = runs.first().is_some_and(|(end, run)| run.start(*end) <= from);
        let messages =
            runs.iter().filter(|_| kept).flat_map(|(end, run)| run.leasables(queue, *end, from));
        Ok(messages.take(limit).collect())
    }
}

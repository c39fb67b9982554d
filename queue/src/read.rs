//! Finds messages in the store, by offset, time or locator. All of it may block.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use holdfast_model::{Filter, Locator, Message, Offset, QueueId, Stored, TopicId, limits};
use holdfast_storage::{Payload, Read, Store};

use crate::{
    entry::{Entry, is_lost},
    tables::{Homes, Leasable, Run, Runs},
};

type StoreResult<T> = holdfast_storage::Result<T>;

/// How many messages a filter may skip in one scan of what is in memory, and of the disk.
pub const SKIPS_IN_MEMORY: usize = 256;
pub const SKIPS_ON_DISK: usize = 4096;
/// How much of the log one scan reads.
const ENTRY_BYTES: usize = 4 << 20;

/// A stretch of one queue to read. The offsets must have been applied.
#[derive(Clone)]
pub struct Scan {
    pub topic: TopicId,
    pub queue: QueueId,
    pub offsets: Range<Offset>,
    pub max_messages: usize,
    pub filter: Filter,
}

/// What a scan found, which may be nothing: it also ends when it has done enough for one go.
pub struct Scanned {
    pub messages: Vec<Stored>,
    /// After the last message examined.
    pub next: Offset,
}

impl Scan {
    /// Reads for as long as `runs_from` and `payload` have what it needs.
    pub fn run(
        &self,
        mut skips: usize,
        runs_from: impl Fn(Offset) -> StoreResult<Vec<(Offset, Arc<Run>)>>,
        payload: impl Fn(u64) -> StoreResult<Option<Payload>>,
        keep: fn(&Entry, Message) -> Message,
    ) -> StoreResult<Scanned> {
        let mut scanned = Scanned { messages: Vec::new(), next: self.offsets.start };
        let (mut reply_bytes, mut entry_bytes) = (0, 0);
        let mut runs = Vec::new().into_iter();
        while scanned.next < self.offsets.end && entry_bytes < ENTRY_BYTES {
            if runs.len() == 0 {
                runs = runs_from(scanned.next)?.into_iter();
            }
            // A run that starts later means that retention has overtaken the scan.
            let Some((end, run)) = runs.next().filter(|(end, run)| run.start(*end) <= scanned.next)
            else {
                break;
            };
            let Some(payload) = payload(run.entry)? else { break };
            if is_lost(&payload) {
                scanned.next = end.min(self.offsets.end);
                // It counts against the scan as a small entry does.
                entry_bytes += ENTRY_BYTES / SKIPS_ON_DISK;
                continue;
            }
            let entry = Entry::parse(run.entry, payload)?;
            let mut cursor = entry.cursor();
            for (offset, locator) in run.messages(end, scanned.next) {
                let skipped = if self.filter.matches_all() { 0 } else { skips };
                let wanted = (self.max_messages - scanned.messages.len()).saturating_add(skipped);
                let upcoming =
                    run.messages(end, offset).take(wanted.min(self.offsets.end.since(offset)));
                let (sent_to, message) =
                    cursor.message(locator.slot(), upcoming.skip(1).map(|(_, it)| it.slot()))?;
                scanned.next = offset.plus(1);
                if self.filter.matches(&message) {
                    reply_bytes += message.size();
                    let (queue, stored_at_ms) = (self.queue, run.stored_at(end, offset));
                    scanned.messages.push(Stored {
                        message: keep(&entry, message),
                        sent_to,
                        queue,
                        offset,
                        stored_at_ms,
                        locator,
                        checks: run.checks,
                    });
                } else {
                    skips -= 1;
                }
                let is_full = scanned.messages.len() == self.max_messages
                    || reply_bytes >= limits::REPLY_BYTES;
                if is_full || skips == 0 || scanned.next == self.offsets.end {
                    return Ok(scanned);
                }
            }
            entry_bytes += cursor.bytes_read;
        }
        Ok(scanned)
    }
}

/// Up to `limit` runs of a queue, from the one that holds `offset`, each with the offset after it.
pub fn runs_from(
    state: &impl Read,
    topic: TopicId,
    queue: QueueId,
    offset: Offset,
    limit: usize,
) -> StoreResult<Vec<(Offset, Run)>> {
    let keys =
        (topic, queue, Offset(offset.0.saturating_add(1)))..=(topic, queue, Offset(u64::MAX));
    Ok(state.scan::<Runs>(keys, limit)?.into_iter().map(|((_, _, end), run)| (end, run)).collect())
}

/// The first of `offsets` that was stored at or after `time_ms`. Log time never decreases, so it can be bisected.
pub fn first_stored_at(
    store: &Store,
    topic: TopicId,
    queue: QueueId,
    mut offsets: Range<Offset>,
    time_ms: u64,
) -> StoreResult<Offset> {
    while offsets.start < offsets.end {
        let middle = offsets.start.plus(offsets.end.since(offsets.start) / 2);
        match runs_from(&store.read(), topic, queue, middle, 1)?.pop() {
            Some((end, run)) if run.stored_ms < time_ms => offsets.start = end,
            Some((end, run)) if run.stored_at(end, middle) < time_ms => {
                offsets.start = middle.plus(1)
            }
            _ => offsets.end = middle,
        }
    }
    Ok(offsets.start)
}

/// The queue and offset that a locator has in a topic, if any, and when it took them.
pub fn home_of(
    state: &impl Read,
    topic: TopicId,
    locator: Locator,
) -> StoreResult<Option<(QueueId, Offset, u64)>> {
    for ((_, _, queue, end), _) in
        state.scan_prefix::<Homes>(&(topic, locator.entry()), usize::MAX)?
    {
        let Some(run) = state.get::<Runs>(&(topic, queue, end))? else { continue };
        if let Some((offset, _)) = run.messages(end, Offset(0)).find(|(_, each)| *each == locator) {
            return Ok(Some((queue, offset, run.stored_at(end, offset))));
        }
    }
    Ok(None)
}

/// Gives a message a body of its own, unless it is most of its entry.
pub fn detached(entry: &Entry, message: Message) -> Message {
    if message.body.len() > entry.size() / 8 * 7 {
        return message;
    }
    Message { body: Bytes::copy_from_slice(&message.body), ..message }
}

/// The messages of leases in one entry, each with a body of its own.
pub fn leased(entry: &Entry, leased: &[Leasable]) -> StoreResult<Vec<Stored>> {
    let mut cursor = entry.cursor();
    let read = |(position, leasable): (usize, &Leasable)| {
        let Leasable { locator, queue, offset, stored_ms: stored_at_ms, .. } = *leasable;
        let upcoming = leased[position + 1..].iter().map(|it| it.locator.slot());
        let (sent_to, message) = cursor.message(locator.slot(), upcoming)?;
        let message = detached(entry, message);
        Ok(Stored { message, sent_to, queue, offset, stored_at_ms, locator, checks: 0 })
    };
    leased.iter().enumerate().map(read).collect()
}

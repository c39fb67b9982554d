//! Reads messages. The newest runs and entries are in memory and are read in place; anything else is read on
//! a blocking thread, a few at a time. What is kept across a wait is copied out, so that it keeps no whole entry alive.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use holdfast_storage::{Read, Store};

use crate::{
    Filter, Locator, Message, Offset, QueueId, Result, Stored, Tab, TopicName,
    broker::Shared,
    entry::Entry,
    error::no_leader,
    ids::TopicId,
    limits,
    salvage::is_lost,
    tables::{Homes, Leasable, Letters, Run, Runs},
};

type StoreResult<T> = holdfast_storage::Result<T>;

/// How many messages a filter may skip in one scan on a tokio worker, and on a blocking thread.
const SKIPS_IN_MEMORY: usize = 256;
const SKIPS_ON_DISK: usize = 4096;
/// How much of the log one scan reads.
const ENTRY_BYTES: usize = 4 << 20;

/// A stretch of one queue to read. The offsets must have been applied.
#[derive(Clone)]
pub(crate) struct Scan {
    pub(crate) topic: TopicId,
    pub(crate) queue: QueueId,
    pub(crate) offsets: Range<Offset>,
    pub(crate) max_messages: usize,
    pub(crate) filter: Filter,
}

/// What a scan found, which may be nothing: it also ends when it has done enough for one go.
pub(crate) struct Scanned {
    pub(crate) messages: Vec<Stored>,
    /// After the last message examined.
    pub(crate) next: Offset,
}

impl Scan {
    /// Reads for as long as `runs_from` and `payload` have what it needs.
    fn run(
        &self,
        mut skips: usize,
        runs_from: impl Fn(Offset) -> StoreResult<Vec<(Offset, Arc<Run>)>>,
        payload: impl Fn(u64) -> StoreResult<Option<Bytes>>,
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
            entry_bytes += payload.len();
            let entry = Entry::parse(run.entry, payload)?;
            for (offset, locator) in run.messages(end, scanned.next) {
                let (sent_to, message) = entry.message(locator.slot())?;
                scanned.next = offset.plus(1);
                if self.filter.matches(&message) {
                    reply_bytes += message.size();
                    let (queue, stored_at_ms) = (self.queue, run.stored_ms);
                    scanned.messages.push(Stored {
                        message: keep(&entry, message),
                        sent_to,
                        queue,
                        offset,
                        stored_at_ms,
                        locator,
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
        }
        Ok(scanned)
    }
}

/// Up to `limit` runs of a queue, from the one that holds `offset`, each with the offset after it.
pub(crate) fn runs_from(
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
pub(crate) fn first_stored_at(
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
            _ => offsets.end = middle,
        }
    }
    Ok(offsets.start)
}

/// The queue and offset that a locator has in a topic, if any, and when it took them.
pub(crate) fn home_of(
    state: &impl Read,
    topic: TopicId,
    locator: Locator,
) -> StoreResult<Option<(QueueId, Offset, u64)>> {
    for ((_, _, queue, end), _) in
        state.scan_prefix::<Homes>(&(topic, locator.entry()), usize::MAX)?
    {
        let Some(run) = state.get::<Runs>(&(topic, queue, end))? else { continue };
        if let Some((offset, _)) = run.messages(end, Offset(0)).find(|(_, each)| *each == locator) {
            return Ok(Some((queue, offset, run.stored_ms)));
        }
    }
    Ok(None)
}

/// Gives a message a body of its own, unless it is most of its entry.
fn detached(entry: &Entry, message: Message) -> Message {
    if message.body.len() > entry.size() / 8 * 7 {
        return message;
    }
    Message { body: Bytes::copy_from_slice(&message.body), ..message }
}

pub(crate) fn leased(entry: &Entry, leased: Leasable) -> StoreResult<Stored> {
    let Leasable { locator, queue, offset, stored_ms: stored_at_ms, .. } = leased;
    let (sent_to, message) = entry.message(locator.slot())?;
    Ok(Stored { message: detached(entry, message), sent_to, queue, offset, stored_at_ms, locator })
}

impl Shared {
    pub(crate) async fn on_disk<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let store = Arc::clone(&self.store);
        let task =
            tokio::task::spawn_blocking(move || read(&store).map_err(|error| store.fail(error)));
        // The task is cancelled only when the runtime stops.
        Ok(task.await.map_err(|_| no_leader())??)
    }

    /// [`on_disk`](Self::on_disk), for what reads whole entries. The room lasts until the caller has the result.
    pub(crate) async fn read_log<T: Send + 'static>(
        &self,
        tab: &Tab,
        read: impl FnOnce(&Store) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let room = tab.scratch_to_read().await?;
        Ok(self.on_disk(move |store| Ok((read(store)?, room))).await?.0)
    }

    /// The messages share their entries, so encode or drop them without waiting.
    pub(crate) async fn scan(&self, scan: Scan, tab: &Tab) -> Result<Scanned> {
        self.scan_and_keep(scan, tab, |_, message| message).await
    }

    async fn scan_and_keep(
        &self,
        scan: Scan,
        tab: &Tab,
        keep: fn(&Entry, Message) -> Message,
    ) -> Result<Scanned> {
        let (topic, queue) = (scan.topic, scan.queue);
        let recent = |offset| Ok(self.view().recent_runs.from(topic, queue, offset));
        let cached = |index| Ok(self.store.cached_payload(index));
        let in_memory = scan.run(SKIPS_IN_MEMORY, recent, cached, keep)?;
        if in_memory.next > scan.offsets.start || scan.offsets.is_empty() {
            // A search may call again at once, and must not keep the worker to itself.
            if in_memory.messages.is_empty() {
                tokio::task::yield_now().await;
            }
            return Ok(in_memory);
        }
        self.read_log(tab, move |store| {
            let stored = |offset| {
                let runs =
                    runs_from(&store.read(), topic, queue, offset, scan.max_messages.clamp(4, 32))?;
                Ok(runs.into_iter().map(|(end, run)| (end, Arc::new(run))).collect())
            };
            scan.run(SKIPS_ON_DISK, stored, |index| store.payload(index), keep)
        })
        .await
    }

    /// A committed entry, unless it is gone.
    pub(crate) async fn entry(&self, index: u64, tab: &Tab) -> Result<Option<Entry>> {
        let payload = match self.store.cached_payload(index) {
            Some(payload) => Some(payload),
            None => self.read_log(tab, move |store| store.payload(index)).await?,
        };
        let payload = payload.filter(|it| !is_lost(it));
        Ok(payload.map(|payload| Entry::parse(index, payload)).transpose()?)
    }

    /// What `look` makes of the entry of a locator that a client gave.
    async fn look_into<T: Send + 'static>(
        &self,
        locator: Locator,
        look: impl FnOnce(&Entry) -> StoreResult<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.read_log(&self.own_tab(), move |store| {
            // Only a pinned entry is known to be committed, and to be the same on every node.
            let is_pinned = store.read().is_pinned(locator.entry())?;
            let payload = if is_pinned { store.payload(locator.entry())? } else { None };
            let payload = payload.filter(|it| !is_lost(it));
            let entry =
                payload.map(|payload| Entry::parse(locator.entry(), payload)).transpose()?;
            entry.filter(|entry| entry.has(locator.slot())).as_ref().map(look).transpose()
        })
        .await
    }

    /// The message at a locator that a client gave, with the topic that it was sent to.
    pub(crate) async fn read_message(
        &self,
        locator: Locator,
    ) -> Result<Option<(TopicName, Message)>> {
        self.look_into(locator, move |entry| {
            let (sent_to, message) = entry.message(locator.slot())?;
            Ok((sent_to, detached(entry, message)))
        })
        .await
    }

    /// The topic that a locator's message was stored for, if it is kept.
    pub(crate) async fn home_topic(&self, locator: Locator) -> Result<Option<TopicName>> {
        Ok(self.look_into(locator, move |entry| entry.stored_for(locator.slot())).await?.flatten())
    }

    /// The queue and offset that a locator has in a topic, if any.
    pub(crate) async fn place_of(
        &self,
        topic: TopicId,
        locator: Locator,
    ) -> Result<Option<(QueueId, Offset)>> {
        self.on_disk(move |store| {
            let state = store.read();
            Ok(match home_of(&state, topic, locator)? {
                Some((queue, offset, _)) => Some((queue, offset)),
                // A dead letter is still known by the locator that it failed with.
                None => state.get::<Letters>(&(topic, locator))?.map(|row| (QueueId(0), row.value)),
            })
        })
        .await
    }

    /// The message at a locator, if it is in one of the topic's queues.
    pub(crate) async fn locate(
        &self,
        topic: TopicId,
        locator: Locator,
        tab: &Tab,
    ) -> Result<Option<Stored>> {
        let Some((queue, offset)) = self.place_of(topic, locator).await? else { return Ok(None) };
        let scan = Scan {
            topic,
            queue,
            offsets: offset..offset.plus(1),
            max_messages: 1,
            filter: Filter::default(),
        };
        Ok(self.scan_and_keep(scan, tab, detached).await?.messages.pop())
    }
}

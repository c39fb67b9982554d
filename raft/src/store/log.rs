//! The Raft log. Purging only moves a pointer, since the entries behind it still hold message bodies.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use holdfast_storage::{Error, LogEntry, Result};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{PURGED, StoreHandle, VOTE, encode, founding, read_meta};
use crate::types::{Entry, LogId, Types, Vote, take_payload, with_payload};

/// About how much is read at a time, to replicate or to apply. openraft's own limits count only entries.
pub(super) const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct LogStore {
    store: StoreHandle,
    purged: Arc<Mutex<Option<LogId>>>,
}

pub(super) fn to_stored(mut entry: Entry) -> LogEntry {
    let payload = take_payload(&mut entry);
    LogEntry { index: entry.log_id.index, header: encode(&entry).into(), payload }
}

pub(super) fn from_stored(stored: LogEntry) -> Result<Entry> {
    Ok(with_payload(postcard::from_bytes(&stored.header)?, stored.payload))
}

impl LogStore {
    pub(crate) fn open(store: StoreHandle) -> Result<Self> {
        Ok(Self { purged: Arc::new(Mutex::new(founding::purged(&store)?)), store })
    }

    /// Fails if the state is beyond the log, where openraft would carry on without the bodies in between, or if the
    /// log has lost its start.
    pub(crate) fn check_covers(&self, applied: Option<LogId>) -> Result<()> {
        let LogState { last_purged_log_id: purged, last_log_id: last } = self.state()?;
        let first = purged.next_index();
        if first < last.next_index() && self.store.entries(first..first + 1, 0)?.is_empty() {
            return Err(self.missing(first));
        }
        if applied.index() > last.index() {
            let (applied, last) = (applied.next_index(), last.next_index());
            return Err(self.store.fail(Error::Bug(format!(
                "{applied} entries were applied, but the log has {last}"
            ))));
        }
        Ok(())
    }

    pub(crate) fn vote(&self) -> Result<Option<Vote>> {
        read_meta(&self.store, VOTE)
    }

    pub(crate) fn state(&self) -> Result<LogState<Types>> {
        let purged = *self.purged.lock();
        let last = self.store.last_entry()?.filter(|last| last.index >= purged.next_index());
        let last = last.map(from_stored).transpose()?.map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    /// The part of `range` that is not purged.
    fn visible(&self, range: impl RangeBounds<u64>) -> Range<u64> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        start.max(self.purged.lock().next_index())..end
    }

    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        let stored = match self.store.cached_entries(indexes.clone(), max_bytes) {
            Some(cached) => cached,
            None => self.store.run(move |store| store.entries(indexes, max_bytes)).await?,
        };
        stored
            .into_iter()
            .map(from_stored)
            .collect::<Result<_>>()
            .map_err(|error| self.store.fail(error))
    }

    /// Reads a batch from the start of `indexes`. It is empty only beyond the end of the log: a gap is a fault.
    async fn read_unbroken(&self, indexes: Range<u64>) -> Result<Vec<Entry>> {
        let mut entries = self.read(indexes.clone(), BATCH_BYTES).await?;
        if entries.is_empty() && !indexes.is_empty() {
            entries = self.read(indexes.start..u64::MAX, 0).await?;
        }
        let gap = (indexes.start..).zip(&entries).find(|(index, it)| it.log_id.index != *index);
        gap.map_or(Ok(()), |(index, _)| Err(self.missing(index))).map(|()| entries)
    }

    fn missing(&self, index: u64) -> Error {
        self.store.fail(Error::Bug(format!("log entry {index} is missing")))
    }

    async fn write_meta(&self, name: &'static str, value: Vec<u8>) -> io::Result<()> {
        Ok(self.store.run(move |store| store.put_meta(name, &value)).await?)
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.read(self.visible(range), usize::MAX).await?)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        // openraft neither purges nor truncates what its replication may still read.
        match self.read_unbroken(start..end).await? {
            entries if entries.is_empty() && start < end => Err(self.missing(start).into()),
            entries => Ok(entries),
        }
    }

    /// Only apply reads this way, and openraft holds all that is committed in memory before it applies any. So the
    /// payloads are left out, and the state machine fetches each in turn.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let batches = stream::try_unfold((self.visible(range), &*self), |(rest, log)| async move {
            let mut entries = log.read_unbroken(rest.clone()).await?;
            entries.iter_mut().for_each(|entry| drop(take_payload(entry)));
            let next = entries.last().map(|last| (last.log_id.index + 1..rest.end, log));
            io::Result::Ok(next.map(|next| (stream::iter(entries.into_iter().map(Ok)), next)))
        });
        batches.try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        let log = self.clone();
        Ok(self.store.run(move |_| log.vote()).await?)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.clone();
        Ok(self.store.run(move |_| log.state()).await?)
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let vote = encode(vote);
        if self.store.shard().is_none() {
            return self.write_meta(VOTE, vote).await;
        }
        // When a node dies many shards vote at once. Behind an empty append, they share the flusher's fsync.
        self.store.run(move |store| store.put_meta_unsynced(VOTE, &vote)).await?;
        let (report, synced) = oneshot::channel();
        self.store.append(Vec::new(), |synced| _ = report.send(synced));
        Ok(synced.await.map_err(io::Error::other)??)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries = entries.into_iter().map(to_stored).collect();
        self.store.append(entries, |synced| callback.io_completed(synced.map_err(io::Error::from)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        Ok(self.store.run(move |store| store.truncate_from(last.next_index())).await?)
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.write_meta(PURGED, encode(&through)).await?;
        *self.purged.lock() = Some(through);
        Ok(())
    }
}

//! Syncs the log in groups: whatever is appended during one fsync shares the next.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    error::Result,
    log::{Log, OnSynced},
};

const MARK_INTERVAL: Duration = Duration::from_secs(1);

/// The work of a store's one thread, in steps. No append is confirmed unless someone takes them.
pub struct Flusher {
    log: Arc<Log>,
    /// The appends of this round, and how writing them went.
    waiting: Vec<OnSynced>,
    written: Result<()>,
    mark_due: Option<Instant>,
    closed: bool,
}

impl Flusher {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self { log, waiting: Vec::new(), written: Ok(()), mark_due: None, closed: false }
    }

    pub(crate) fn run_until_closed(mut self) {
        while !self.closed {
            self.log.wait_for_work(self.mark_due);
            self.begin();
            self.finish();
        }
    }

    /// Writes what has been appended. Tells whether anything now waits for an fsync.
    pub fn begin(&mut self) -> bool {
        self.closed = self.log.take_waiting(&mut self.waiting);
        if !self.waiting.is_empty() {
            self.written = self.log.write_queued();
        }
        !self.waiting.is_empty()
    }

    /// Syncs and confirms what [`begin`](Self::begin) has written, and advances the sync mark if that is due.
    pub fn finish(&mut self) {
        if !self.waiting.is_empty() {
            let synced = self.written.clone().and_then(|()| self.log.journal.sync());
            self.mark_due.get_or_insert_with(|| Instant::now() + MARK_INTERVAL);
            self.waiting.drain(..).for_each(|on_synced| on_synced(synced.clone()));
        }
        if self.mark_due.take_if(|due| self.closed || *due <= Instant::now()).is_some() {
            // A failure faults the store.
            _ = self.log.journal.mark();
        }
    }

    /// Whether its store has closed, so that nothing follows the next [`finish`](Self::finish).
    pub fn is_closed(&self) -> bool {
        self.closed
    }
}

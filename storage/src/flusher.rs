//! Syncs the logs in groups: whatever is appended during one fsync shares the next.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    error::Result,
    spool::{OnSynced, Spool},
};

const MARK_INTERVAL: Duration = Duration::from_secs(1);

/// The work of a node's one thread, in steps. No append is confirmed unless someone takes them.
pub struct Flusher {
    spool: Arc<Spool>,
    /// The appends of this round, and how writing them went.
    waiting: Vec<OnSynced>,
    written: Result<()>,
    mark_due: Option<Instant>,
    closed: bool,
}

impl Flusher {
    pub(crate) fn new(spool: Arc<Spool>) -> Self {
        Self { spool, waiting: Vec::new(), written: Ok(()), mark_due: None, closed: false }
    }

    pub(crate) fn run_until_closed(mut self) {
        while !self.closed {
            self.spool.wait_for_work(self.mark_due);
            self.begin();
            self.finish();
        }
    }

    /// Writes what has been appended. Tells whether anything now waits for an fsync.
    pub fn begin(&mut self) -> bool {
        self.closed = self.spool.take_waiting(&mut self.waiting);
        if !self.waiting.is_empty() {
            self.written = self.spool.write_queued();
        }
        !self.waiting.is_empty()
    }

    /// Syncs and confirms what [`begin`](Self::begin) has written, and advances the sync mark if that is due.
    pub fn finish(&mut self) {
        if !self.waiting.is_empty() {
            let synced = self.written.clone().and_then(|()| self.spool.journal.sync());
            self.mark_due.get_or_insert_with(|| Instant::now() + MARK_INTERVAL);
            self.waiting.drain(..).for_each(|on_synced| on_synced(synced.clone()));
        }
        if self.mark_due.take_if(|due| self.closed || *due <= Instant::now()).is_some() {
            // A failure faults the store.
            _ = self.spool.journal.mark();
        }
    }
}

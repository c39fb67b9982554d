//! A count of bytes, with a line in front of it. While nobody waits, taking and giving are one atomic step each.

use std::sync::{
    OnceLock,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::{Mutex, Notify};

/// Unlike a semaphore it can be overdrawn, by bytes that are in memory already.
#[derive(Default)]
pub(super) struct Pool {
    used: AtomicUsize,
    waiting: AtomicUsize,
    /// Made when first needed, since each connection has many pools.
    line: OnceLock<Box<Line>>,
}

#[derive(Default)]
struct Line {
    /// Fair, so its holder is whoever has waited longest.
    front: Mutex<()>,
    freed: Notify,
}

impl Pool {
    pub(super) fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub(super) fn add(&self, bytes: usize) {
        self.used.fetch_add(bytes, SeqCst);
    }

    /// Never passes those who wait.
    pub(super) fn try_take(&self, bytes: usize, limit: usize) -> bool {
        self.waiting.load(SeqCst) == 0 && self.add_within(bytes, limit)
    }

    pub(super) async fn take(&self, bytes: usize, limit: usize) {
        if self.try_take(bytes, limit) {
            return;
        }
        // Counted before the next look, so that whoever gives after that look also notifies.
        let (_waiting, line) = (Raised::new(&self.waiting), self.line());
        let _front = line.front.lock().await;
        while !self.add_within(bytes, limit) {
            line.freed.notified().await;
        }
    }

    pub(super) fn give(&self, bytes: usize) {
        self.used.fetch_sub(bytes, SeqCst);
        if self.waiting.load(SeqCst) > 0 {
            self.line().freed.notify_one();
        }
    }

    fn add_within(&self, bytes: usize, limit: usize) -> bool {
        let add = |used| (used == 0 || used + bytes <= limit).then_some(used + bytes);
        self.used.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    fn line(&self) -> &Line {
        self.line.get_or_init(Box::default)
    }
}

/// Keeps a count one higher until it is dropped.
pub(super) struct Raised<'a>(&'a AtomicUsize);

impl<'a> Raised<'a> {
    pub(super) fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

//! Background work on the store: giving disk space back, looking for damage, and saving what the node has heard.
//!
//! The log is purged only as far as reclaiming needs, so a node that was away is normally refilled from it.

use std::sync::Arc;
use std::time::Duration;

use holdfast_storage::ScrubCursor;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::consensus::Consensus;
use crate::counters::Counters;
use crate::disk::Disk;
use crate::life::Life;
use crate::types::LogId;

pub(crate) const RECLAIM_INTERVAL: Duration = Duration::from_secs(1);
const REST_PER_SURVEY: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(10);
/// How long followers that are catching up, by log or by snapshot, may keep expired data on the disk.
const MAX_HOLD: Duration = Duration::from_secs(600);
const REMEMBER_PAUSE: Duration = Duration::from_millis(100);
const SCRUB_STEP_BYTES: usize = 1 << 20;
const SCRUB_STEP_PAUSE: Duration = Duration::from_millis(250);
pub(crate) const SCRUB_PASS_PAUSE: Duration = Duration::from_secs(30);

pub(crate) struct Maintenance {
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) life: Life,
    pub(crate) counters: Counters,
    /// Since when followers have kept space from being freed.
    pub(crate) held_since: Mutex<Option<Instant>>,
}

impl Maintenance {
    pub(crate) async fn reclaim(self: Arc<Self>) {
        sleep(RECLAIM_INTERVAL).await;
        while let Some(rest) = self.reclaim_once().await {
            sleep(rest.max(RECLAIM_INTERVAL)).await;
        }
    }

    /// Returns how long to rest, unless it has failed the replica.
    pub(crate) async fn reclaim_once(&self) -> Option<Duration> {
        let Some(applied) = self.consensus.inspect(|metrics| metrics.last_applied) else {
            return Some(Duration::ZERO);
        };
        let (began, store) = (Instant::now(), &self.consensus.store);
        let wanted = store.run(move |store| store.reclaimable_through(applied.index)).await;
        // A survey takes as much longer as there are more files.
        let rest = (began.elapsed() * REST_PER_SURVEY).min(LONGEST_REST);
        let freed = async { self.free(wanted?).await }.await;
        freed.map(|()| rest).map_err(|error| self.life.fail(store.fail(error))).ok()
    }

    async fn free(&self, wanted: Option<u64>) -> holdfast_storage::Result<()> {
        let spared = wanted.min(self.needed_by_no_follower());
        let held_since = *self.held_since.lock();
        let held_since = (spared < wanted).then(|| held_since.unwrap_or_else(Instant::now));
        *self.held_since.lock() = held_since;
        let out_of_patience =
            held_since.is_some_and(|since| since.elapsed() > MAX_HOLD || self.disk.is_low());
        let Some(target) = (if out_of_patience { wanted } else { spared }) else { return Ok(()) };

        self.purge(target).await;
        let Some(purged) = self.consensus.inspect(|metrics| metrics.purged) else { return Ok(()) };
        self.consensus.store.run(move |store| store.reclaim(purged.index)).await
    }

    /// The last index that every follower worth waiting for has.
    fn needed_by_no_follower(&self) -> Option<u64> {
        let matched = self.consensus.matched();
        let waited_for = matched
            .into_iter()
            .filter(|(id, _)| *id != self.consensus.me && self.disk.is_sound(*id));
        waited_for.map(|(_, matched)| matched.map(|id| id.index)).min().unwrap_or(Some(u64::MAX))
    }

    /// Does what it can in a moment. The caller reads how far the purge got.
    async fn purge(&self, index: u64) -> Option<()> {
        let reached = |id: &Option<LogId>| id.is_some_and(|id| id.index >= index);
        let (raft, patience) = (self.consensus.raft(), Some(RECLAIM_INTERVAL));
        if !self.consensus.inspect(|metrics| reached(&metrics.purged)) {
            // openraft purges only what a snapshot covers. Ours is a handle, and costs nothing.
            raft.trigger().snapshot().await.ok()?;
            raft.wait(patience)
                .metrics(|metrics| reached(&metrics.snapshot), "snapshot")
                .await
                .ok()?;
            raft.trigger().purge_log(index).await.ok()?;
            raft.wait(patience).metrics(|metrics| reached(&metrics.purged), "purge").await.ok()?;
        }
        Some(())
    }

    pub(crate) async fn scrub(self: Arc<Self>) {
        while self.scrub_once().await {
            sleep(SCRUB_PASS_PAUSE).await;
        }
    }

    /// Makes one pass, and tells whether all is well.
    pub(crate) async fn scrub_once(&self) -> bool {
        let mut next = Some(ScrubCursor::default());
        while let Some(cursor) = next {
            sleep(SCRUB_STEP_PAUSE).await;
            let step = self.consensus.store.run(move |store| store.scrub(cursor, SCRUB_STEP_BYTES));
            let Ok(further) = step.await.map_err(|error| self.life.fail(error)) else {
                return false;
            };
            next = further;
        }
        self.counters.scrubs.inc();
        true
    }

    pub(crate) async fn remember(self: Arc<Self>) {
        loop {
            self.consensus.memory.changed.notified().await;
            self.save_memory().await;
            sleep(REMEMBER_PAUSE).await;
        }
    }

    pub(crate) async fn save_memory(&self) {
        let (memory, view) = (self.consensus.memory.clone(), self.consensus.view());
        let is_member = move |id: &_| view.membership().get_node(id).is_some();
        // A failure faults the store.
        _ = self.consensus.store.run(move |store| memory.save(store, is_member)).await;
    }
}

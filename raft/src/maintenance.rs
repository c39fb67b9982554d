//! Background work on the store: giving disk space back, looking for damage, and saving what the node has heard.
//!
//! The log is purged only as far as reclaiming needs, so a node that was away is normally refilled from it.

use std::sync::Arc;
use std::time::Duration;

use holdfast_storage::ScrubCursor;
use tokio::time::{Instant, sleep};

use crate::consensus::Core;
use crate::{blocking, disk};

const RECLAIM_INTERVAL: Duration = Duration::from_secs(1);
/// How long followers that are catching up, by log or by snapshot, may keep expired data on the disk.
const MAX_HOLD: Duration = Duration::from_secs(600);
const REMEMBER_PAUSE: Duration = Duration::from_millis(100);
const SCRUB_STEP_BYTES: usize = 1 << 20;
const SCRUB_STEP_PAUSE: Duration = Duration::from_millis(250);
const SCRUB_PASS_PAUSE: Duration = Duration::from_secs(30);

pub(crate) async fn reclaim(core: Arc<Core>) {
    let mut held_since = None;
    loop {
        sleep(RECLAIM_INTERVAL).await;
        if let Err(error) = reclaim_once(&core, &mut held_since).await {
            return core.fail(core.store.fail(error));
        }
    }
}

async fn reclaim_once(
    core: &Core,
    held_since: &mut Option<Instant>,
) -> holdfast_storage::Result<()> {
    let Some(applied) = core.inspect(|metrics| metrics.last_applied) else { return Ok(()) };
    let store = core.store.clone();
    let wanted = blocking(move || store.reclaimable_through(applied.index)).await?;
    let spared = wanted.min(needed_by_no_follower(core));
    *held_since = (spared < wanted).then(|| held_since.unwrap_or_else(Instant::now));
    let out_of_patience =
        held_since.is_some_and(|since| since.elapsed() > MAX_HOLD || core.disk.is_low());
    let Some(target) = (if out_of_patience { wanted } else { spared }) else { return Ok(()) };

    purge(core, target).await;
    let Some(purged) = core.inspect(|metrics| metrics.purged) else { return Ok(()) };
    let store = core.store.clone();
    blocking(move || store.reclaim(purged.index)).await
}

/// The last index that every follower worth waiting for has.
fn needed_by_no_follower(core: &Core) -> Option<u64> {
    let matched = core.inspect(|metrics| metrics.replication.clone()).unwrap_or_default();
    let waited_for =
        matched.into_iter().filter(|(id, _)| *id != core.me && disk::is_sound(core, *id));
    waited_for.map(|(_, matched)| matched.map(|id| id.index)).min().unwrap_or(Some(u64::MAX))
}

/// Does what it can in a moment. The caller reads how far the purge got.
async fn purge(core: &Core, index: u64) -> Option<()> {
    let reached = |id: &Option<crate::types::LogId>| id.is_some_and(|id| id.index >= index);
    let (raft, patience) = (core.raft(), Some(RECLAIM_INTERVAL));
    if !core.inspect(|metrics| reached(&metrics.purged)) {
        // openraft purges only what a snapshot covers. Ours is a handle, and costs nothing.
        raft.trigger().snapshot().await.ok()?;
        raft.wait(patience).metrics(|metrics| reached(&metrics.snapshot), "snapshot").await.ok()?;
        raft.trigger().purge_log(index).await.ok()?;
        raft.wait(patience).metrics(|metrics| reached(&metrics.purged), "purge").await.ok()?;
    }
    Some(())
}

pub(crate) async fn scrub(core: Arc<Core>) {
    let mut cursor = ScrubCursor::default();
    loop {
        sleep(SCRUB_STEP_PAUSE).await;
        let store = core.store.clone();
        cursor = match blocking(move || store.scrub(cursor, SCRUB_STEP_BYTES)).await {
            Ok(Some(next)) => next,
            Ok(None) => {
                core.counters.scrubs.inc();
                sleep(SCRUB_PASS_PAUSE).await;
                ScrubCursor::default()
            }
            Err(error) => return core.fail(error),
        };
    }
}

pub(crate) async fn remember(core: Arc<Core>) {
    loop {
        core.memory.changed.notified().await;
        save_memory(&core).await;
        sleep(REMEMBER_PAUSE).await;
    }
}

pub(crate) async fn save_memory(core: &Arc<Core>) {
    let (core, view) = (core.clone(), core.view());
    let is_member = move |id: &_| view.membership().get_node(id).is_some();
    // A failure faults the store.
    _ = blocking(move || core.memory.save(&core.store, is_member)).await;
}

//! The replicas of shards that run on this node, and the tasks that they share.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::ShardId;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::detector::Detector;
use crate::maintenance::{self, Maintenance};
use crate::pulses::Pulses;
use crate::quiet::Quiet;
use crate::server::Server;

/// However much happens, the replicas are looked at no more often than this in a heartbeat.
const MOST_LOOKS: u32 = 10;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// However many replicas there are, no more than one is surveyed for free space in this time.
const LEAST_RECLAIM_PAUSE: Duration = Duration::from_millis(100);

/// What the node needs of a replica.
#[derive(Clone)]
pub(crate) struct Held {
    pub(crate) quiet: Arc<Quiet>,
    pub(crate) server: Arc<Server>,
    pub(crate) maintenance: Arc<Maintenance>,
}

pub(crate) struct Shards {
    pub(crate) detector: Arc<Detector>,
    pub(crate) pulses: Arc<Pulses>,
    pub(crate) heartbeat: Duration,
    pub(crate) held: Mutex<BTreeMap<ShardId, Held>>,
}

impl Shards {
    pub(crate) fn get(&self, shard: ShardId) -> Option<Held> {
        self.held.lock().get(&shard).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Held> {
        self.held.lock().values().cloned().collect()
    }

    /// The replica that follows `last` in the order of shards.
    fn after(&self, last: Option<ShardId>) -> Option<Held> {
        let rest = (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.held.lock().range(rest).next().map(|(_, held)| held.clone())
    }

    /// The one timer of all replicas: judges the peers, looks at each replica, and pulses.
    pub(crate) async fn beat(self: Arc<Self>) {
        let mut next_beat = Instant::now();
        loop {
            let now = Instant::now();
            let is_beat = now >= next_beat;
            if is_beat {
                next_beat = now + self.heartbeat;
            }
            let next_verdict = self.detector.judge(now);
            let rows = {
                let (held, peers) = (self.held.lock(), self.detector.peers());
                let look =
                    |(id, it): (&ShardId, &Held)| Some((*id, it.quiet.look(&peers, is_beat)?));
                held.iter().filter_map(look).collect()
            };
            self.pulses.publish(rows, is_beat);
            tokio::select! {
                biased;
                () = sleep_until(next_verdict.map_or(next_beat, |due| due.min(next_beat))) => {}
                () = self.detector.stirred.notified() => {
                    if now.elapsed() < self.heartbeat / MOST_LOOKS {
                        sleep_until(now + self.heartbeat / MOST_LOOKS).await;
                    }
                }
            }
        }
    }

    pub(crate) async fn expire_proposals(self: Arc<Self>) {
        loop {
            sleep(EXPIRY_INTERVAL).await;
            let now = Instant::now();
            self.held.lock().values().for_each(|held| held.quiet.monitor.outbox.expire(now));
        }
    }

    /// Reclaims in one replica after another.
    pub(crate) async fn reclaim(self: Arc<Self>) {
        let mut last = None;
        loop {
            let count = u32::try_from(self.held.lock().len()).unwrap_or(u32::MAX).max(1);
            let mut pause = (maintenance::RECLAIM_INTERVAL / count).max(LEAST_RECLAIM_PAUSE);
            if let Some(Held { quiet, maintenance, .. }) =
                self.after(last).or_else(|| self.after(None))
            {
                last = Some(quiet.shard);
                let rest = maintenance.life.run(maintenance.reclaim_once()).await;
                pause = pause.max(rest.flatten().unwrap_or_default());
            }
            sleep(pause).await;
        }
    }

    /// Scrubs one replica after another.
    pub(crate) async fn scrub(self: Arc<Self>) {
        loop {
            let mut last = None;
            while let Some(Held { quiet, maintenance, .. }) = self.after(last) {
                last = Some(quiet.shard);
                maintenance.life.run(maintenance.scrub_once()).await;
            }
            sleep(maintenance::SCRUB_PASS_PAUSE).await;
        }
    }
}

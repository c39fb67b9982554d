//! Pulses between nodes. Each node dials every other and asks for them, so it hears only from the addresses that the
//! membership names, and learns at once of a port that has closed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::clock::wall_ms;
use crate::consensus::Consensus;
use crate::detector::{Changes, Detector, Pulse, Rows, changes};
use crate::disk::Disk;
use crate::error::invalid;
use crate::life::Life;
use crate::memory::Synced;
use crate::peer::{Link, Opening, Trunks};

pub(crate) struct Pulses {
    root: Arc<Consensus>,
    trunks: Arc<Trunks>,
    detector: Arc<Detector>,
    disk: Arc<Disk>,
    life: Life,
    /// Each notification is a pulse.
    rows: watch::Sender<Arc<Rows>>,
    /// A copy of a store that has only been started must leave no mark.
    has_promised: AtomicBool,
    /// Signalled when a peer asks for pulses. It may be one that was down.
    knock: Notify,
}

impl Pulses {
    pub(crate) fn new(
        root: Arc<Consensus>,
        trunks: Arc<Trunks>,
        detector: Arc<Detector>,
        disk: Arc<Disk>,
        life: Life,
    ) -> Self {
        let (rows, has_promised, knock) = Default::default();
        Self { root, trunks, detector, disk, life, rows, has_promised, knock }
    }

    /// Sends a pulse if one `is_due`, or the rows bring news.
    pub(crate) fn publish(&self, rows: Rows, is_due: bool) {
        self.has_promised.fetch_or(rows.values().any(|row| row.in_use), Relaxed);
        self.rows.send_if_modified(|published| {
            let own = self.pulse(self.root.me.node, changes(published, &rows));
            if !own.changes.is_empty() {
                *published = Arc::new(rows);
            }
            self.detector.hear(self.root.me.node, own, false, Instant::now()) || is_due
        });
    }

    fn pulse(&self, to: u32, changes: Changes) -> Pulse {
        let Consensus { me, memory, store, .. } = &*self.root;
        let synced = Synced { boot: memory.boot, sequence: store.synced_sequence() };
        let synced = self.has_promised.load(Relaxed).then_some((*me, synced));
        let uptimes = self.detector.uptimes(to, Instant::now());
        Pulse { wall_ms: wall_ms(), uptimes, disk_low: self.disk.is_low(), synced, changes }
    }

    /// Pulses to a peer that has asked.
    pub(crate) async fn send(&self, to: u32, mut link: Link) -> io::Result<Infallible> {
        self.knock.notify_waiters();
        let (mut published, mut sent) = (self.rows.subscribe(), Arc::default());
        loop {
            let rows = published.borrow_and_update().clone();
            let changes =
                if Arc::ptr_eq(&sent, &rows) { Vec::new() } else { changes(&sent, &rows) };
            link.writer.send(&self.pulse(to, changes)).await?;
            sent = rows;
            tokio::select! {
                biased;
                ended = link.reader.message::<()>() => return ended.and(Err(invalid("pulses go one way"))),
                _ = published.changed() => {}
            }
        }
    }

    /// Listens to every other member of the root, for the life of the node.
    pub(crate) async fn follow_members(self: Arc<Self>) {
        let (mut views, mut listening) = (self.root.view.subscribe(), BTreeMap::new());
        loop {
            let view = views.borrow_and_update().clone();
            let mut nodes: BTreeSet<u32> = view.stored.nodes().map(|(id, _)| id.node).collect();
            nodes.remove(&self.root.me.node);
            listening.retain(|node, _| nodes.contains(node));
            for node in nodes {
                listening.entry(node).or_insert_with(|| {
                    let (pulses, left) = (self.clone(), self.life.stop.child_token());
                    let guard = left.clone().drop_guard();
                    self.life.tasks.spawn(async move {
                        left.run_until_cancelled(pulses.listen(node)).await;
                        pulses.detector.lose(node);
                        pulses.trunks.hang_up(node);
                    });
                    guard
                });
            }
            _ = views.changed().await;
        }
    }

    async fn listen(&self, node: u32) {
        loop {
            let knock = self.knock.notified();
            if !self.take_all(node).await {
                self.detector.lose(node);
                _ = timeout(self.root.config.heartbeat * 2, knock).await;
            }
        }
    }

    /// Takes the pulses of one connection, and tells whether there were any.
    async fn take_all(&self, node: u32) -> bool {
        let Ok((mut link, _)) = self.trunks.open(node, &Opening::Pulses, Vec::new()) else {
            return false;
        };
        let mut is_first = true;
        while let Ok(pulse) = link.reader.message::<Pulse>().await {
            if let Some((member, synced)) = pulse.synced {
                self.root.memory.note_synced(self.root.cluster(), member, synced);
            }
            self.detector.hear(node, pulse, std::mem::take(&mut is_first), Instant::now());
        }
        !is_first
    }
}

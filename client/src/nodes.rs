//! The nodes that a client was given, kept under watch by pings.

use std::collections::HashMap;
use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{
    Code, Error, Prefer, Result,
    belonging::Belonging,
    health::{self, Health, RoundTrips, SUSPECT_AFTER_HEARTBEATS, Standing},
    proto::{PingRequest, parse_cluster_id},
    transport::Node,
};

const DEFAULT_HEARTBEAT_MS: u64 = 50;
const PING_EVERY_HEARTBEATS: u32 = 2;
/// As many as a cluster can have at once.
const TOPICS_KNOWN: usize = 10_000;
/// How long a new client's calls wait for the first pings, so that they go to the preferred node, and to none
/// if the nodes are of different clusters.
const FIRST_PINGS: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Nodes {
    nodes: Vec<Arc<Node>>,
    prefer: Prefer,
    pings: bool,
    view: Arc<View>,
    failures: AtomicU64,
    shards: Mutex<HashMap<String, HashMap<Option<u32>, u32>>>,
    _pingers: JoinSet<()>,
}

/// What the pings have found.
#[derive(Debug)]
struct View {
    /// One for each node. Watchers are woken only by a change.
    standings: watch::Sender<Vec<Standing>>,
    heartbeat_ms: AtomicU64,
    belonging: Mutex<Belonging>,
    /// The cluster that calls are meant for.
    cluster: watch::Sender<Option<u64>>,
}

impl Nodes {
    /// A `cluster` that has a value already is pinned to it.
    pub(crate) fn start(
        nodes: Vec<Node>,
        cluster: watch::Sender<Option<u64>>,
        prefer: Prefer,
        pings: bool,
    ) -> Arc<Self> {
        let mut nodes: Vec<_> = nodes.into_iter().map(Arc::new).collect();
        nodes.shuffle(&mut rand::rng());
        let addresses = nodes.iter().map(|node| node.address.clone());
        let belonging = Mutex::new(Belonging::new(addresses, *cluster.borrow()));
        let view = Arc::new(View {
            belonging,
            cluster,
            standings: watch::Sender::new(vec![Standing::default(); nodes.len()]),
            heartbeat_ms: AtomicU64::new(DEFAULT_HEARTBEAT_MS),
        });
        let mut pingers = JoinSet::new();
        for (index, node) in nodes.iter().enumerate() {
            pingers.spawn(ping(view.clone(), index, node.clone(), pings));
        }
        Arc::new(Self {
            nodes,
            prefer,
            pings,
            view,
            failures: AtomicU64::new(0),
            shards: Mutex::default(),
            _pingers: pingers,
        })
    }

    /// Waits until any node has answered a ping, and each other one has too or has fallen silent.
    pub(crate) async fn first_contact(&self, limit: Duration) -> Result<()> {
        let answered = |all: &[Standing]| {
            all.iter().any(|node| node.health <= Health::Adrift && node.barred.is_none())
        };
        let refused = |node: &Standing| node.barred.clone().or_else(|| node.refusal.clone());
        let decided = self.until(|all| {
            (answered(all) && all_were_asked(all)) || all.iter().all(|node| refused(node).is_some())
        });
        let _ = timeout(limit, decided).await;
        let standings = self.view.standings.borrow();
        if answered(&standings) {
            return Ok(());
        }
        let failures: Vec<_> = (standings.iter().zip(&self.nodes))
            .map(|(standing, node)| refused(standing).unwrap_or_else(|| node.silence()))
            .collect();
        // A node that turns us away is up, and waiting will not change its mind.
        if let Some(verdict) = failures.iter().find(|failure| !failure.is_transient()) {
            return Err(verdict.clone());
        }
        let mut causes: Vec<_> = failures.iter().map(Error::message).collect();
        causes.sort();
        Err(Error::new(Code::Unavailable, format!("no node answered: {}", causes.join("; "))))
    }

    /// The node to use next, and its index.
    pub(crate) async fn pick(&self, shard: Option<u32>) -> Result<(usize, Arc<Node>)> {
        if !all_were_asked(&self.view.standings.borrow()) {
            let _ = timeout(FIRST_PINGS, self.until(all_were_asked)).await;
        }
        let standings = self.view.standings.borrow();
        let index = health::best(&standings, self.prefer, shard);
        standings[index].barred.clone().map_or_else(|| Ok((index, self.nodes[index].clone())), Err)
    }

    /// Returns when a call should be taken away from this node, because another is healthier or it is barred.
    pub(crate) async fn forsaken(&self, index: usize) {
        let is_better = |other: &Standing, node: &Standing| {
            other.barred.is_none() && other.health < node.health
        };
        self.until(|all| {
            all[index].barred.is_some()
                || (self.pings && all.iter().any(|other| is_better(other, &all[index])))
        })
        .await;
    }

    /// [`forsaken`](Self::forsaken), for a call that cannot be made again. After an election the nodes' pings come in
    /// one by one, so the node has time for its next before the call's outcome is given up.
    pub(crate) async fn lastingly_forsaken(&self, index: usize) {
        loop {
            self.forsaken(index).await;
            sleep(self.view.heartbeat() * SUSPECT_AFTER_HEARTBEATS).await;
            if self.forsaken(index).now_or_never().is_some() {
                return;
            }
        }
    }

    /// Returns when a long-lived stream should move, in its own time, because the preferred node is another now.
    pub(crate) async fn outranked(&self, index: usize, shard: Option<u32>) {
        self.until(|all| {
            let unwanted = |node: &Standing| node.rank(self.prefer, shard).3;
            let is_sound = |node: &&Standing| {
                node.health == Health::Fresh && node.failure.is_none() && node.barred.is_none()
            };
            self.pings
                && all.iter().filter(is_sound).any(|other| unwanted(other) < unwanted(&all[index]))
        })
        .await;
    }

    /// The shard that a node last named for a queue's pulls, or for a topic's receives.
    pub(crate) fn shard_of(&self, topic: &str, queue: Option<u32>) -> Option<u32> {
        self.shards.lock().get(topic)?.get(&queue).copied()
    }

    pub(crate) fn note_shard(&self, topic: &str, queue: Option<u32>, shard: Option<u32>) {
        if let Some(shard) = shard.filter(|_| shard != self.shard_of(topic, queue)) {
            let mut shards = self.shards.lock();
            if shards.len() >= TOPICS_KNOWN {
                shards.clear();
            }
            shards.entry(topic.into()).or_default().insert(queue, shard);
        }
    }

    /// Whether any node has a replica of the shard. None has where the metadata group stores the topics itself.
    pub(crate) fn knows(&self, shard: u32) -> bool {
        self.view.standings.borrow().iter().any(|node| node.replicas.contains_key(&shard))
    }

    /// Puts a node behind its equals for the next pick.
    pub(crate) fn failed(&self, index: usize) {
        let failure = self.failures.fetch_add(1, Ordering::Relaxed);
        self.view.update(index, |standing| {
            standing.failure = Some(failure);
            if !self.pings {
                // What the one ping found is old by now, and must not rule out the other nodes.
                standing.health = Health::Silent;
            }
        });
    }

    /// How long the first try of a call may take, beyond any wait that it asks for.
    pub(crate) fn patience(&self) -> Duration {
        (self.view.heartbeat() * 20).max(Duration::from_secs(3))
    }

    async fn until(&self, condition: impl Fn(&[Standing]) -> bool) {
        // The sender is in `self`, so the channel cannot close.
        let _ = self.view.standings.subscribe().wait_for(|all| condition(all)).await;
    }
}

fn all_were_asked(all: &[Standing]) -> bool {
    all.iter().all(|node| node.health != Health::Unknown)
}

impl View {
    fn heartbeat(&self) -> Duration {
        Duration::from_millis(self.heartbeat_ms.load(Ordering::Relaxed).clamp(10, 60_000))
    }

    /// Takes the outcome of a ping, in one step with what follows from it for the other nodes.
    fn pinged(&self, index: usize, found: Standing, cluster: Option<u64>) {
        let mut belonging = self.belonging.lock();
        belonging.saw(index, cluster);
        self.cluster.send_replace(belonging.cluster());
        self.standings.send_if_modified(|all| {
            let before = all.clone();
            let failure = all[index].failure.filter(|_| found.health != Health::Fresh);
            all[index] = Standing { failure, ..found };
            (0..).zip(all.iter_mut()).for_each(|(index, node)| node.barred = belonging.bar(index));
            let is_news =
                before[index].barred.is_none() && all.iter().any(|it| it.barred.is_none());
            if let Some(error) = all[index].barred.as_ref().filter(|_| is_news) {
                tracing::warn!(%error, "not using a node");
            }
            *all != before
        });
    }

    fn update(&self, index: usize, change: impl FnOnce(&mut Standing)) {
        self.standings.send_if_modified(|all| {
            let before = all[index].clone();
            change(&mut all[index]);
            all[index] != before
        });
    }
}

async fn ping(view: Arc<View>, index: usize, node: Arc<Node>, repeat: bool) {
    let (mut pinger, mut trips) = (node.pinger(), RoundTrips::default());
    loop {
        let asked = Instant::now();
        let mut reply = pin!(pinger.ping(PingRequest {}));
        let reply = match timeout(trips.limit(view.heartbeat()), &mut reply).await {
            Ok(reply) => reply,
            Err(_) => {
                // Keep waiting for the same reply: it is the first sign of a frozen node's return.
                view.update(index, |standing| standing.health = Health::Silent);
                reply.await
            }
        };
        let cluster = reply.as_ref().ok().and_then(|reply| reply.get_ref().cluster_id.as_deref());
        let cluster = cluster.and_then(|id| parse_cluster_id(id).ok());
        let found = match reply {
            Ok(reply) => {
                trips.note(asked.elapsed());
                view.heartbeat_ms.store(reply.get_ref().heartbeat_ms, Ordering::Relaxed);
                Standing::from_ping(reply.get_ref())
            }
            Err(status) => {
                let refusal = Some(node.error(&status));
                Standing { health: Health::Silent, refusal, ..Standing::default() }
            }
        };
        view.pinged(index, found, cluster);
        if !repeat {
            return;
        }
        sleep(view.heartbeat() * PING_EVERY_HEARTBEATS).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_cannot_be_repeated_outlasts_the_order_of_pings() {
        let view = Arc::new(View {
            standings: watch::Sender::new(vec![Standing::default(); 2]),
            heartbeat_ms: AtomicU64::new(DEFAULT_HEARTBEAT_MS),
            belonging: Mutex::new(Belonging::new(std::iter::empty(), None)),
            cluster: watch::Sender::new(None),
        });
        let (nodes, prefer, failures, _pingers) = Default::default();
        let nodes = Nodes {
            shards: Mutex::default(),
            nodes,
            prefer,
            pings: true,
            view,
            failures,
            _pingers,
        };
        let find = |index, health| nodes.view.update(index, |it| it.health = health);
        let mut left = pin!(nodes.lastingly_forsaken(0));
        let ms = Duration::from_millis;

        find(0, Health::Adrift);
        find(1, Health::Fresh);
        assert!(timeout(ms(100), &mut left).await.is_err());
        find(0, Health::Fresh);
        assert!(timeout(ms(10_000), &mut left).await.is_err());
        find(0, Health::Silent);
        assert!(timeout(ms(500), &mut left).await.is_ok());
    }
}

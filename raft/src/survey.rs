//! Every node asks every other to describe itself. The answers feed the status, and decide when a
//! cluster may be founded.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::MAX_NODES;
use crate::consensus::Consensus;
use crate::disk::Disk;
use crate::error::TooOld;
use crate::life::Life;
use crate::peer::{Callee, Calls, Description, Request};
use crate::types::MemberId;

const INTERVAL: Duration = Duration::from_secs(1);
/// While something is amiss, since a cluster that is starting waits for the survey.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) type Sightings = BTreeMap<u32, Result<Description, String>>;

type Reporter = Arc<dyn Fn() -> Bytes + Send + Sync>;
type Answerer = Arc<dyn Fn(&[u8]) -> Option<Bytes> + Send + Sync>;

pub(crate) struct Survey {
    consensus: Arc<Consensus>,
    calls: Arc<Calls>,
    disk: Arc<Disk>,
    life: Life,
    /// Gives what this node adds when it describes itself.
    pub(crate) reporter: Mutex<Option<Reporter>>,
    pub(crate) answerer: Mutex<Option<Answerer>>,
    pub(crate) sightings: Mutex<Sightings>,
    /// Signalled after each round.
    pub(crate) done: Notify,
    /// Cancelled after the first round, or once that has had as long as an election takes.
    introduced: CancellationToken,
    /// Signalled when a peer may have stopped, so that it does not pass for healthy until the next round.
    pub(crate) doubt: Notify,
    /// Why this node is not the member that it should be.
    standing: Mutex<Option<String>>,
    /// When a cluster last called for a former disk of this node.
    pub(crate) missed: Mutex<Option<Instant>>,
}

impl Survey {
    pub(crate) fn new(
        consensus: Arc<Consensus>,
        calls: Arc<Calls>,
        disk: Arc<Disk>,
        life: Life,
    ) -> Self {
        let (reporter, sightings, done, introduced, doubt, standing, missed) = Default::default();
        Self {
            consensus,
            calls,
            disk,
            life,
            reporter,
            answerer: Mutex::default(),
            sightings,
            done,
            introduced,
            doubt,
            standing,
            missed,
        }
    }

    pub(crate) fn sighting(&self, node: u32) -> Result<Description, String> {
        self.sightings
            .lock()
            .get(&node)
            .cloned()
            .unwrap_or_else(|| Err("it has not answered yet".into()))
    }

    pub(crate) fn reports(&self) -> Vec<(u32, Bytes)> {
        let sightings = self.sightings.lock();
        sightings
            .iter()
            .filter_map(|(node, seen)| Some((*node, seen.as_ref().ok()?.report.clone())))
            .collect()
    }

    pub(crate) fn is_introduced(&self) -> bool {
        self.introduced.is_cancelled()
    }

    pub(crate) fn standing(&self) -> Option<String> {
        self.standing.lock().clone()
    }

    /// Tells whether that is news.
    pub(crate) fn set_standing(&self, standing: Option<String>) -> bool {
        std::mem::replace(&mut *self.standing.lock(), standing.clone()) != standing
    }

    pub(crate) fn describe(&self) -> Description {
        let (applied, serving) =
            (*self.consensus.applied.borrow(), *self.consensus.serving.borrow());
        let reporter = self.reporter.lock().clone();
        Description {
            id: self.consensus.me,
            boot: self.consensus.memory.boot,
            record: self.consensus.own_record(),
            pinned: self.consensus.config.cluster,
            forgotten: self.consensus.memory.forgotten().map(Into::into),
            parted: self.consensus.memory.parted().into_iter().collect(),
            heard: self.consensus.memory.marks(),
            formed: self.consensus.view().is_formed(),
            lost_data: self.consensus.store.replaces_damaged(),
            format: applied.format,
            version: env!("CARGO_PKG_VERSION").into(),
            applied: applied.index.unwrap_or(0),
            serving,
            disk_low: self.disk.is_low(),
            report: reporter.map(|report| report()).unwrap_or_default(),
            lag: 0,
        }
    }

    pub(crate) async fn ask(&self, node: u32) -> Result<Description, String> {
        let answer = self
            .calls
            .call(Callee::Node(node), &Request::Describe, self.consensus.config.stall_timeout())
            .await;
        answer.map_err(|error| error.to_string())
    }

    pub(crate) async fn answer(&self, question: Bytes) -> Option<Bytes> {
        let answerer = self.answerer.lock().clone()?;
        self.consensus.config.host.blocking(move || answerer(&question)).await
    }

    pub(crate) async fn put_to(&self, node: u32, question: Bytes) -> Option<Bytes> {
        if node == self.consensus.me.node {
            return self.answer(question).await;
        }
        // One that is known to be silent would only keep the caller waiting.
        self.sighting(node).ok()?;
        let (request, limit) = (Request::Ask(question), self.consensus.config.stall_timeout());
        self.calls.call(Callee::Node(node), &request, limit).await.ok().flatten()
    }

    /// Waits until the peers that answer have had their say on this node's store. The one that asks for a vote may
    /// not be the one that can tell that it is old.
    pub(crate) async fn may_vote(&self) -> io::Result<()> {
        self.introduced.cancelled().await;
        self.consensus.memory.check()
    }

    /// The address of another process that is running as `member`, if this node can reach one. Two would each give
    /// the member's vote.
    pub(crate) async fn rival(&self, member: MemberId, boot: u64) -> Option<String> {
        let is_rival = |seen: &Description| seen.is_other_run_of(member, boot);
        self.sighting(member.node).ok().filter(is_rival)?;
        // As a rule the node has only restarted.
        let seen = timeout(self.consensus.config.recent_contact(), self.ask(member.node))
            .await
            .ok()?
            .ok()?;
        is_rival(&seen).then_some(seen.record.peer_address)
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let (introduced, patience) =
            (self.introduced.clone(), self.consensus.config.recent_contact());
        self.life.spawn(async move {
            sleep(patience).await;
            introduced.cancel();
        });
        let mut views = self.consensus.view.subscribe();
        loop {
            let view = views.borrow_and_update().clone();
            let mut nodes: BTreeSet<u32> = view.stored.nodes().map(|(id, _)| id.node).collect();
            // A node that is new, or was long away, may know no present member but from its settings.
            if !view.is_formed() || !self.consensus.in_contact() {
                nodes.extend(self.consensus.config.peers.keys());
            }
            nodes.remove(&self.consensus.me.node);
            self.sightings.lock().retain(|node, _| nodes.contains(node));
            self.calls.retain(|callee| nodes.contains(&callee.node()));

            let all_serving = join_all(nodes.into_iter().map(|node| self.visit(node))).await;
            self.introduced.cancel();
            self.done.notify_one();
            // Among many nodes one is often amiss, and a round is costly.
            let crowds = u32::try_from(all_serving.len() / MAX_NODES + 1).unwrap_or(u32::MAX);
            let short = (SHORT_INTERVAL * crowds).min(INTERVAL);
            let pause = if all_serving.contains(&false) { short } else { INTERVAL };
            tokio::select! {
                () = sleep(pause) => {}
                _ = views.changed() => {}
                () = self.doubt.notified() => {}
            }
        }
    }

    /// Records what a node says, and tells whether it is serving.
    async fn visit(&self, node: u32) -> bool {
        let own = self.consensus.applied.borrow().index.unwrap_or(0);
        let sighting = self
            .ask(node)
            .await
            .map(|seen| Description { lag: own.saturating_sub(seen.applied), ..seen });
        if let Ok(seen) = &sighting
            && let Err(too_old) = TooOld::check(seen.format, self.consensus.config.newest_format)
        {
            self.life.fail(too_old);
        }
        // A copy may have taken this node's place while it was frozen, and no new connection would say so.
        sighting.iter().for_each(|seen| self.consensus.answer_to(node, &seen.heard));
        if let Ok(Description { serving: true, heard, .. }) = &sighting {
            self.consensus.memory.learn(self.consensus.cluster(), heard);
        }
        let serving = sighting.as_ref().is_ok_and(|seen| seen.serving);
        self.sightings.lock().insert(node, sighting);
        serving
    }
}

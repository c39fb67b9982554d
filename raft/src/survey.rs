//! Every node asks every other to describe itself. The answers feed the status, and decide when a
//! cluster may be founded.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::TooOld;
use crate::consensus::Core;
use crate::memory::Marks;
use crate::peer::{Callee, Request, call};
use crate::types::{ClusterId, Member, MemberId};

const INTERVAL: Duration = Duration::from_secs(1);
/// While something is amiss, since a cluster that is starting waits for the survey.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);

/// What a node says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) id: MemberId,
    pub(crate) boot: u64,
    pub(crate) record: Member,
    /// The only cluster that it may join.
    pub(crate) pinned: Option<ClusterId>,
    /// Whether it has any of a cluster's log.
    pub(crate) formed: bool,
    /// Whether it has set a damaged store aside.
    pub(crate) lost_data: bool,
    /// Why it has withdrawn, if it has.
    pub(crate) forgotten: Option<String>,
    /// The members whose history it has found to have parted from its own.
    pub(crate) parted: Vec<MemberId>,
    pub(crate) heard: Marks,
    /// The format that its cluster uses.
    pub(crate) format: u32,
    pub(crate) version: String,
    pub(crate) applied: u64,
    pub(crate) serving: bool,
    pub(crate) may_lead: bool,
    pub(crate) disk_low: bool,
    pub(crate) report: Bytes,
    /// Filled in by the node that asked: how far this one was behind it then. Set against that node's later
    /// progress, an answer would look further behind the busier the cluster is.
    #[serde(skip)]
    pub(crate) lag: u64,
}

impl Description {
    /// Whether it takes part as `member`, and is not that member's run `boot`.
    pub(crate) fn is_other_run_of(&self, member: MemberId, boot: u64) -> bool {
        self.id == member && self.boot != boot && self.forgotten.is_none()
    }
}

pub(crate) fn describe(core: &Core) -> Description {
    let (applied, serving) = (*core.applied.borrow(), *core.serving.borrow());
    let reporter = core.reporter.lock().clone();
    Description {
        id: core.me,
        boot: core.memory.boot,
        record: core.own_record(),
        pinned: core.config.cluster,
        forgotten: core.memory.forgotten().map(Into::into),
        parted: core.memory.parted(),
        heard: core.memory.marks(),
        formed: core.view().is_formed(),
        lost_data: core.lost_data,
        format: applied.format,
        version: env!("CARGO_PKG_VERSION").into(),
        applied: applied.index.unwrap_or(0),
        serving,
        may_lead: core.may_lead(),
        disk_low: core.disk.is_low(),
        report: reporter.map(|report| report()).unwrap_or_default(),
        lag: 0,
    }
}

pub(crate) type Sightings = BTreeMap<u32, Result<Description, String>>;

#[derive(Default)]
pub(crate) struct Survey {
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
}

pub(crate) async fn ask(core: &Core, node: u32) -> Result<Description, String> {
    let answer =
        call(core, Callee::Node(node), &Request::Describe, core.config.stall_timeout()).await;
    answer.map_err(|error| error.to_string())
}

/// Waits until the peers that answer have had their say on this node's store. The one that asks for a vote may
/// not be the one that can tell that it is old.
pub(crate) async fn may_vote(core: &Core) -> io::Result<()> {
    core.survey.introduced.cancelled().await;
    core.memory.check()
}

/// The address of another process that is running as `member`, if this node can reach one. Two would each give
/// the member's vote.
pub(crate) async fn rival(core: &Core, member: MemberId, boot: u64) -> Option<String> {
    let is_rival = |seen: &Description| seen.is_other_run_of(member, boot);
    core.survey.sighting(member.node).ok().filter(is_rival)?;
    // As a rule the node has only restarted.
    let seen = timeout(core.config.recent_contact(), ask(core, member.node)).await.ok()?.ok()?;
    is_rival(&seen).then_some(seen.record.peer_address)
}

pub(crate) async fn survey(core: Arc<Core>) {
    core.spawn(|core| async move {
        sleep(core.config.recent_contact()).await;
        core.survey.introduced.cancel();
    });
    let mut views = core.view.subscribe();
    loop {
        let view = views.borrow_and_update().clone();
        let mut nodes: BTreeSet<u32> = view.stored.nodes().map(|(id, _)| id.node).collect();
        // A node that is new, or was long away, may know no present member but from its settings.
        if !view.is_formed() || !core.in_contact() {
            nodes.extend(core.config.peers.keys());
        }
        nodes.remove(&core.me.node);
        core.survey.sightings.lock().retain(|node, _| nodes.contains(node));
        core.pool.retain(|callee| nodes.contains(&callee.node()));

        let all_serving = join_all(nodes.into_iter().map(|node| visit(&core, node))).await;
        core.survey.introduced.cancel();
        core.survey.done.notify_one();
        let pause = if all_serving.contains(&false) { SHORT_INTERVAL } else { INTERVAL };
        tokio::select! {
            () = sleep(pause) => {}
            _ = views.changed() => {}
            () = core.survey.doubt.notified() => {}
        }
    }
}

/// Records what a node says, and tells whether it is serving.
async fn visit(core: &Core, node: u32) -> bool {
    let own = core.applied.borrow().index.unwrap_or(0);
    let sighting = ask(core, node)
        .await
        .map(|seen| Description { lag: own.saturating_sub(seen.applied), ..seen });
    if let Ok(seen) = &sighting
        && let Err(too_old) = TooOld::check(seen.format, core.config.newest_format)
    {
        core.fail(too_old);
    }
    // A copy may have taken this node's place while it was frozen, and no new connection would say so.
    sighting.iter().for_each(|seen| core.answer_to(node, &seen.heard));
    if let Ok(Description { serving: true, heard, .. }) = &sighting {
        core.memory.learn(core.cluster(), heard);
    }
    let serving = sighting.as_ref().is_ok_and(|seen| seen.serving);
    core.survey.sightings.lock().insert(node, sighting);
    serving
}

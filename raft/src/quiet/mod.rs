//! A shard's replica is *quiet*: while idle it sends nothing and sets no timer.
//!
//! The node looks at all its replicas once a heartbeat, and tells each what the pulses say. That stands in for Raft's
//! heartbeats: it keeps up contact, clocks and the state of disks, and wakes the few tasks that have something to do.
//!
//! openraft's leases never lapse here, since it takes no writes without one. A follower lifts its lease when it no
//! longer hears its leader, and a leader gives up by abdicating. No read rests on a lease, or on a pulse.

mod elect;

use std::collections::VecDeque;
use std::sync::Arc;

use holdfast_model::ShardId;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::consensus::Consensus;
use crate::detector::{Detector, Peers, Row};
use crate::disk::Disks;
use crate::members::Steward;
use crate::monitor::Monitor;
use crate::peer::Callee;
use crate::takeover::Takeover;
use crate::types::{LeaderId, MemberId};
use crate::view::{View, has_quorum};

/// A leader that has applied nothing for so many heartbeats sends one to whoever is still behind.
const IDLE_BEATS: u32 = 2;
/// A shard that has applied nothing for so many heartbeats is unlikely to be written to during an election.
const UNUSED_BEATS: u32 = 20;
/// A leader abdicates after so many heartbeats without a quorum, since it refuses every vote until then.
const LONELY_BEATS: u32 = 12;
/// A replica that has yet to apply what this one had so many heartbeats ago is a straggler.
const STRAGGLER_BEATS: usize = 6;

pub(crate) struct Quiet {
    pub(crate) shard: ShardId,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) steward: Arc<Steward>,
    consensus: Arc<Consensus>,
    takeover: Arc<Takeover>,
    detector: Arc<Detector>,
    /// Whether it could serve, once it has caught up.
    fit: watch::Sender<bool>,
    /// Whether it knows of no leader, and enough voters are there to elect one.
    vacant: watch::Sender<bool>,
    beats: Mutex<Beats>,
}

/// Heartbeats are counted rather than timed, so that a node which stood still concludes nothing from that.
#[derive(Default)]
struct Beats {
    /// The vote and the index applied, at the last one.
    progress: Option<(LeaderId, Option<u64>)>,
    idle: u32,
    lonely: u32,
    /// The index applied at each of the latest, oldest first.
    applied: VecDeque<Option<u64>>,
}

impl Quiet {
    pub(crate) fn new(
        shard: ShardId,
        monitor: Arc<Monitor>,
        steward: Arc<Steward>,
        takeover: Arc<Takeover>,
        detector: Arc<Detector>,
    ) -> Self {
        let (consensus, (fit, vacant, beats)) = (monitor.consensus.clone(), Default::default());
        if consensus.view().leader.is_some() {
            // It may be alive and well, and its first pulse is yet to come.
            takeover.heard_leader();
        }
        Self { shard, monitor, steward, consensus, takeover, detector, fit, vacant, beats }
    }

    /// Acts on what the pulses say, and returns what this node's should say. Must be cheap.
    pub(crate) fn look(&self, peers: &Peers, is_beat: bool) -> Option<Row> {
        let Monitor { consensus, outbox, disk, .. } = &*self.monitor;
        if consensus.memory.check().is_err() {
            set(&self.fit, false);
            set(&self.vacant, false);
            return None;
        }
        let (view, applied) = (consensus.view(), consensus.applied.borrow().index);
        let is_leader = view.leader == Some(consensus.me);
        let is_led = if is_leader { self.lead(&view, peers) } else { self.follow(&view, peers) };
        if is_beat {
            self.count_beat(&view, peers, applied, is_led);
        }
        let voters = view.membership().get_joint_config();
        let is_there = |voter| voter == consensus.me || peers.find(self.shard, voter).is_some();
        set(
            &self.vacant,
            !is_leader && !is_led && view.is_formed() && has_quorum(voters, is_there),
        );
        // A learner is either still being filled, or about to be cut off from the log.
        let votes = is_leader || voters.iter().any(|voters| voters.contains(&consensus.me));
        set(&self.fit, votes && self.monitor.is_fit());
        Some(Row {
            replica: consensus.me.disk,
            vote: view.vote.leader_id,
            leads: is_leader && is_led,
            is_led,
            disks: if is_leader { disk.verdict() } else { Disks::Roomy },
            in_use: *consensus.serving.borrow() || outbox.bytes() > 0,
            applied,
        })
    }

    /// Tells whether this leader has a quorum.
    fn lead(&self, view: &View, peers: &Peers) -> bool {
        let Monitor { consensus, disk, .. } = &*self.monitor;
        let mut followers = vec![(Instant::now(), consensus.me)];
        for id in self.others(view) {
            let Some((peer, row)) = peers.find(self.shard, id) else { continue };
            consensus.clocks.lock().record(id, peer.wall_ms, peer.earliest, peer.heard);
            if row.vote == view.vote.leader_id {
                disk.heard_from_follower(id, peer.disk_low);
                followers.push((peer.heard, id));
            }
        }
        let since = |moment| {
            let is_heard = |voter| followers.iter().any(|it| it.1 == voter && it.0 >= moment);
            has_quorum(view.membership().get_joint_config(), is_heard)
        };
        let contact = followers.iter().map(|(heard, _)| *heard).filter(|it| since(*it)).max();
        consensus.heard_from_leader(contact.map(|contact| contact.elapsed()));
        disk.judge(view.membership());
        self.steward.check();
        consensus.in_contact()
    }

    /// Tells whether this replica's leader, or a later one, has a quorum.
    fn follow(&self, view: &View, peers: &Peers) -> bool {
        let vote = view.vote.leader_id;
        let leader = view.leader.and_then(|leader| peers.find(self.shard, leader));
        if let Some((peer, row)) = leader.filter(|(_, row)| row.leads && row.vote == vote) {
            self.consensus.heard_from_leader(Some(peer.heard.elapsed()));
            self.takeover.heard_leader_at(peer.heard);
            self.monitor.disk.take_verdict(row.disks);
            return true;
        }
        if view.leader.is_some_and(|leader| peers.has_stopped(self.shard, leader)) {
            self.takeover.forget_leader();
        }
        peers.leader(self.shard) >= Some(vote)
    }

    fn count_beat(&self, view: &View, peers: &Peers, applied: Option<u64>, is_led: bool) {
        let (mut beats, vote) = (self.beats.lock(), view.vote);
        let is_leader = view.leader == Some(self.consensus.me);
        let progress = Some((vote.leader_id, applied));
        let has_moved = std::mem::replace(&mut beats.progress, progress) != progress;
        beats.idle = if has_moved { 0 } else { beats.idle.saturating_add(1) };
        beats.lonely = if is_leader && !is_led { beats.lonely + 1 } else { 0 };
        if beats.applied.len() > STRAGGLER_BEATS {
            beats.applied.pop_front();
        }
        beats.applied.push_back(applied);

        // It may have missed the last commit index, or have restarted. Or this leader has been deposed.
        let is_out_of_step = |id| {
            let row = peers.find(self.shard, id).map(|(_, row)| row);
            row.is_some_and(|row| row.vote != vote.leader_id || row.applied < applied)
        };
        if beats.lonely >= LONELY_BEATS {
            beats.lonely = 0;
            let consensus = self.consensus.clone();
            self.monitor.life.spawn(async move { consensus.abdicate(vote).await });
        } else if is_leader && beats.idle >= IDLE_BEATS && self.others(view).any(is_out_of_step) {
            let raft = self.consensus.raft().clone();
            self.monitor.life.spawn(async move { _ = raft.trigger().heartbeat().await });
        }
    }

    /// Whether another replica serves, and is well behind this one.
    pub(crate) fn has_straggler(&self) -> bool {
        let goal = self.beats.lock().applied.front().copied().flatten();
        let (view, peers) = (self.consensus.view(), self.detector.peers());
        let mut rows = self.others(&view).filter_map(|id| peers.find(self.shard, id));
        rows.any(|(_, row)| row.in_use && row.applied < goal)
    }

    /// Whether it has applied nothing lately, and has nothing to propose.
    fn is_idle(&self) -> bool {
        self.beats.lock().idle >= UNUSED_BEATS && self.monitor.outbox.bytes() == 0
    }

    fn others(&self, view: &View) -> impl Iterator<Item = MemberId> {
        view.stored.nodes().map(|(id, _)| *id).filter(|id| *id != self.consensus.me)
    }

    /// A replica serves from a barrier, which proves that it has caught up, for as long as it is fit.
    pub(crate) async fn serve(self: Arc<Self>) {
        let (mut fit, patience) = (self.fit.subscribe(), self.consensus.config.call_timeout());
        loop {
            _ = fit.wait_for(|fit| *fit).await;
            if self.monitor.barrier.pass(Instant::now() + patience).await.is_ok() && *fit.borrow() {
                self.consensus.memory.caught_up();
                self.monitor.set_serving(true);
                _ = fit.wait_for(|fit| !*fit).await;
                self.monitor.set_serving(false);
            }
        }
    }

    /// Has the node look again as soon as the vote or the membership changes.
    pub(crate) async fn report_views(self: Arc<Self>) {
        let mut views = self.consensus.view.subscribe();
        loop {
            let view = views.borrow_and_update().clone();
            let is_member = |id: &MemberId| view.membership().get_node(id).is_some();
            self.consensus.memory.keep_marks(is_member);
            self.monitor
                .members
                .calls
                .retain(|to| matches!(to, Callee::Member(id) if is_member(&id)));
            self.detector.stirred.notify_one();
            _ = views.changed().await;
        }
    }
}

fn set(flag: &watch::Sender<bool>, value: bool) {
    if *flag.borrow() != value {
        flag.send_replace(value);
    }
}

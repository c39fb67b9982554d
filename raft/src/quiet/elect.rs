//! When a quiet replica stands for election. openraft's own timer is off.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Quiet;
use crate::types::MemberId;
use crate::view::View;

/// How many places further back the replicas of an idle shard stand.
const IDLE_RANKS: u32 = 3;

impl Quiet {
    pub(crate) async fn stand(self: Arc<Self>) {
        let (mut vacant, found) = (self.vacant.subscribe(), self.consensus.view().vote.leader_id);
        let mut views = self.consensus.view.subscribe();
        loop {
            _ = vacant.wait_for(|vacant| *vacant).await;
            for round in 0.. {
                let view = views.borrow_and_update().clone();
                let patience = self.patience(&view, view.vote.leader_id == found, round);
                tokio::select! {
                    biased;
                    _ = vacant.wait_for(|vacant| !*vacant) => break,
                    _ = views.wait_for(|next| next.vote != view.vote) => {}
                    () = self.campaign(&view, patience) => {}
                }
            }
        }
    }

    /// How long to leave the election to others. `round` is how often the vote has changed without a leader coming of it.
    fn patience(&self, view: &View, is_as_found: bool, round: u32) -> Duration {
        let (me, config) = (self.consensus.me, &self.consensus.config);
        let vote = view.vote.leader_id;
        match view.leader {
            // A dead node's elections share the survivors' CPUs, and those that clients wait for go first.
            Some(leader) => {
                config.heartbeat / 5
                    * (self.rank(view, leader) + IDLE_RANKS * u32::from(self.is_idle()))
            }
            None if vote.term == 0 => match self.steward.first_founder() {
                Some(first) if first != me => config.call_timeout(),
                _ => Duration::ZERO,
            },
            // It led before it restarted, and so the leaders stay where they were.
            None if is_as_found && vote.node_id == me => Duration::ZERO,
            // An election is under way, and a slow disk must not have it outbid for ever.
            None => config.silence().mul_f64(rand::random_range(1.0..1.4)) * (1 + round.min(6) / 2),
        }
    }

    /// This replica's place in the line of successors. It differs from shard to shard, which spreads a dead node's
    /// leaderships, and spares each election a rival.
    fn rank(&self, view: &View, leader: MemberId) -> u32 {
        let peers = self.detector.peers();
        let is_there = |id: &MemberId| *id != leader && peers.find(self.shard, *id).is_some();
        let ahead = |id: &MemberId| id.disk < self.consensus.me.disk;
        let count = view.membership().voter_ids().filter(is_there).filter(ahead).count();
        u32::try_from(count).unwrap_or(u32::MAX)
    }

    async fn campaign(&self, view: &View, patience: Duration) {
        // Without a leader, the last one that was heard says nothing about this election.
        if view.leader.is_some() {
            self.takeover.await_silence().await;
        }
        if !patience.is_zero() {
            sleep(patience).await;
        }
        for calls in 1_u32.. {
            self.takeover.await_silence().await;
            self.takeover.call_election(view.vote, calls).await;
        }
    }
}

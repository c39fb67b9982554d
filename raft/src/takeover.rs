//! Replaces a leader that has died or fallen silent, sooner than openraft would.
//!
//! openraft waits out the leader's lease and then an election timeout. Here a follower lifts the lease and asks for
//! pre-votes. A false alarm does no harm: those who still hear the leader refuse.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::consensus::Consensus;
use crate::types::{MemberId, Vote};

/// After this many calls in a row the leader is not about to be replaced, and haste gains nothing.
const HASTY_CALLS: u32 = 40;

pub(crate) struct Takeover {
    consensus: Arc<Consensus>,
    /// When a leader was last heard. Forgotten when its port is found closed.
    heard: Mutex<Option<Instant>>,
    forgotten: Notify,
}

impl Takeover {
    pub(crate) fn new(consensus: Arc<Consensus>) -> Self {
        Self { consensus, heard: Mutex::default(), forgotten: Notify::new() }
    }

    pub(crate) fn heard_leader(&self) {
        self.heard_leader_at(Instant::now());
    }

    pub(crate) fn heard_leader_at(&self, moment: Instant) {
        let mut heard = self.heard.lock();
        *heard = heard.max(Some(moment));
    }

    /// The leader is known to have stopped.
    pub(crate) fn forget_leader(&self) {
        if self.heard.lock().take().is_some() {
            self.forgotten.notify_waiters();
        }
    }

    pub(crate) async fn await_silence(&self) {
        loop {
            let (forgotten, heard) = (self.forgotten.notified(), *self.heard.lock());
            let due = heard.map(|at| at + self.consensus.config.silence());
            let Some(due) = due.filter(|due| *due > Instant::now()) else { return };
            _ = timeout_at(due, forgotten).await;
        }
    }

    /// Readies a quiet replica, whose lease never lapses by itself, for a candidate's request.
    pub(crate) async fn make_way(&self, candidate: Vote) {
        let view = self.consensus.view();
        let Some(leader) = view.leader.filter(|_| self.consensus.is_quiet()) else { return };
        if candidate.leader_id.node_id == leader && candidate.leader_id > view.vote.leader_id {
            // It stands again, so it has restarted or abdicated.
            self.forget_leader();
        }
        if leader != self.consensus.me && !self.hears_leader() {
            self.lift_lease(view.vote).await;
        }
    }

    /// A transfer to nobody does nothing here but lift the leader's lease, so that we may vote.
    async fn lift_lease(&self, vote: Vote) -> bool {
        let transfer = TransferLeaderRequest::new(vote, MemberId::NOBODY, None);
        self.consensus.raft().handle_transfer_leader(transfer).await.is_ok()
    }

    /// Whether to refuse a pre-vote. openraft cannot tell, since a lease that was lifted stays so for its term.
    pub(crate) fn hears_leader(&self) -> bool {
        self.heard.lock().is_some_and(|at| at.elapsed() < self.consensus.config.silence())
    }

    /// `dials` is how many have failed in a row. Pauses before it returns.
    pub(crate) async fn after_failed_dial(&self, vote: Vote, dials: u32) {
        self.forget_leader();
        self.call_election(vote, dials).await;
    }

    /// Calls elections whenever this leader is silent.
    pub(crate) async fn watch(&self, vote: Vote) {
        let config = &self.consensus.config;
        let (mut last, mut calls) = (Instant::now(), 0_u32);
        loop {
            let due = last + config.silence();
            sleep_until(due).await;
            if self.heard_after(last).is_none() && calls == 0 {
                // If it was this node that stood still, the leader's messages are waiting to be read.
                sleep(config.heartbeat / 4 + due.elapsed().min(config.silence())).await;
            }
            match self.heard_after(last) {
                Some(later) => (last, calls) = (later, 0),
                None => {
                    calls = calls.saturating_add(1);
                    self.call_election(vote, calls).await;
                }
            }
        }
    }

    fn heard_after(&self, last: Instant) -> Option<Instant> {
        self.heard.lock().filter(|at| *at > last)
    }

    /// `calls` is how many there have been in a row. Pauses before it returns.
    pub(crate) async fn call_election(&self, vote: Vote, calls: u32) {
        let (raft, lifted) = (self.consensus.raft(), self.lift_lease(vote).await);
        // The view shows a new vote only once it is on disk. A further call meanwhile would outbid it.
        let is_unchanged =
            raft.with_raft_state(move |state| state.vote_ref().leader_id == vote.leader_id).await
                == Ok(true);
        if lifted && is_unchanged && self.consensus.may_lead() {
            let _ = raft.trigger().elect(true).await;
        }
        let pause = Duration::from_millis(rand::random_range(20..30));
        sleep(if calls < HASTY_CALLS { pause } else { pause * 10 }).await;
    }
}

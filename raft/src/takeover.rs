//! Replaces a leader that has died or fallen silent, sooner than openraft would.
//!
//! openraft waits out the leader's lease and then an election timeout. Here a follower lifts the lease and asks for
//! pre-votes. A false alarm does no harm: those who still hear the leader refuse.

use std::sync::Arc;
use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::consensus::Consensus;
use crate::types::{MemberId, Vote};

/// After this many calls in a row the leader is not about to be replaced, and haste gains nothing.
const HASTY_CALLS: u32 = 40;

pub(crate) struct Takeover {
    consensus: Arc<Consensus>,
    /// When a leader was last heard. Forgotten when its port is found closed.
    heard: Mutex<Option<Instant>>,
}

impl Takeover {
    pub(crate) fn new(consensus: Arc<Consensus>) -> Self {
        Self { consensus, heard: Mutex::default() }
    }

    pub(crate) fn heard_leader(&self) {
        *self.heard.lock() = Some(Instant::now());
    }

    /// Whether to refuse a pre-vote. openraft cannot tell, since a lease that was lifted stays so for its term.
    pub(crate) fn hears_leader(&self) -> bool {
        self.heard.lock().is_some_and(|at| at.elapsed() < self.consensus.config.silence())
    }

    /// `dials` is how many have failed in a row. Pauses before it returns.
    pub(crate) async fn after_failed_dial(&self, leader: MemberId, vote: Vote, dials: u32) {
        *self.heard.lock() = None;
        self.call_election(leader, vote, dials).await;
    }

    /// Calls elections whenever this leader is silent.
    pub(crate) async fn watch(&self, leader: MemberId, vote: Vote) {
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
                    self.call_election(leader, vote, calls).await;
                }
            }
        }
    }

    fn heard_after(&self, last: Instant) -> Option<Instant> {
        self.heard.lock().filter(|at| *at > last)
    }

    async fn call_election(&self, leader: MemberId, vote: Vote, calls: u32) {
        let raft = self.consensus.raft();
        // A transfer to the old leader itself does nothing here but lift its lease, so that we may vote.
        let lifted =
            raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
        // The view shows a new vote only once it is on disk. A further call meanwhile would outbid it.
        let is_unchanged =
            raft.with_raft_state(move |state| *state.vote_ref() == vote).await == Ok(true);
        if lifted.is_ok() && is_unchanged && self.consensus.may_lead() {
            let _ = raft.trigger().elect(true).await;
        }
        let pause = Duration::from_millis(rand::random_range(20..30));
        sleep(if calls < HASTY_CALLS { pause } else { pause * 10 }).await;
    }
}

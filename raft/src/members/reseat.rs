//! What a shard's leader does to its membership, and to its own place.

use std::sync::Arc;

use holdfast_model::ShardId;
use openraft::ChangeMembers;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Members;
use super::seating::{Seating, Standing, Step, is_seated, member_ids, next_step};
use crate::detector::Detector;
use crate::error::MembershipError;
use crate::types::{Member, MemberId};

pub(crate) struct Steward {
    shard: ShardId,
    members: Arc<Members>,
    detector: Arc<Detector>,
    seating: Mutex<Seating>,
    called: Notify,
}

impl Steward {
    pub(crate) fn new(
        shard: ShardId,
        members: Arc<Members>,
        detector: Arc<Detector>,
        seating: Seating,
    ) -> Self {
        Self { shard, members, detector, seating: Mutex::new(seating), called: Notify::new() }
    }

    pub(crate) fn reseat(&self, seating: Seating) {
        let mut known = self.seating.lock();
        if seating.version > known.version {
            *known = seating;
            self.called.notify_one();
        }
    }

    pub(crate) fn first_founder(&self) -> Option<MemberId> {
        member_ids(&self.seating.lock().founders).next()
    }

    pub(crate) fn settled(&self) -> Option<u64> {
        let (consensus, seating) = (&self.members.consensus, self.seating.lock());
        let is_settled = consensus.inspect(|metrics| {
            let committed = &metrics.committed_membership_config;
            committed.log_id() == metrics.membership_config.log_id()
                && is_seated(committed.membership(), &seating)
        });
        (is_settled && consensus.is_leader()).then_some(seating.version)
    }

    /// Wakes the steward, if it has anything to do.
    pub(crate) fn check(&self) {
        if self.has_work() {
            self.called.notify_one();
        }
    }

    fn has_work(&self) -> bool {
        let consensus = &self.members.consensus;
        let is_seated = || is_seated(consensus.view().membership(), &self.seating.lock());
        consensus.is_leader()
            && (!is_seated() || self.is_short_of_room() || self.newer_format().is_some())
    }

    fn is_short_of_room(&self) -> bool {
        let Members { consensus, disk, .. } = &*self.members;
        disk.should_hand_over(consensus.view().membership())
    }

    /// The root's, which every node knows.
    fn newer_format(&self) -> Option<u32> {
        let consensus = &self.members.consensus;
        let format = consensus.root().applied.borrow().format;
        (format > consensus.applied.borrow().format).then_some(format)
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let consensus = &self.members.consensus;
        loop {
            self.called.notified().await;
            let mut last_change = (consensus.view().stored, Instant::now());
            while self.has_work() {
                // A learner has caught up when it holds all that was applied one heartbeat ago.
                let goal = consensus.applied.borrow().index;
                sleep(consensus.config.heartbeat).await;
                if last_change.0 != consensus.view().stored {
                    last_change = (consensus.view().stored, Instant::now());
                }
                let is_patient = last_change.1.elapsed() < consensus.config.lost_contact();
                let _one_at_a_time = self.members.changing.lock().await;
                _ = timeout(consensus.config.stall_timeout(), self.tend(goal, is_patient)).await;
            }
        }
    }

    async fn tend(&self, goal: Option<u64>, is_patient: bool) -> Result<(), MembershipError> {
        let (members, seating) = (&self.members, self.seating.lock().clone());
        let (me, view) = (members.consensus.me, members.consensus.view());
        // openraft takes no change until the leader's first entry is committed.
        let applied = members.consensus.inspect(|metrics| metrics.last_applied);
        if view.leader != Some(me)
            || applied.is_none_or(|last| last.leader_id != view.vote.leader_id)
        {
            return Ok(());
        }
        if let Some(format) = self.newer_format() {
            members.use_format(format).await?;
        }
        let matched = members.consensus.matched();
        let standing = |id| {
            let row = self.detector.peers().find(self.shard, id).map(|(_, row)| *row);
            let matched = matched.get(&id).copied().flatten();
            Standing {
                answers: row.is_some(),
                caught_up: matched.is_some_and(|last| Some(last.index) >= goal),
                in_use: is_patient && row.is_some_and(|row| row.in_use),
            }
        };
        let record = |id| (id, Member::seated(seating.version));
        let step = next_step(view.membership(), &seating, me, standing);
        let change = match &step {
            Step::Finish(voters) | Step::Voters(voters) => {
                ChangeMembers::ReplaceAllVoters(voters.clone())
            }
            Step::Learners { add, remove } => ChangeMembers::Batch(vec![
                ChangeMembers::RemoveNodes(remove.clone()),
                ChangeMembers::SetNodes(add.iter().copied().chain([me]).map(record).collect()),
            ]),
            Step::HandOver => {
                let stays = |id| member_ids(&seating.voters).any(|voter| voter == id);
                return members.transfer_among(stays).await.map(drop);
            }
            Step::Wait if self.is_short_of_room() => return members.transfer(None).await,
            Step::Wait => return Ok(()),
        };
        members.commit_retaining(&view, change, true).await?;
        tracing::debug!(shard = %self.shard, version = seating.version, ?step, "reseated");
        Ok(())
    }
}

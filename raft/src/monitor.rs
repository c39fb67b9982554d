//! The tasks that follow the state of the replica: its view, its disk, whether it serves, and whether it has failed.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use crate::barrier::Barrier;
use crate::consensus::Consensus;
use crate::counters::Counters;
use crate::disk::Disk;
use crate::life::Life;
use crate::members::Members;
use crate::propose::Outbox;
use crate::view::View;

const DISK_POLL: Duration = Duration::from_millis(100);

pub(crate) struct Monitor {
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) barrier: Arc<Barrier>,
    pub(crate) members: Arc<Members>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) life: Life,
    pub(crate) counters: Counters,
}

impl Monitor {
    /// Copies openraft's view into ours.
    pub(crate) fn refresh_view(&self) {
        let now = self.consensus.raft().server_metrics().borrow_watched().clone();
        // openraft names a leader before the vote for it is on disk, and `vote` is the one on disk.
        let leader = now
            .current_leader
            .filter(|it| now.vote.is_committed() && now.vote.leader_id.node_id == *it);
        // A leader that has restarted or stepped down still holds its old vote.
        let leader = leader.filter(|leader| *leader != self.consensus.me || now.state.is_leader());
        let view = View { vote: now.vote, leader, stored: now.membership_config };
        // openraft reports each contact with the leader too, and whoever watches the view starts over on a change.
        if view == *self.consensus.view.borrow() {
            return;
        }
        view.stored
            .nodes()
            .for_each(|(id, member)| self.consensus.note_address(id.node, &member.peer_address));
        let before = self.consensus.view.send_replace(view);
        if let Some(leader) = leader.filter(|_| (before.vote, before.leader) != (now.vote, leader))
        {
            self.counters.elections.inc();
            let (leader, term) = (leader.node, now.vote.leader_id.term);
            match self.consensus.group.shard() {
                None => tracing::info!(leader, term, "leader changed"),
                Some(shard) => tracing::debug!(%shard, leader, term, "a shard's leader changed"),
            }
        }
    }

    pub(crate) async fn follow_view(self: Arc<Self>) {
        let mut changes = self.consensus.raft().server_metrics();
        loop {
            self.refresh_view();
            if changes.changed().await.is_err() {
                break;
            }
        }
        match self.consensus.inspect(|metrics| metrics.running_state.clone()) {
            Err(fatal) => self.life.fail(fatal),
            Ok(()) => self.life.fail("Raft has stopped"),
        }
    }

    /// A node serves from a barrier, which proves that it has caught up, until it loses contact.
    pub(crate) async fn follow_contact(self: Arc<Self>) {
        let lost = self.consensus.config.lost_contact();
        let pause = self.consensus.config.heartbeat.min(Duration::from_millis(50));
        loop {
            // The barrier comes first because it makes an idle leader send a heartbeat, which renews contact.
            while self.barrier.pass(Instant::now() + lost).await.is_err() || !self.is_fit() {
                sleep(pause).await;
            }
            self.consensus.memory.caught_up();
            self.set_serving(true);
            while self.is_fit() {
                sleep(pause).await;
            }
            if self.consensus.memory.check().is_err() {
                return;
            }
            tracing::warn!(
                "not serving: this node is out of contact with a leader, or out of disk space"
            );
            self.set_serving(false);
        }
    }

    pub(crate) fn is_fit(&self) -> bool {
        self.consensus.contact_within(self.consensus.config.lost_contact())
            && (self.disk.check_room().is_ok() || self.consensus.is_leader())
    }

    pub(crate) fn set_serving(&self, serving: bool) {
        // Deciding under the channel's lock keeps this from undoing what a shutdown has just set.
        self.consensus.serving.send_modify(|value| *value = serving && !self.outbox.is_closed());
    }

    /// A node that has withdrawn keeps its store and answers questions, until `members` has it refilled.
    pub(crate) async fn follow_withdrawal(self: Arc<Self>) {
        self.consensus.memory.withdrawn.cancelled().await;
        // It may have been a shard's replica that found it out.
        self.consensus.memory.changed.notify_one();
        self.consensus.raft().runtime_config().elect(false);
        self.outbox.close();
        self.consensus.serving.send_replace(false);
        tracing::error!(
            reason = self.consensus.memory.forgotten(),
            "this node has forgotten what it confirmed: its store is an old copy, or has lost its end. It does not vote"
        );
    }

    pub(crate) async fn follow_disk(self: Arc<Self>) {
        loop {
            if self.consensus.is_leader() {
                let view = self.consensus.view();
                self.disk.judge(view.membership());
                if self.disk.should_hand_over(view.membership()) {
                    let _ = self.members.transfer(None).await;
                }
            }
            sleep(DISK_POLL).await;
            self.disk.measure(&self.consensus.store).await;
        }
    }

    pub(crate) async fn expire_proposals(self: Arc<Self>) {
        loop {
            sleep(Duration::from_secs(1)).await;
            self.outbox.expire(Instant::now());
        }
    }

    /// Outlives the other tasks, which it stops. A failed node closes its peer port, which makes its followers
    /// elect another leader at once.
    pub(crate) async fn stop_on_failure(self: Arc<Self>) {
        let mut failure = self.life.failure.subscribe();
        let failed = async { failure.wait_for(Option::is_some).await.is_ok() };
        if self.life.stop.run_until_cancelled(failed).await == Some(true) {
            self.halt().await;
        }
    }

    /// Gives the leadership away, if this node has it, and stands for no further election.
    pub(crate) async fn hand_over(&self) {
        self.consensus.retire();
        if self.consensus.is_leader()
            && !self.life.stop.is_cancelled()
            && let Err(error) = self.members.transfer(None).await
        {
            tracing::debug!(group = %self.consensus.group, %error, "did not hand the leadership over");
        }
    }

    pub(crate) async fn halt(&self) {
        self.outbox.close();
        self.consensus.serving.send_replace(false);
        self.life.stop.cancel();
        // This fails only if Raft has panicked, which has been reported already.
        let _ = self.consensus.raft().shutdown().await;
        self.outbox.abandon();
    }
}

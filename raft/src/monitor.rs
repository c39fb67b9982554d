//! The tasks that follow the state of the replica: its view, whether it serves, and whether it has failed.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use crate::barrier;
use crate::consensus::{Core, View};

/// Copies openraft's view into ours.
pub(crate) fn refresh_view(core: &Core) {
    let now = core.raft().server_metrics().borrow_watched().clone();
    // openraft names a leader before the vote for it is on disk, and `vote` is the one on disk.
    let leader = now
        .current_leader
        .filter(|it| now.vote.is_committed() && now.vote.leader_id.node_id == *it);
    // A leader that has restarted or stepped down still holds its old vote.
    let leader = leader.filter(|leader| *leader != core.me || now.state.is_leader());
    let view = View { vote: now.vote, leader, stored: now.membership_config };
    // openraft reports each contact with the leader too, and whoever watches the view starts over on a change.
    if view == *core.view.borrow() {
        return;
    }
    view.stored.nodes().for_each(|(id, member)| core.note_address(id.node, &member.peer_address));
    let before = core.view.send_replace(view);
    if let Some(leader) = leader.filter(|_| (before.vote, before.leader) != (now.vote, leader)) {
        core.counters.elections.inc();
        tracing::info!(leader = leader.node, term = now.vote.leader_id.term, "leader changed");
    }
}

pub(crate) async fn follow_view(core: Arc<Core>) {
    let mut changes = core.raft().server_metrics();
    loop {
        refresh_view(&core);
        if changes.changed().await.is_err() {
            break;
        }
    }
    match core.inspect(|metrics| metrics.running_state.clone()) {
        Err(fatal) => core.fail(fatal),
        Ok(()) => core.fail("Raft has stopped"),
    }
}

/// A node serves from a barrier, which proves that it has caught up, until it loses contact.
pub(crate) async fn follow_contact(core: Arc<Core>) {
    let lost = core.config.lost_contact();
    let pause = core.config.heartbeat.min(Duration::from_millis(50));
    let fit = || core.contact_within(lost) && (core.disk.check_room().is_ok() || core.is_leader());
    loop {
        // The barrier comes first because it makes an idle leader send a heartbeat, which renews contact.
        while barrier::pass(&core, Instant::now() + lost).await.is_err() || !fit() {
            sleep(pause).await;
        }
        core.memory.caught_up();
        set_serving(&core, true);
        while fit() {
            sleep(pause).await;
        }
        if core.memory.check().is_err() {
            return;
        }
        tracing::warn!(
            "not serving: this node is out of contact with a leader, or out of disk space"
        );
        set_serving(&core, false);
    }
}

fn set_serving(core: &Core, serving: bool) {
    // Deciding under the channel's lock keeps this from undoing what a shutdown has just set.
    core.serving.send_modify(|value| *value = serving && !core.outbox.is_closed());
}

/// A node that has withdrawn keeps its store and answers questions, until `members` has it refilled.
pub(crate) async fn follow_withdrawal(core: Arc<Core>) {
    core.memory.withdrawn.cancelled().await;
    core.raft().runtime_config().elect(false);
    core.outbox.close();
    core.serving.send_replace(false);
    tracing::error!(
        reason = core.memory.forgotten(),
        "this node has forgotten what it confirmed: its store is an old copy, or has lost its end. It does not vote"
    );
}

pub(crate) async fn expire_proposals(core: Arc<Core>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        core.outbox.expire(Instant::now());
    }
}

/// Outlives the other tasks, which it stops. A failed node closes its peer port, which makes its followers
/// elect another leader at once.
pub(crate) async fn stop_on_failure(core: Arc<Core>) {
    let mut failure = core.failure.subscribe();
    let failed = async { failure.wait_for(Option::is_some).await.is_ok() };
    if core.stop.run_until_cancelled(failed).await == Some(true) {
        halt(&core).await;
    }
}

pub(crate) async fn halt(core: &Core) {
    core.outbox.close();
    core.serving.send_replace(false);
    core.stop.cancel();
    // This fails only if Raft has panicked, which has been reported already.
    let _ = core.raft().shutdown().await;
    core.outbox.abandon();
}

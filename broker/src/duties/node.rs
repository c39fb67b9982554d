//! The background work that a node does once, however many replicas it holds.

use std::{collections::HashSet, sync::Arc, time::Duration};

use holdfast_model::ShardId;
use holdfast_queue::command::Command;
use tokio::time::{self, Instant};

use super::{BATCH, spawn};
use crate::{
    commons::TICK,
    presence::{Absences, Report},
    session::{Desk, Session},
    shard::Shard,
    shards::Shards,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Far longer than the gap between publishing a message and notifying its holds.
const SWEEP_PATIENCE: Duration = Duration::from_secs(1);

/// A group that keeps missing messages gets one line in this time.
const MISSED_INTERVAL: Duration = Duration::from_secs(30);

pub(super) fn start(shards: &Arc<Shards>, desk: &Arc<Desk>, own: &Session) {
    let root = &shards.root;
    spawn(root, |_| own.clone().serve_peers());
    spawn(root, |_| sweep_holds(Arc::clone(shards)));
    spawn(root, |_| hear_peers(Arc::clone(shards)));
    spawn(root, |_| review_seats(Arc::clone(shards)));
    spawn(root, found_administrator);
    spawn(root, log_missed);
    spawn(root, remove_absent_members);
    spawn(root, |root| check_transactions(root, own.clone()));
    spawn(root, |root| forget_callers(root, Arc::clone(desk)));
}

async fn review_seats(shards: Arc<Shards>) {
    loop {
        let changed = shards.root.audience.placement_changed.notified();
        shards.review();
        tokio::select! {
            () = changed => {}
            () = shards.root.commons.tick() => {}
        }
    }
}

/// Takes in what the other nodes' clients use of the quotas.
async fn hear_peers(shards: Arc<Shards>) {
    let shard = &shards.root;
    loop {
        let (mut connections, mut digests) = (Vec::new(), Vec::new());
        for (node, report) in shard.replica.reports() {
            let report = Report::decode(&report);
            connections.extend(report.connections);
            digests.extend(report.digests);
            shard.commons.group_rates.hear(node, report.group_rates);
        }
        shards.exchange_digests(digests);
        shard.commons.tenants.hear(connections.into_iter());
        shard.commons.group_rates.keep(
            shard.view().groups.iter().filter(|(_, it)| it.max_rate > 0).map(|(name, _)| name),
        );
        // Asked here too, so that the answer outlasts the peer that gave it.
        shard.lacks_its_users();
        shard.commons.tick().await;
    }
}

async fn found_administrator(shard: Arc<Shard>) {
    loop {
        if shard.is_serving() {
            _ = shard.found_administrator().await;
        }
        time::sleep(TICK / 5).await;
    }
}

async fn sweep_holds(shards: Arc<Shards>) {
    let shard = &shards.root;
    loop {
        time::sleep(SWEEP_INTERVAL - SWEEP_PATIENCE).await;
        let overdue = shard.commons.holds.overdue(|topic, queue| {
            let home = shards.get(ShardId::of_index(topic.0));
            home.as_ref().unwrap_or(shard).view().queue(topic, queue).max
        });
        time::sleep(SWEEP_PATIENCE).await;
        shard.commons.holds.sweep(overdue);
    }
}

async fn forget_callers(root: Arc<Shard>, desk: Arc<Desk>) {
    loop {
        time::sleep(SWEEP_INTERVAL).await;
        desk.logins.forget_old(Instant::now());
        desk.receivers.forget_idle();
        desk.surveys.forget_old();
        desk.cuts.forget_old();
        desk.adopted.forget_deleted(&root.view());
    }
}

async fn log_missed(shard: Arc<Shard>) {
    loop {
        let missed = std::mem::take(&mut *shard.commons.missed.lock());
        for ((group, topic), messages) in &missed {
            tracing::warn!(%group, %topic, messages, "retention deleted messages that a group had not read");
        }
        time::sleep(if missed.is_empty() { TICK } else { MISSED_INTERVAL }).await;
    }
}

async fn remove_absent_members(shard: Arc<Shard>) {
    let mut absences = Absences::default();
    loop {
        shard.commons.tick().await;
        if !shard.leads() || shard.view().members.is_empty() {
            absences = Absences::default();
            continue;
        }
        let status = shard.replica.status();
        let peers = status.nodes.iter().filter(|node| node.reachable && node.id != status.node);
        let reported = peers.flat_map(|node| Report::decode(&node.report).members);
        let vouched_for: HashSet<u64> =
            reported.chain(shard.commons.presence.vouched_for()).collect();
        let mut members =
            absences.roll_call(shard.view().members.keys(), &vouched_for, Instant::now());
        members.truncate(BATCH);
        if !members.is_empty() {
            _ = shard.write(Command::Leave { members }).await;
        }
    }
}

async fn check_transactions(shard: Arc<Shard>, own: Session) {
    loop {
        shard.commons.tick().await;
        own.check_transactions().await;
    }
}

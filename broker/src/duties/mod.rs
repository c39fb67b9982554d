//! The broker's background work. The leader proposes what has fallen due; apply checks it again by log time,
//! so a proposal that is early, late or repeated does no harm. An idle cluster writes only its running time.

mod halves;
mod leases;
mod letters;

use std::{collections::HashSet, sync::Arc, time::Duration};

use holdfast_queue::{
    command::{Command, Reply},
    tables::{Halves, MEMORY_MS, NO_TOPIC},
    view::View,
};
use holdfast_storage::{Expiry, Read};
use tokio::time::{self, Instant};

use crate::{
    presence::{Absences, Report},
    session::Desk,
    shard::Shard,
    shard::TICK,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Far longer than the gap between publishing a message and notifying its holds.
const SWEEP_PATIENCE: Duration = Duration::from_secs(1);
/// A group that keeps missing messages gets one line in this time.
const MISSED_INTERVAL: Duration = Duration::from_secs(30);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// The items in one command, so that one apply stays short.
const BATCH: usize = 1024;

pub(crate) fn start(shard: &Arc<Shard>, desk: &Arc<Desk>) {
    fn spawn<F: Future<Output = ()> + Send + 'static>(
        shard: &Arc<Shard>,
        duty: impl FnOnce(Arc<Shard>) -> F,
    ) {
        tokio::spawn(shard.stopping.clone().run_until_cancelled_owned(duty(Arc::clone(shard))));
    }
    spawn(shard, release_holds_when_cut_off);
    spawn(shard, sweep_holds);
    spawn(shard, fire_timers);
    spawn(shard, tidy);
    spawn(shard, letters::detach);
    spawn(shard, halves::abandon);
    spawn(shard, leases::drop_idle);
    spawn(shard, leases::load_spent);
    spawn(shard, leases::shed_blocked);
    spawn(shard, hear_peers);
    spawn(shard, found_administrator);
    spawn(shard, log_missed);
    spawn(shard, remove_absent_members);
    spawn(shard, |shard| check_transactions(shard, Arc::clone(desk)));
    spawn(shard, advance_expiry);
    spawn(shard, |_| forget_callers(Arc::clone(desk)));
}

/// Keeps a search of the disk to a twentieth of the time.
async fn rest_after(searching: Duration) {
    time::sleep(TICK.max(searching * 20)).await;
}

/// Takes in what the other nodes' clients use of the quotas.
async fn hear_peers(shard: Arc<Shard>) {
    loop {
        let mut connections = Vec::new();
        for (node, report) in shard.replica.reports() {
            let report = Report::decode(&report);
            connections.extend(report.connections);
            shard.group_rates.hear(node, report.group_rates);
        }
        shard.tenants.hear(connections.into_iter());
        shard.group_rates.keep(
            shard.view().groups.iter().filter(|(_, it)| it.max_rate > 0).map(|(name, _)| name),
        );
        // Asked here too, so that the answer outlasts the peer that gave it.
        shard.lacks_its_users();
        time::sleep(TICK).await;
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

async fn release_holds_when_cut_off(shard: Arc<Shard>) {
    let mut serving = shard.replica.serving();
    while serving.changed().await.is_ok() {
        shard.holds.wake_all();
    }
}

async fn sweep_holds(shard: Arc<Shard>) {
    loop {
        time::sleep(SWEEP_INTERVAL - SWEEP_PATIENCE).await;
        let overdue = shard.holds.overdue(|topic, queue| shard.view().queue(topic, queue).max);
        time::sleep(SWEEP_PATIENCE).await;
        shard.holds.sweep(overdue);
    }
}

async fn forget_callers(desk: Arc<Desk>) {
    loop {
        time::sleep(SWEEP_INTERVAL).await;
        desk.logins.forget_old(Instant::now());
        desk.receivers.forget_idle();
        desk.surveys.forget_old();
    }
}

async fn fire_timers(shard: Arc<Shard>) {
    loop {
        let next_ms = shard.view().totals.next_timer_ms;
        let wait =
            match next_ms.map(|due_ms| due_ms.saturating_sub(shard.replica.cluster_time_ms())) {
                None => Duration::from_secs(60),
                Some(_) if !shard.leads() => TICK / 5,
                Some(0) if shard.write(Command::FireTimers).await.is_ok() => continue,
                Some(wait_ms) => Duration::from_millis(wait_ms.max(1)).min(TICK),
            };
        _ = time::timeout(wait, shard.timers_changed.notified()).await;
    }
}

/// Retention, lapsed last attempts, and the rows of deleted things.
async fn tidy(shard: Arc<Shard>) {
    loop {
        let started = Instant::now();
        let mut due = shard.review_ages();
        due.extend(lapsed(&shard.view(), shard.replica.cluster_time_ms()));
        due.retain(|_| shard.leads());
        let mut more = false;
        for command in due {
            more |= shard.write(command).await == Ok(Reply::Unfinished);
        }
        // A backlog is worked off with half of the time, so that clients keep the other half.
        time::sleep(if more { started.elapsed().min(TICK) } else { TICK }).await;
    }
}

fn lapsed(view: &View, now_ms: u64) -> impl Iterator<Item = Command> + use<> {
    let leases: Vec<_> = view.leases.spent(now_ms).take(BATCH).collect();
    let leases = (!leases.is_empty()).then_some(Command::ExpireLeases { leases });
    let grave = view.graves.keys().next().map(|grave| Command::ClearGrave { grave: *grave });
    leases.into_iter().chain(grave)
}

async fn log_missed(shard: Arc<Shard>) {
    loop {
        let missed = std::mem::take(&mut *shard.missed.lock());
        for ((group, topic), messages) in &missed {
            tracing::warn!(%group, %topic, messages, "retention deleted messages that a group had not read");
        }
        time::sleep(if missed.is_empty() { TICK } else { MISSED_INTERVAL }).await;
    }
}

async fn remove_absent_members(shard: Arc<Shard>) {
    let mut absences = Absences::default();
    loop {
        time::sleep(TICK).await;
        if !shard.leads() || shard.view().members.is_empty() {
            absences = Absences::default();
            continue;
        }
        let status = shard.replica.status();
        let peers = status.nodes.iter().filter(|node| node.reachable && node.id != status.node);
        let reported = peers.flat_map(|node| Report::decode(&node.report).members);
        let vouched_for: HashSet<u64> = reported.chain(shard.presence.vouched_for()).collect();
        let mut members =
            absences.roll_call(shard.view().members.keys(), &vouched_for, Instant::now());
        members.truncate(BATCH);
        if !members.is_empty() {
            _ = shard.write(Command::Leave { members }).await;
        }
    }
}

async fn check_transactions(shard: Arc<Shard>, desk: Arc<Desk>) {
    loop {
        time::sleep(TICK).await;
        if let Err(error) = desk.checkers.ask_due(&shard).await {
            tracing::debug!(%error, "transaction checks are put off");
        }
    }
}

async fn advance_expiry(shard: Arc<Shard>) {
    loop {
        time::sleep(EXPIRY_INTERVAL).await;
        // A failure has faulted the store, which stops the node.
        let Ok(oldest) = shard.on_disk(|store| store.read().scan::<Halves>(.., 1)).await else {
            return;
        };
        let expiry = expiry(&shard.view(), oldest.first().map(|(_, half)| half.stored_ms));
        _ = shard.on_disk(|store| store.set_expiry(expiry)).await;
    }
}

/// A topic's look-up rows are of use back to its oldest message, be it a half. The margin covers a timer that fired late.
fn expiry(view: &View, oldest_half_ms: Option<u64>) -> Expiry {
    let now_ms = view.log_time_ms;
    let topics = view.topics.values().map(|topic| {
        let half_ms = oldest_half_ms.filter(|_| view.pending(topic.id).half > 0);
        (topic.id, view.extent(topic.id).0.into_iter().chain(half_ms).fold(now_ms, u64::min))
    });
    let horizons = topics
        .chain([(NO_TOPIC, now_ms)])
        .map(|(topic, ms)| (topic.0, ms.saturating_sub(MEMORY_MS)));
    Expiry { horizons: horizons.collect(), next_scope: view.totals.last_id + 1 }
}

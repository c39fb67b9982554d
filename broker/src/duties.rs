//! The broker's background work. The leader proposes what has fallen due; apply checks it again by log time,
//! so a proposal that is early, late or repeated does no harm. An idle cluster writes nothing.

use std::{collections::HashSet, sync::Arc, time::Duration};

use holdfast_storage::Expiry;
use tokio::time::{self, Instant};

use crate::{
    broker::Shared,
    command::{Command, Reply},
    presence::{Absences, Report},
    tables::{MEMORY_MS, NO_TOPIC},
    view::View,
};

const TICK: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Far longer than the gap between publishing a message and notifying its holds.
const SWEEP_PATIENCE: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// The items in one command, so that one apply stays short.
const BATCH: usize = 1024;

pub(crate) fn start(broker: &Arc<Shared>) {
    fn spawn<F: Future<Output = ()> + Send + 'static>(
        broker: &Arc<Shared>,
        duty: fn(Arc<Shared>) -> F,
    ) {
        tokio::spawn(broker.stopping.clone().run_until_cancelled_owned(duty(Arc::clone(broker))));
    }
    spawn(broker, release_holds_when_cut_off);
    spawn(broker, sweep_holds);
    spawn(broker, fire_timers);
    spawn(broker, tidy);
    spawn(broker, remove_absent_members);
    spawn(broker, check_transactions);
    spawn(broker, advance_expiry);
}

impl Shared {
    fn leads(&self) -> bool {
        self.replica.is_leader() && self.is_serving()
    }
}

async fn release_holds_when_cut_off(broker: Arc<Shared>) {
    let mut serving = broker.replica.serving();
    while serving.changed().await.is_ok() {
        broker.holds.wake_all();
    }
}

async fn sweep_holds(broker: Arc<Shared>) {
    loop {
        time::sleep(SWEEP_INTERVAL - SWEEP_PATIENCE).await;
        let overdue = broker.holds.overdue(|topic, queue| broker.view().queue(topic, queue).max);
        time::sleep(SWEEP_PATIENCE).await;
        broker.holds.sweep(overdue);
        broker.receivers.forget_idle();
    }
}

async fn fire_timers(broker: Arc<Shared>) {
    loop {
        let next_ms = broker.view().totals.next_timer_ms;
        let wait =
            match next_ms.map(|due_ms| due_ms.saturating_sub(broker.replica.cluster_time_ms())) {
                None => Duration::from_secs(60),
                Some(_) if !broker.leads() => TICK / 5,
                Some(0) if broker.write(Command::FireTimers).await.is_ok() => continue,
                Some(wait_ms) => Duration::from_millis(wait_ms.max(1)).min(TICK),
            };
        _ = time::timeout(wait, broker.timers_changed.notified()).await;
    }
}

/// Retention, lapsed last attempts, abandoned transactions, and the rows of deleted things.
async fn tidy(broker: Arc<Shared>) {
    loop {
        let started = Instant::now();
        let due = if broker.leads() {
            due(&broker.view(), broker.replica.cluster_time_ms())
        } else {
            Vec::new()
        };
        let mut more = false;
        for command in due {
            more |= broker.write(command).await == Ok(Reply::Unfinished);
        }
        // A backlog is worked off with half of the time, so that clients keep the other half.
        time::sleep(if more { started.elapsed().min(TICK) } else { TICK }).await;
    }
}

fn due(view: &View, now_ms: u64) -> Vec<Command> {
    let mut commands = Vec::new();
    let over_retention = view.topics.iter().filter(|(_, topic)| {
        let (oldest_ms, bytes) = view.extent(topic.id);
        oldest_ms.is_some_and(|oldest_ms| topic.is_over_retention(oldest_ms, bytes, now_ms))
    });
    let topics: Vec<_> = over_retention.map(|(name, _)| name.clone()).collect();
    commands.extend(topics.chunks(16).map(|topics| Command::Trim { topics: topics.to_vec() }));
    let leases: Vec<_> = view.leases.spent(now_ms).take(BATCH).collect();
    commands.extend((!leases.is_empty()).then_some(Command::ExpireLeases { leases }));
    let abandoned = view.halves.iter().filter(|(_, half)| half.is_abandoned(now_ms));
    let halves: Vec<_> = abandoned.map(|(locator, _)| *locator).take(BATCH).collect();
    commands.extend((!halves.is_empty()).then_some(Command::AbandonHalves { halves }));
    commands.extend(view.graves.keys().next().map(|grave| Command::ClearGrave { grave: *grave }));
    commands
}

async fn remove_absent_members(broker: Arc<Shared>) {
    let mut absences = Absences::default();
    loop {
        time::sleep(TICK).await;
        if !broker.leads() || broker.view().members.is_empty() {
            absences = Absences::default();
            continue;
        }
        let status = broker.replica.status();
        let peers = status.nodes.iter().filter(|node| node.reachable && node.id != status.node);
        let reported = peers.flat_map(|node| Report::decode(&node.report).members);
        let vouched_for: HashSet<u64> = reported.chain(broker.presence.vouched_for()).collect();
        let mut members =
            absences.roll_call(broker.view().members.keys(), &vouched_for, Instant::now());
        members.truncate(BATCH);
        if !members.is_empty() {
            _ = broker.write(Command::Leave { members }).await;
        }
    }
}

async fn check_transactions(broker: Arc<Shared>) {
    loop {
        time::sleep(TICK).await;
        if let Err(error) = broker.checkers.ask_due(&broker).await {
            tracing::debug!(%error, "transaction checks are put off");
        }
    }
}

async fn advance_expiry(broker: Arc<Shared>) {
    loop {
        time::sleep(EXPIRY_INTERVAL).await;
        let expiry = expiry(&broker.view());
        // A failure has faulted the store, which stops the node.
        _ = broker.on_disk(|store| store.set_expiry(expiry)).await;
    }
}

/// A topic's look-up rows are of use back to its oldest message. The margin covers a timer that fired late.
fn expiry(view: &View) -> Expiry {
    let now_ms = view.log_time_ms;
    let topics = view
        .topics
        .values()
        .map(|topic| (topic.id, view.extent(topic.id).0.unwrap_or(now_ms).min(now_ms)));
    let horizons = topics
        .chain([(NO_TOPIC, now_ms)])
        .map(|(topic, since_ms)| (topic.0, since_ms.saturating_sub(MEMORY_MS)));
    Expiry { horizons: horizons.collect(), next_scope: view.totals.last_id + 1 }
}

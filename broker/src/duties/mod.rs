//! The broker's background work. The leader proposes what has fallen due; apply checks it again by log time,
//! so a proposal that is early, late or repeated does no harm. An idle cluster writes only its running time.

mod courier;
mod halves;
mod leases;
mod letters;
mod node;

use std::{sync::Arc, time::Duration};

use holdfast_queue::{
    command::{Command, Reply},
    tables::{Halves, MEMORY_MS, NO_TOPIC},
    view::View,
};
use holdfast_storage::{Expiry, Read};
use tokio::{
    sync::mpsc,
    time::{self, Instant},
};

use crate::{
    commons::TICK,
    session::{Desk, Session},
    shard::Shard,
    shards::Shards,
};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// The items in one command, so that one apply stays short.
const BATCH: usize = 1024;

pub(crate) fn start(
    shards: &Arc<Shards>,
    desk: &Arc<Desk>,
    mut started: mpsc::UnboundedReceiver<Arc<Shard>>,
) {
    let (shards, root) = (Arc::clone(shards), Arc::clone(&shards.root));
    let own = Session::own(Arc::clone(&shards), Arc::clone(desk));
    node::start(&shards, desk, &own);
    spawn(&root, |_| leases::bound_caches(Arc::clone(&shards)));
    start_for(&root, &shards, &own);
    spawn(&root, |_| async move {
        while let Some(shard) = started.recv().await {
            start_for(&shard, &shards, &own);
            spawn(&shard, |shard| follow_catalog(shard, Arc::clone(&shards.root)));
        }
    });
}

fn start_for(shard: &Arc<Shard>, shards: &Arc<Shards>, own: &Session) {
    spawn(shard, release_holds_when_cut_off);
    spawn(shard, fire_timers);
    spawn(shard, |shard| tidy(shard, Arc::clone(shards)));
    spawn(shard, |shard| courier::carry(shard, Arc::clone(shards), own.clone()));
    spawn(shard, letters::detach);
    spawn(shard, halves::abandon);
    spawn(shard, leases::drop_idle);
    spawn(shard, leases::load_spent);
    spawn(shard, leases::shed_blocked);
    spawn(shard, advance_expiry);
}

/// Runs a duty until the replica stops.
fn spawn<F: Future<Output = ()> + Send + 'static>(
    shard: &Arc<Shard>,
    duty: impl FnOnce(Arc<Shard>) -> F,
) {
    tokio::spawn(shard.stopping.clone().run_until_cancelled_owned(duty(Arc::clone(shard))));
}

/// Callers adopt what they need at once. This is for the rest, and for what was deleted.
async fn follow_catalog(shard: Arc<Shard>, root: Arc<Shard>) {
    let mut adopted = None;
    loop {
        let changed = root.audience.catalog_changed.notified();
        let wanted =
            shard.leads().then(|| (shard.view().totals.groups, root.view().totals.last_id));
        if wanted.is_some() && wanted != adopted {
            let deadline = Instant::now() + shard.commons.write_timeout();
            let all =
                shard.adopt(&root, deadline, |metadata, copies| metadata.updates(copies).collect());
            adopted = all.await.ok().and(wanted);
            // It looks at every copy, so a stream of changes is taken in batches.
            time::sleep(TICK / 25).await;
        }
        adopted = wanted.and(adopted);
        tokio::select! {
            () = changed => {}
            () = shard.commons.tick() => {}
        }
    }
}

/// Keeps a search of the disk to a twentieth of the time.
async fn rest_after(shard: &Shard, searching: Duration) {
    if searching * 20 > TICK {
        time::sleep(searching * 20).await;
    }
    shard.commons.tick().await;
}

async fn release_holds_when_cut_off(shard: Arc<Shard>) {
    let mut serving = shard.replica.serving();
    while serving.changed().await.is_ok() {
        shard.commons.holds.wake_all();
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
        _ = time::timeout(wait, shard.audience.timers_changed.notified()).await;
    }
}

/// Retention, lapsed last attempts, and the rows of deleted things.
async fn tidy(shard: Arc<Shard>, shards: Arc<Shards>) {
    loop {
        let started = Instant::now();
        let mut due = shard.review_ages(|| shards.disks_are_short(shard.id));
        due.extend(lapsed(&shard.view(), shard.replica.cluster_time_ms()));
        due.retain(|_| shard.leads());
        let mut more = false;
        for command in due {
            more |= shard.write(command).await == Ok(Reply::Unfinished);
        }
        // A backlog is worked off with half of the time, so that clients keep the other half.
        match more {
            true => time::sleep(started.elapsed().min(TICK)).await,
            false => shard.commons.tick().await,
        }
    }
}

fn lapsed(view: &View, now_ms: u64) -> impl Iterator<Item = Command> + use<> {
    let leases: Vec<_> = view.leases.spent(now_ms).take(BATCH).collect();
    let leases = (!leases.is_empty()).then_some(Command::ExpireLeases { leases });
    let grave = view.graves.keys().next().map(|grave| Command::ClearGrave { grave: *grave });
    leases.into_iter().chain(grave)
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

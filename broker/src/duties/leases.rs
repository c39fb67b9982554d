//! Looks after the leases that no consumer asks for, and the messages that wait behind them.

use std::{ops::Bound, sync::Arc, time::Duration};

use holdfast_model::{LedgerId, Result};
use holdfast_queue::{
    command::{Command, Reply},
    retention::Overtaken,
    tables::{Blocked, Chains},
    view::Window,
};
use holdfast_storage::{Read, Store};
use tokio::time::{self, Instant};

use super::{BATCH, rest_after};
use crate::{broker::Shared, hold::HoldKey};

/// A ledger that has not changed for between one and two of these is dropped from memory.
const IDLE_INTERVAL: Duration = Duration::from_secs(30);

impl Shared {
    /// Reads a ledger's leases into the view.
    pub(crate) async fn load_leases(self: &Arc<Self>, ledger: LedgerId) -> Result<()> {
        let broker = Arc::clone(self);
        // All on the blocking thread, so that a caller who leaves cannot stop it halfway.
        let load = move |store: &Store| {
            let now_ms = broker.now_ms(&broker.view());
            if broker.view_mut().leases.begin_load(ledger, now_ms) {
                let window = Window::read(store, ledger)?;
                broker.view_mut().leases.finish_load(ledger, window);
                let topic = broker.view().ledgers.get(&ledger).map(|row| row.topic);
                topic.into_iter().for_each(|topic| broker.holds.wake(HoldKey::Topic(topic)));
            }
            Ok(())
        };
        self.on_disk(load).await
    }
}

pub(super) async fn drop_idle(broker: Arc<Shared>) {
    loop {
        time::sleep(IDLE_INTERVAL).await;
        broker.view_mut().leases.drop_idle();
    }
}

/// A last attempt that lapses must become a dead letter though nobody receives.
pub(super) async fn load_spent(broker: Arc<Shared>) {
    loop {
        let started = Instant::now();
        let now_ms = broker.replica.cluster_time_ms();
        let ledgers: Vec<_> =
            broker.view().leases.unseen_spent(now_ms).filter(|_| broker.leads()).collect();
        for ledger in ledgers {
            _ = broker.load_leases(ledger).await;
        }
        rest_after(started.elapsed()).await;
    }
}

pub(super) async fn shed_blocked(broker: Arc<Shared>) {
    loop {
        let mut searching = Duration::ZERO;
        for (ledger, overtaken) in candidates(&broker) {
            let started = Instant::now();
            let keys = broker.on_disk(move |store| overtaken_keys(store, ledger, &overtaken)).await;
            searching += started.elapsed();
            for keys in keys.unwrap_or_default().chunks(BATCH) {
                let shed = Command::ShedBlocked { ledger, keys: keys.to_vec() };
                while broker.write(shed.clone()).await == Ok(Reply::Unfinished) {}
            }
        }
        rest_after(searching).await;
    }
}

fn candidates(broker: &Shared) -> Vec<(LedgerId, Overtaken)> {
    let view = broker.view();
    let blocked = view.ledgers.iter().filter(|(_, ledger)| ledger.blocked > 0 && broker.leads());
    let candidates = blocked.filter_map(|(id, ledger)| {
        let topic = view.topic(&view.subscription(&ledger.group, ledger.topic)?.topic).ok()?;
        let queues: Vec<_> = view.queues_of(topic.id).map(|(queue, row)| (queue, *row)).collect();
        Some((*id, Overtaken::of(topic, &view.clock, &queues)))
    });
    candidates.filter(|(_, overtaken)| overtaken.may_cover_any()).collect()
}

fn overtaken_keys(
    store: &Store,
    ledger: LedgerId,
    overtaken: &Overtaken,
) -> holdfast_storage::Result<Vec<u64>> {
    let (mut keys, mut from) = (Vec::new(), Bound::Included((ledger, 0)));
    loop {
        let state = store.read();
        let page = state.scan::<Chains>((from, Bound::Included((ledger, u64::MAX))), BATCH)?;
        let Some((last, _)) = page.last() else { return Ok(keys) };
        from = Bound::Excluded(*last);
        for ((_, key), chain) in page.into_iter().filter(|(_, chain)| !chain.is_empty()) {
            let first = state.get::<Blocked>(&(ledger, key, chain.start))?;
            keys.extend(first.is_some_and(|first| overtaken.covers(&first)).then_some(key));
        }
    }
}

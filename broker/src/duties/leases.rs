//! Looks after the leases that no consumer asks for, and the messages that wait behind them.

use std::{ops::Bound, sync::Arc, time::Duration};

use holdfast_model::LedgerId;
use holdfast_queue::{
    command::{Command, Reply},
    retention::Overtaken,
    tables::{Blocked, Chains},
    view::LeaseIndex,
};
use holdfast_storage::{Read, Store};
use tokio::time::{self, Instant};

use super::{BATCH, rest_after};
use crate::{shard::Shard, shards::Shards};

/// A ledger that has not changed for between one and two of these is dropped from memory.
const IDLE_INTERVAL: Duration = Duration::from_secs(30);

pub(super) async fn drop_idle(shard: Arc<Shard>) {
    loop {
        time::sleep(IDLE_INTERVAL).await;
        shard.view_mut().leases.drop_idle();
    }
}

/// Each replica keeps its own cache within the node's limit, and this keeps their sum so.
pub(super) async fn bound_caches(shards: Arc<Shards>) {
    let size = |shard: &Arc<Shard>| shard.view().leases.size();
    loop {
        shards.root.commons.tick().await;
        let replicas = shards.with_root();
        while replicas.iter().map(size).sum::<usize>() > LeaseIndex::MOST
            && let Some(largest) = replicas.iter().max_by_key(|it| size(it))
        {
            let half = size(largest) / 2;
            largest.view_mut().leases.shrink_to(half);
        }
    }
}

/// A last attempt that lapses must become a dead letter though nobody receives.
pub(super) async fn load_spent(shard: Arc<Shard>) {
    loop {
        let started = Instant::now();
        let now_ms = shard.replica.cluster_time_ms();
        let ledgers: Vec<_> =
            shard.view().leases.unseen_spent(now_ms).filter(|_| shard.leads()).collect();
        for ledger in ledgers {
            _ = shard.load_leases(ledger).await;
        }
        rest_after(&shard, started.elapsed()).await;
    }
}

pub(super) async fn shed_blocked(shard: Arc<Shard>) {
    loop {
        let mut searching = Duration::ZERO;
        for (ledger, overtaken) in candidates(&shard) {
            let started = Instant::now();
            let keys = shard.on_disk(move |store| overtaken_keys(store, ledger, &overtaken)).await;
            searching += started.elapsed();
            for keys in keys.unwrap_or_default().chunks(BATCH) {
                let shed = Command::ShedBlocked { ledger, keys: keys.to_vec() };
                while shard.write(shed.clone()).await == Ok(Reply::Unfinished) {}
            }
        }
        rest_after(&shard, searching).await;
    }
}

fn candidates(shard: &Shard) -> Vec<(LedgerId, Overtaken)> {
    let view = shard.view();
    let blocked = view.ledgers.iter().filter(|(_, ledger)| ledger.blocked > 0 && shard.leads());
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

//! What is done with a cluster, and demanded of it. A story runs on the clients' machine.

mod check_backs;
mod faults;
mod filters;
mod key_batches;
mod letters;
mod mirror;
mod moves;
mod operator;
mod placement;
mod priorities;
mod push_consumers;
mod spread;
mod storms;
mod tenants;
mod weeks;

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use holdfast_client::{Client, Code, StoredMessage};
use tokio::time::sleep;

use crate::{
    plan::{Plan, Story},
    trace,
    world::{Applied, Control, Group},
};

pub(crate) async fn tell(Plan { cluster, story }: Plan, control: Control) -> Result<()> {
    match story {
        Story::Storms(plan) => storms::run(&control, &cluster, &plan).await?,
        Story::Weeks => weeks::run(&control, &cluster).await?,
    }
    converge(&control, cluster.nodes).await;
    Ok(())
}

/// Demands that the replicas of each group come to the same entry, so that each is compared with the others.
async fn converge(control: &Control, nodes: u32) {
    let (mut apart, mut agreed) = (Applied::new(), BTreeSet::new());
    for _ in 0..200 {
        apart = control.world(|world| world.compare_states()).await;
        let all_run = apart.get(&Group::Metadata).is_some_and(|it| it.len() == nodes as usize);
        for (group, replicas) in apart.iter().filter(|_| all_run) {
            let indexes: BTreeSet<_> = replicas.values().collect();
            agreed.extend((indexes.len() == 1 && !indexes.contains(&None)).then_some(*group));
        }
        apart.retain(|group, _| !agreed.contains(group));
        if all_run && apart.is_empty() {
            return;
        }
        sleep(Duration::from_millis(300)).await;
    }
    trace::fail("no-recovery", format_args!("the replicas stay at entries {apart:?}"));
}

/// Waits for up to this many milliseconds.
async fn dawdle(most_ms: u64) {
    sleep(Duration::from_millis(rand::random_range(0..=most_ms))).await;
}

/// Demands that `what` did not succeed. Any other error than `code` is a fault's doing, and is passed on.
fn refused<T>(
    code: Code,
    outcome: holdfast_client::Result<T>,
    what: &str,
) -> holdfast_client::Result<()> {
    match outcome {
        Ok(_) => trace::fail("not-refused", format_args!("{what} succeeded in place of {code:?}")),
        Err(error) if error.code() != code => return Err(error),
        Err(_) => {}
    }
    Ok(())
}

/// All that a topic holds, one queue after another.
async fn read_all(client: &Client, topic: &str) -> Result<Vec<StoredMessage>> {
    let mut all = Vec::new();
    for queue in client.topic(topic).await?.queues {
        let mut from = queue.min_offset;
        while from < queue.max_offset {
            let pulled =
                client.pull(topic, queue.queue, from).max(1000).wait(Duration::ZERO).await?;
            anyhow::ensure!(pulled.next_offset > from, "{topic} cannot be read at offset {from}");
            from = pulled.next_offset;
            all.extend(pulled.messages);
        }
    }
    Ok(all)
}

/// The number that a message's body spells.
fn number(message: &holdfast_client::proto::Message) -> Option<u64> {
    str::from_utf8(&message.body).ok()?.parse().ok()
}

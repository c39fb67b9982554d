//! What is done with a cluster, and demanded of it. A story runs on the clients' machine.

mod check_backs;
mod faults;
mod filters;
mod key_batches;
mod mirror;
mod operator;
mod priorities;
mod push_consumers;
mod storms;
mod tenants;
mod weeks;

use std::time::Duration;

use anyhow::Result;
use holdfast_client::{Client, Code, StoredMessage};
use tokio::time::sleep;

use crate::{
    plan::{Plan, Story},
    trace,
    world::Control,
};

pub(crate) async fn tell(Plan { cluster, story }: Plan, control: Control) -> Result<()> {
    match story {
        Story::Storms(plan) => storms::run(&control, cluster.nodes, &plan).await?,
        Story::Weeks => weeks::run(&control, &cluster).await?,
    }
    converge(&control).await;
    Ok(())
}

/// Demands that all nodes come to the same entry, so that each is compared with the others.
async fn converge(control: &Control) {
    let mut applied = Vec::new();
    for _ in 0..200 {
        applied = control.world(|world| world.compare_states()).await;
        if applied.iter().all(|index| index.is_some() && *index == applied[0]) {
            return;
        }
        sleep(Duration::from_millis(300)).await;
    }
    trace::fail("no-recovery", format_args!("the nodes stay at entries {applied:?}"));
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

/// All that a topic's first queue holds.
async fn read_all(client: &Client, topic: &str) -> Result<Vec<StoredMessage>> {
    let queue = client.topic(topic).await?.queues[0];
    let (mut all, mut from) = (Vec::new(), queue.min_offset);
    while from < queue.max_offset {
        let pulled = client.pull(topic, 0, from).max(1000).wait(Duration::ZERO).await?;
        anyhow::ensure!(pulled.next_offset > from, "{topic} cannot be read at offset {from}");
        from = pulled.next_offset;
        all.extend(pulled.messages);
    }
    Ok(all)
}

/// The number that a message's body spells.
fn number(message: &holdfast_client::proto::Message) -> Option<u64> {
    str::from_utf8(&message.body).ok()?.parse().ok()
}

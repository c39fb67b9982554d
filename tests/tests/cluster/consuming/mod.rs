//! Groups, leases, filters, delays and transactions, through the Rust client.

mod delays;
mod layouts;
mod leases;
mod lookups;
mod offsets;
mod producer;
mod push;
mod transactions;

use std::{fmt::Debug, time::Duration};

use anyhow::{Result, ensure};
use holdfast_client::{Client, Code, Lease, Message, StoredMessage, proto::PutGroupRequest};
use holdfast_tests::{Cluster, in_time};

use crate::support;

/// Longer than any test runs.
const HOUR: Duration = Duration::from_secs(3600);

/// A cluster with the topic `t`.
async fn start(nodes: u32, queues: u32) -> Result<(Cluster, Client)> {
    // A slow heartbeat keeps a busy machine from holding elections of its own. One in the middle of
    // a receive can leave messages leased to nobody, and here the leases last an hour.
    let heartbeat = if nodes > 1 { "400ms" } else { "50ms" };
    let cluster = Cluster::builder(nodes).args(["--heartbeat", heartbeat]).start().await?;
    let client = support::client(&cluster).await?;
    client.create_topic("t", queues).await?;
    Ok((cluster, client))
}

/// Gives the group `g` this many attempts, with short delays between them.
async fn allow_attempts(client: &Client, attempts: u32, fifo: bool) -> Result<()> {
    let settings = PutGroupRequest {
        name: "g".into(),
        fifo: Some(fifo),
        max_attempts: Some(attempts),
        retry_delays_ms: vec![20],
        ..Default::default()
    };
    client.put_group(settings).await?;
    Ok(())
}

/// A message whose body is this number.
fn numbered(number: u32) -> Message {
    Message::new(number.to_string())
}

fn number(message: &StoredMessage) -> u32 {
    String::from_utf8_lossy(message.body()).parse().expect("the body is a number")
}

/// The numbers in these leases, sorted.
fn numbers(leases: &[Lease]) -> Vec<u32> {
    sorted(leases.iter().map(|lease| number(&lease.message)))
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

/// Leases exactly `count` messages of `t` to the group `g`.
async fn lease(client: &Client, count: usize, time: Duration) -> Result<Vec<Lease>> {
    let mut leases = Vec::new();
    in_time("the messages are leased", async {
        while leases.len() < count {
            leases.extend(
                client
                    .receive("g", "t")
                    .max((count - leases.len()).try_into()?)
                    .lease(time)
                    .await?,
            );
        }
        Ok(leases)
    })
    .await?
}

async fn assert_nothing_to_lease(client: &Client) -> Result<()> {
    let leases = client.receive("g", "t").wait(Duration::from_millis(200)).await?;
    ensure!(leases.is_empty(), "more was delivered: {leases:?}");
    Ok(())
}

fn all_ok(results: Vec<holdfast_client::Result<()>>) -> Result<()> {
    Ok(results.into_iter().collect::<Result<(), _>>()?)
}

#[track_caller]
fn assert_refused<T: Debug>(result: holdfast_client::Result<T>, code: Code) {
    assert_eq!(result.as_ref().err().map(holdfast_client::Error::code), Some(code), "{result:?}");
}

//! The leader is lost under load, with a pull held on it, and the client notices nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream::FuturesOrdered};
use holdfast_client::{Client, Message, PullStatus};
use holdfast_tests::{Cluster, Node, PATIENCE, eventually, in_time};
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{
    LONG_WAIT, assert_all_store, assert_no_lost_wake_up, bodies, client, send, spawn,
};

const IN_FLIGHT: usize = 32;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Stop,
    Kill,
    Freeze,
    CutOff,
}

impl Fault {
    async fn strike(self, cluster: &Cluster, node: &Node) -> Result<()> {
        match self {
            Self::Stop => ensure!(node.stop().await?.success(), "SIGTERM must end a node cleanly"),
            Self::Kill => node.kill(),
            Self::Freeze => node.pause(),
            Self::CutOff => cluster.isolate(node)?,
        }
        Ok(())
    }
}

/// A pipelining producer of the numbers from 0, and a consumer that expects just those.
struct Load {
    read: watch::Receiver<u64>,
    stop: oneshot::Sender<()>,
    producer: AbortOnDropHandle<Result<u64>>,
    consumer: AbortOnDropHandle<Result<()>>,
}

impl Load {
    fn start(client: &Client, topic: &str, wait: Duration) -> Self {
        let (stop, stopped) = oneshot::channel();
        let (progress, read) = watch::channel(0);
        let producer = spawn(produce(client.clone(), topic.to_owned(), stopped));
        let consumer = spawn(consume(client.clone(), topic.to_owned(), wait, progress));
        Self { read, stop, producer, consumer }
    }

    /// Waits until far more has been read than can have been under way.
    async fn flows(&mut self) -> Result<()> {
        let goal = *self.read.borrow() + 10 * IN_FLIGHT as u64;
        tokio::select! {
            Ok(_) = self.read.wait_for(|read| *read >= goal) => Ok(()),
            ended = &mut self.producer => ended?.map(drop),
            ended = &mut self.consumer => ended?,
            () = tokio::time::sleep(PATIENCE) => anyhow::bail!("the load is stuck"),
        }
    }

    /// Returns the bodies that were acked, once the consumer has read them all.
    async fn finish(mut self) -> Result<Vec<String>> {
        drop(self.stop);
        let acked = self.producer.await??;
        if in_time("the consumer catches up", self.read.wait_for(|read| *read == acked))
            .await?
            .is_err()
        {
            self.consumer.await??;
        }
        Ok((0..acked).map(|number| number.to_string()).collect())
    }
}

async fn produce(client: Client, topic: String, mut stop: oneshot::Receiver<()>) -> Result<u64> {
    let producer = client.producer(&topic);
    let mut pending = FuturesOrdered::new();
    let (mut sent, mut acked) = (0_u64, 0);
    loop {
        while pending.len() < IN_FLIGHT
            && stop.try_recv() == Err(oneshot::error::TryRecvError::Empty)
        {
            pending.push_back(producer.enqueue(Message::new(sent.to_string())).await.into_future());
            sent += 1;
        }
        let Some(result) = pending.next().await else { return Ok(acked) };
        let offset = result?.offset();
        ensure!(offset == Some(acked), "message {acked} was acked at {offset:?}");
        acked += 1;
    }
}

async fn consume(
    client: Client,
    topic: String,
    wait: Duration,
    progress: watch::Sender<u64>,
) -> Result<()> {
    let mut next = 0;
    loop {
        let reply = client.pull(&topic, 0, next).max(1024).wait(wait).await?;
        ensure!(
            reply.status() != PullStatus::OffsetMoved,
            "sent from {next} to {}",
            reply.next_offset
        );
        for body in bodies(&reply) {
            ensure!(body == next.to_string(), "read {body} in place of {next}");
            next += 1;
        }
        progress.send_replace(next);
    }
}

/// Pulls from an empty queue until a message comes.
async fn await_first(client: Client, topic: String, wait: Duration) -> Result<Vec<String>> {
    loop {
        let reply = client.pull(&topic, 0, 0).wait(wait).await?;
        if reply.status() != PullStatus::NoNewMessage || wait == LONG_WAIT {
            return Ok(bodies(&reply));
        }
    }
}

async fn survive(cluster: &Cluster, fault: Fault, pings: bool) -> Result<()> {
    // Without pings, only the end of its wait gets a pull off a frozen node.
    let wait = if pings { LONG_WAIT } else { Duration::from_secs(1) };
    let (busy, quiet) = (format!("busy-{fault:?}"), format!("quiet-{fault:?}"));
    let admin = client(cluster).await?;
    admin.create_topic(&busy, 1).await?;
    admin.create_topic(&quiet, 1).await?;

    // On a busy machine the leader can change by itself, and then the scene is set again.
    let (leader, client, held, mut load) =
        eventually("the leader holds a pull, under load", || async {
            let client =
                Client::builder(cluster.servers()).pings(pings).timeout(PATIENCE).connect().await?;
            let leader = cluster.leader().await?;
            let held = spawn(await_first(client.clone(), quiet.clone(), wait));
            tokio::time::timeout(Duration::from_secs(5), leader.holds(1)).await??;
            let load = Load::start(&client, &busy, wait);
            Ok((leader, client, held, load))
        })
        .await?;
    load.flows().await?;

    fault.strike(cluster, leader).await?;
    load.flows().await?;
    send(&client, &quiet, &["wake up"]).await?;
    assert_eq!(in_time("the held pull is answered", held).await???, ["wake up"], "{fault:?}");

    cluster.heal();
    leader.resume();
    cluster.start_all().await?;
    load.flows().await?;
    assert_all_store(cluster, &busy, &load.finish().await?).await?;
    assert_no_lost_wake_up(cluster).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_leader_is_stopped_killed_frozen_and_cut_off_in_turn() -> Result<()> {
    let cluster = Cluster::builder(3).relayed().start().await?;
    for fault in [Fault::Stop, Fault::Kill, Fault::Freeze, Fault::CutOff] {
        survive(&cluster, fault, true)
            .await
            .map_err(|error| error.context(format!("{fault:?}")))?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_without_pings_leaves_a_frozen_leader_too() -> Result<()> {
    survive(&Cluster::start(3).await?, Fault::Freeze, false).await
}

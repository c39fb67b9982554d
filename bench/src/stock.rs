//! What RocketMQ's own clients go through when the node that they depend on most is lost.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use holdfast_tests::{
    Cluster, Node, eventually, eventually_within,
    stock::{Client, Listener, Sender},
};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::{
    results::{Figures, figures},
    session::Session,
    stock_cases::{Mishap, Stock, figure},
};

const TOPIC: &str = "load";
const SEND_PAUSE: Duration = Duration::from_millis(50);
/// Clients refresh their routes every 30 s.
const WATCHED: Duration = Duration::from_secs(40);
/// A gRPC client has one early refresh. The worst time for a mishap is just after it.
const FIRST_REFRESH: Duration = Duration::from_secs(12);
/// For a consumer to get the rest, while the node is still away.
const DRAIN: Duration = Duration::from_secs(45);
/// Enough for one mishap of one client.
pub(crate) const RUN: Duration = Duration::from_secs(180);

pub(crate) async fn run(session: &mut Session<'_>) -> Result<Figures> {
    let (plan, mut figures) = (session.plan, Figures::new());
    for &stock in &plan.clients {
        for &mishap in &plan.mishaps {
            session.prepare().await?;
            let measured = measure(session.cluster(), stock, mishap).await;
            let measured = measured.with_context(|| format!("{stock}, {mishap}"))?;
            figures
                .extend(measured.into_iter().map(|(name, it)| (figure(stock, mishap, &name), it)));
            session.clean_up()?;
        }
    }
    Ok(figures)
}

/// One sender leaves the queue to the client, and the other has order keys.
async fn measure(cluster: &Cluster, stock: Stock, mishap: Mishap) -> Result<Figures> {
    cluster.healthy().await?;
    cluster
        .node(1)
        .http()
        .put(&format!("/v1/topics/{TOPIC}"), &json!({"queues": 8}))
        .await?
        .ok()?;
    let (driver, endpoints) = stock.driver(&cluster.servers())?;
    let start = |kind| Client::start(&driver, kind, TOPIC, json!({"endpoints": endpoints}));
    let (producer, listens) = (start("producer").await?, stock != Stock::GrpcRust);
    let consumer = if listens { Some(start("push").await?) } else { None };
    let (plain, keyed, listener) = (Sender::default(), Sender::default(), Listener::default());

    let started = Instant::now();
    let suffering = async {
        let working = || async {
            let count =
                if listens { listener.consumed.borrow().len() } else { plain.acked.borrow().len() };
            ensure!(
                count >= 100,
                "{count} messages so far, and {:?}",
                plain.failed.borrow().last()
            );
            Ok(())
        };
        eventually("the client is at work", working).await?;
        sleep_until(started + stock.grpc().map_or(Duration::ZERO, |_| FIRST_REFRESH)).await;
        drop((plain.failed.take(), keyed.failed.take()));
        suffer(cluster, mishap).await
    };
    let suffering = suffering.inspect(|_| [&plain, &keyed].iter().for_each(|it| it.stop.set(true)));
    let measuring = async {
        let (began, (), ()) = tokio::join!(
            suffering,
            plain.run(&producer, SEND_PAUSE, |number| (format!("plain {number}"), String::new())),
            keyed.run(&producer, SEND_PAUSE, |number| (
                format!("keyed {number}"),
                (number % 24).to_string()
            )),
        );
        let (began, mut figures) = (began?, Figures::new());
        for (name, sender) in [("plain", &plain), ("keyed", &keyed)] {
            let times = sender
                .acked
                .borrow()
                .iter()
                .map(|(at, _)| *at)
                .filter(|at| *at > began)
                .collect::<Vec<_>>();
            let failed = sender.failed.borrow().len();
            figures.insert(format!("{name}_sent"), times.len() as f64);
            figures.insert(format!("{name}_failed"), failed as f64);
            figures.insert(format!("{name}_pause_s"), longest_pause(began, &times).as_secs_f64());
        }
        if listens {
            let acked = [plain.acked.take(), keyed.acked.take()].concat();
            figures.extend(deliveries(&listener, began, &acked).await);
        }
        Ok(figures)
    };
    tokio::select! {
        figures = measuring => figures,
        Some(Err(error)) = async { Some(listener.run(consumer.as_ref()?).await) } => Err(error),
    }
}

/// Makes the node that holds most pulls the topic's leader, and fails it. Returns when that was.
async fn suffer(cluster: &Cluster, mishap: Mishap) -> Result<Instant> {
    let (victim, leader) = (main_holder(cluster).await?, cluster.leader_of(TOPIC, 0).await?);
    if leader.id() != victim.id() {
        let handover = json!({"from": leader.id(), "to": victim.id()});
        victim.http().post("/v1/cluster/transfer-leader", &handover).await?.ok()?;
    }
    eventually("the victim leads the topic", || async {
        let leader = cluster.leader_of(TOPIC, 0).await?.id();
        ensure!(leader == victim.id(), "node {leader} does");
        Ok(())
    })
    .await?;
    let began = Instant::now();
    match mishap {
        Mishap::Kill => victim.kill(),
        Mishap::Freeze => victim.pause(),
        Mishap::Restart => {
            victim.stop().await?;
            victim.start()?;
        }
    }
    sleep_until(began + WATCHED).await;
    Ok(began)
}

/// The node that holds most pulls.
async fn main_holder(cluster: &Cluster) -> Result<&Node> {
    let mut holders = Vec::new();
    for node in cluster.nodes() {
        holders.push((node, node.metric("holdfast_held_pulls").await?));
    }
    let most = holders.into_iter().max_by(|one, other| one.1.total_cmp(&other.1));
    Ok(most.context("no nodes")?.0)
}

/// How long an acknowledged message waited for the listener, and how many never came.
async fn deliveries(listener: &Listener, began: Instant, acked: &[(Instant, String)]) -> Figures {
    let waits = || -> Vec<Duration> {
        let consumed = listener.consumed.borrow();
        let first: BTreeMap<_, _> =
            consumed.iter().rev().map(|(at, seen)| (&seen.body, *at)).collect();
        acked.iter().filter_map(|(at, body)| Some(*first.get(body)? - began.max(*at))).collect()
    };
    let all_came =
        || async { (waits().len() == acked.len()).then_some(()).context("some are missing") };
    // What is missing after that is a figure.
    _ = eventually_within(DRAIN, "all are consumed", all_came).await;
    let (waits, consumed) = (waits(), listener.consumed.borrow());
    let times: Vec<_> = consumed.iter().map(|(at, _)| *at).filter(|at| *at > began).collect();
    let longest_wait = waits.iter().max().filter(|_| waits.len() == acked.len());
    figures([
        ("consumer_pause_s", longest_pause(began, &times).as_secs_f64()),
        ("longest_wait_s", longest_wait.map_or(f64::INFINITY, Duration::as_secs_f64)),
        ("undelivered", (acked.len() - waits.len()) as f64),
    ])
}

/// Between the start and the end of the watch, or later events.
fn longest_pause(began: Instant, times: &[Instant]) -> Duration {
    let times = [&[began], times, &[began + WATCHED]].concat();
    times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_that_never_ends_counts_to_the_end_of_the_watch() {
        let began = Instant::now();
        for (seconds, want) in [(&[][..], 40), (&[1, 2], 38), (&[3, 30, 39], 27), (&[1, 60], 59)] {
            let times: Vec<_> = seconds.iter().map(|it| began + Duration::from_secs(*it)).collect();
            assert_eq!(longest_pause(began, &times).as_secs(), want);
        }
    }
}

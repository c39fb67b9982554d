//! Five weeks in the life of a few messages: the default retention, the 30-day rule, a long delay and a forgotten
//! transaction. Nodes crash on the way, and once all are down for days, which must age nothing.
//!
//! The cluster has to run for an age to count, so the days pass with a slow heartbeat and very late timers.

use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_client::{Client, Message};
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep, sleep_until};

use super::read_all;
use crate::{
    plan::Cluster,
    system::{Micros, SECOND},
    trace,
    world::{Control, Death, World, client_address},
};

const HOUR: Duration = Duration::from_hours(1);
/// By how much things may be late: crashes lose running time, and elections are slow.
const LEEWAY: u32 = 12;
const RETENTION: u32 = 72;
const ABSENCE: u32 = 30 * 24;

struct Calendar<'a> {
    control: &'a Control,
    cluster: &'a Cluster,
    /// For how many hours the cluster has run.
    ran: u32,
    /// When it would have begun, had it never stopped.
    began: Instant,
    /// The hour at which all nodes stop, and for how many.
    stop: (u32, u32),
    /// The last hour in which a node crashed, counted from 1.
    crashed: u32,
}

pub(super) async fn run(control: &Control, cluster: &Cluster) -> Result<()> {
    let stop = (rand::random_range(1..RETENTION - 1), rand::random_range(RETENTION..2 * ABSENCE));
    let mut calendar =
        Calendar { control, cluster, ran: 0, began: Instant::now(), stop, crashed: 0 };
    let client = calendar.client().await.context("the cluster did not form")?;
    for topic in ["unread", "held", "delayed", "undecided"] {
        client.create_topic(topic, 1).await?;
    }
    for topic in ["unread", "held"] {
        client.producer(topic).send_all((0..5).map(|_| Message::new("old"))).await?;
    }
    client.commit_offset("absent", "held", 0, 2).await?;
    let half = client.transactions("undecided", "gone").prepare(Message::new("half")).await?;
    // Delays go by the wall clock, so the stop counts.
    let due = rand::random_range(RETENTION + 2 * LEEWAY..ABSENCE - 3 * LEEWAY);
    let delayed = Message::new("late").delay(HOUR * (due + stop.1));
    client.producer("delayed").send(delayed).await?;
    drop(client);

    calendar.expect(RETENTION - 1, [5, 5, 0]).await?;
    let client = calendar.expect(RETENTION + LEEWAY, [0, 3, 0]).await?;
    if client.end_transaction(&half, true).await.is_ok() {
        trace::fail("too-late", "a transaction was still open after 72 hours");
    }
    drop(client);
    calendar.expect(due - LEEWAY, [0, 3, 0]).await?;
    // With timers this late, a node that crashes takes most of an hour to come back and deliver.
    while calendar.ran <= due.max(calendar.crashed) {
        calendar.pass_an_hour().await;
    }
    calendar.expect(calendar.ran, [0, 3, 1]).await?;
    let has_aged = due + RETENTION + LEEWAY < ABSENCE;
    if has_aged {
        calendar.expect(ABSENCE - 1, [0, 3, 0]).await?;
    }
    calendar.expect(ABSENCE.max(due + RETENTION) + LEEWAY, [0, 0, 0]).await?;
    trace::count("days lived", (calendar.ran / 24).into());
    Ok(())
}

impl Calendar<'_> {
    /// Demands that `unread`, `held` and `delayed` have so many messages once the cluster has run for so many hours.
    async fn expect(&mut self, hours: u32, want: [usize; 3]) -> Result<Client> {
        while self.ran < hours {
            self.pass_an_hour().await;
        }
        let client = self.client().await?;
        for (topic, want) in ["unread", "held", "delayed"].into_iter().zip(want) {
            let found = read_all(&client, topic).await?.len();
            if found != want {
                let is_early = (found < want) != (topic == "delayed" && hours < ABSENCE - 1);
                let kind = if is_early { "too-early" } else { "too-late" };
                trace::fail(kind, format_args!("after {hours} h, {topic} has {found}, not {want}"));
            }
        }
        Ok(client)
    }

    async fn pass_an_hour(&mut self) {
        // Followers must hear a heartbeat within five minutes. A node alone counts a gap of up to an hour.
        self.set_slack(if self.cluster.nodes == 1 { 1800 } else { 200 } * SECOND).await;
        let nodes = 1..=self.cluster.nodes;
        let death = *[Death::Kill, Death::PowerCut, Death::TornWrites]
            .choose(&mut rand::rng())
            .expect("there are three");
        if self.ran == self.stop.0 {
            let (stopping, starting) = (nodes.clone(), nodes);
            let stop = move |world: &mut World| {
                for node in stopping {
                    world.machine(node).held_down += 1;
                    world.end(node, death);
                }
            };
            self.control.world(stop).await;
            self.began += HOUR * self.stop.1;
            sleep_until(self.began + HOUR * self.ran).await;
            let start =
                |world: &mut World| starting.for_each(|it| world.machine(it).held_down -= 1);
            self.control.world(start).await;
        } else if rand::random_ratio(1, 150) {
            let node = rand::random_range(nodes);
            self.control.world(move |world| world.end(node, death)).await;
            self.crashed = self.ran + 1;
        }
        self.ran += 1;
        sleep_until(self.began + HOUR * self.ran).await;
    }

    async fn set_slack(&self, slack: Micros) {
        self.control.world(move |world| world.slack = slack).await;
    }

    /// A new one each time, since its timers would not bear being late.
    async fn client(&self) -> Result<Client> {
        self.set_slack(SECOND / 2).await;
        let (addresses, deadline) =
            ((1..=self.cluster.nodes).map(client_address), Instant::now() + HOUR);
        loop {
            let builder = Client::builder(addresses.clone()).through(self.control.host.clone());
            let client = builder.pings(false).build()?;
            match client.topics().await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_secs(30)).await,
                answered => return Ok(answered.map(|_| client)?),
            }
        }
    }
}

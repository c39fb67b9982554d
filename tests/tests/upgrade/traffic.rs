//! A producer and a consumer of each protocol, which work through an upgrade unaided.

use std::{collections::BTreeSet, ops::Range, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use holdfast_tests::{
    Cluster, User, eventually_within,
    stock::{Client, Driver, Language, Listener, Seen, Sender, classic},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    time::{Instant, sleep},
};

use crate::{api::Api, release::Release};

const SEND_PAUSE: Duration = Duration::from_millis(20);
/// A client works once this many sends in a row have come through, which takes in every queue.
const RUN: usize = 32;
/// A classic client may wait out a pull, a route and a rebalance in turn.
const RECOVERY: Duration = Duration::from_secs(180);

/// The stock clients' processes.
pub(crate) struct Drivers {
    classic: Driver,
    pub(crate) rocketmq_5: Driver,
    /// The endpoints, and the credentials of a user who has the topics and groups `app-*`.
    pub(crate) login: Value,
}

impl Drivers {
    pub(crate) async fn start(cluster: &Cluster) -> Result<Self> {
        let grants = [("produce", "app-*", ""), ("consume", "app-*", "app-*")];
        let user = Api::of(cluster.node(1)).create_user(&User::new("app", ""), &grants).await?;
        let endpoints = Language::Java.access_point(&cluster.servers());
        Ok(Self {
            classic: classic::driver("java5", &cluster.servers())?,
            rocketmq_5: Language::Java.driver()?,
            login: json!({"endpoints": endpoints, "key": user.name, "secret": user.secret}),
        })
    }
}

/// The messages of one protocol. Their bodies count up.
struct Flow {
    /// Also the name of the group.
    topic: &'static str,
    sender: Sender,
    listener: Listener,
}

pub(crate) struct Traffic {
    native: Flow,
    classic: Flow,
    rocketmq_5: Flow,
}

impl Traffic {
    /// Runs `work` once all clients are at theirs.
    pub(crate) async fn during(
        cluster: &Cluster,
        drivers: &Drivers,
        work: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let api = Api::of(cluster.node(1));
        let traffic = Self {
            native: Flow::create(&api, "app-native").await?,
            classic: Flow::create(&api, "app-classic").await?,
            rocketmq_5: Flow::create(&api, "app-rocketmq-5").await?,
        };
        let classic = traffic.classic.clients(&drivers.classic, &drivers.login).await?;
        let rocketmq_5 = traffic.rocketmq_5.clients(&drivers.rocketmq_5, &drivers.login).await?;
        let clients = async {
            tokio::try_join!(
                traffic.native.produce_with_old_cli(cluster),
                traffic.native.consume_with_old_cli(cluster),
                traffic.classic.run(&classic),
                traffic.rocketmq_5.run(&rocketmq_5),
            )
        };
        tokio::select! {
            worked = async { traffic.flows().await?; work(&traffic).await } => worked,
            ended = clients => ended.map(drop),
        }
    }

    /// Waits until each client has a run of new messages acknowledged and consumed.
    pub(crate) async fn flows(&self) -> Result<()> {
        let since = Instant::now();
        for flow in self.all() {
            let what = format!("messages flow through {}", flow.topic);
            eventually_within(RECOVERY, &what, || async { flow.has_run(since) }).await?;
        }
        Ok(())
    }

    /// Ends the sends. All that were acknowledged, unless in the time `given_up`, must be stored and consumed.
    pub(crate) async fn finish(&self, api: &Api, given_up: Option<Range<Instant>>) -> Result<()> {
        self.all().iter().for_each(|flow| flow.sender.stop.set(true));
        // After a restore, nobody can tell what became of the send that was under way.
        let failed = self.native.sender.failed.borrow().clone();
        ensure!(failed.len() <= given_up.iter().len(), "native sends failed: {failed:?}");
        for flow in self.all() {
            let mut acked = flow.sender.acked.borrow().clone();
            acked.retain(|(at, _)| !given_up.as_ref().is_some_and(|time| time.contains(at)));
            let stored = api.bodies(flow.topic).await?;
            let lost: Vec<_> =
                acked.iter().filter(|it| stored.binary_search(&it.1).is_err()).collect();
            ensure!(lost.is_empty(), "{} has lost {lost:?}", flow.topic);
            // A classic client's retry may be stored again.
            let twice: Vec<_> = stored.windows(2).filter(|pair| pair[0] == pair[1]).collect();
            ensure!(
                twice.is_empty() || flow.topic == self.classic.topic,
                "stored twice: {twice:?}"
            );

            let what = format!("all of {} is consumed", flow.topic);
            eventually_within(RECOVERY, &what, || async {
                let consumed = flow.consumed();
                let left: Vec<_> = acked.iter().filter(|it| !consumed.contains(&it.1)).collect();
                ensure!(left.is_empty(), "{} are left, from {:?}", left.len(), left[0].1);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// A line for each protocol, on the time from `since` until now.
    pub(crate) fn outages(&self, since: Instant) -> String {
        let line = |flow: &Flow| {
            let (acked, consumed) = (flow.sender.acked.borrow(), flow.listener.consumed.borrow());
            format!(
                "  {}: no ack for {:.1?}, nothing consumed for {:.1?}; {} sends acked, {} failed, {} consumed again\n",
                flow.topic,
                longest_gap(acked.iter().map(|it| it.0), since),
                longest_gap(consumed.iter().map(|it| it.0), since),
                acked.len(),
                flow.sender.failed.borrow().len(),
                consumed.len() - flow.consumed().len(),
            )
        };
        self.all().map(line).concat()
    }

    fn all(&self) -> [&Flow; 3] {
        [&self.native, &self.classic, &self.rocketmq_5]
    }
}

impl Flow {
    async fn create(api: &Api, topic: &'static str) -> Result<Self> {
        api.put(&format!("topics/{topic}"), json!({"queues": 4})).await?;
        api.post(&format!("groups/{topic}/seek"), json!({"topic": topic, "to": "earliest"}))
            .await?;
        Ok(Self { topic, sender: Sender::default(), listener: Listener::default() })
    }

    async fn clients<'a>(&self, driver: &'a Driver, login: &Value) -> Result<[Client<'a>; 2]> {
        let start = |kind| Client::start(driver, kind, self.topic, login.clone());
        Ok([start("producer").await?, start("push").await?])
    }

    async fn run(&self, [producer, consumer]: &[Client<'_>; 2]) -> Result<()> {
        let every_other_keyed = |number: usize| {
            let key = number.is_multiple_of(2).then(|| format!("key-{}", number / 2 % 8));
            (body(number), key.unwrap_or_default())
        };
        let sending = self.sender.run(producer, SEND_PAUSE, every_other_keyed);
        tokio::try_join!(
            async {
                sending.await;
                Ok(())
            },
            self.listener.run(consumer)
        )
        .map(drop)
    }

    /// The command line is the Rust client of release 0.1. It ends at a send that fails, and is then started again.
    async fn produce_with_old_cli(&self, cluster: &Cluster) -> Result<()> {
        let mut bodies = (0..).take_while(|_| !self.sender.stop.get()).map(body);
        while !self.sender.stop.get() {
            let mut command = Release::Old.cli(cluster, &["produce", self.topic, "--json"])?;
            let mut producer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let mut input = producer.stdin.take().context("no input")?;
            let mut results = BufReader::new(producer.stdout.take().context("no output")?).lines();
            for body in bodies.by_ref() {
                input.write_all(format!("{body}\n").as_bytes()).await?;
                if results.next_line().await?.is_none() {
                    self.sender.failed.borrow_mut().push(body);
                    break;
                }
                self.sender.acked.borrow_mut().push((Instant::now(), body));
                sleep(SEND_PAUSE).await;
            }
        }
        Ok(())
    }

    async fn consume_with_old_cli(&self, cluster: &Cluster) -> Result<()> {
        let mut command =
            Release::Old.cli(cluster, &["consume", self.topic, "--group", self.topic])?;
        let mut consumer = command.stdout(Stdio::piped()).spawn()?;
        let mut bodies = BufReader::new(consumer.stdout.take().context("no output")?).lines();
        while let Some(body) = bodies.next_line().await? {
            let seen = Seen { body, ..Seen::default() };
            self.listener.consumed.borrow_mut().push((Instant::now(), seen));
        }
        bail!("the native consumer gave up")
    }

    fn consumed(&self) -> BTreeSet<String> {
        self.listener.consumed.borrow().iter().map(|(_, seen)| seen.body.clone()).collect()
    }

    fn has_run(&self, since: Instant) -> Result<()> {
        let (acked, consumed) = (self.sender.acked.borrow(), self.consumed());
        let through = acked.iter().filter(|(at, body)| *at > since && consumed.contains(body));
        let numbers = through.map(|(_, body)| body.parse()).collect::<Result<Vec<usize>, _>>()?;
        ensure!(
            numbers.windows(RUN).any(|run| run[RUN - 1] - run[0] == RUN - 1),
            "{} came through, the last ack was {:?} ago, and the last failure {:?}",
            numbers.len(),
            acked.last().map(|(at, _)| at.elapsed()),
            self.sender.failed.borrow().last(),
        );
        Ok(())
    }
}

fn body(number: usize) -> String {
    format!("{number:06}")
}

/// Among the gaps that end after `since`.
fn longest_gap(times: impl Iterator<Item = Instant> + Clone, since: Instant) -> Duration {
    let gaps = times.clone().zip(times.skip(1)).filter(|(_, end)| *end > since);
    gaps.map(|(start, end)| end - start).max().unwrap_or_default()
}

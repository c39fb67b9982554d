//! A producer and a FIFO push consumer at work while nodes fail. Run with `--nocapture` to see the pauses.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use holdfast_tests::eventually;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Language,
    client::{Client, Seen, Stage},
};
use crate::observe::{self, catches_up, put_group};

const TOPIC: &str = "load";
const ORDER_KEYS: usize = 8;
const SEND_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Load {
    stop: Cell<bool>,
    acked: RefCell<Vec<(Instant, String)>>,
    failed: RefCell<Vec<String>>,
    consumed: RefCell<Vec<(Instant, Seen)>>,
}

pub(super) async fn kill_each_node(language: Language) -> Result<()> {
    let (stage, load) = (&Stage::start(language).await?.with_every_address(), &Load::default());
    let faults = async {
        // Whichever node leads, its turn comes.
        for node in stage.cluster.nodes() {
            load.progresses().await?;
            node.kill();
            load.progresses().await?;
            if node.id() == 3 && language.is_complete() {
                let mut servers = stage.cluster.servers();
                // The dead node comes first, for the clients that take a list.
                servers.rotate_right(usize::from(language != Language::Node));
                let options = json!({"endpoints": language.access_point(&servers)});
                stage
                    .client("producer", "late", options)
                    .await?
                    .send(json!({"body": "late"}))
                    .await?;
            }
            stage.cluster.start_all().await?;
        }
        Ok(())
    };
    load.run(stage, faults, true).await?;

    let stored = observe::bodies(&stage.http(), TOPIC).await?;
    let acked: Vec<_> = load.acked.take().into_iter().map(|(_, body)| body).collect();
    assert!(stored.is_sorted_by(|one, next| one < next), "a send was stored twice: {stored:?}");
    assert!(acked.iter().all(|body| stored.contains(body)), "an acknowledged send was lost");
    if !language.is_complete() {
        return Ok(());
    }
    assert_eq!(load.failed.take(), [""; 0]);
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for (_, Seen { order_key, body, .. }) in load.consumed.take() {
        by_key.entry(order_key).or_default().push(body);
    }
    assert_eq!(by_key.values().flatten().collect::<BTreeSet<_>>(), stored.iter().collect());
    by_key.remove("");
    // A message may come again if its ack was lost, but never once the next of its key has come.
    assert!(by_key.values().all(|bodies| bodies.is_sorted()), "out of order: {by_key:?}");
    Ok(())
}

/// Clients refresh their routes every 30 s, so this watches for longer than that.
pub(super) async fn freeze_the_leader(language: Language) -> Result<()> {
    let (stage, load) = (&Stage::start(language).await?.with_every_address(), &Load::default());
    let fault = async {
        load.progresses().await?;
        let leader = stage.cluster.leader().await?;
        leader.pause();
        for period in 1..=5 {
            let counts = || {
                [
                    load.acked.borrow().len(),
                    load.failed.borrow().len(),
                    load.consumed.borrow().len(),
                ]
            };
            let before = counts();
            sleep(Duration::from_secs(10)).await;
            let [acked, failed, consumed] = [0, 1, 2].map(|kind| counts()[kind] - before[kind]);
            let id = leader.id();
            eprintln!(
                "{language:?}, node {id} frozen, to {period}0 s: {acked} sent, {failed} failed, {consumed} consumed"
            );
        }
        leader.resume();
        Ok(())
    };
    load.run(stage, fault, false).await
}

impl Load {
    async fn run(
        &self,
        stage: &Stage,
        faults: impl Future<Output = Result<()>>,
        drain: bool,
    ) -> Result<()> {
        let language = stage.driver.language;
        put_group(&stage.http(), TOPIC, json!({"fifo": true})).await?;
        let (producer, mut consumer) = (stage.producer(TOPIC).await?, None);
        if language.is_complete() {
            consumer = Some(stage.client("push", TOPIC, json!({})).await?);
            catches_up(&stage.http(), TOPIC).await?;
        }
        let working = async {
            let faults = async { faults.await.map(|()| self.stop.set(true)) };
            tokio::try_join!(faults, self.produce(&producer))?;
            if drain && consumer.is_some() {
                catches_up(&stage.http(), TOPIC).await?;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            worked = working => worked?,
            Some(Err(error)) = async { Some(self.consume(consumer.as_ref()?).await) } => return Err(error),
        }
        let (acked, failed, consumed) =
            (self.acked.borrow(), self.failed.borrow(), self.consumed.borrow());
        let (sending, consuming) = (longest_pause(&acked), longest_pause(&consumed));
        let (acked, failed, consumed) = (acked.len(), failed.len(), consumed.len());
        eprintln!("{language:?}: {acked} sent, {failed} failed, {consumed} consumed");
        eprintln!(
            "{language:?}: the longest pause was {sending:?} in sending and {consuming:?} in consuming"
        );
        Ok(())
    }

    /// Every other message is a FIFO one.
    async fn produce(&self, producer: &Client<'_>) -> Result<()> {
        for number in (0..).take_while(|_| !self.stop.get()) {
            let order_key = if number % 2 == 0 {
                format!("key-{}", number / 2 % ORDER_KEYS)
            } else {
                String::new()
            };
            let body = format!("{number:06}");
            match producer.send(json!({"body": body, "order_key": order_key})).await {
                Ok(_) => self.acked.borrow_mut().push((Instant::now(), body)),
                Err(error) => self.failed.borrow_mut().push(format!("{body}: {error}")),
            }
            sleep(SEND_PAUSE).await;
        }
        Ok(())
    }

    async fn consume(&self, consumer: &Client<'_>) -> Result<()> {
        loop {
            let question = consumer.question().await?;
            // Noted before the answer, whose ack can end the run.
            self.consumed.borrow_mut().push((Instant::now(), question.message.clone()));
            consumer.answer(question, true).await?;
        }
    }

    /// Waits until each order key has been sent to once more.
    async fn progresses(&self) -> Result<()> {
        let goal = self.acked.borrow().len() + 2 * ORDER_KEYS;
        eventually("sends go on", || async {
            ensure!(
                self.acked.borrow().len() >= goal,
                "the last failure was {:?}",
                self.failed.borrow().last()
            );
            Ok(())
        })
        .await
    }
}

fn longest_pause<T>(events: &[(Instant, T)]) -> Duration {
    events.windows(2).map(|pair| pair[1].0 - pair[0].0).max().unwrap_or_default()
}

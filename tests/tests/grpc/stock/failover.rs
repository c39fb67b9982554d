//! A producer and a FIFO push consumer at work while nodes fail.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use futures::FutureExt;
use holdfast_tests::{
    eventually,
    stock::{Language, Listener, Seen, Sender},
};
use serde_json::json;

use super::stage::Stage;
use crate::observe::{self, catches_up, put_group};

const TOPIC: &str = "load";
const ORDER_KEYS: usize = 8;
const SEND_PAUSE: Duration = Duration::from_millis(10);

pub(super) async fn kill_each_node(language: Language) -> Result<()> {
    let stage = &Stage::start(language, 3).await?.with_every_address();
    let (sender, listener) = (&Sender::default(), &Listener::default());
    let faults = async {
        // Whichever node leads, its turn comes.
        for node in stage.cluster.nodes() {
            progresses(sender).await?;
            node.kill();
            progresses(sender).await?;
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
    under_load(stage, sender, listener, faults).await?;

    let stored = observe::bodies(&stage.http(), TOPIC).await?;
    let acked: Vec<_> = sender.acked.take().into_iter().map(|(_, body)| body).collect();
    assert!(stored.is_sorted_by(|one, next| one < next), "a send was stored twice: {stored:?}");
    assert!(acked.iter().all(|body| stored.contains(body)), "an acknowledged send was lost");
    if !language.is_complete() {
        return Ok(());
    }
    assert_eq!(sender.failed.take(), [""; 0]);
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for (_, Seen { order_key, body, .. }) in listener.consumed.take() {
        by_key.entry(order_key).or_default().push(body);
    }
    assert_eq!(by_key.values().flatten().collect::<BTreeSet<_>>(), stored.iter().collect());
    by_key.remove("");
    // A message may come again if its ack was lost, but never once the next of its key has come.
    assert!(by_key.values().all(|bodies| bodies.is_sorted()), "out of order: {by_key:?}");
    Ok(())
}

async fn under_load(
    stage: &Stage,
    sender: &Sender,
    listener: &Listener,
    faults: impl Future<Output = Result<()>>,
) -> Result<()> {
    put_group(&stage.http(), TOPIC, json!({"fifo": true})).await?;
    let (producer, mut consumer) = (stage.producer(TOPIC).await?, None);
    if stage.language.is_complete() {
        consumer = Some(stage.client("push", TOPIC, json!({})).await?);
        catches_up(&stage.http(), TOPIC).await?;
    }
    let working = async {
        let faults = faults.inspect(|_| sender.stop.set(true));
        tokio::join!(faults, sender.run(&producer, SEND_PAUSE, every_other_in_order)).0?;
        if consumer.is_some() {
            catches_up(&stage.http(), TOPIC).await?;
        }
        Ok(())
    };
    tokio::select! {
        worked = working => worked,
        Some(ended) = async { Some(listener.run(consumer.as_ref()?).await) } => ended,
    }
}

fn every_other_in_order(number: usize) -> (String, String) {
    let order_key = number.is_multiple_of(2).then(|| format!("key-{}", number / 2 % ORDER_KEYS));
    (format!("{number:06}"), order_key.unwrap_or_default())
}

/// Waits until each order key has been sent to once more.
async fn progresses(sender: &Sender) -> Result<()> {
    let goal = sender.acked.borrow().len() + 2 * ORDER_KEYS;
    eventually("sends go on", || async {
        let failed = sender.failed.borrow();
        ensure!(sender.acked.borrow().len() >= goal, "the last failure was {:?}", failed.last());
        Ok(())
    })
    .await
}

//! A topic that is spread over several shards, with batches that span them. Each key must keep to one queue and to
//! the order sent, and a FIFO group must get it in that order.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use holdfast_client::{
    Client, Message, StoredMessage,
    proto::{PutGroupRequest, PutTopicRequest},
};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{sleep, timeout},
};

use super::{dawdle, number, read_all};
use crate::trace;

const NAME: &str = "spread";
const QUEUES: u32 = 5;
/// A message's key is the rest of its number.
const KEYS: u64 = 11;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Ledger {
    acknowledged: BTreeSet<u64>,
    /// By key, without the repeats of a message that was just delivered.
    delivered: BTreeMap<u64, Vec<u64>>,
}

pub(super) struct Spread {
    producer: JoinHandle<()>,
    ledger: Rc<RefCell<Ledger>>,
}

impl Spread {
    pub(super) async fn start(client: &Client, shards: u32) -> Result<Self> {
        let (name, queues) = (NAME.into(), Some(QUEUES));
        let topic = PutTopicRequest { name, queues, shards: Some(shards), ..Default::default() };
        let topic = client.put_topic(topic).await?;
        let used: BTreeSet<_> = topic.queues.iter().map(|queue| queue.shard).collect();
        if used.len() != shards as usize {
            trace::fail("misplaced", format_args!("{NAME} is on {used:?}, not on {shards} shards"));
        }
        let group = PutGroupRequest {
            name: NAME.into(),
            fifo: Some(true),
            max_attempts: Some(u32::MAX),
            retry_delays_ms: vec![100],
            ..Default::default()
        };
        client.put_group(group).await?;
        let ledger = Rc::<RefCell<Ledger>>::default();
        spawn_local(consume(client.clone(), ledger.clone()));
        Ok(Self { producer: spawn_local(produce(client.clone(), ledger.clone())), ledger })
    }

    pub(super) async fn finish(self, client: &Client) -> Result<()> {
        self.producer.abort();
        let all = read_all(client, NAME).await?;
        trace::count("messages checked in spread topics", all.len() as u64);
        for key in 0..KEYS {
            let stored = check_stored(key, &all, &self.ledger.borrow().acknowledged);
            let delivered =
                || self.ledger.borrow().delivered.get(&key).cloned().unwrap_or_default();
            let caught_up = async {
                while delivered().len() < stored.len() {
                    sleep(Duration::from_millis(500)).await;
                }
            };
            let kind = timeout(PATIENCE, caught_up).await.map_or("lost", |()| "out-of-order");
            // A send that was under way may have landed since.
            if !delivered().starts_with(&stored) {
                trace::fail(kind, format_args!("{NAME} gave {:?} for {stored:?}", delivered()));
                break;
            }
        }
        Ok(())
    }
}

fn number_of(stored: &StoredMessage) -> Option<u64> {
    number(stored.message.as_ref()?)
}

/// Returns the numbers of the key's messages, as they are stored.
fn check_stored(key: u64, all: &[StoredMessage], acknowledged: &BTreeSet<u64>) -> Vec<u64> {
    let has_key = |number: &u64| number % KEYS == key;
    let own = all.iter().filter(|it| number_of(it).as_ref().is_some_and(has_key));
    let queues: BTreeSet<_> = own.clone().map(|it| it.queue).collect();
    let stored: Vec<_> = own.filter_map(number_of).collect();
    let distinct: BTreeSet<_> = stored.iter().collect();
    // One whose outcome is unknown may stand anywhere.
    let is_in_order = stored.iter().filter(|it| acknowledged.contains(it)).is_sorted();
    let checks = [
        ("lost", acknowledged.iter().all(|it| !has_key(it) || distinct.contains(it))),
        ("duplicated", distinct.len() == stored.len()),
        ("out-of-order", queues.len() <= 1 && is_in_order),
    ];
    for (kind, _) in checks.into_iter().filter(|(_, holds)| !holds) {
        trace::fail(kind, format_args!("key {key} of {NAME} has {stored:?} in queues {queues:?}"));
    }
    stored
}

async fn produce(client: Client, ledger: Rc<RefCell<Ledger>>) {
    let (producer, mut numbers) = (client.producer(NAME), 0_u64..);
    loop {
        let batch: Vec<_> = numbers.by_ref().take(rand::random_range(1..8)).collect();
        let message = |n: &u64| Message::new(n.to_string()).order_key((n % KEYS).to_string());
        if producer.send_all(batch.iter().map(message).collect::<Vec<_>>()).await.is_ok() {
            ledger.borrow_mut().acknowledged.extend(batch);
        }
        dawdle(800).await;
    }
}

async fn consume(client: Client, ledger: Rc<RefCell<Ledger>>) {
    loop {
        let receive = client.receive(NAME, NAME).lease(Duration::from_secs(1));
        let leases = receive.wait(Duration::from_secs(2)).await.unwrap_or_default();
        for number in leases.iter().filter_map(|lease| number_of(&lease.message)) {
            let mut ledger = ledger.borrow_mut();
            let delivered = ledger.delivered.entry(number % KEYS).or_default();
            delivered.extend((delivered.last() != Some(&number)).then_some(number));
        }
        _ = client.ack(NAME, &leases).await;
        dawdle(100).await;
    }
}

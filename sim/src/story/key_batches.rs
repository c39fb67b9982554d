//! A FIFO group that receives several messages of a key at once, and gives up on some. No message may come before
//! all earlier ones of its key are acked, or are before it in the same reply.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use anyhow::Result;
use holdfast_client::{Client, Message, proto::PutGroupRequest};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep},
};

use super::{dawdle, read_all};
use crate::trace;

const NAME: &str = "batched";
const PATIENCE: Duration = Duration::from_secs(60);

/// With offsets, in the order in which the consumers saw it.
enum Event {
    Received(Vec<u64>),
    /// Noted before the call, which may succeed whatever it answers.
    Acking(u64),
}

type Events = Rc<RefCell<Vec<Event>>>;

pub(super) struct KeyBatches {
    producer: JoinHandle<()>,
    events: Events,
}

impl KeyBatches {
    pub(super) async fn start(client: &Client) -> Result<Self> {
        client.create_topic(NAME, 1).await?;
        let (name, fifo, max_attempts) = (NAME.into(), Some(true), Some(u32::MAX));
        client
            .put_group(PutGroupRequest { name, fifo, max_attempts, ..Default::default() })
            .await?;
        let events = Events::default();
        (0..2).for_each(|_| drop(spawn_local(consume(client.clone(), events.clone()))));
        Ok(Self { producer: spawn_local(produce(client.clone())), events })
    }

    pub(super) async fn finish(self, client: &Client) -> Result<()> {
        self.producer.abort();
        let all = read_all(client, NAME).await?.into_iter();
        let keys: Vec<_> = all.map(|it| it.message.unwrap_or_default().order_key).collect();
        let deadline = Instant::now() + PATIENCE;
        loop {
            let replayed = replay(&self.events.borrow(), &keys);
            match replayed {
                Err(early) => trace::fail("out-of-order", format_args!("offset {early} of {NAME}")),
                Ok(0) => trace::count("messages checked in key batches", keys.len() as u64),
                Ok(_) if Instant::now() < deadline => {
                    sleep(Duration::from_millis(500)).await;
                    continue;
                }
                Ok(left) => trace::fail("lost", format_args!("{left} of {NAME} never came")),
            }
            return Ok(());
        }
    }
}

/// How many messages are yet to be acked, or else the first that came too early. `keys` has each offset's.
fn replay(events: &[Event], keys: &[String]) -> Result<usize, u64> {
    let key_of = |offset: u64| keys.get(usize::try_from(offset).ok()?);
    let mut unacked: BTreeSet<u64> = (0..keys.len() as u64).collect();
    for event in events {
        match event {
            Event::Acking(offset) => _ = unacked.remove(offset),
            Event::Received(reply) => {
                for (place, offset) in reply.iter().enumerate() {
                    let mut earlier = unacked.range(..offset);
                    if earlier
                        .any(|it| key_of(*it) == key_of(*offset) && !reply[..place].contains(it))
                    {
                        return Err(*offset);
                    }
                }
            }
        }
    }
    Ok(unacked.len())
}

async fn produce(client: Client) {
    let producer = client.producer(NAME);
    loop {
        let message = |_| Message::new("m").order_key(rand::random_range(0..3).to_string());
        _ = producer.send_all((0..rand::random_range(1..8)).map(message).collect::<Vec<_>>()).await;
        dawdle(1500).await;
    }
}

async fn consume(client: Client, events: Events) {
    loop {
        let receive = client.receive(NAME, NAME).batch_keys().max(rand::random_range(1..10));
        let receive = receive.lease(Duration::from_secs(1)).wait(Duration::from_secs(2));
        let leases = receive.await.unwrap_or_default();
        let offsets: Vec<_> = leases.iter().map(|lease| lease.message.offset).collect();
        events.borrow_mut().push(Event::Received(offsets.clone()));
        let done = leases.len().min(rand::random_range(0..20));
        events.borrow_mut().extend(offsets[..done].iter().copied().map(Event::Acking));
        _ = client.ack(NAME, &leases[..done]).await;
        if rand::random_bool(0.5) {
            _ = client.nack(NAME, leases.get(done), Some(Duration::ZERO)).await;
        }
        dawdle(200).await;
    }
}

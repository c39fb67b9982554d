//! One group that fails every message of several topics, and an operator who replays the letters. Topics and
//! letters are mostly on different shards. Each failure must make one letter, and each replay one delivery.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use holdfast_client::{
    Client, Message, StoredMessage,
    proto::{PutGroupRequest, ReplayDeadLettersRequest},
};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep},
};

use super::{dawdle, number};
use crate::trace;

const GROUP: &str = "failing";
const LETTERS: &str = "%DLQ%failing";
/// They are made one after another, so that some are made under faults, and on shards that were added.
const TOPICS: [&str; 4] = ["failing-0", "failing-1", "failing-2", "failing-3"];
const MESSAGES_BETWEEN_TOPICS: u64 = 8;
const PATIENCE: Duration = Duration::from_secs(60);

/// What has become of one message.
#[derive(Debug, Default)]
struct Fate {
    is_acknowledged: bool,
    deliveries: usize,
    /// The offsets of its letters, and of those for which a replay was asked, whatever the answer.
    letters: BTreeSet<u64>,
    replayed: BTreeSet<u64>,
    /// It was delivered after its last replay, and not failed.
    is_handled: bool,
}

impl Fate {
    /// The group has one attempt, so only a replay makes for another delivery, or another letter.
    fn check(&self, number: u64) {
        if self.deliveries.max(self.letters.len()) > 1 + self.replayed.len() {
            trace::fail("duplicated", format_args!("message {number} of {GROUP}: {self:?}"));
        }
    }
}

#[derive(Default)]
struct Ledger {
    fates: BTreeMap<u64, Fate>,
    /// Until then a third of the letters are left alone, so that no second copy passes for a second failure.
    is_ending: bool,
}

type Shared = Rc<RefCell<Ledger>>;

pub(super) struct Letters {
    producer: JoinHandle<()>,
    ledger: Shared,
}

impl Letters {
    pub(super) async fn start(client: &Client) -> Result<Self> {
        let group =
            PutGroupRequest { name: GROUP.into(), max_attempts: Some(1), ..Default::default() };
        client.put_group(group).await?;
        let ledger = Shared::default();
        for topic in TOPICS {
            spawn_local(consume(client.clone(), topic, ledger.clone()));
        }
        spawn_local(keep_replaying(client.clone(), ledger.clone()));
        Ok(Self { producer: spawn_local(produce(client.clone(), ledger.clone())), ledger })
    }

    pub(super) async fn finish(self, client: &Client) -> Result<()> {
        self.producer.abort();
        self.demand("has no letter", |fate| !fate.letters.is_empty()).await;
        self.ledger.borrow_mut().is_ending = true;
        self.demand("was not replayed", |fate| fate.is_handled).await;

        let letters = self.ledger.borrow().fates.values().map(|it| it.letters.len() as u64).sum();
        trace::count("dead letters checked", letters);
        let topics = client.topics().await?;
        let own = topics.iter().filter(|it| it.name == LETTERS || TOPICS.contains(&&*it.name));
        let shards: BTreeSet<_> = own.flat_map(|it| &it.queues).map(|it| it.shard).collect();
        trace::count("dead letters checked across shards", letters * u64::from(shards.len() > 1));
        Ok(())
    }

    /// Waits until every acknowledged message has come so far.
    async fn demand(&self, or_else: &str, is_reached: fn(&Fate) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        let first_short = || {
            let ledger = self.ledger.borrow();
            let mut fates = ledger.fates.iter();
            let (number, fate) = fates.find(|(_, it)| it.is_acknowledged && !is_reached(it))?;
            Some(format!("message {number} of {GROUP} {or_else}: {fate:?}"))
        };
        while let Some(short) = first_short() {
            if Instant::now() > deadline {
                return trace::fail("lost", short);
            }
            sleep(Duration::from_millis(500)).await;
        }
    }
}

async fn produce(client: Client, ledger: Shared) {
    let producers = TOPICS.map(|topic| client.producer(topic));
    for number in 0_u64.. {
        let made = usize::try_from(number / MESSAGES_BETWEEN_TOPICS + 2).unwrap_or(usize::MAX);
        let producer = &producers[rand::random_range(0..made.min(TOPICS.len()))];
        if producer.send(Message::new(number.to_string())).await.is_ok() {
            ledger.borrow_mut().fates.entry(number).or_default().is_acknowledged = true;
        }
        dawdle(300).await;
    }
}

/// Fails a message until it has been replayed once, or twice for every other one.
async fn consume(client: Client, topic: &str, ledger: Shared) {
    loop {
        let receive = client.receive(GROUP, topic).lease(Duration::from_secs(2));
        for lease in receive.wait(Duration::from_secs(2)).await.unwrap_or_default() {
            let Some(number) = lease.message.message.as_ref().and_then(number) else {
                return trace::fail("corrupt", format_args!("{topic} gave {:?}", lease.message));
            };
            let is_handled = {
                let mut ledger = ledger.borrow_mut();
                let fate = ledger.fates.entry(number).or_default();
                fate.deliveries += 1;
                fate.check(number);
                fate.is_handled |= fate.replayed.len() as u64 > number % 2;
                fate.is_handled
            };
            if is_handled {
                _ = client.ack(GROUP, &[lease]).await;
            } else if rand::random_bool(0.8) {
                _ = client.nack(GROUP, &[lease], None).await;
            }
        }
        dawdle(300).await;
    }
}

/// As far as they can be listed. A page may end anywhere.
async fn waiting_letters(client: &Client) -> Vec<StoredMessage> {
    let mut letters: Vec<StoredMessage> = Vec::new();
    loop {
        let from = letters.last().map_or(0, |last| last.offset + 1);
        let page = client.dead_letters(GROUP, from, 1000).await.unwrap_or_default();
        if page.is_empty() {
            return letters;
        }
        letters.extend(page.into_iter().map(|letter| letter.message.unwrap_or_default()));
    }
}

async fn keep_replaying(client: Client, ledger: Shared) {
    loop {
        let mut offsets = Vec::new();
        for stored in waiting_letters(&client).await {
            let Some(number) = stored.message.as_ref().and_then(number) else {
                return trace::fail("corrupt", format_args!("{LETTERS} has {stored:?}"));
            };
            let Ledger { fates, is_ending } = &mut *ledger.borrow_mut();
            let fate = fates.entry(number).or_default();
            if fate.letters.insert(stored.offset) {
                fate.check(number);
            }
            if *is_ending || number % 3 > 0 {
                offsets.push((number, stored.offset));
            }
        }
        // Only now, so that two letters in one listing are not taken for one before and one after a replay.
        for (number, offset) in &offsets {
            ledger.borrow_mut().fates.entry(*number).or_default().replayed.insert(*offset);
        }
        if !offsets.is_empty() {
            let offsets = offsets.into_iter().map(|(_, offset)| offset).collect();
            let replay = ReplayDeadLettersRequest { group: GROUP.into(), offsets, max_messages: 0 };
            _ = client.replay_dead_letters_with(replay).await;
        }
        dawdle(1000).await;
    }
}

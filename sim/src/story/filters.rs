//! Consumers with filters, each of which must get exactly the messages that match, once and in order.

use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::Result;
use holdfast_client::{Client, Filter, Message};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{sleep, timeout},
};

use super::{dawdle, number, read_all};
use crate::trace;

const TOPIC: &str = "filtered";
const PATIENCE: Duration = Duration::from_secs(60);

/// The offset and the number of a message.
type Read = (u64, Option<u64>);

struct Consumer {
    filter: Filter,
    /// The same, worked out from a message's number.
    matches: fn(u64) -> bool,
    /// Where it has got to, and what it has read so far.
    progress: RefCell<(u64, Vec<Read>)>,
}

pub(super) struct Filters {
    producer: JoinHandle<()>,
    consumers: Vec<Rc<Consumer>>,
}

impl Filters {
    pub(super) async fn start(client: &Client) -> Result<Self> {
        client.create_topic(TOPIC, 1).await?;
        let follow = |filter, matches| {
            let consumer = Rc::new(Consumer { filter, matches, progress: RefCell::default() });
            spawn_local(consume(client.clone(), consumer.clone()));
            consumer
        };
        let consumers = vec![
            follow(Filter::tag("t1 || t3"), |n| [1, 3].contains(&(n % 5))),
            follow(Filter::sql("rest > 4 AND TAGS <> 't0'"), |n| n % 7 > 4 && n % 5 != 0),
            follow(Filter::sql("rest IS NULL"), |n| n % 7 == 0),
        ];
        Ok(Self { producer: spawn_local(produce(client.clone())), consumers })
    }

    pub(super) async fn finish(self, client: &Client) -> Result<()> {
        self.producer.abort();
        let all = read_all(client, TOPIC).await?;
        let all: Vec<_> =
            all.iter().map(|it| (it.offset, it.message.as_ref().and_then(number))).collect();
        for Consumer { filter, matches, progress } in self.consumers.iter().map(Rc::as_ref) {
            let want: Vec<_> = all.iter().filter(|(_, n)| n.is_none_or(matches)).copied().collect();
            let caught_up = async {
                while want.last().is_some_and(|(last, _)| progress.borrow().0 <= *last) {
                    sleep(Duration::from_millis(100)).await;
                }
            };
            _ = timeout(PATIENCE, caught_up).await;
            let mut got = progress.borrow().1.clone();
            // A send that was under way may have landed since.
            got.retain(|(offset, _)| *offset < all.len() as u64);
            trace::count("filtered messages checked", want.len() as u64);
            if let Some(at) = (0..=want.len()).find(|at| got.get(*at) != want.get(*at)) {
                let (got, want) = (got.get(at), want.get(at));
                trace::fail("misfiltered", format_args!("{filter:?} gave {got:?} for {want:?}"));
            }
        }
        Ok(())
    }
}

async fn produce(client: Client) {
    let (producer, mut numbers) = (client.producer(TOPIC), 0_u64..);
    loop {
        let batch = numbers.by_ref().take(rand::random_range(1..6)).map(|n| {
            let message = Message::new(n.to_string()).tag(format!("t{}", n % 5));
            if n % 7 == 0 { message } else { message.property("rest", (n % 7).to_string()) }
        });
        _ = producer.send_all(batch.collect::<Vec<_>>()).await;
        dawdle(400).await;
    }
}

async fn consume(client: Client, consumer: Rc<Consumer>) {
    loop {
        let from = consumer.progress.borrow().0;
        let pull = client.pull(TOPIC, 0, from).filter(consumer.filter.clone());
        if let Ok(pulled) = pull.max(rand::random_range(1..8)).wait(Duration::from_secs(2)).await {
            let (next, got) = &mut *consumer.progress.borrow_mut();
            *next = pulled.next_offset;
            got.extend(
                pulled.messages.iter().map(|it| (it.offset, it.message.as_ref().and_then(number))),
            );
        }
        dawdle(200).await;
    }
}

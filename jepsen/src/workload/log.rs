//! Producers and long-polling consumers of one topic, on the leader and on the followers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use holdfast_client::{Client, Message, Prefer, PullResponse, PullStatus};
use parking_lot::Mutex;

use super::clients::as_stored;
use super::endpoint::{Endpoint, from_client};
use super::{Clients, Crowd, payload};
use crate::history::{Call, Mode, Outcome, Place, PollStatus, Reply, Topic};

/// Long enough that a missed wake-up stands out from a slow one.
pub(super) const WAIT_MS: u64 = 8_000;
const IDLE_WAIT_MS: u64 = 1_000;
const BATCH: u32 = 32;
const PIPELINED: usize = 3;

/// Resends come well within the window in which a topic remembers message ids.
const RESEND_WITHIN: Duration = Duration::from_secs(20);

/// One past the newest acknowledged message.
type Frontier = Arc<Mutex<Place>>;

pub(super) fn start(clients: &Arc<Clients>, crowd: &mut Crowd) -> Result<()> {
    let frontier = Frontier::new(Mutex::new(Place { queue: 0, offset: 0 }));
    for node in &clients.nodes {
        let queue = node.id % Topic::Log.queues();
        crowd.writers.spawn(http_producer(clients.clone(), node.clone(), frontier.clone()));
        crowd.readers.spawn(http_consumer(
            clients.clone(),
            node.clone(),
            Topic::Log,
            queue,
            WAIT_MS,
        ));
        crowd.readers.spawn(http_consumer(
            clients.clone(),
            node.clone(),
            Topic::Idle,
            0,
            IDLE_WAIT_MS,
        ));
        crowd.readers.spawn(prober(clients.clone(), node.clone(), frontier.clone()));
    }
    let on_followers = clients.impatient_client(Prefer::Followers)?;
    for (queue, client) in (0..).zip([clients.failover.clone(), on_followers]) {
        crowd.writers.spawn(client_producer(clients.clone(), client.clone(), queue));
        crowd.readers.spawn(client_consumer(clients.clone(), client, Topic::Log, queue));
    }
    Ok(())
}

/// Sends some values a second time, to any node, as a sender does that has not heard the first reply.
async fn http_producer(clients: Arc<Clients>, node: Endpoint, frontier: Frontier) {
    let process = format!("http-producer-{}", node.id);
    loop {
        let (value, began) = (clients.next_value(), tokio::time::Instant::now());
        let stored = clients.http_send(&process, &node, value).await;
        if let Some(Place { queue, offset }) = stored {
            *frontier.lock() = Place { queue, offset: offset + 1 };
        }
        if rand::random_bool(if stored.is_some() { 0.1 } else { 0.5 })
            && began.elapsed() < RESEND_WITHIN
        {
            clients.http_send(&process, clients.any_node(), value).await;
        }
        clients.pace(250).await;
    }
}

async fn client_producer(clients: Arc<Clients>, client: Client, queue: u32) {
    let process = format!("client-producer-{queue}");
    let producer = client.producer(Topic::Log.name());
    loop {
        let mut in_flight = Vec::new();
        for _ in 0..PIPELINED {
            let value = clients.next_value();
            let op = clients.recorder.invoke(
                &process,
                None,
                Call::Send { topic: Topic::Log, value, mode: Mode::Plain },
            );
            // No id: only the producer's sequence numbers keep a retry from being stored twice.
            let pending = producer.enqueue(Message::new(payload::body(value)).queue(queue)).await;
            let recorder = &clients.recorder;
            in_flight.push(async move {
                let outcome = from_client(pending.await)
                    .map_or_else(|outcome| outcome, |r| Outcome::Ok(as_stored(&r)));
                recorder.complete(op, outcome);
            });
            clients.pace(1).await;
        }
        join_all(in_flight).await;
        clients.pace(400).await;
    }
}

async fn http_consumer(
    clients: Arc<Clients>,
    node: Endpoint,
    topic: Topic,
    queue: u32,
    wait_ms: u64,
) {
    let process = format!("http-consumer-{}-{}", topic.name(), node.id);
    let mut from = Place { queue, offset: 0 };
    loop {
        let reply = clients.http_poll(&process, &node, (topic, from), (BATCH, wait_ms)).await;
        advance(&clients, &mut from, reply).await;
    }
}

/// Follows a queue through the Rust client, which moves between nodes as it sees fit.
pub(super) async fn client_consumer(
    clients: Arc<Clients>,
    client: Client,
    topic: Topic,
    queue: u32,
) {
    let process = format!("client-consumer-{}-{queue}", topic.name());
    let mut from = Place { queue, offset: 0 };
    loop {
        let pull =
            client.pull(topic.name(), queue, from.offset).wait(Duration::from_millis(WAIT_MS));
        let attempt = async { from_client(pull.await).map(as_polled) };
        let call = Call::Poll { topic, from, wait_ms: WAIT_MS };
        let reply = clients.perform((&process, None), call, attempt, Reply::clone).await;
        advance(&clients, &mut from, reply).await;
    }
}

pub(super) async fn advance(clients: &Clients, from: &mut Place, reply: Option<Reply>) {
    if let Some(Reply::Polled { next_offset, .. }) = reply {
        from.offset = next_offset;
        clients.pace(60).await;
    } else {
        clients.pace(250).await;
    }
}

/// Polls without waiting: at the frontier, where a lagging node must not send it back, and anywhere behind.
/// These polls are also the witnesses by which the liveness checks time this node's held pulls.
async fn prober(clients: Arc<Clients>, node: Endpoint, frontier: Frontier) {
    let process = format!("prober-{}", node.id);
    loop {
        let mut from = *frontier.lock();
        if rand::random_bool(0.5) {
            from.offset = rand::random_range(0..=from.offset);
        }
        clients.http_poll(&process, &node, (Topic::Log, from), (2, 0)).await;
        clients.pace(120).await;
    }
}

fn as_polled(response: PullResponse) -> Reply {
    let status = match response.status() {
        PullStatus::Found => PollStatus::Found,
        PullStatus::NoNewMessage | PullStatus::Unspecified => PollStatus::NoNewMessage,
        PullStatus::NoMatchedMessage => PollStatus::NoMatchedMessage,
        PullStatus::OffsetMoved => PollStatus::OffsetMoved,
    };
    let messages = response.messages.iter().map(payload::as_read).collect();
    Reply::Polled {
        status,
        next_offset: response.next_offset,
        max_offset: response.max_offset,
        messages,
    }
}

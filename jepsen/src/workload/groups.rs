//! Clients of consumer groups: committed offsets, and leased delivery.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use holdfast_client::Message;
use holdfast_client::proto::settle_request::{Ack, Action, Nack};
use holdfast_client::proto::{
    self, CommitOffsetRequest, Delivery, GetOffsetRequest, OutgoingMessage, PutGroupRequest,
    ReceiveRequest, SettleRequest,
};

use super::endpoint::{Endpoint, from_grpc, refusal};
use super::{Clients, Crowd, log, payload};
use crate::check::STUCK_KEY;
use crate::history::{self, Call, Mode, Reply, Topic};

/// After this many commits the clients move to a new group, which keeps the linearizability search small.
const COMMITS_PER_GROUP: u64 = 64;

const LEASE_MS: u64 = 1_500;
const ORDER_KEYS: u32 = 8;
/// One value in this many is never acknowledged, and so has to become a dead letter.
const POISON_EVERY: u64 = 16;

pub(super) async fn start_offsets(clients: &Arc<Clients>, crowd: &mut Crowd) -> Result<()> {
    let filler = (0..COMMITS_PER_GROUP).map(|_| Message::new("filler"));
    clients
        .failover
        .producer(Topic::Offsets.name())
        .send_all(filler)
        .await
        .context("cannot fill a topic")?;
    let commits = Arc::new(AtomicU64::new(0));
    for node in &clients.nodes {
        crowd.writers.spawn(offset_client(clients.clone(), node.clone(), commits.clone()));
    }
    Ok(())
}

async fn offset_client(clients: Arc<Clients>, node: Endpoint, commits: Arc<AtomicU64>) {
    let process = format!("offsets-{}", node.id);
    let who = (process.as_str(), Some(node.id));
    loop {
        let commit = rand::random_bool(0.4);
        let number = commits.fetch_add(commit.into(), Ordering::Relaxed);
        let (group, offset) = (number / COMMITS_PER_GROUP, number % COMMITS_PER_GROUP);
        let (name, topic) = (format!("offsets-{group}"), Topic::Offsets.name().to_owned());
        if commit {
            let request =
                CommitOffsetRequest { group: name, topic, queue: 0, offset, generation: None };
            let attempt = async { from_grpc(node.groups().commit_offset(request).await) };
            clients
                .perform(who, Call::CommitOffset { group, offset }, attempt, |_| Reply::Done)
                .await;
        } else {
            let request = GetOffsetRequest { group: name, topic, queue: 0, start: None };
            let attempt = async { from_grpc(node.groups().get_offset(request).await) };
            clients
                .perform(who, Call::GetOffset { group }, attempt, |found| {
                    Reply::Offset(found.offset)
                })
                .await;
        }
        clients.pace(250).await;
    }
}

pub(super) async fn start_leases(
    clients: &Arc<Clients>,
    crowd: &mut Crowd,
    topic: Topic,
) -> Result<()> {
    let fifo = topic == Topic::Fifo;
    // A dead letter would free its key, so the FIFO group gets more attempts than a run can use.
    let max_attempts = Some(if fifo { 1_000_000 } else { 4 });
    let settings = PutGroupRequest {
        name: topic.name().into(),
        fifo: Some(fifo),
        max_attempts,
        retry_delays_ms: vec![100],
        ..PutGroupRequest::default()
    };
    clients.failover.put_group(settings).await.context("cannot create a group")?;
    crowd.writers.spawn(producer(clients.clone(), topic));
    for node in &clients.nodes {
        crowd.readers.spawn(receiver(clients.clone(), node.clone(), topic));
    }
    if !fifo {
        crowd.readers.spawn(log::client_consumer(
            clients.clone(),
            clients.failover.clone(),
            Topic::DeadLetters,
            0,
        ));
    }
    Ok(())
}

pub(super) async fn producer(clients: Arc<Clients>, topic: Topic) {
    let process = format!("producer-{}", topic.name());
    loop {
        let (value, key) = (clients.next_value(), rand::random_range(0..ORDER_KEYS));
        let (mode, order_key) = if topic == Topic::Fifo {
            (Mode::Ordered { key }, key.to_string())
        } else {
            (Mode::Plain, String::new())
        };
        let message = Some(proto::Message { order_key, ..payload::message(value) });
        let message = OutgoingMessage { message, queue: None, visibility: None };
        clients.grpc_send(&process, clients.any_node(), (topic, value, mode), message).await;
        clients.pace(250).await;
    }
}

async fn receiver(clients: Arc<Clients>, node: Endpoint, topic: Topic) {
    let process = format!("receiver-{}-{}", topic.name(), node.id);
    let request = ReceiveRequest {
        group: topic.name().into(),
        topic: topic.name().into(),
        max_messages: 4,
        wait_ms: Some(2_000),
        lease_ms: Some(LEASE_MS),
        ..Default::default()
    };
    loop {
        let attempt =
            async { Ok(from_grpc(node.groups().receive(request.clone()).await)?.deliveries) };
        let describe = |deliveries: &Vec<Delivery>| {
            Reply::Messages(deliveries.iter().filter_map(as_leased).collect())
        };
        let call = Call::Receive { topic, lease_ms: LEASE_MS };
        let deliveries = clients
            .perform((&process, Some(node.id)), call, attempt, describe)
            .await
            .unwrap_or_default();
        futures::future::join_all(
            deliveries.iter().map(|delivery| settle(&clients, &process, topic, delivery)),
        )
        .await;
        clients.pace(if deliveries.is_empty() { 250 } else { 50 }).await;
    }
}

/// Acknowledges a random half, through any node. Of the rest, some are handed back and some left to expire.
async fn settle(clients: &Clients, process: &str, topic: Topic, delivery: &Delivery) -> Option<()> {
    let (value, attempt) = (as_leased(delivery)?.value?, delivery.attempt);
    let stuck = delivery.message.as_ref()?.message.as_ref()?.order_key == STUCK_KEY.to_string();
    let poison = topic == Topic::Leases && value.is_multiple_of(POISON_EVERY);
    let (call, action) = match rand::random_range(0..6) {
        _ if stuck => return None,
        roll if !poison && (roll < 3 || clients.is_draining()) => {
            (Call::Ack { value, attempt }, Action::Ack(Ack {}))
        }
        5 if !poison => return None,
        _ => (Call::Nack { value, attempt }, Action::Nack(Nack::default())),
    };
    let node = clients.any_node();
    let request = SettleRequest {
        group: topic.name().into(),
        receipts: vec![delivery.receipt.clone()],
        action: Some(action),
    };
    let attempt = async {
        let results = from_grpc(node.groups().settle(request).await)?.results;
        results
            .into_iter()
            .find_map(|result| result.error)
            .map_or(Ok(()), |error| Err(refusal(&error.code)))
    };
    clients.perform((process, Some(node.id)), call, attempt, |()| Reply::Done).await
}

fn as_leased(delivery: &Delivery) -> Option<history::Message> {
    Some(history::Message {
        attempt: Some(delivery.attempt),
        ..payload::as_read(delivery.message.as_ref()?)
    })
}

//! A producer, and a receiver on every node, in RocketMQ 5's protocol.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use holdfast_client::proto::PutGroupRequest;
use holdfast_proto::rocketmq::receive_message_response::Content;
use holdfast_proto::rocketmq::{
    AckMessageEntry, AckMessageRequest, Code, Message, MessageQueue, ReceiveMessageRequest,
    Resource, SendMessageRequest, Status, SystemProperties,
};
use tokio::time::timeout;

use super::endpoint::{Answer, CALL_TIMEOUT, Endpoint, from_grpc};
use super::{Clients, Crowd, payload};
use crate::history::{self, Call, Mode, Outcome, Place, Reply, Topic, Value};

const TOPIC: Topic = Topic::Rocketmq;
const LEASE_MS: u64 = 1_500;

pub(super) async fn start(clients: &Arc<Clients>, crowd: &mut Crowd) -> Result<()> {
    // More attempts than a run can use, so that every message has to be acknowledged.
    let max_attempts = Some(1_000_000);
    let settings =
        PutGroupRequest { name: TOPIC.name().into(), max_attempts, ..Default::default() };
    clients.failover.put_group(settings).await.context("cannot create a group")?;
    crowd.writers.spawn(producer(clients.clone()));
    for node in &clients.nodes {
        crowd.readers.spawn(receiver(clients.clone(), node.clone()));
    }
    Ok(())
}

/// The topic, and also its group.
fn resource() -> Option<Resource> {
    Some(Resource { name: TOPIC.name().into(), ..Resource::default() })
}

/// Takes the node at its word, as the native workloads do.
fn verdict(status: Option<Status>) -> Answer<()> {
    match status.unwrap_or_default().code() {
        Code::Ok | Code::MessageNotFound => Ok(()),
        code @ (Code::ProxyTimeout | Code::Unspecified) => {
            Err(Outcome::Unknown(code.as_str_name().into()))
        }
        code => Err(Outcome::Failed(code.as_str_name().into())),
    }
}

/// Sends some values a second time, to any node, as a client's retry does.
async fn producer(clients: Arc<Clients>) {
    loop {
        let value = clients.next_value();
        let stored = send(&clients, value).await;
        if rand::random_bool(if stored { 0.1 } else { 0.5 }) {
            send(&clients, value).await;
        }
        clients.pace(250).await;
    }
}

async fn send(clients: &Clients, value: Value) -> bool {
    let (process, node) = ("rocketmq-5-producer", clients.any_node());
    let message = Message {
        topic: resource(),
        body: payload::body(value).into(),
        system_properties: Some(SystemProperties {
            message_id: payload::id(value),
            ..Default::default()
        }),
        ..Message::default()
    };
    let attempt = async {
        let request = SendMessageRequest { messages: vec![message] };
        let reply = from_grpc(node.rocketmq_5(process).send_message(request).await)?;
        verdict(reply.status)?;
        Ok(Reply::Stored(Place { queue: 0, offset: reply.entries[0].offset.cast_unsigned() }))
    };
    let call = Call::Send { topic: TOPIC, value, mode: Mode::Plain };
    clients.perform((process, Some(node.id)), call, attempt, Reply::clone).await.is_some()
}

/// Acknowledges three in four, through any node, and lets the others expire.
async fn receiver(clients: Arc<Clients>, node: Endpoint) {
    let process = format!("rocketmq-5-receiver-{}", node.id);
    loop {
        let call = Call::Receive { topic: TOPIC, lease_ms: LEASE_MS };
        let describe =
            |leased: &Vec<Leased>| Reply::Messages(leased.iter().map(|it| it.0).collect());
        let attempt = async {
            let received = timeout(CALL_TIMEOUT, receive(&node, &process)).await;
            received.map_err(|late| Outcome::Unknown(late.to_string()))?
        };
        let leased = clients.perform((&process, Some(node.id)), call, attempt, describe).await;
        let leased = leased.unwrap_or_default();
        let finished = leased.iter().filter(|_| clients.is_draining() || rand::random_bool(0.75));
        futures::future::join_all(finished.map(|it| ack(&clients, &process, it))).await;
        clients.pace(if leased.is_empty() { 250 } else { 50 }).await;
    }
}

struct Leased(history::Message, AckMessageEntry);

async fn receive(node: &Endpoint, process: &str) -> Answer<Vec<Leased>> {
    let span = |ms| prost_types::Duration::try_from(Duration::from_millis(ms)).ok();
    let request = ReceiveMessageRequest {
        group: resource(),
        message_queue: Some(MessageQueue { topic: resource(), ..MessageQueue::default() }),
        batch_size: 8,
        invisible_duration: span(LEASE_MS),
        long_polling_timeout: span(2_000),
        ..ReceiveMessageRequest::default()
    };
    let parts = from_grpc(node.rocketmq_5(process).receive_message(request).await)?;
    let parts: Vec<_> = parts.try_collect().await.map_err(|it| Outcome::Unknown(it.to_string()))?;
    let mut leased = Vec::new();
    for part in parts {
        match part.content {
            Some(Content::Status(status)) => verdict(Some(status))?,
            Some(Content::Message(message)) => leased.push(as_leased(message)),
            Some(Content::DeliveryTimestamp(_)) | None => {}
        }
    }
    Ok(leased)
}

fn as_leased(message: Message) -> Leased {
    let system = message.system_properties.unwrap_or_default();
    let read = history::Message {
        place: Place { queue: 0, offset: system.queue_offset().cast_unsigned() },
        value: payload::value_of(&message.body),
        attempt: system.delivery_attempt.map(i32::cast_unsigned),
    };
    let receipt_handle = system.receipt_handle.unwrap_or_default();
    Leased(
        read,
        AckMessageEntry { message_id: system.message_id, receipt_handle, lite_topic: None },
    )
}

async fn ack(clients: &Clients, process: &str, Leased(read, entry): &Leased) -> Option<()> {
    let (call, node) =
        (Call::Ack { value: read.value?, attempt: read.attempt? }, clients.any_node());
    let request =
        AckMessageRequest { group: resource(), topic: resource(), entries: vec![entry.clone()] };
    let attempt =
        async { verdict(from_grpc(node.rocketmq_5(process).ack_message(request).await)?.status) };
    clients.perform((process, Some(node.id)), call, attempt, |()| Reply::Done).await
}

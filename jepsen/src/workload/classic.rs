//! A producer and a long-polling consumer on every node, in the classic RocketMQ protocol.

use std::sync::Arc;

use holdfast_tests::{Frame, Raw, Wire};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::endpoint::{Answer, CALL_TIMEOUT, Endpoint};
use super::log::{WAIT_MS, advance};
use super::{Clients, Crowd, payload};
use crate::history::{Call, Message, Mode, Outcome, Place, PollStatus, Reply, Topic};

const TOPIC: Topic = Topic::Rocketmq;
const SEND: i64 = 10;
const PULL: i64 = 11;
/// The pull may be held, and carries its own filter.
const HELD: u32 = 6;

pub(super) fn start(clients: &Arc<Clients>, crowd: &mut Crowd) {
    for node in &clients.nodes {
        let link = || Link { node: node.clone(), open: None };
        crowd.writers.spawn(producer(clients.clone(), link()));
        crowd.readers.spawn(consumer(clients.clone(), link()));
    }
}

/// A connection that is opened anew after each failure.
struct Link {
    node: Endpoint,
    open: Option<Raw<Box<dyn Wire>>>,
}

impl Link {
    async fn call(&mut self, code: i64, fields: Value, body: &str) -> Answer<Frame> {
        let signed = self.node.user.as_ref().map(|user| user.classic(&fields, body));
        let exchange = async {
            let mut raw = match self.open.take() {
                Some(raw) => raw,
                None => Raw::over(
                    self.node.dialer.dial().await.map_err(|it| Outcome::Failed(it.to_string()))?,
                ),
            };
            let reply = raw.call(code, signed.unwrap_or(fields), body).await;
            self.open = reply.is_ok().then_some(raw);
            reply.map_err(|error| Outcome::Unknown(error.to_string()))
        };
        timeout(CALL_TIMEOUT, exchange).await.map_err(|late| Outcome::Unknown(late.to_string()))?
    }
}

/// The protocol has no code which promises that nothing happened.
fn in_doubt(reply: &Frame) -> Outcome {
    Outcome::Unknown(format!("code {}: {}", reply.code(), reply.remark()))
}

fn number(reply: &Frame, field: &str) -> u64 {
    reply.field(field).parse().expect("an offset is a number")
}

/// Sends each value once, since a classic send that is repeated is stored again.
async fn producer(clients: Arc<Clients>, mut link: Link) {
    let (process, node) = (format!("classic-producer-{}", link.node.id), Some(link.node.id));
    loop {
        let value = clients.next_value();
        let properties = format!("UNIQ_KEY\x01{}", payload::id(value));
        let fields =
            json!({"topic": TOPIC.name(), "queueId": 0, "sysFlag": 0, "properties": properties});
        let attempt = async {
            let reply = link.call(SEND, fields, &payload::body(value)).await?;
            match reply.code() {
                0 => Ok(Reply::Stored(Place { queue: 0, offset: number(&reply, "queueOffset") })),
                _ => Err(in_doubt(&reply)),
            }
        };
        let call = Call::Send { topic: TOPIC, value, mode: Mode::Plain };
        clients.perform((&process, node), call, attempt, Reply::clone).await;
        clients.pace(500).await;
    }
}

async fn consumer(clients: Arc<Clients>, mut link: Link) {
    let (process, node) = (format!("classic-consumer-{}", link.node.id), Some(link.node.id));
    let mut from = Place { queue: 0, offset: 0 };
    loop {
        let fields = json!({
            "topic": TOPIC.name(), "queueId": 0, "consumerGroup": process, "queueOffset": from.offset,
            "sysFlag": HELD, "subscription": "*", "maxMsgNums": 32, "suspendTimeoutMillis": WAIT_MS,
        });
        let attempt = async { as_polled(&link.call(PULL, fields, "").await?) };
        let call = Call::Poll { topic: TOPIC, from, wait_ms: WAIT_MS };
        let reply = clients.perform((&process, node), call, attempt, Reply::clone).await;
        advance(&clients, &mut from, reply).await;
    }
}

fn as_polled(reply: &Frame) -> Answer<Reply> {
    let status = match reply.code() {
        0 => PollStatus::Found,
        19 => PollStatus::NoNewMessage,
        20 => PollStatus::NoMatchedMessage,
        21 => PollStatus::OffsetMoved,
        _ => return Err(in_doubt(reply)),
    };
    let as_read = |(offset, body)| Message {
        place: Place { queue: 0, offset },
        value: payload::value_of(body),
        attempt: None,
    };
    Ok(Reply::Polled {
        status,
        next_offset: number(reply, "nextBeginOffset"),
        max_offset: number(reply, "maxOffset"),
        messages: reply.records().into_iter().map(as_read).collect(),
    })
}

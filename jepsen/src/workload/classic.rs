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
const PIPELINED: usize = 4;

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
        let number = self.ask(code, fields, body).await?;
        self.answer(number).await
    }

    /// Returns the request's number.
    async fn ask(&mut self, code: i64, fields: Value, body: &str) -> Answer<i64> {
        let signed = self.node.user.as_ref().map(|user| user.classic(&fields, body));
        let asking = async {
            let mut raw = match self.open.take() {
                Some(raw) => raw,
                None => Raw::over(
                    self.node.dialer.dial().await.map_err(|it| Outcome::Failed(it.to_string()))?,
                ),
            };
            let number = raw.ask(code, signed.unwrap_or(fields), body).await.map_err(unknown)?;
            self.open = Some(raw);
            Ok(number)
        };
        timeout(CALL_TIMEOUT, asking).await.map_err(unknown)?
    }

    async fn answer(&mut self, number: i64) -> Answer<Frame> {
        let mut raw = self.open.take().ok_or_else(|| unknown("its connection has failed"))?;
        let reply =
            timeout(CALL_TIMEOUT, raw.answer(number)).await.map_err(unknown)?.map_err(unknown)?;
        self.open = Some(raw);
        Ok(reply)
    }
}

fn unknown(why: impl ToString) -> Outcome {
    Outcome::Unknown(why.to_string())
}

/// The protocol has no code which promises that nothing happened.
fn in_doubt(reply: &Frame) -> Outcome {
    Outcome::Unknown(format!("code {}: {}", reply.code(), reply.remark()))
}

fn number(reply: &Frame, field: &str) -> u64 {
    reply.field(field).parse().expect("an offset is a number")
}

/// Sends each value once, since a classic send that is repeated is stored again.
///
/// Several may be under way, as with an asynchronous producer. They have no numbers, so only the node keeps their order.
async fn producer(clients: Arc<Clients>, mut link: Link) {
    let (process, node) = (format!("classic-producer-{}", link.node.id), Some(link.node.id));
    loop {
        let mut under_way = Vec::new();
        for earlier in 0..rand::random_range(1..=PIPELINED) {
            if earlier > 0 {
                clients.pace(if rand::random() { 500 } else { 1 }).await;
            }
            let value = clients.next_value();
            let properties = format!("UNIQ_KEY\x01{}", payload::id(value));
            let fields = json!({"topic": TOPIC.name(), "queueId": 0, "sysFlag": 0, "properties": properties});
            let call = Call::Send { topic: TOPIC, value, mode: Mode::Plain };
            let op = clients.recorder.invoke(&process, node, call);
            under_way.push((op, link.ask(SEND, fields, &payload::body(value)).await));
            if link.open.is_none() {
                break;
            }
        }
        for (op, asked) in under_way {
            let reply = async { link.answer(asked?).await }.await;
            clients
                .recorder
                .complete(op, reply.map_or_else(|outcome| outcome, |it| as_stored(&it)));
        }
        clients.pace(1000).await;
    }
}

fn as_stored(reply: &Frame) -> Outcome {
    match reply.code() {
        0 => Outcome::Ok(Reply::Stored(Place { queue: 0, offset: number(reply, "queueOffset") })),
        _ => in_doubt(reply),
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

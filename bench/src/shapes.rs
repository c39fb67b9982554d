//! What a message costs the nodes, by the shape of the data. Each shape has one size, and then ten times that.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_proto::v1::{
    Message, OutgoingMessage, PullRequest, SendRequest, outgoing_message::Visibility,
};
use holdfast_tests::{Node, eventually_within};
use serde_json::json;

use crate::{
    results::{Figures, figures},
    session::{SLACK, Session},
    usage, wire,
};

/// The smaller size has this many messages for each second of `--duration`.
const MESSAGES_PER_SECOND: u32 = 4000;
const MESSAGES_IN_FLIGHT: u64 = 2000;
/// Delayed messages fall due in so many turns, each of which takes a few from every request.
const DUE_TIMES: u64 = 100;
/// What is measured: sending, and pulls of two sizes.
pub(crate) const COSTS: [&str; 3] = ["send", "pull_32", "pull_1000"];

/// All have bodies of 1 KB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// One queue, and 100 messages to a request.
    Plain,
    Ids,
    Keys,
    /// 10,000 messages to a request.
    LargeRequests,
    InterleavedDelays,
    /// 64, which are read one after another.
    ManyQueues,
}

impl Shape {
    pub(crate) const ALL: [Self; 6] = [
        Self::Plain,
        Self::Ids,
        Self::Keys,
        Self::LargeRequests,
        Self::InterleavedDelays,
        Self::ManyQueues,
    ];

    /// The name of its CPU microseconds for each message.
    pub(crate) fn figure(self, cost: &str, is_tenfold: bool) -> String {
        format!("{self}.{cost}_us{}", if is_tenfold { "_tenfold" } else { "" })
    }

    fn queues(self) -> u32 {
        if self == Self::ManyQueues { 64 } else { 1 }
    }

    fn message(self, number: u64, body: &Bytes, first_due_ms: u64) -> OutgoingMessage {
        let unique = || format!("{:032X}", rand::random::<u128>());
        let mut message = Message { body: body.clone(), ..Message::default() };
        message.keys.extend((self == Self::Keys).then(unique));
        message.id.extend((self == Self::Ids).then(unique));
        let due = Visibility::DeliverAtMs(first_due_ms + number % DUE_TIMES);
        let visibility = (self == Self::InterleavedDelays).then_some(due);
        OutgoingMessage { message: Some(message), queue: None, visibility }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Plain => "plain",
            Self::Ids => "ids",
            Self::Keys => "keys",
            Self::LargeRequests => "large-requests",
            Self::InterleavedDelays => "interleaved-delays",
            Self::ManyQueues => "many-queues",
        })
    }
}

pub(crate) async fn run(session: &mut Session<'_>) -> Result<Figures> {
    let (mut all, few) =
        (Figures::new(), (session.plan.duration * MESSAGES_PER_SECOND).as_secs().max(1));
    for shape in Shape::ALL {
        for (messages, is_tenfold) in [(few, false), (few * 10, true)] {
            session.clean_up()?;
            session.prepare().await?;
            let costs = measure(session, shape, messages).await.context(shape)?;
            eprintln!("{shape}, {messages} messages: {costs:.1?}");
            let names = COSTS.map(|cost| shape.figure(cost, is_tenfold));
            all.extend(names.into_iter().zip(costs));
        }
    }
    session.clean_up()?;
    session.prepare().await?;
    all.extend(stuck_key(session, few * 17).await?);
    Ok(all)
}

async fn measure(session: &Session<'_>, shape: Shape, messages: u64) -> Result<[f64; 3]> {
    let (leader, pids) = (create_topic(session, shape.queues()).await?, session.nodes().pids());
    let mut spent = usage::cpu_seconds(&pids);
    let mut cost = || {
        let before = std::mem::replace(&mut spent, usage::cpu_seconds(&pids));
        (spent - before) * 1e6 / messages as f64
    };
    // Time enough to send them all before the first is due.
    let due = SystemTime::now() + Duration::from_micros(40 * messages);
    let first_due_ms = u64::try_from(due.duration_since(UNIX_EPOCH)?.as_millis())?;
    let per_request = if shape == Shape::LargeRequests { 10_000 } else { 100 };
    send(leader, messages, per_request, |number, body| shape.message(number, body, first_due_ms))
        .await?;
    let ends = eventually_within(SLACK, "all messages are in their queues", || async {
        let about = leader.http().get("/v1/topics/shaped").await?.ok()?;
        let queues = about["queues"].as_array().into_iter().flatten();
        let ends: Vec<_> = queues.filter_map(|queue| queue["max_offset"].as_u64()).collect();
        ensure!(ends.iter().sum::<u64>() == messages, "they end at {ends:?}");
        Ok(ends)
    })
    .await?;
    let sending = cost();
    pull(leader, &ends, 32).await?;
    let small_pulls = cost();
    pull(leader, &ends, 1000).await?;
    Ok([sending, small_pulls, cost()])
}

/// Returns the node that leads it.
async fn create_topic<'a>(session: &'a Session<'_>, queues: u32) -> Result<&'a Node> {
    let cluster = session.cluster();
    cluster.node(1).http().put("/v1/topics/shaped", &json!({"queues": queues})).await?.ok()?;
    cluster.leader_of("shaped", 0).await
}

async fn send(
    node: &Node,
    messages: u64,
    per_request: u64,
    message: impl Fn(u64, &Bytes) -> OutgoingMessage,
) -> Result<()> {
    let client = wire::grpc(node.address()).await?;
    let body = Bytes::from_iter((0..1000).map(|_| rand::random::<u8>()));
    let request = async |first: u64| {
        let numbers = first..messages.min(first + per_request);
        let messages = numbers.map(|number| message(number, &body)).collect();
        client.clone().send(SendRequest { topic: "shaped".into(), messages, sequence: None }).await
    };
    let requests = stream::iter((0..messages).step_by(usize::try_from(per_request)?)).map(request);
    let at_once = usize::try_from(MESSAGES_IN_FLIGHT.div_ceil(per_request))?;
    Ok(requests.buffer_unordered(at_once).try_for_each(async |_| Ok(())).await?)
}

/// Reads each queue from its start to its end.
async fn pull(node: &Node, ends: &[u64], max_messages: u32) -> Result<()> {
    let mut client = wire::grpc(node.address()).await?;
    for (queue, &end) in (0..).zip(ends) {
        let mut offset = 0;
        while offset < end {
            let request = PullRequest {
                topic: "shaped".into(),
                queue,
                offset,
                max_messages,
                ..Default::default()
            };
            let read = client.pull(request).await?.into_inner().messages.len();
            ensure!(read > 0, "queue {queue} has nothing at offset {offset}");
            offset += read as u64;
        }
    }
    Ok(())
}

/// What the leader uses while nothing is asked of it, before and after messages pile up behind one order key.
async fn stuck_key(session: &Session<'_>, messages: u64) -> Result<Figures> {
    let leader = create_topic(session, 1).await?;
    let (http, pid) = (leader.http(), [leader.pid().context("the leader has ended")?]);
    http.put("/v1/groups/stuck", &json!({"fifo": true})).await?.ok()?;
    let before = usage::idle_cpu_percent(&pid).await;
    let keyed = |_, body: &Bytes| OutgoingMessage {
        message: Some(Message {
            body: body.clone(),
            order_key: "one".into(),
            ..Message::default()
        }),
        ..OutgoingMessage::default()
    };
    send(leader, messages, 100, keyed).await?;
    let receive = async |wait_ms: u64| {
        let receive = json!({"topic": "shaped", "lease_ms": 3_600_000, "wait_ms": wait_ms});
        http.post("/v1/groups/stuck/receive", &receive).await?.json()
    };
    ensure!(
        receive(0).await?["messages"][0]["offset"] == 0,
        "the key's first message is not leased"
    );
    // It lines up the others behind that one, as far as a group's limit.
    let rest = receive((messages / 50).min(10_000)).await?;
    ensure!(rest["messages"] == json!([]) || rest["error"]["code"] == "limit_reached", "{rest}");
    Ok(figures([
        ("stuck-key.messages", messages as f64),
        ("stuck-key.idle_cpu_percent_before", before),
        ("stuck-key.idle_cpu_percent_after", usage::idle_cpu_percent(&pid).await),
    ]))
}

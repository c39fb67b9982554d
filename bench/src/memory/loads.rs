//! What makes a node hold memory. Each load tells how many of its requests were served.

use std::{fmt, io::Read, net::SocketAddr, sync::LazyLock, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::ValueEnum;
use flate2::{Compression, read::ZlibEncoder};
use futures::{FutureExt, future::join_all};
use holdfast_proto::v1::{Message, PullRequest};
use rand::Rng;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::wire::{self, Socket};

const MIB: usize = 1 << 20;
/// How long stalled, idle and held clients stay.
const STAY: Duration = Duration::from_secs(10);
const COMPRESSED: u32 = 1;

static LARGE: LazyLock<Bytes> = LazyLock::new(|| {
    let mut body = vec![0; 4 * MIB];
    rand::rng().fill_bytes(&mut body);
    body.into()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Load {
    /// 100 classic producers send 4 MiB at once
    Burst,
    /// 60 send one 4 MiB message each, in turn, and stay connected
    InTurn,
    /// 100 readers stall on 4 MiB replies, half on HTTP and half classic
    Stalled,
    /// 100 prompt long-polls are woken by one 4 MiB message
    Woken,
    /// 32 read messages that were sent 10,000 to a request
    Batches,
    /// 15,000 HTTP long-polls
    Polls,
    /// Those six at once
    Together,
    /// Those six at once, with their clients spread over the nodes
    Spread,
    /// 100 gRPC producers send 4 MiB at once, and then 100 gRPC readers read as much
    Grpc,
    /// 100 classic producers send 4 KiB that expand to 4 MiB
    Compressed,
    /// 12 HTTP producers send 16 MiB of JSON at once
    Json,
    /// 100 HTTP producers take 10 s to send 4 MiB
    Slow,
    /// 100 look up a 4 MiB message by its key
    Lookups,
    /// 15,000 connections make one request each, and stay
    Idle,
}

const SIX: [Load; 6] =
    [Load::Burst, Load::InTurn, Load::Stalled, Load::Woken, Load::Batches, Load::Polls];

/// Requests that were served, of those whose replies were read.
#[derive(Clone, Copy, Default)]
pub(super) struct Served(pub(super) usize, pub(super) usize);

impl FromIterator<Self> for Served {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        parts.into_iter().fold(Self(0, 0), |all, one| Self(all.0 + one.0, all.1 + one.1))
    }
}

impl From<Result<bool>> for Served {
    fn from(outcome: Result<bool>) -> Self {
        Self(outcome.unwrap_or(false).into(), 1)
    }
}

/// Stores what `load` reads.
pub(super) async fn prepare(load: Load, node: SocketAddr) -> Result<()> {
    let mut client = wire::grpc(node).await?;
    let large = Message { body: LARGE.clone(), keys: vec!["large".into()], ..Message::default() };
    client.send(wire::send_request("large", large, 1)).await?;
    let reads_batches = matches!(load, Load::Batches | Load::Together | Load::Spread);
    for _ in 0..if reads_batches { 8 } else { 0 } {
        let small = Message { body: LARGE.slice(..1024), ..Message::default() };
        client.send(wire::send_request("batches", small, 10_000)).await?;
    }
    let mut socket = Socket::connect(node).await?;
    for topic in ["woken", "quiet", "sink", super::small::TOPIC] {
        let created = socket.call_http(&format!("PUT /v1/topics/{topic}"), b"").await?;
        ensure!(created, "cannot create topic {topic}");
    }
    Ok(())
}

/// Runs `count` clients at once, each given its number and one of `nodes` in turn.
async fn clients<F>(
    nodes: &[SocketAddr],
    count: usize,
    client: fn(usize, SocketAddr) -> F,
) -> Served
where
    F: Future<Output = Result<bool>> + Send + 'static,
{
    let tasks = (0..count).map(|n| tokio::spawn(client(n, nodes[n % nodes.len()])));
    let outcomes = join_all(tasks).await.into_iter();
    outcomes.map(|outcome| Served::from(outcome.expect("no client panics"))).collect()
}

fn pull(topic: &str, offset: usize, wait: Duration) -> String {
    format!("GET /v1/topics/{topic}/queues/0/messages?offset={offset}&wait_ms={}", wait.as_millis())
}

impl Load {
    /// `nodes` has the leader of the topic `sink` first.
    pub(super) async fn run(self, nodes: &[SocketAddr]) -> Served {
        let (loads, nodes) = match self {
            Self::Together => (&SIX[..], &nodes[..1]),
            Self::Spread => (&SIX[..], nodes),
            _ => (std::slice::from_ref(&self), &nodes[..1]),
        };
        join_all(loads.iter().map(|load| load.run_one(nodes).boxed())).await.into_iter().collect()
    }

    async fn run_one(self, nodes: &[SocketAddr]) -> Served {
        match self {
            Self::Together | Self::Spread => unreachable!("these are made of others"),
            Self::Burst => {
                clients(nodes, 100, |_, node| async move {
                    Socket::connect(node).await?.send_classic("sink", 0, &LARGE).await
                })
                .await
            }
            Self::InTurn => in_turn(nodes).await,
            Self::Stalled => {
                clients(nodes, 100, stall).await;
                Served::default()
            }
            Self::Woken => {
                let polls = clients(nodes, 100, |_, node| async move {
                    Socket::connect(node).await?.call_http(&pull("woken", 0, STAY * 6), b"").await
                });
                let send = clients(nodes, 1, |_, node| async move {
                    sleep(STAY / 10).await;
                    Socket::connect(node).await?.send_classic("woken", 0, &LARGE).await
                });
                <[_; 2]>::from(tokio::join!(polls, send)).into_iter().collect()
            }
            Self::Batches => clients(nodes, 32, read_batches).await,
            Self::Polls => {
                clients(nodes, 15_000, |n, node| async move {
                    sleep(arrival(n)).await;
                    Socket::connect(node).await?.call_http(&pull("quiet", 0, STAY), b"").await
                })
                .await
            }
            Self::Grpc => {
                let sent = clients(nodes, 100, |_, node| async move {
                    let message = Message { body: LARGE.clone(), ..Message::default() };
                    let request = wire::send_request("sink", message, 1);
                    Ok(wire::grpc(node).await?.send(request).await.is_ok())
                });
                [sent.await, clients(nodes, 100, read_grpc).await].into_iter().collect()
            }
            Self::Compressed => clients(nodes, 100, send_compressed).await,
            Self::Json => clients(nodes, 12, send_json).await,
            Self::Slow => clients(nodes, 100, send_slowly).await,
            Self::Lookups => {
                clients(nodes, 100, |_, node| async move {
                    let line = "GET /v1/topics/large/messages?key=large";
                    Socket::connect(node).await?.call_http(line, b"").await
                })
                .await
            }
            Self::Idle => {
                clients(nodes, 15_000, |n, node| async move {
                    sleep(arrival(n)).await;
                    let mut socket = Socket::connect(node).await?;
                    let served = socket.call_http("GET /healthz", b"").await;
                    sleep(STAY).await;
                    served
                })
                .await
            }
        }
    }
}

/// Crowds arrive at 5,000 a second.
fn arrival(client: usize) -> Duration {
    Duration::from_micros(200 * client as u64)
}

async fn in_turn(nodes: &[SocketAddr]) -> Served {
    let (mut open, mut outcomes) = (Vec::new(), Vec::new());
    for node in nodes.iter().cycle().take(60) {
        let send = async {
            let socket = open.push_mut(Socket::connect(*node).await?);
            socket.send_classic("sink", 0, &LARGE).await
        };
        outcomes.push(Served::from(send.await));
    }
    outcomes.into_iter().collect()
}

async fn stall(client: usize, node: SocketAddr) -> Result<bool> {
    let mut socket = Socket::connect(node).await?;
    if client.is_multiple_of(2) {
        socket.ask_http(&pull("large", 0, STAY), b"").await?;
    } else {
        let fields = json!({
            "consumerGroup": "stalled", "topic": "large", "queueId": 0, "queueOffset": 0,
            "maxMsgNums": 1, "sysFlag": 4, "subscription": "*",
        });
        socket.ask_classic(11, fields, b"").await?;
    }
    sleep(STAY).await;
    Ok(false)
}

async fn read_batches(client: usize, node: SocketAddr) -> Result<bool> {
    let (mut socket, mut served) = (Socket::connect(node).await?, true);
    for round in 0..16 {
        let line = pull("batches", 2500 * client + 32 * round, STAY);
        served &= socket.call_http(&line, b"").await?;
    }
    Ok(served)
}

async fn read_grpc(client: usize, node: SocketAddr) -> Result<bool> {
    let (topic, offset) = ("sink".into(), client as u64);
    let request = PullRequest { topic, offset, wait_ms: Some(0), ..PullRequest::default() };
    Ok(!wire::grpc(node).await?.pull(request).await?.get_ref().messages.is_empty())
}

async fn send_compressed(_: usize, node: SocketAddr) -> Result<bool> {
    static PACKED: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let (plain, mut packed) = (vec![b'z'; 4 * MIB], Vec::new());
        let read = ZlibEncoder::new(&plain[..], Compression::best()).read_to_end(&mut packed);
        read.map(|_| packed).expect("it is all in memory")
    });
    Socket::connect(node).await?.send_classic("sink", COMPRESSED, &PACKED).await
}

async fn send_json(_: usize, node: SocketAddr) -> Result<bool> {
    static BODY: LazyLock<String> = LazyLock::new(|| {
        json!({"messages": vec![json!({"body": "j".repeat(1024)}); 16_384]}).to_string()
    });
    Socket::connect(node).await?.call_http("POST /v1/topics/sink/messages", BODY.as_bytes()).await
}

async fn send_slowly(_: usize, node: SocketAddr) -> Result<bool> {
    let (mut socket, length) = (Socket::connect(node).await?, LARGE.len());
    let line = "POST /v1/topics/sink/messages?raw=true HTTP/1.1";
    socket.write(format!("{line}\r\ncontent-length: {length}\r\n\r\n").as_bytes()).await?;
    for piece in LARGE.chunks(length / 64) {
        socket.write(piece).await?;
        sleep(STAY / 64).await;
    }
    timeout(STAY * 3, socket.http_reply()).await?
}

impl fmt::Display for Load {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

//! What clients see of the memory budget. How much memory a node then has is the benchmark's to measure.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{
    StreamExt,
    future::try_join_all,
    stream::{self, BoxStream, FuturesUnordered},
};
use holdfast_client::{Client, Message};
use holdfast_proto::{
    rocketmq::{self, SendMessageResponse},
    v1::{ERROR_CODE_KEY, PullRequest, messaging_client::MessagingClient},
};
use holdfast_tests::{Cluster, Node, PATIENCE, eventually, in_time};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::http2,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message as _;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{create_user, send};

const LARGE: usize = 4 << 20;
const SEND: &str = "/v1/topics/large/messages?raw=true&queue=0";
const PULL: &str = "/v1/topics/large/queues/0/messages?max=1";

/// It has room for one large upload, and one large reply.
async fn small_node() -> Result<Cluster> {
    Cluster::builder(1).args(["--memory", "32MiB"]).start().await
}

async fn send_large(node: &Node) -> Result<()> {
    node.http().request(Method::POST, SEND, vec![b'x'; LARGE]).await?.ok().map(drop)
}

async fn until(node: &Node, series: &str, holds: fn(f64) -> bool) -> Result<()> {
    eventually(series, || async {
        let value = node.http().metric(&format!("holdfast_{series}")).await?;
        ensure!(holds(value), "it is {value}");
        Ok(())
    })
    .await
}

async fn begin(node: &Node, text: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(node.address()).await?;
    stream.write_all(text.as_bytes()).await?;
    Ok(stream)
}

async fn status_of(stream: &mut TcpStream) -> Result<String> {
    let mut line = [0; 12];
    in_time("a reply begins", stream.read_exact(&mut line)).await??;
    Ok(String::from_utf8_lossy(&line[9..]).into_owned())
}

type Frames = BoxStream<'static, Result<Frame<Bytes>, Infallible>>;

/// A request on an HTTP/2 connection of its own, which lasts until the node closes it.
async fn over_http2(
    node: &Node,
    head: http::request::Builder,
    body: Frames,
) -> Result<Response<Incoming>> {
    let socket = TokioIo::new(TcpStream::connect(node.address()).await?);
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
    tokio::spawn(connection);
    Ok(in_time("a reply begins", sender.send_request(head.body(StreamBody::new(body))?)).await??)
}

/// A gRPC call that announces a large message, and never sends it.
async fn unfinished_call(node: &Node, path: &str) -> Result<Response<Incoming>> {
    let prefix = Frame::data(Bytes::from_static(&[0, 0, 0x40, 0, 0]));
    let head = Request::post(format!("http://localhost/{path}"));
    let body = stream::iter([Ok(prefix)]).chain(stream::pending()).boxed();
    over_http2(node, head.header("content-type", "application/grpc"), body).await
}

#[tokio::test]
async fn an_upload_that_stalls_holds_up_no_small_send_and_gives_way_to_a_large_one() -> Result<()> {
    let cluster = small_node().await?;
    let (node, uploads) = (cluster.node(1), r#"memory_used_bytes{lane="uploads"}"#);
    let mut stalled =
        begin(node, &format!("POST {SEND} HTTP/1.1\r\ncontent-length: {LARGE}\r\n\r\n")).await?;
    until(node, uploads, |bytes| bytes > 0.0).await?;
    send(&node.http(), json!({"body": "s".repeat(100_000)})).await?;
    assert_eq!(node.http().metric("holdfast_memory_waits_total").await?, 0.0);

    send_large(node).await?;
    assert_eq!(status_of(&mut stalled).await?, "429");

    let others = async {
        until(node, uploads, |bytes| bytes > 0.0).await?;
        send_large(node).await
    };
    let (refusal, ()) =
        tokio::try_join!(unfinished_call(node, "holdfast.v1.Messaging/Send"), others)?;
    assert_eq!(refusal.headers()[ERROR_CODE_KEY], "overloaded");
    assert_eq!(node.http().get("/v1/topics/large").await?.ok()?["queues"][0]["max_offset"], 2);
    Ok(())
}

#[tokio::test]
async fn a_reader_that_stalls_is_dropped_for_one_that_reads() -> Result<()> {
    let cluster = small_node().await?;
    let (node, replies) = (cluster.node(1), r#"memory_used_bytes{lane="replies"}"#);
    send_large(node).await?;
    let read_promptly = async || {
        until(node, replies, |bytes| bytes > 1e6).await?;
        let reply = node.http().get(PULL).await?.ok()?;
        ensure!(reply["messages"][0]["body"].as_str().map(str::len) == Some(LARGE));
        anyhow::Ok(())
    };

    let mut stalled = begin(node, &format!("GET {PULL} HTTP/1.1\r\n\r\n")).await?;
    read_promptly().await?;
    let mut received = Vec::new();
    _ = in_time("the node hangs up", stalled.read_to_end(&mut received)).await?;
    assert!(received.len() < LARGE);

    // This one reads its socket, and leaves only the stream's window shut.
    let head = Request::get(format!("http://localhost{PULL}"));
    let stalled = over_http2(node, head, stream::empty().boxed()).await?;
    read_promptly().await?;
    assert!(stalled.collect().await.is_err());
    until(node, r#"dropped_connections_total{cause="stalled"}"#, |count| count == 2.0).await
}

#[tokio::test]
async fn one_connection_sends_and_reads_more_than_fits_and_leaves_nothing_taken() -> Result<()> {
    let cluster = small_node().await?;
    let node = cluster.node(1);
    let client = Client::builder(cluster.servers()).timeout(PATIENCE).connect().await?;
    client.create_topic("large", 1).await?;
    let exchanges = (0..4).map(async |offset| {
        let (producer, pull) = (client.producer("large"), client.pull("large", 0, offset));
        producer.send(Message::new(vec![7; LARGE])).await?;
        eventually("it can be read", || async {
            ensure!(pull.clone().await?.messages.first().is_some_and(|it| it.offset == offset));
            Ok(())
        })
        .await
    });
    try_join_all(exchanges).await?;
    for lane in ["holds", "waiting", "uploads", "writes", "scratch"] {
        until(node, &format!("memory_used_bytes{{lane=\"{lane}\"}}"), |bytes| bytes == 0.0).await?;
    }
    until(node, r#"memory_used_bytes{lane="replies"}"#, |bytes| bytes < 1e5).await
}

#[tokio::test]
async fn a_body_of_unknown_length_is_read_in_steps_up_to_the_limit() -> Result<()> {
    let cluster = small_node().await?;
    let head = format!("POST {SEND} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n");
    for (bytes, want) in [(4096, "200"), (4097, "200"), (LARGE, "200"), (6 * LARGE + 1, "413")] {
        let request = format!("{head}{bytes:x}\r\n{}\r\n0\r\n\r\n", "c".repeat(bytes));
        assert_eq!(status_of(&mut begin(cluster.node(1), &request).await?).await?, want, "{bytes}");
    }
    let stored = cluster.node(1).http().metric("holdfast_stored_bytes_total").await?;
    assert_eq!(stored, (4096 + 4097 + LARGE) as f64);
    Ok(())
}

#[tokio::test]
async fn pulls_beyond_a_connections_share_are_refused_and_others_are_still_held() -> Result<()> {
    let cluster = small_node().await?;
    let (node, http) = (cluster.node(1), cluster.node(1).http());
    http.put("/v1/topics/orders", &json!({"queues": 1})).await?.ok()?;
    let greedy = MessagingClient::connect(format!("http://{}", node.address())).await?;
    let request =
        PullRequest { topic: "orders".into(), wait_ms: Some(60_000), ..Default::default() };
    let mut pulls: FuturesUnordered<_> =
        (0..1400).map(|_| async { greedy.clone().pull(request.clone()).await }).collect();
    let refusal = in_time("one is refused", pulls.next()).await?.unwrap().unwrap_err();
    assert_eq!(refusal.metadata().get(ERROR_CODE_KEY).unwrap(), "too_many_holds");
    assert!(refusal.message().contains("--memory"), "{refusal}");
    until(node, r#"memory_refusals_total{lane="holds"}"#, |count| count > 0.0).await?;

    let other = http.get("/v1/topics/orders/queues/0/messages?wait_ms=100").await?.ok()?;
    assert_eq!(other["status"], "no_new_message");
    send(&http, json!({"body": "small"})).await.map(drop)
}

#[tokio::test]
async fn idle_connections_make_way_for_new_ones_and_a_held_pull_does_not() -> Result<()> {
    let cluster = small_node().await?;
    let node = cluster.node(1);
    node.http().put("/v1/topics/orders", &json!({"queues": 1})).await?.ok()?;
    let poll = "GET /v1/topics/orders/queues/0/messages?wait_ms=60000 HTTP/1.1\r\n\r\n";
    let mut held = begin(node, poll).await?;
    node.holds(1).await?;
    let mut idle = Vec::new();
    for _ in 0..350 {
        let mut stream = begin(node, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await?;
        // The node's settings, or its reset if even the wait for room was in vain.
        _ = tokio::time::timeout(Duration::from_secs(20), stream.read_u8()).await?;
        idle.push(stream);
    }
    until(node, r#"dropped_connections_total{cause="idle"}"#, |count| count > 0.0).await?;
    send(&node.http(), json!({"body": "new"})).await?;
    assert_eq!(status_of(&mut held).await?, "200");
    Ok(())
}

#[tokio::test]
async fn a_stranger_is_refused_before_its_body_is_read() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = cluster.node(1);
    create_user(&node.http(), "root", "*").await?;
    let head =
        format!("POST {SEND} HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: {LARGE}\r\n\r\n");
    assert_eq!(status_of(&mut begin(node, &head).await?).await?, "401");
    let mut eager = begin(node, &head.replace("expect: 100-continue\r\n", "")).await?;
    assert_eq!(status_of(&mut eager).await?, "401");
    eager.write_all(&vec![0; LARGE]).await?;

    let native = unfinished_call(node, "holdfast.v1.Messaging/Send").await?;
    assert_eq!(native.headers()[ERROR_CODE_KEY], "unauthenticated");
    let reply = unfinished_call(node, "apache.rocketmq.v2.MessagingService/SendMessage").await?;
    let reply = SendMessageResponse::decode(&reply.collect().await?.to_bytes()[5..])?;
    assert_eq!(reply.status.unwrap_or_default().code(), rocketmq::Code::Unauthorized);
    Ok(())
}

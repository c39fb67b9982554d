//! The client ports: what they survive, and what else they speak.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use holdfast_client::proto;
use holdfast_tests::{Cluster, Http, Port, eventually, in_time};
use http_body_util::Full;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::transport::Channel;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::send;

async fn channel(address: SocketAddr) -> Result<Channel> {
    Ok(Channel::from_shared(format!("http://{address}"))?.connect().await?)
}

async fn grpc_health(address: SocketAddr) -> Result<ServingStatus> {
    let reply =
        HealthClient::new(channel(address).await?).check(HealthCheckRequest::default()).await?;
    Ok(reply.get_ref().status())
}

#[tokio::test]
async fn garbage_and_silence_hold_up_nobody() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = cluster.node(1);
    let mut stalled = Vec::new();
    for start in [
        &b""[..],
        b"PRI * HT",
        b"\x16\x03\x01",
        b"GET / HTTP/1.1\r\n",
        b"PUT /v1/topics/a HTTP/1.1\r\ncontent-length: 9\r\n\r\n{",
    ] {
        let mut stream = TcpStream::connect(node.address()).await?;
        stream.write_all(start).await?;
        stalled.push(stream);
    }
    for start in [&b"\x00"[..], b"\x01", b"\x16", b"\xff", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        let mut stream = TcpStream::connect(node.address()).await?;
        stream.write_all(&[start, &[0xfe; 512]].concat()).await?;
        _ = stream.shutdown().await;
        _ = in_time("the node hangs up", stream.read_to_end(&mut Vec::new())).await?;
    }
    assert_eq!(send(&node.http(), json!({"body": "still here"})).await?["offset"], 0);
    Ok(())
}

#[tokio::test]
async fn more_connections_than_descriptors_are_survived() -> Result<()> {
    let limit = ["sh", "-c", r#"ulimit -n 256 && exec "$@""#, "sh"];
    let cluster = Cluster::builder(1)
        .each(move |_, spec| spec.prefix = limit.map(Into::into).into())
        .start()
        .await?;
    let (node, early) = (cluster.node(1), cluster.node(1).http());
    send(&early, json!({"body": "before", "queue": 0})).await?;
    let mut flood = Vec::new();
    for _ in 0..300 {
        flood.push(TcpStream::connect(node.address()).await?);
    }
    node.logs("cannot accept client connections").await?;
    assert_eq!(send(&early, json!({"body": "during", "queue": 0})).await?["offset"], 1);
    drop(flood);
    node.ready().await
}

#[tokio::test]
async fn each_listener_names_its_own_addresses() -> Result<()> {
    let second = Port::reserve()?;
    let flags = ["--listen", &second.address().to_string(), "--advertise", "outside:1, inside:2"];
    let cluster = Cluster::builder(1).args(flags).start().await?;
    for (address, want) in
        [(cluster.node(1).address(), "outside:1"), (second.address(), "inside:2")]
    {
        assert_eq!(Http::new(address).get("/v1/cluster").await?.ok()?["nodes"][0]["address"], want);
    }
    Ok(())
}

#[tokio::test]
async fn a_send_of_countless_messages_is_refused_undecoded() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let empty_messages = b"\x12\x00".repeat(100_000);
    let code = grpc_error(cluster.node(1).address(), "holdfast.v1.Messaging/Send", &empty_messages)
        .await?;
    // Decoded, it would have failed for its missing topic.
    assert_eq!(code.as_deref(), Some("too_large"));

    let path = "apache.rocketmq.v2.MessagingService/SendMessage";
    let code = grpc_error(cluster.node(1).address(), path, &b"\x0a\x00".repeat(100_000)).await?;
    assert_eq!(code.as_deref(), Some("too_large"));
    Ok(())
}

#[tokio::test]
async fn reflection_lists_the_services() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut client = ServerReflectionClient::new(channel(cluster.node(1).address()).await?);
    let reply =
        client.server_reflection_info(stream::iter([request])).await?.into_inner().next().await;
    let listing = format!("{:?}", reply.context("no reply")??);
    for service in [
        "holdfast.v1.Messaging",
        "holdfast.v1.Groups",
        "holdfast.v1.Admin",
        "grpc.health.v1.Health",
    ] {
        assert!(listing.contains(service), "{listing}");
    }
    Ok(())
}

#[tokio::test]
async fn a_node_without_a_quorum_hangs_up_and_still_tells_its_state() -> Result<()> {
    let cluster = Cluster::builder(3).args(["--heartbeat", "100ms"]).start().await?;
    let (node, http) = (cluster.node(1), cluster.node(1).http());
    send(&http, json!({"body": "x", "queue": 1})).await?;
    eventually("gRPC health says so", || async {
        ensure!(grpc_health(node.address()).await? == ServingStatus::Serving);
        Ok(())
    })
    .await?;
    let mut held = TcpStream::connect(node.address()).await?;
    held.write_all(b"GET /v1/topics/orders/queues/0/messages?wait_ms=60000 HTTP/1.1\r\n\r\n")
        .await?;
    node.holds(1).await?;

    cluster.others(node).into_iter().for_each(|other| other.kill());
    let mut reply = String::new();
    in_time("the node hangs up", held.read_to_string(&mut reply)).await??;
    assert!(reply.starts_with("HTTP/1.1 503"), "{reply}");
    for (path, status) in
        [("/healthz", 200), ("/readyz", 503), ("/metrics", 200), ("/v1/cluster", 200), ("/", 200)]
    {
        assert_eq!(node.http().get(path).await?.status, status, "{path}");
    }
    eventually("gRPC health says so", || async {
        ensure!(grpc_health(node.address()).await? == ServingStatus::NotServing);
        Ok(())
    })
    .await
}

/// Makes any gRPC call, and returns its error code.
async fn grpc_error(address: SocketAddr, path: &str, message: &[u8]) -> Result<Option<String>> {
    let framed = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), message].concat();
    let request = http::Request::post(format!("http://{address}/{path}"))
        .header("content-type", "application/grpc")
        .body(Full::new(Bytes::from(framed)))?;
    let reply = Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http()
        .request(request)
        .await?;
    Ok(reply
        .headers()
        .get(proto::ERROR_CODE_KEY)
        .map(|code| code.to_str())
        .transpose()?
        .map(str::to_owned))
}

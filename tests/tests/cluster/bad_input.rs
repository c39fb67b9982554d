//! What a client gets wrong is refused by name, stores nothing, and harms no node.

use std::net::SocketAddr;

use anyhow::Result;
use holdfast_client::{Code, Filter, Message};
use holdfast_tests::{Cluster, in_time};
use http::Method;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{assert_all_store, client, send};

const MIB: usize = 1 << 20;

/// A send whose first message is good, so that a partly stored request would show.
fn send_with(bad: serde_json::Value) -> String {
    json!({"messages": [{"body": "good", "queue": 0}, bad]}).to_string()
}

#[tokio::test]
async fn bad_http_requests_are_refused_with_their_cause() -> Result<()> {
    let cluster = Cluster::builder(1).args(["--auto-create-topics=false"]).start().await?;
    let client = client(&cluster).await?;
    client.create_topic("t", 2).await?;
    send(&client, "t", &["only"]).await?;

    let get = |path: &str| (Method::GET, format!("/v1/{path}"), String::new());
    let pull = |query: &str| get(&format!("topics/t/queues/0/messages?{query}"));
    let put = |name: &str, body: &str| (Method::PUT, format!("/v1/topics/{name}"), body.to_owned());
    let post = |path: &str, body: String| (Method::POST, format!("/v1/topics/{path}"), body);
    let send = |body: String| post("t/messages", body);
    let properties: serde_json::Map<_, _> =
        (0..129).map(|n| (format!("p{n}"), json!(""))).collect();
    let invalid = (400, "invalid_argument");
    let too_large = (413, "too_large");

    let mut wrong = Vec::new();
    for ((method, path, body), (status, code), cause) in [
        (get("topics/nope"), (404, "topic_not_found"), "nope"),
        (get("topics/nope/queues/0/messages?offset=0"), (404, "topic_not_found"), "nope"),
        (post("nope/messages", send_with(json!({"body": ""}))), (404, "topic_not_found"), "nope"),
        (get("topics/t/queues/2/messages?offset=0"), (404, "queue_not_found"), "2"),
        (send(send_with(json!({"body": "", "queue": 77}))), (404, "queue_not_found"), "77"),
        (get("topics/t/queues/-1/messages?offset=0"), invalid, "-1"),
        (get("nothing"), (404, "not_found"), "no such path"),
        (pull("offset=-1"), invalid, "offset"),
        (pull("offset=18446744073709551616"), invalid, "offset"),
        (pull("offset=0&wait_ms=soon"), invalid, "wait_ms"),
        (get("topics/t/queues/0/offset?at=%202026-03-01"), invalid, "RFC 3339"),
        (pull("offset=0&max=-3"), invalid, "max"),
        (pull("offset=0&sql=a%20%3D"), (400, "invalid_filter"), "expected"),
        (put("two%20words", "{}"), (400, "invalid_name"), "two words"),
        (put("..%2Fup", "{}"), (400, "invalid_name"), "../up"),
        (put(&"x".repeat(128), "{}"), (400, "invalid_name"), "127"),
        (put("wide", r#"{"queues":1025}"#), invalid, "1025"),
        (put("none", r#"{"queues":0}"#), invalid, "queues"),
        (put("%DLQ%g", r#"{"queues":2}"#), invalid, "one queue"),
        (put("typo", r#"{"queus":2}"#), invalid, "queus"),
        (put("t", r#"{"queues":1}"#), (409, "conflict"), "queues"),
        (send(r#"{"messages":[{"body":"cut"#.into()), invalid, "column 25"),
        (send("hello".into()), invalid, "JSON object"),
        (send(r#"{"messages":[]}"#.into()), invalid, "message"),
        (send(send_with(json!({"body": 7}))), invalid, "string"),
        (send(send_with(json!({"body_base64": "!"}))), invalid, "base64"),
        (send(send_with(json!({"body": "a", "body_base64": "YQ=="}))), invalid, "body_base64"),
        (send(send_with(json!({"body": "", "properties": properties}))), too_large, "128"),
        (send(send_with(json!({"body": "x".repeat(4 * MIB + 1)}))), too_large, "4194305"),
        (post("t/messages?raw=true", "x".repeat(4 * MIB + 1)), too_large, "4194304"),
    ] {
        let case = format!("{method} {path} {body:.80}");
        let reply = cluster.node(1).http().request(method, &path, body).await?;
        let named =
            reply.error_code().is_some_and(|got| got == code) && reply.text().contains(cause);
        if reply.status != status || !named {
            wrong.push(format!("{case}: {} {}", reply.status, reply.text()));
        }
    }

    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!(client.topics().await?.len(), 1);
    assert_all_store(&cluster, "t", &["only"]).await
}

#[tokio::test]
async fn bad_grpc_calls_are_refused_with_their_cause() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let client = client(&cluster).await?;
    let producer = client.producer("t");
    producer.send(Message::new("before").queue(0)).await?;

    let with_good = |bad| producer.send_all([Message::new("good").queue(0), bad]);
    let with_keys = (0..128).fold(Message::new("x"), |message, _| message.key("k"));
    for (error, code, cause) in [
        (producer.send_all(vec![with_keys; 4096]).await.err(), Code::TooLarge, "528384"),
        (client.pull("nope", 0, 0).await.err(), Code::TopicNotFound, "nope"),
        (client.pull("t", u32::MAX, 0).await.err(), Code::QueueNotFound, "4294967295"),
        (
            client.pull("t", 0, 0).filter(Filter::sql("a =")).await.err(),
            Code::InvalidFilter,
            "expected",
        ),
        (client.create_topic("", 1).await.err(), Code::InvalidName, "name"),
        (client.producer("a/b").send(Message::new("")).await.err(), Code::InvalidName, "a/b"),
        (with_good(Message::new("").queue(4)).await.err(), Code::QueueNotFound, "4"),
        (with_good(Message::new(vec![0; 4 * MIB + 1])).await.err(), Code::TooLarge, "4194305"),
    ] {
        let got = error.as_ref().map(|error| (error.code(), error.message().contains(cause)));
        assert_eq!(got, Some((code, true)), "{cause}: {error:?}");
    }

    producer.send(Message::new("after").queue(0)).await?;
    assert_eq!(client.topics().await?.len(), 1);
    assert_all_store(&cluster, "t", &["before", "after"]).await
}

/// Writes the bytes, and returns whatever comes back until the node hangs up.
async fn answer_to(address: SocketAddr, bytes: &[u8]) -> Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    let mut answer = Vec::new();
    // The node may hang up at any point, which is a fine answer too.
    let _ = stream.write_all(bytes).await;
    let _ = stream.shutdown().await;
    let _ = in_time("the node hangs up", stream.read_to_end(&mut answer)).await?;
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

#[tokio::test]
async fn garbage_on_either_port_harms_nothing() -> Result<()> {
    let cluster = Cluster::start(3).await?;
    let client = client(&cluster).await?;
    send(&client, "t", &["before"]).await?;

    let mut noise = vec![0; 64 << 10];
    StdRng::seed_from_u64(1).fill_bytes(&mut noise);
    let openings: [&[u8]; 9] = [
        b"",
        b"\0",
        b"\0\0\0\0\0\0\0\0",
        b"\0\0\0\x20\0\0\0\x10",
        b"\xff\xff\xff\xff",
        b"\x16\x03\x01",
        b"GET ",
        b"POST /v1/topics/t/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99999999999\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ];
    for spec in cluster.nodes().iter().map(|node| node.spec()) {
        for address in [spec.listen, spec.peer] {
            for opening in openings {
                answer_to(address, opening).await?;
                answer_to(address, &[opening, &noise].concat()).await?;
            }
        }
    }

    send(&client, "t", &["after"]).await?;
    for node in cluster.nodes() {
        assert!(node.is_running() && !node.log().contains("panicked"), "node {}", node.id());
    }
    assert_all_store(&cluster, "t", &["before", "after"]).await
}

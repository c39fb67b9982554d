//! Access control over HTTP and native gRPC. The tables come from the two APIs' own descriptions, so an
//! operation that is added later is in them.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use holdfast_client::proto::{self, send_stream_response::Outcome};
use holdfast_tests::{Cluster, Http, Node};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use prost::{Message, encoding};
use prost_types::{DescriptorProto, FileDescriptorSet};
use serde_json::{Value, json};

use crate::{SECRET, api::Api, basic, create_user, send, three_nodes};

/// Any user may call these, and they show only what that user has a right to.
const FOR_ANY_USER: [&str; 3] = ["getcluster", "listtopics", "listgroups"];

fn signed_in(node: &Node, access_key: &str) -> Http {
    node.http().header("authorization", &basic(access_key, SECRET))
}

/// Makes a topic, a group, `root` and `neighbour`, who administers other names. Returns values for requests.
async fn furnish(node: &Node) -> Result<Value> {
    let http = node.http();
    send(&http, json!({"body": "classified", "queue": 0})).await?;
    let delayed = send(&http, json!({"body": "later", "delay_ms": 600_000})).await?;
    let half = send(&http, json!({"body": "half", "transactional": {}})).await?;
    http.put("/v1/groups/billing/offsets/orders/0", &json!({"offset": 0})).await?.ok()?;
    create_user(&http, "root", "*").await?;
    create_user(&signed_in(node, "root"), "neighbour", "other-*").await?;
    Ok(json!({
        "recall_handle": delayed["recall_handle"],
        "transaction_id": half["transaction_id"],
        "wait_ms": 0,
        "peer_address": node.spec().peer.to_string(),
    }))
}

/// Who is turned away from an operation, and with which code.
fn outsiders(operation: &str) -> [(String, Option<&'static str>); 5] {
    let lacks_right =
        (!FOR_ANY_USER.contains(&operation.to_lowercase().as_str())).then_some("forbidden");
    [
        (String::new(), Some("unauthenticated")),
        ("Basic !".into(), Some("unauthenticated")),
        (basic("nobody", SECRET), Some("unauthenticated")),
        (basic("root", "a wrong secret"), Some("unauthenticated")),
        (basic("neighbour", SECRET), lacks_right),
    ]
}

fn is_refusal(code: Option<&str>) -> bool {
    matches!(code, Some("unauthenticated" | "forbidden"))
}

#[tokio::test]
async fn every_http_operation_is_refused_to_outsiders() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = cluster.node(1);
    let (values, api, root) =
        (furnish(node).await?, Api::of(&node.http()).await?, signed_in(node, "root"));
    let state = async || {
        let mut state = Vec::new();
        for path in ["/v1/topics", "/v1/groups", "/v1/users"] {
            state.push(root.get(path).await?.ok()?);
        }
        anyhow::Ok(state)
    };
    let before = state().await?;

    let (open, guarded): (Vec<_>, Vec<_>) =
        api.operations().partition(|it| it.description["security"] == json!([]));
    assert_eq!(
        open.iter().map(|it| it.id).collect::<Vec<_>>(),
        ["alive", "metrics", "ready", "describe"]
    );
    for operation in &guarded {
        for (authorization, want) in outsiders(operation.id) {
            let reply = api
                .call(&node.http().header("authorization", &authorization), operation, &values)
                .await?;
            assert_eq!(
                reply.error_code().as_deref(),
                want,
                "{} with {authorization:?}: {}",
                operation.id,
                reply.text()
            );
            assert!(want.is_some() || !reply.text().contains("orders"), "{}", reply.text());
        }
    }
    assert_eq!(state().await?, before);
    assert!(root.get("/metrics").await?.text().contains("billing"));
    for outsider in [node.http(), signed_in(node, "neighbour")] {
        let metrics = outsider.get("/metrics").await?.text();
        assert!(
            metrics.contains("holdfast_held_pulls")
                && !metrics.contains("billing")
                && !metrics.contains("orders")
        );
    }
    for operation in &guarded {
        let reply = api.call(&root, operation, &values).await?;
        assert!(
            !is_refusal(reply.error_code().as_deref()),
            "{} is refused to root: {}",
            operation.id,
            reply.text()
        );
    }
    Ok(())
}

/// Fills in the fields of a request by their names.
fn request_for(shape: &DescriptorProto, values: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    for field in &shape.field {
        let tag = field.number().unsigned_abs();
        let content = match field.name() {
            "name" if shape.name().contains("Group") => "billing".into(),
            "name" | "topic" => "orders".into(),
            "group" => "billing".into(),
            "member" | "key" | "access_key" => "shop".into(),
            "ack" | "messages" => Vec::new(),
            "grant" => proto::Grant { right: proto::Right::Produce.into(), ..Default::default() }
                .encode_to_vec(),
            "wait_ms" => {
                encoding::uint64::encode(tag, &0, &mut bytes);
                continue;
            }
            name => match values[name].as_str() {
                Some(text) => text.into(),
                None => continue,
            },
        };
        encoding::bytes::encode(tag, &content, &mut bytes);
    }
    bytes
}

/// Makes any gRPC call, and returns its error code.
pub(crate) async fn grpc_error(
    address: SocketAddr,
    path: &str,
    authorization: &str,
    message: &[u8],
) -> Result<Option<String>> {
    let framed = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), message].concat();
    let request = http::Request::post(format!("http://{address}/{path}"))
        .header("content-type", "application/grpc")
        .header("authorization", authorization)
        .body(Full::new(Bytes::from(framed)))?;
    let reply = Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http()
        .request(request)
        .await?;
    if path.ends_with("SendStream") {
        let body = reply.into_body().collect().await?.to_bytes();
        return Ok(match proto::SendStreamResponse::decode(body.slice(5..))?.outcome {
            Some(Outcome::Error(error)) => Some(error.code),
            _ => None,
        });
    }
    Ok(reply
        .headers()
        .get(proto::ERROR_CODE_KEY)
        .map(|code| code.to_str())
        .transpose()?
        .map(str::to_owned))
}

#[tokio::test]
async fn every_grpc_call_is_refused_to_outsiders() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let (address, values) = (cluster.node(1).address(), furnish(cluster.node(1)).await?);
    let files = FileDescriptorSet::decode(proto::DESCRIPTORS)?.file;
    let mut calls = Vec::new();
    for service in files.iter().flat_map(|file| &file.service) {
        for method in service.method.iter().filter(|method| method.name() != "Ping") {
            let mut shapes = files.iter().flat_map(|file| &file.message_type);
            let shape = shapes
                .find(|shape| method.input_type() == format!(".holdfast.v1.{}", shape.name()));
            let path = format!("holdfast.v1.{}/{}", service.name(), method.name());
            calls.push((
                method.name(),
                path,
                request_for(shape.context("no request type")?, &values),
            ));
        }
    }
    assert!(calls.len() >= 37, "{} calls", calls.len());
    for (name, path, request) in &calls {
        for (authorization, want) in outsiders(name) {
            let code = grpc_error(address, path, &authorization, request).await?;
            assert_eq!(code.as_deref(), want, "{path} with {authorization:?}");
        }
    }
    for (_, path, request) in &calls {
        let code = grpc_error(address, path, &basic("root", SECRET), request).await?;
        assert!(!is_refusal(code.as_deref()), "{path} is refused to root");
    }
    Ok(())
}

#[tokio::test]
async fn revoking_ends_holds_on_every_node_and_no_secret_is_logged() -> Result<()> {
    let cluster = three_nodes().args(["--log-level", "debug"]).start().await?;
    furnish(cluster.node(1)).await?;
    let root = signed_in(cluster.node(1), "root");
    let grant = json!({"right": "consume", "topics": "orders", "groups": "billing"});
    root.post("/v1/users/neighbour/grant", &grant).await?.ok()?;

    let mut holds = Vec::new();
    for node in cluster.nodes() {
        let (puller, receiver) = (signed_in(node, "neighbour"), signed_in(node, "neighbour"));
        holds.push(tokio::spawn(async move {
            puller.get("/v1/topics/orders/queues/1/messages?wait_ms=60000").await
        }));
        let receive = json!({"topic": "orders", "tag": "never", "wait_ms": 60_000});
        holds.push(tokio::spawn(async move {
            receiver.post("/v1/groups/billing/receive", &receive).await
        }));
        node.holds(2).await?;
    }
    root.post("/v1/users/neighbour/revoke", &grant).await?.ok()?;
    for hold in holds {
        assert_eq!(hold.await??.error_code().as_deref(), Some("forbidden"));
    }
    for log in cluster.nodes().iter().map(Node::log) {
        assert!(
            !log.contains(SECRET)
                && !log.contains(&basic("root", SECRET))
                && !log.contains("classified")
        );
    }
    Ok(())
}

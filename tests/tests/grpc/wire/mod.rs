//! Calls that no stock client makes at will: bad input, repeats, and calls to a node that has never seen the
//! client. None of these tests opens a Telemetry stream unless it is about one.

mod consuming;
mod descriptors;
mod producing;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use holdfast_proto::rocketmq::{
    messaging_service_client::MessagingServiceClient, receive_message_response::Content, *,
};
use holdfast_tests::Node;
use tonic::transport::Channel;

type Stub = MessagingServiceClient<Channel>;

async fn connect(node: &Node) -> Result<Stub> {
    Ok(Stub::connect(format!("http://{}", node.address())).await?)
}

fn resource(name: &str) -> Option<Resource> {
    Some(Resource { name: name.into(), ..Resource::default() })
}

fn seconds(seconds: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds, nanos: 0 })
}

fn code(status: Option<Status>) -> Code {
    status.unwrap_or_default().code()
}

/// A request from a client with an id, and one more header.
fn with_header<T>(message: T, name: &'static str, value: &str) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("x-mq-client-id", "client@1".parse().unwrap());
    request.metadata_mut().insert(name, value.parse().unwrap());
    request
}

fn from_java<T>(message: T) -> tonic::Request<T> {
    with_header(message, "x-mq-language", "JAVA")
}

/// For the topic `t`, with its id as its body.
fn message(id: &str) -> Message {
    let system = SystemProperties { message_id: id.into(), ..SystemProperties::default() };
    Message {
        topic: resource("t"),
        body: id.to_owned().into(),
        system_properties: Some(system),
        ..Message::default()
    }
}

fn system(message: &mut Message) -> &mut SystemProperties {
    message.system_properties.get_or_insert_default()
}

async fn send(stub: &mut Stub, messages: Vec<Message>) -> Result<SendMessageResponse> {
    Ok(stub.send_message(from_java(SendMessageRequest { messages })).await?.into_inner())
}

/// From the topic `t`, for the group `g`.
fn receive_request(wait_seconds: i64) -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        group: resource("g"),
        message_queue: Some(MessageQueue { topic: resource("t"), ..MessageQueue::default() }),
        batch_size: 32,
        invisible_duration: seconds(300),
        long_polling_timeout: seconds(wait_seconds),
        ..ReceiveMessageRequest::default()
    }
}

async fn receive(stub: &mut Stub, request: ReceiveMessageRequest) -> Result<(Code, Vec<Message>)> {
    let frames: Vec<_> =
        stub.receive_message(from_java(request)).await?.into_inner().try_collect().await?;
    let (mut code, mut messages) = (None, Vec::new());
    for frame in frames {
        match frame.content {
            Some(Content::Status(status)) => code = Some(status.code()),
            Some(Content::Message(message)) => messages.push(message),
            Some(Content::DeliveryTimestamp(_)) | None => {}
        }
    }
    Ok((code.context("no status")?, messages))
}

/// Creates the topic `t`, and gives the group `g` its place there.
async fn subscribe(stub: &mut Stub) -> Result<()> {
    let route =
        stub.query_route(QueryRouteRequest { topic: resource("t"), endpoints: None }).await?;
    assert_eq!(code(route.into_inner().status), Code::Ok);
    assert_eq!(receive(stub, receive_request(0)).await?, (Code::MessageNotFound, vec![]));
    Ok(())
}

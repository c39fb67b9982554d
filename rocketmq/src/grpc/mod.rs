//! RocketMQ 5's gRPC protocol, `apache.rocketmq.v2.MessagingService`, with no proxy in between.
//!
//! - **Any node serves any call.** After a failover a client's calls arrive before its Telemetry stream does,
//!   if that ever does. So all that a call needs is in the call, or in the broker.
//! - **Outcomes travel in the reply's `status`,** under a gRPC status of OK.
//! - **A call waits out an election** until just before its deadline, because clients retry without a pause and
//!   would spend all their attempts within milliseconds.
//! - **A route's queues are ways in, not the topic's queues.** The broker places each message, and a receive
//!   takes from the whole topic.
//!
//! What is done for one client's sake is in `quirks`. Left out: lite topics, and the pull calls,
//! which no client makes.

mod addresses;
mod authority;
mod call;
mod consume;
mod delivered;
#[cfg(test)]
mod fuzz;
mod outgoing;
mod produce;
mod quirks;
mod route;
mod service;
mod settings;
mod signature;
mod status;
mod streams;
mod telemetry;
mod time;

use holdfast_broker::{Broker, Credentials, Error, Introduction, MemberId, Protocol};
use holdfast_proto::{
    rocketmq::{HeartbeatResponse, Status, messaging_service_server::MessagingServiceServer},
    v1,
};
use tonic::codegen::http::HeaderMap;

pub use self::{
    authority::{AuthorityMender, has_request},
    service::Messaging,
};
use self::{quirks::Quirks, status::Failure};

/// The service. Each request must carry in its extensions a [`Connection`](holdfast_broker::Connection), and a
/// [`Session`](holdfast_broker::Session) with its [`credentials`].
pub fn service(broker: Broker) -> MessagingServiceServer<Messaging> {
    MessagingServiceServer::new(Messaging::new(broker))
        .max_decoding_message_size(v1::MAX_ENCODED_BYTES)
}

/// What a call's headers show.
pub fn credentials(headers: &HeaderMap) -> Credentials {
    signature::credentials(text(headers, "authorization"), text(headers, "x-mq-date-time"))
}

/// What a call's headers say of its client.
pub fn introduction(headers: &HeaderMap) -> Introduction {
    let [language, version] = ["x-mq-language", "x-mq-client-version"].map(|it| text(headers, it));
    Introduction {
        protocol: Protocol::Grpc.to_string(),
        version: format!("{} {version}", language.to_lowercase()).trim().into(),
        name: MemberId::new(text(headers, "x-mq-client-id")).ok(),
    }
}

/// Whether a call's path is this protocol's.
pub fn serves(path: &str) -> bool {
    path.starts_with("/apache.rocketmq.v2.")
}

/// The reply to a call that is refused unread. It fits every call, since each reply has its status first.
pub fn refusal(headers: &HeaderMap, error: Error) -> HeartbeatResponse {
    let quirks = Quirks::of(text(headers, "x-mq-language"), text(headers, "x-mq-client-version"));
    let Failure { code, message } = error.into();
    HeartbeatResponse { status: Some(Status { code: quirks.code(code).into(), message }) }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or_default()
}

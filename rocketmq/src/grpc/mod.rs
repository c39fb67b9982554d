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
//! What is done for one client's sake is in `quirks`. Left out: lite topics, priorities, and the pull calls,
//! which no client makes.

mod addresses;
mod call;
mod consume;
mod delivered;
mod outgoing;
mod produce;
mod quirks;
mod route;
mod service;
mod settings;
mod signature;
mod status;
mod telemetry;
mod time;

use holdfast_broker::Broker;
use holdfast_proto::{rocketmq::messaging_service_server::MessagingServiceServer, v1};

pub use self::service::Messaging;

/// The service. Each request must carry a [`Connection`](crate::Connection) in its extensions.
pub fn service(broker: Broker) -> MessagingServiceServer<Messaging> {
    MessagingServiceServer::new(Messaging::new(broker))
        .max_decoding_message_size(v1::MAX_ENCODED_BYTES)
}

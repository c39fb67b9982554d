//! Both RocketMQ protocols, translated to Holdfast broker calls.

mod attributes;
mod compression;
pub mod grpc;
mod remoting;

use std::net::SocketAddr;

pub use self::remoting::Remoting;

/// Where a client's connection came in.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    /// Which of the node's listeners accepted it. Routes name each node's address for the same listener.
    pub listener: usize,
    /// The client's address.
    pub peer: SocketAddr,
    /// Whether the client chose TLS.
    pub tls: bool,
}

//! The two places where a peer connection is made.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::frame::Socket;
use crate::Config;

/// Connects to `address`. Names are resolved anew each time, since a peer may come back elsewhere.
pub(super) async fn dial(_config: &Config, address: &str) -> io::Result<Box<dyn Socket>> {
    Ok(Box::new(tuned(TcpStream::connect(address).await?)?))
}

/// Takes a connection that the peer port has accepted.
pub(super) async fn accept(_config: &Config, stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    Ok(Box::new(tuned(stream)?))
}

fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    // Clears away idle connections whose other end vanished without a word.
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(15))
        .with_interval(Duration::from_secs(5));
    SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    Ok(stream)
}

//! The two places where a peer connection is made.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::frame::Socket;
use crate::Config;

/// Mutual TLS between peers.
#[derive(Clone, Debug)]
pub struct PeerTls {
    /// For connections that this node opens.
    pub client: Arc<ClientConfig>,
    /// For those that it accepts. It must demand the caller's certificate.
    pub server: Arc<ServerConfig>,
    /// The name in every peer's certificate. `None`: each must name the host at which it is dialled.
    pub shared_name: Option<ServerName<'static>>,
}

/// Connects to `address`. Names are resolved anew each time, since a peer may come back elsewhere.
pub(crate) async fn dial(config: &Config, address: &str) -> io::Result<Box<dyn Socket>> {
    let stream = tuned(TcpStream::connect(address).await?)?;
    let Some(tls) = &config.tls else { return Ok(Box::new(stream)) };
    let name = tls.shared_name.clone().map_or_else(|| host_name(address), Ok)?;
    let connected = TlsConnector::from(tls.client.clone()).connect(name, stream).await;
    Ok(Box::new(connected.map_err(explained)?))
}

/// Takes a connection that the peer port has accepted.
pub(crate) async fn accept(config: &Config, stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    let stream = tuned(stream)?;
    let Some(tls) = &config.tls else { return Ok(Box::new(stream)) };
    Ok(Box::new(TlsAcceptor::from(tls.server.clone()).accept(stream).await.map_err(explained)?))
}

fn host_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _port)| host);
    host.trim_matches(['[', ']']).to_owned().try_into().map_err(io::Error::other)
}

fn explained(error: io::Error) -> io::Error {
    let advice = "all nodes need the same cluster key, or certificates of one authority";
    io::Error::new(error.kind(), format!("TLS failed ({error}); {advice}"))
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

//! The two places where a peer connection is made.

use std::io;
use std::time::Duration;

use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::frame::Socket;
use crate::config::Config;
use crate::error::invalid;

/// Clears away idle connections whose other end vanished without a word.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Connects to `address`. Names are resolved anew each time, since a peer may come back elsewhere.
pub(super) async fn dial(config: &Config, address: &str) -> io::Result<Box<dyn Socket>> {
    let stream = config.host.dial(address).await?;
    stream.keep_alive(KEEP_ALIVE)?;
    let Some(tls) = &config.tls else { return plain(config, stream) };
    let name = tls.shared_name.clone().map_or_else(|| host_name(address), Ok)?;
    let connected = TlsConnector::from(tls.client.clone()).connect(name, stream).await;
    Ok(Box::new(connected.map_err(explained)?))
}

/// Takes a connection that the peer port has accepted.
pub(crate) async fn accept(
    config: &Config,
    stream: Box<dyn holdfast_host::Socket>,
) -> io::Result<Box<dyn Socket>> {
    stream.keep_alive(KEEP_ALIVE)?;
    let Some(tls) = &config.tls else { return plain(config, stream) };
    Ok(Box::new(TlsAcceptor::from(tls.server.clone()).accept(stream).await.map_err(explained)?))
}

/// With no key to prove, a peer on loopback is known by its user.
fn plain(config: &Config, stream: Box<dyn holdfast_host::Socket>) -> io::Result<Box<dyn Socket>> {
    if !config.trusts_strangers
        && let Some(user) = stream.stranger()?
    {
        return Err(invalid(format!(
            "the other end belongs to the user {user}; nodes of different users need a cluster key"
        )));
    }
    Ok(Box::new(stream))
}

fn host_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _port)| host);
    host.trim_matches(['[', ']']).to_owned().try_into().map_err(io::Error::other)
}

fn explained(error: io::Error) -> io::Error {
    let advice = "all nodes need the same cluster key, or certificates of one authority";
    io::Error::new(error.kind(), format!("TLS failed ({error}); {advice}"))
}

//! Opens connections to peers.

use std::io;
use std::time::Duration;

use futures::FutureExt;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::OTHER_CLUSTER;
use super::frame::Link;
use super::hello::{Callee, Hello, PROTOCOL, Purpose, Welcome};
use super::socket;
use crate::core::Core;

/// Connects to a peer at whichever of its addresses welcomes us first. The membership and the settings may
/// each know a newer address than the other.
pub(crate) async fn connect(core: &Core, to: Callee, purpose: Purpose) -> io::Result<Link> {
    let addresses = core.addresses_of(to.node());
    let mut attempts: FuturesUnordered<_> =
        addresses.iter().map(|address| connect_at(core, address, to, purpose).boxed()).collect();
    let mut failure = io::Error::other(format!("no address is known for node {}", to.node()));
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(link) => return Ok(link),
            // That refusal is what an operator must see, whatever became of the other address.
            Err(_) if failure.to_string().contains(OTHER_CLUSTER) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

pub(super) async fn connect_at(
    core: &Core,
    address: &str,
    to: Callee,
    purpose: Purpose,
) -> io::Result<Link> {
    let hello = Hello {
        protocol: PROTOCOL,
        shard: core.shard,
        cluster: core.cluster(),
        from: core.me,
        to,
        purpose,
    };
    let attempt = within(core.config.call_timeout(), async {
        let mut link = Link::new(socket::dial(&core.config, address).await?);
        link.ask::<Welcome>(&hello).await?.map_err(io::Error::other)?;
        Ok(link)
    });
    attempt.await.map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

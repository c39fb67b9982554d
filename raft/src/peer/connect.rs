//! Opens connections to peers.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use super::frame::Link;
use super::hello::{
    ALREADY_RUNNING, Callee, Hello, OTHER_CLUSTER, OTHER_PROTOCOL, PROTOCOL, Purpose, Welcome,
};
use super::{greet, socket};
use crate::consensus::Consensus;
use crate::error::invalid;

/// Connects to a peer. The membership and the settings may each know a newer address than the other, so both are
/// tried. The membership's has a head start, since a copy of the node may answer at the other.
pub(super) async fn connect(
    consensus: &Consensus,
    to: Callee,
    purpose: Purpose,
) -> io::Result<Link> {
    let addresses = consensus.root().addresses_of(to.node());
    let mut untried = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other(format!("no address is known for node {}", to.node()));
    loop {
        attempts.extend(untried.next().map(|it| connect_at(consensus, it, to, purpose).boxed()));
        let attempt = tokio::select! {
            attempt = attempts.next() => attempt,
            () = sleep(consensus.config.heartbeat * 2), if untried.len() > 0 => continue,
        };
        match attempt {
            None => return Err(failure),
            Some(Ok(link)) => return Ok(link),
            // A refusal is what an operator must see, whatever became of the other address.
            Some(Err(_)) if is_lasting_refusal(&failure.to_string()) => {}
            Some(Err(error)) => failure = error,
        }
    }
}

/// Whether a failure to connect is one that only an operator can mend.
pub(crate) fn is_lasting_refusal(cause: &str) -> bool {
    [OTHER_CLUSTER, OTHER_PROTOCOL, ALREADY_RUNNING].iter().any(|refusal| cause.contains(refusal))
}

pub(super) async fn connect_at(
    consensus: &Consensus,
    address: &str,
    to: Callee,
    purpose: Purpose,
) -> io::Result<Link> {
    let hello = hello(consensus, to, purpose);
    let attempt = within(consensus.config.call_timeout(), async {
        let mut link = Link::new(socket::dial(&consensus.config, address).await?);
        link.writer.push(&hello, greeting(consensus)?)?;
        link.writer.flush().await?;
        await_welcome(consensus, &hello, link).await
    });
    attempt.await.map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))
}

pub(super) fn hello(consensus: &Consensus, to: Callee, purpose: Purpose) -> Hello {
    let cluster = consensus.config.cluster.or(consensus.cluster());
    Hello { protocol: PROTOCOL, group: consensus.group, cluster, from: consensus.me, to, purpose }
}

/// The payloads of a hello.
pub(super) fn greeting(consensus: &Consensus) -> io::Result<Vec<Bytes>> {
    Ok(vec![postcard::to_stdvec(&greet::own(consensus)).map_err(invalid)?.into()])
}

pub(super) async fn await_welcome(
    consensus: &Consensus,
    hello: &Hello,
    mut link: Link,
) -> io::Result<Link> {
    let callee = link.reader.message::<Welcome>().await?.map_err(io::Error::other)?;
    greet::take(consensus, hello, &callee).await?;
    Ok(link)
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

//! What many of the tests do.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_client::{Client, Message, PullResponse, PullStatus};
use holdfast_tests::{Cluster, Node, PATIENCE, in_time};
use tokio_util::task::AbortOnDropHandle;

/// The longest that a node holds a pull.
pub(crate) const LONG_WAIT: Duration = Duration::from_secs(60);

/// A client of every node.
pub(crate) async fn client(cluster: &Cluster) -> Result<Client> {
    Ok(Client::builder(cluster.servers()).timeout(PATIENCE).connect().await?)
}

/// A client that can use this node alone.
pub(crate) async fn client_of(node: &Node) -> Result<Client> {
    Ok(Client::builder([node.address()]).timeout(PATIENCE).connect().await?)
}

/// Runs a future in the background, for as long as the handle is kept.
pub(crate) fn spawn<F>(future: F) -> AbortOnDropHandle<F::Output>
where
    F: IntoFuture<IntoFuture: Send + 'static, Output: Send + 'static>,
{
    AbortOnDropHandle::new(tokio::spawn(future.into_future()))
}

/// Sends these bodies to queue 0.
pub(crate) async fn send(client: &Client, topic: &str, bodies: &[impl AsRef<str>]) -> Result<()> {
    let messages = bodies.iter().map(|body| Message::new(body.as_ref().to_owned()).queue(0));
    client.producer(topic).send_all(messages).await?;
    Ok(())
}

/// The bodies in a pull's reply.
pub(crate) fn bodies(reply: &PullResponse) -> Vec<String> {
    reply
        .messages
        .iter()
        .map(|message| String::from_utf8_lossy(message.body()).into_owned())
        .collect()
}

/// Checks that queue 0 has exactly these bodies on this node, at offsets from 0.
pub(crate) async fn assert_stores(
    node: &Node,
    topic: &str,
    want: &[impl AsRef<str>],
) -> Result<()> {
    let client = client_of(node).await?;
    let end = client.topic(topic).await?.queues[0].max_offset;
    ensure!(end == want.len() as u64, "node {} has {end} messages, not {}", node.id(), want.len());
    let mut want = (0..).zip(want);
    let mut offset = 0;
    while offset < end {
        let reply =
            in_time("a pull is answered", client.pull(topic, 0, offset).max(1024).into_future())
                .await??;
        ensure!(reply.status() == PullStatus::Found, "node {} at {offset}: {reply:?}", node.id());
        for (got, (offset, body)) in reply.messages.iter().zip(&mut want) {
            let same = got.offset == offset && got.body() == body.as_ref();
            ensure!(
                same,
                "node {} has {got:?} in place of {:?} at {offset}",
                node.id(),
                body.as_ref()
            );
        }
        offset = reply.next_offset;
    }
    Ok(())
}

/// [`assert_stores`], on every node.
pub(crate) async fn assert_all_store(
    cluster: &Cluster,
    topic: &str,
    want: &[impl AsRef<str>],
) -> Result<()> {
    for node in cluster.nodes() {
        assert_stores(node, topic, want).await?;
    }
    Ok(())
}

/// The sweep is a safety net: a pull that it had to wake had lost its wake-up.
pub(crate) async fn assert_no_lost_wake_up(cluster: &Cluster) -> Result<()> {
    for node in cluster.nodes() {
        let woken = node.http().metric("holdfast_sweep_woken_pulls_total").await?;
        ensure!(woken == 0.0, "the sweep had to wake {woken} pulls on node {}", node.id());
    }
    Ok(())
}

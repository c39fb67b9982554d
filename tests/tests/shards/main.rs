//! Shards on real nodes: what `docs/scaling.md` promises.

mod failures;
mod founding;
mod moves;
mod recovery;
mod routing;
mod spread;
mod stock;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holdfast_client::{CancellationToken, Client, Message, Producer, proto};
use holdfast_tests::{Cluster, ClusterBuilder, Node, PATIENCE, eventually, in_time};
use tokio::task::JoinHandle;

/// The long heartbeat keeps a busy machine from causing elections.
fn cluster_of(size: u32, shards: u16) -> ClusterBuilder {
    let builder = Cluster::builder(size).shards(shards).args(["--memory", "32MiB"]);
    builder.env("HOLDFAST_HEARTBEAT", "250ms").env("HOLDFAST_REPLICAS", "3")
}

fn client<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Result<Client> {
    let servers = nodes.into_iter().map(|node| node.address().to_string());
    Ok(Client::builder(servers).timeout(PATIENCE).build()?)
}

/// Runs a command. What it printed is the value if it succeeded, and else the error.
async fn cli(cluster: &Cluster, line: &str) -> Result<String> {
    let mut command = cluster.cli(&line.split(' ').collect::<Vec<_>>());
    let output = in_time(line, command.env("HOLDFAST_TIMEOUT", "50s").output()).await??;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{printed}");
    Ok(printed)
}

async fn assert_refused(cluster: &Cluster, line: &str, cause: &str) {
    let error = cli(cluster, line).await.expect_err(line).to_string();
    assert!(error.contains(cause), "{line} should name {cause:?}: {error}");
}

/// Waits until the cluster, as `node` sees it, passes the test.
async fn sees(
    node: &Node,
    what: &str,
    test: impl Fn(&proto::Cluster) -> bool,
) -> Result<proto::Cluster> {
    let client = client([node])?;
    eventually(what, || async {
        let cluster = client.cluster().await?;
        ensure!(test(&cluster), "node {} sees {cluster:?}", node.id());
        Ok(cluster)
    })
    .await
}

async fn healthy(node: &Node) -> Result<proto::Cluster> {
    sees(node, "the cluster is healthy", |it| it.problems.is_empty()).await
}

/// Creates one topic with one queue on each shard, and returns their names by shard.
async fn topic_on_each_shard(client: &Client) -> Result<Vec<String>> {
    let mut topics = Vec::new();
    for number in 0..client.cluster().await?.shards.len() {
        let topic = client.create_topic(&format!("t{number}"), 1).await?;
        topics.push((topic.queues[0].shard, topic.name));
    }
    topics.sort();
    ensure!(
        (0..).zip(&topics).all(|(id, (shard, _))| *shard == Some(id)),
        "they are on {topics:?}"
    );
    Ok(topics.into_iter().map(|(_, name)| name).collect())
}

/// Checks that a topic has exactly the first `count` numbers, in order.
async fn assert_numbers(client: &Client, topic: &str, count: u64) -> Result<()> {
    assert_eq!(client.topic(topic).await?.queues[0].max_offset, count, "{topic}");
    let mut next = 0;
    while next < count {
        for message in client.pull(topic, 0, next).max(1000).await?.messages {
            ensure!(
                message.body()[..] == *next.to_string().as_bytes(),
                "{topic} differs at {next}"
            );
            next += 1;
        }
    }
    Ok(())
}

async fn send_to_each(producers: &[Producer], number: u64) -> Result<()> {
    let mut sends = Vec::new();
    for producer in producers {
        sends.push(producer.send(Message::new(number.to_string())));
    }
    try_join_all(sends).await?;
    Ok(())
}

/// Sends numbers to a topic on each shard in the background, and stops at the first error.
struct Load {
    topics: Vec<String>,
    stop: CancellationToken,
    sent: JoinHandle<Result<u64>>,
}

impl Load {
    async fn start(client: Client) -> Result<Self> {
        let (topics, stop) = (topic_on_each_shard(&client).await?, CancellationToken::new());
        let producers: Vec<_> = topics.iter().map(|topic| client.producer(topic)).collect();
        send_to_each(&producers, 0).await?;
        let stopped = stop.clone();
        let sent = tokio::spawn(async move {
            let mut count = 1;
            while stopped
                .run_until_cancelled(tokio::time::sleep(Duration::from_millis(50)))
                .await
                .is_some()
            {
                send_to_each(&producers, count).await?;
                count += 1;
            }
            Ok(count)
        });
        Ok(Self { topics, stop, sent })
    }

    /// Fails if a send did, or unless each of `nodes` returns all of them once.
    async fn finish(self, nodes: impl IntoIterator<Item = &Node>) -> Result<()> {
        self.stop.cancel();
        let count = self.sent.await??;
        for node in nodes {
            let client = client([node])?;
            for topic in &self.topics {
                in_time("all is read", assert_numbers(&client, topic, count)).await??;
            }
        }
        Ok(())
    }
}

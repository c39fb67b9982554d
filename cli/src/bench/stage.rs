//! What every workload needs: a client, topics, and a place to say how far it is.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_client::{
    Client,
    proto::{Cluster, Topic, cluster::Shard},
};
use indicatif::{ProgressBar, ProgressStyle};

use super::interrupt::Interrupt;
use crate::connection::Connection;

const ADMIN_CALLS_AT_ONCE: usize = 32;

pub(super) struct Stage {
    pub(super) client: Client,
    pub(super) connection: Connection,
    /// Counts messages, on a terminal.
    pub(super) progress: ProgressBar,
    pub(super) interrupt: Rc<Interrupt>,
    pub(super) named_topic: Option<String>,
    temporary_topics: Vec<String>,
}

impl Stage {
    pub(super) async fn new(connection: Connection, named_topic: Option<String>) -> Result<Self> {
        let client = connection.connect().await?;
        let style = ProgressStyle::with_template("{spinner} {elapsed} {human_pos} {msg}")?;
        let progress = ProgressBar::new_spinner().with_style(style).with_message("acknowledged");
        let (interrupt, temporary_topics) = Default::default();
        Ok(Self { client, connection, progress, interrupt, named_topic, temporary_topics })
    }

    pub(super) async fn topic(&mut self, queues: u32) -> Result<Topic> {
        Ok(self.topics(1, queues).await?.remove(0))
    }

    /// Creates topics, or finds them as they are. Several are told apart by a number.
    pub(super) async fn topics(&mut self, count: u32, queues: u32) -> Result<Vec<Topic>> {
        let fresh = || format!("bench-{:08x}", rand::random::<u32>());
        let name = self.named_topic.clone().unwrap_or_else(fresh);
        let names = match count {
            1 => vec![name],
            _ => (0..count).map(|number| format!("{name}-{number}")).collect(),
        };
        if self.named_topic.is_none() {
            self.temporary_topics.clone_from(&names);
        }
        let created = stream::iter(&names).map(|name| self.client.create_topic(name, queues));
        Ok(created.buffered(ADMIN_CALLS_AT_ONCE).try_collect().await?)
    }

    /// The client address of the node that leads a topic's first queue. Waits out an election.
    pub(super) async fn leader(&self, topic: &Topic) -> Result<String> {
        for _ in 0..300 {
            let cluster = self.client.cluster().await?;
            let leader = shard_of(topic, &cluster).and_then(|shard| shard.leader);
            if let Some(leader) = cluster.nodes.iter().find(|it| Some(it.id) == leader) {
                return Ok(leader.address.clone());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        bail!("the topic's shard has no leader")
    }

    /// The client address of a node without a replica of a topic's first queue.
    pub(super) async fn outsider(&self, topic: &Topic) -> Result<String> {
        let cluster = self.client.cluster().await?;
        let shard = shard_of(topic, &cluster).context("the topic has no shard")?;
        let outsider = cluster.nodes.iter().find(|node| !shard.replicas.contains(&node.id));
        Ok(outsider.context("every node has a replica of the topic")?.address.clone())
    }

    /// Says that the warm-up is over. Like [`draining`](Self::draining), scripts wait for this line.
    pub(super) fn measuring(&self, leader: &str) {
        self.progress.suspend(|| eprintln!("measuring; the leader is {}", leader.escape_debug()));
        if !self.progress.is_hidden() {
            self.progress.enable_steady_tick(Duration::from_millis(200));
        }
    }

    /// Says that the sending is over.
    pub(super) fn draining(&self) {
        self.progress.suspend(|| eprintln!("draining"));
    }

    /// Counts messages that are read, from now on.
    pub(super) fn reading(&self) {
        self.progress.set_position(0);
        self.progress.set_message("read");
    }

    pub(super) async fn clear(&self) -> Result<()> {
        self.progress.finish_and_clear();
        let deleted = stream::iter(&self.temporary_topics).map(|name| async move {
            let deleted = self.client.delete_topic(name).await;
            deleted.with_context(|| format!("cannot delete the topic {name}"))
        });
        deleted.buffered(ADMIN_CALLS_AT_ONCE).try_collect().await
    }
}

fn shard_of<'c>(topic: &Topic, cluster: &'c Cluster) -> Option<&'c Shard> {
    cluster.shards.iter().find(|shard| Some(shard.id) == topic.queues[0].shard)
}

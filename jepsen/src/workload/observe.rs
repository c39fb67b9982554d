//! Looks at the cluster as a whole: who leads, whether it has recovered, and what it holds in the end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use holdfast_client::proto::{Cluster, GetTopicRequest};
use holdfast_tests::eventually;
use tokio::time::{Instant, sleep, timeout};

use super::endpoint::{Endpoint, from_grpc};
use super::{Clients, Crowd};
use crate::history::{
    Call, Event, Leadership, Message, Mishap, NodeId, Outcome, Place, Reply, Topic,
};

/// Counts the held pulls that the periodic sweep found ready, and so that no apply had woken.
const SWEPT_METRIC: &str = "holdfast_sweep_woken_pulls_total";

/// Any further nodes stay learners of the metadata group.
const METADATA_VOTERS: usize = 5;

const PING_TIMEOUT: Duration = Duration::from_millis(300);
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// A cluster has failed to recover once it has had both the time and this many chances. A stalled machine
/// uses up the time, but not the chances.
const RECOVERY_TRIES: u32 = 20;

pub(super) async fn start(clients: &Arc<Clients>, crowd: &mut Crowd) -> Result<()> {
    for node in &clients.nodes {
        // A renamed metric must not pass for a count of zero.
        eventually("the metrics can be read", || node.metric(SWEPT_METRIC)).await?;
        crowd.readers.spawn(watch_leadership(clients.clone(), node.clone()));
        crowd.readers.spawn(watch_sweep(clients.clone(), node.clone()));
    }
    Ok(())
}

async fn watch_leadership(clients: Arc<Clients>, node: Endpoint) {
    let mut recorded = false;
    loop {
        if !leads(&node).await {
            recorded = false;
        } else if !recorded {
            let time = clients.recorder.now();
            if let Some(status) =
                node.status().await.ok().filter(|status| status.leader == Some(node.id))
            {
                clients.recorder.record(Event::Leader(Leadership {
                    time,
                    node: node.id,
                    term: status.term,
                }));
                recorded = true;
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Whether the node calls itself leader, and has lately heard from a quorum.
async fn leads(node: &Endpoint) -> bool {
    node.ping(PING_TIMEOUT).await.is_some_and(|pong| {
        pong.leader == Some(node.id)
            && pong.contact_age_ms.is_some_and(|age| age <= 8 * pong.heartbeat_ms)
    })
}

async fn watch_sweep(clients: Arc<Clients>, node: Endpoint) {
    loop {
        sleep(Duration::from_secs(2)).await;
        if let Ok(pulls @ 1.0..) = node.metric(SWEPT_METRIC).await {
            return clients.recorder.incident(node.id, Mishap::Swept { pulls });
        }
    }
}

impl Clients {
    pub(crate) async fn leader(&self) -> Option<NodeId> {
        let leading = join_all(self.nodes.iter().map(leads)).await;
        self.nodes.iter().zip(leading).find_map(|(node, leads)| leads.then_some(node.id))
    }

    /// Waits out one election, and no longer: another fault may be keeping the cluster from having a leader.
    pub(crate) async fn await_leader(&self) -> Option<NodeId> {
        let found =
            eventually("a node leads", || async { self.leader().await.context("none does") });
        timeout(Duration::from_secs(1), found).await.ok()?.ok()
    }

    pub(crate) async fn await_ready(&self) -> Result<()> {
        for node in &self.nodes {
            eventually(&format!("node {} is ready", node.id), || self.is_ready(node)).await?;
        }
        Ok(())
    }

    async fn is_ready(&self, node: &Endpoint) -> Result<()> {
        let reply = node.http.get("/readyz").await?;
        ensure!(reply.status == 200, "it is not ready: {}", reply.text());
        let Cluster { nodes, shards, .. } = node.status().await?;
        for id in self.nodes.iter().map(|node| node.id) {
            let stays = nodes.iter().any(|member| member.id == id && !member.draining);
            ensure!(stays, "node {id} is removed, or being drained");
        }
        let voters = nodes.iter().filter(|member| member.role != "learner").count();
        ensure!(voters >= nodes.len().min(METADATA_VOTERS), "it knows of {voters} voters");
        for shard in shards {
            let is_still = shard.joining.is_empty() && shard.leaving.is_empty();
            ensure!(is_still && shard.leader.is_some(), "a shard has not settled: {shard:?}");
        }
        Ok(())
    }

    /// Waits until every node has its place, stores a message and serves it. Returns whether they all did.
    pub(crate) async fn recover(&self) -> bool {
        let recoveries = self.nodes.iter().map(|node| async move {
            let process = format!("recovery-{}", node.id);
            let serves = async || {
                self.is_ready(node).await?;
                let place = self.send_once(&process, node).await.context("a send failed")?;
                match self.http_poll(&process, node, (Topic::Log, place), (1, 1_000)).await {
                    Some(Reply::Polled { messages, .. }) if !messages.is_empty() => Ok(()),
                    _ => bail!("it does not serve what it acknowledged"),
                }
            };
            self.perform((&process, Some(node.id)), Call::Recover, insist(self, serves), |()| {
                Reply::Done
            })
            .await
        });
        join_all(recoveries).await.iter().all(Option::is_some)
    }

    /// Reads every node's copy up to one end, so that a send that lands late makes no difference between them.
    pub(super) async fn read_all(&self, topic: Topic) {
        let ends = insist(self, async || {
            let request = GetTopicRequest { name: topic.name().into() };
            match from_grpc(self.any_node().admin().get_topic(request).await) {
                Ok(found) => Ok(found
                    .queues
                    .iter()
                    .map(|q| Place { queue: q.queue, offset: q.max_offset })
                    .collect()),
                Err(Outcome::Failed(code)) if code == "topic_not_found" => Ok(Vec::new()),
                Err(outcome) => bail!("{outcome:?}"),
            }
        });
        let ends = &ends.await;
        let reads = self.nodes.iter().map(|node| {
            let attempt = async move {
                let ends = ends.as_ref().map_err(Outcome::clone)?;
                insist(self, async || read_copy(node, topic, ends).await).await
            };
            self.perform(("final-read", Some(node.id)), Call::ReadAll { topic }, attempt, |all| {
                Reply::Messages(all.clone())
            })
        });
        join_all(reads).await;
    }
}

async fn read_copy(node: &Endpoint, topic: Topic, ends: &[Place]) -> Result<Vec<Message>> {
    let mut all = Vec::new();
    for end in ends {
        let mut from = Place { offset: 0, ..*end };
        while from < *end {
            match node.http_poll(topic, from, 1_000, 1_000).await {
                Ok(Reply::Polled { next_offset, messages, .. }) if next_offset > from.offset => {
                    all.extend(messages.into_iter().filter(|message| message.place < *end));
                    from.offset = next_offset;
                }
                other => bail!("at {} {from}: {other:?}", topic.name()),
            }
        }
    }
    Ok(all)
}

async fn insist<T>(clients: &Clients, attempt: impl AsyncFn() -> Result<T>) -> Result<T, Outcome> {
    let (began, mut tries) = (Instant::now(), 0);
    loop {
        tries += 1;
        match attempt().await {
            Ok(result) => return Ok(result),
            Err(error) if tries >= RECOVERY_TRIES && began.elapsed() >= (clients.patience)() => {
                return Err(Outcome::Failed(format!("{error:#}")));
            }
            Err(_) => sleep(LOOK_EVERY).await,
        }
    }
}

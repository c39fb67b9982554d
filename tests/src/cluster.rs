//! A set of nodes, and the links between them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    ClusterBuilder, Node, Port,
    binary::{remove_variables, running_as_test},
    eventually,
};

const LOG_LINES_SHOWN: usize = 60;

/// Real `holdfast` processes, with ids from 1 by default. They are killed when this is dropped.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Node>,
    binary: PathBuf,
    dir: PathBuf,
    _temporary: Option<TempDir>,
    _ports: Vec<Port>,
}

impl Cluster {
    /// Starts `size` nodes with default settings, and waits until all are ready.
    pub async fn start(size: u32) -> Result<Self> {
        Self::builder(size).start().await
    }

    /// Settings for a cluster of `size` nodes.
    pub fn builder(size: u32) -> ClusterBuilder {
        ClusterBuilder::new(size)
    }

    pub(crate) fn new(
        nodes: Vec<Node>,
        binary: PathBuf,
        dir: PathBuf,
        temp: Option<TempDir>,
        ports: Vec<Port>,
    ) -> Self {
        Self { nodes, binary, dir, _temporary: temp, _ports: ports }
    }

    /// Every node, in order of id.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node with this id.
    pub fn node(&self, id: u32) -> &Node {
        self.nodes
            .iter()
            .find(|node| node.id() == id)
            .unwrap_or_else(|| panic!("the cluster has no node {id}"))
    }

    /// Every node but this one.
    pub fn others(&self, node: &Node) -> Vec<&Node> {
        self.nodes.iter().filter(|other| other.id() != node.id()).collect()
    }

    /// The folder of the logs. Tests may keep their own files there.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Every node's client address.
    pub fn servers(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.address().to_string()).collect()
    }

    /// A `holdfast` client command that talks to this cluster.
    pub fn cli(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(&self.binary);
        remove_variables(command.as_std_mut(), &["HOLDFAST_"]);
        command
            .args(args)
            .env("HOLDFAST_SERVERS", self.servers().join(","))
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// Starts the nodes that are not running, and waits until all are ready.
    pub async fn start_all(&self) -> Result<()> {
        self.nodes.iter().filter(|node| !node.is_running()).try_for_each(Node::start)?;
        self.ready().await
    }

    /// Starts a node that is no [founder](ClusterBuilder::founders), adds it, and waits until it is ready.
    pub async fn add(&self, node: &Node) -> Result<()> {
        node.start()?;
        node.logs("is not a member").await?;
        let path = format!("/v1/cluster/nodes/{}", node.id());
        let address = json!({"peer_address": node.spec().peer.to_string()});
        eventually("the node is added", || async {
            self.current_leader().await?.http().put(&path, &address).await?.ok()
        })
        .await?;
        node.ready().await
    }

    /// Waits until every shard has a leader and none is moving, and `members` alone hold and lead them, in numbers
    /// that differ by one at most.
    pub async fn balanced(&self, members: &[u32]) -> Result<()> {
        eventually(&format!("the shards are balanced over {members:?}"), || async {
            let status = self.current_leader().await?.status().await?;
            let shards = status["shards"].as_array().context("it lists no shards")?;
            let (mut held, mut led) = (BTreeMap::<u64, u32>::new(), BTreeMap::<u64, u32>::new());
            for shard in shards {
                let replicas = shard["replicas"].as_array().context("it lists no replicas")?;
                let is_still = shard["joining"] == json!([]) && shard["leaving"] == json!([]);
                ensure!(is_still && status["copies"] == replicas.len(), "{shard}");
                replicas
                    .iter()
                    .filter_map(Value::as_u64)
                    .for_each(|id| *held.entry(id).or_default() += 1);
                *led.entry(shard["leader"].as_u64().with_context(|| shard.to_string())?)
                    .or_default() += 1;
            }
            for mut counts in [held.clone(), led.clone()] {
                let own: Vec<u32> =
                    members.iter().map(|id| counts.remove(&u64::from(*id)).unwrap_or(0)).collect();
                let is_even = own.iter().all(|one| own.iter().all(|other| *one <= other + 1));
                ensure!(is_even && counts.is_empty(), "they hold {held:?}, and lead {led:?}");
            }
            Ok(())
        })
        .await
    }

    /// Waits until every node is ready.
    pub async fn ready(&self) -> Result<()> {
        try_join_all(self.nodes.iter().map(Node::ready)).await.map(drop)
    }

    /// Waits until all nodes have heard of each other. A RocketMQ client keeps its first route for 30 s.
    pub async fn healthy(&self) -> Result<()> {
        for node in self.nodes() {
            eventually("a node finds the cluster healthy", || async {
                let status = node.status().await?;
                ensure!(status["problems"].as_array().is_some_and(Vec::is_empty), "{status}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Kills every node at nearly the same moment.
    pub fn kill_all(&self) {
        self.nodes.iter().for_each(|node| node.signal(Signal::KILL));
        self.nodes.iter().for_each(Node::kill);
    }

    /// Waits for a [`current_leader`](Self::current_leader).
    pub async fn leader(&self) -> Result<&Node> {
        eventually("the cluster has a leader", || self.current_leader()).await
    }

    /// Waits for a leader, and returns the other nodes that run and are not paused.
    pub async fn followers(&self) -> Result<Vec<&Node>> {
        Ok(self.others(self.leader().await?).into_iter().filter(|node| is_awake(node)).collect())
    }

    /// The node that calls itself leader, and that a majority follows in the same term.
    pub async fn current_leader(&self) -> Result<&Node> {
        let awake = self.nodes.iter().filter(|node| is_awake(node));
        let mut answers: FuturesUnordered<_> = awake.map(Node::status).collect();
        let mut views = Vec::new();
        while let Some(answer) = answers.next().await {
            if answer.as_ref().is_err_and(|error| error.to_string().starts_with("status 401")) {
                return self.leader_by_metrics().await;
            }
            views.extend(answer);
            let elected = views.iter().find(|own| {
                let agreeing = views
                    .iter()
                    .filter(|it| it["leader"] == own["node"] && it["term"] == own["term"]);
                let members = own["nodes"].as_array().into_iter().flatten();
                let voters = members.filter(|member| member["role"] != "learner");
                own["leader"] == own["node"] && agreeing.count() > voters.count() / 2
            });
            if let Some(own) = elected {
                return self
                    .nodes
                    .iter()
                    .find(|node| own["node"] == node.id())
                    .context("a stranger leads");
            }
        }
        let seen = views.iter().map(|it| {
            format!("node {} follows {} in term {}", it["node"], it["leader"], it["term"])
        });
        anyhow::bail!("no leader with a majority: [{}]", seen.collect::<Vec<_>>().join(", "))
    }

    /// Waits until a node that runs knows who leads the shard of a topic's queue, and returns that leader.
    pub async fn leader_of(&self, topic: &str, queue: usize) -> Result<&Node> {
        eventually(&format!("queue {queue} of {topic} has a leader"), || async {
            let asked = self.current_leader().await?;
            let topic = asked.http().get(&format!("/v1/topics/{topic}")).await?.ok()?;
            let (shard, status) = (&topic["queues"][queue]["shard"], asked.status().await?);
            let mut shards = status["shards"].as_array().into_iter().flatten();
            let leader =
                &shards.find(|it| it["id"] == *shard).context("it has no shard")?["leader"];
            let leader = self.nodes.iter().find(|node| *leader == node.id() && is_awake(node));
            leader.with_context(|| format!("{status}"))
        })
        .await
    }

    /// For a cluster with users, whose status needs credentials.
    async fn leader_by_metrics(&self) -> Result<&Node> {
        for node in self.nodes.iter().filter(|node| is_awake(node)) {
            if node.metric("holdfast_raft_is_leader").await.is_ok_and(|leads| leads > 0.0) {
                return Ok(node);
            }
        }
        anyhow::bail!("no node leads")
    }

    /// Silences the links between two nodes of a [relayed](ClusterBuilder::relayed) cluster.
    pub fn cut(&self, one: &Node, other: &Node) -> Result<()> {
        for (caller, callee) in [(one, other), (other, one)] {
            let link = callee.inbound().iter().find(|(from, _)| *from == caller.id());
            link.context("only a relayed cluster can be cut")?.1.set_cut(true);
        }
        Ok(())
    }

    /// Cuts a node off from all of its peers. Clients still reach it.
    pub fn isolate(&self, node: &Node) -> Result<()> {
        ensure!(self.nodes.len() > 1, "a lone node has no peers to be cut off from");
        self.others(node).into_iter().try_for_each(|other| self.cut(node, other))
    }

    /// Restores every link.
    pub fn heal(&self) {
        self.nodes.iter().flat_map(Node::inbound).for_each(|(_, link)| link.set_cut(false));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill_all();
        // A test that returns an error does not panic, so a failure cannot be told from here. The test
        // harness can: it shows what a test printed only if it fails.
        if running_as_test() {
            for node in &self.nodes {
                eprintln!(
                    "---- the log of node {} ends ----\n{}",
                    node.id(),
                    node.log_tail(LOG_LINES_SHOWN)
                );
            }
        }
    }
}

fn is_awake(node: &Node) -> bool {
    node.is_running() && !node.is_paused()
}

//! The two releases, and how a cluster goes from one to the other.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_tests::{Cluster, ClusterBuilder, Node, binary, eventually, in_time};
use tokio::process::Command;

use crate::api::{self, Api};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    Old,
    New,
}

/// A path below the folder that `scripts/previous-release` fills.
pub(crate) fn of_old_release(path: &str) -> Result<PathBuf> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release-0.1").join(path);
    ensure!(path.exists(), "{} is missing: run scripts/previous-release", path.display());
    Ok(path)
}

impl Release {
    pub(crate) fn binary(self) -> Result<PathBuf> {
        match self {
            Self::Old => of_old_release("debug/holdfast"),
            Self::New => binary(),
        }
    }

    /// The node runs this release from its next start.
    pub(crate) fn install(self, node: &Node) -> Result<()> {
        let binary = self.binary()?;
        node.reconfigure(|spec| spec.binary = binary);
        Ok(())
    }

    /// Starts every node with this release, and waits until its `cluster health` is content.
    pub(crate) async fn start_all(self, cluster: &Cluster) -> Result<()> {
        cluster.nodes().iter().try_for_each(|node| self.install(node))?;
        cluster.start_all().await?;
        self.run(cluster, &["cluster", "health", "--wait", "50s"]).await.map(drop)
    }

    /// A command of this release, given by the administrator.
    pub(crate) fn cli(self, cluster: &Cluster, args: &[&str]) -> Result<Command> {
        let (mut command, root) = (Command::new(self.binary()?), api::root());
        command.args(args).env("HOLDFAST_SERVERS", cluster.servers().join(","));
        command.env("HOLDFAST_ACCESS_KEY", root.name).env("HOLDFAST_SECRET", root.secret);
        command.env("HOLDFAST_TIMEOUT", "50s").stdin(Stdio::null()).kill_on_drop(true);
        Ok(command)
    }

    pub(crate) async fn run(self, cluster: &Cluster, args: &[&str]) -> Result<String> {
        printed_by(&mut self.cli(cluster, args)?).await
    }

    /// Replaces all data with a backup, as the manual says: on one node, with the others empty.
    pub(crate) async fn restore(self, cluster: &Cluster, backup: &str) -> Result<()> {
        cluster.nodes().iter().try_for_each(Node::wipe)?;
        let peers =
            cluster.nodes().iter().map(|node| format!("{}={}", node.id(), node.spec().peer));
        let (peers, dir) = (peers.collect::<Vec<_>>().join(","), data_dir(cluster.node(2)));
        let restore = ["restore", backup, "--id", "2", "--data-dir", &dir, "--peers", &peers];
        self.run(cluster, &restore).await?;
        self.start_all(cluster).await
    }
}

/// What a command printed: the value if it succeeded, and else the error.
pub(crate) async fn printed_by(command: &mut Command) -> Result<String> {
    let output = in_time("a command ends", command.kill_on_drop(true).output()).await??;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{:?} failed: {printed}", command.as_std().get_args());
    Ok(printed)
}

/// With so little memory, what a test stores lies both in table files and in write-ahead logs.
pub(crate) fn small_nodes() -> ClusterBuilder {
    Cluster::builder(3).args(["--memory", "32MiB"])
}

/// Starts the nodes with release 0.1, a cluster key and an administrator.
pub(crate) async fn start_old(nodes: ClusterBuilder) -> Result<Cluster> {
    let cluster = nodes.build()?;
    let key = cluster.dir().join("cluster.key");
    fs::write(&key, hex::encode(rand::random::<[u8; 32]>()))?;
    for node in cluster.nodes() {
        node.reconfigure(|spec| spec.args.extend(["--cluster-key-file".into(), (&key).into()]));
    }
    Release::Old.start_all(&cluster).await?;
    Api::of(cluster.node(1)).create_user(&api::root(), &[("administer", "*", "*")]).await?;
    Ok(cluster)
}

/// Takes a backup with release 0.1, and returns its path.
pub(crate) async fn back_up(cluster: &Cluster) -> Result<String> {
    let file = cluster.dir().join("backup").display().to_string();
    Release::Old.run(cluster, &["backup", &file]).await?;
    Ok(file)
}

/// Sends SIGTERM to all nodes at once.
pub(crate) async fn stop_all(cluster: &Cluster) -> Result<()> {
    let statuses = try_join_all(cluster.nodes().iter().map(Node::stop)).await?;
    ensure!(statuses.iter().all(|status| status.success()), "the nodes ended with {statuses:?}");
    Ok(())
}

pub(crate) async fn reaches(node: &Node, metric: &str, least: f64) -> Result<()> {
    eventually(&format!("{metric} of node {} is {least} or more", node.id()), || async {
        let value = node.metric(metric).await?;
        ensure!(value >= least, "it is {value}");
        Ok(())
    })
    .await
}

/// Whether the node's directory is marked as the new release's.
pub(crate) fn is_marked(node: &Node) -> Result<bool> {
    let identity = fs::read_to_string(node.spec().data_dir.join("shard-0/identity"))?;
    let line = identity.lines().next().context("the identity is empty")?;
    Ok(serde_json::from_str::<serde_json::Value>(line)?["format"].as_u64().context("no format")?
        > 1)
}

pub(crate) fn data_dir(node: &Node) -> String {
    node.spec().data_dir.display().to_string()
}

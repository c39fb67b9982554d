//! The new release is killed during its first start, again and again on the same directories of release 0.1.

use std::{ffi::OsString, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, Node, eventually, say_skipped};
use jiff::Timestamp;

use crate::{
    holdings::{Holdings, has_new_tables},
    release::{Release, is_marked, small_nodes, start_old},
    upgrade_test,
    view::replicas_are_equal,
};

upgrade_test!(killed_at_each_sync_and_rename_of_opening, at_each_call());
upgrade_test!(killed_at_each_step_of_forming, at_each_step());

/// What a crash of release 0.1 has left, with one node far behind.
struct Scene {
    cluster: Cluster,
    holdings: Holdings,
    stopped: Timestamp,
}

impl Scene {
    async fn set() -> Result<Self> {
        let cluster = start_old(small_nodes()).await?;
        cluster.node(3).kill();
        let holdings = Holdings::store(cluster.node(1)).await?;
        cluster.kill_all();
        let scene = Self { cluster, holdings, stopped: Timestamp::now() };
        for node in scene.cluster.nodes() {
            node.copy_data(&scene.copy_of(node))?;
            Release::New.install(node)?;
        }
        Ok(scene)
    }

    /// Starts the new release behind each node's `prefix`, on fresh copies and with empty logs.
    fn start_anew(&self, prefix: impl Fn(&Node) -> Vec<OsString>) -> Result<()> {
        for node in self.cluster.nodes() {
            node.put_back(&self.copy_of(node))?;
            std::fs::write(node.log_path(), "")?;
        }
        for node in self.cluster.nodes() {
            let words = prefix(node);
            node.reconfigure(|spec| spec.prefix = words);
            node.start()?;
            node.reconfigure(|spec| spec.prefix.clear());
        }
        Ok(())
    }

    async fn outlives_a_kill(&self) -> Result<()> {
        let cluster = &self.cluster;
        cluster.kill_all();
        Release::New.start_all(cluster).await?;
        self.holdings.redeem(cluster, cluster.node(3), self.stopped).await?;
        replicas_are_equal(cluster).await
    }

    fn copy_of(&self, node: &Node) -> PathBuf {
        self.cluster.dir().join(format!("copy-{}", node.id()))
    }
}

/// System calls, on any file or on one. strace counts each thread's calls apart, so those of the thread that marks
/// the directory are told by their files.
const CALLS: [(&str, Option<&str>); 7] = [
    ("fdatasync", Some("shard-0/identity.new")),
    ("/^rename", Some("shard-0/identity.new")),
    ("fsync", Some("shard-0")),
    ("fdatasync", Some("shard-0/synced")),
    ("fsync", None),
    ("fdatasync", None),
    ("/^rename", None),
];

fn killer(node: &Node, call: &str, file: Option<&str>, count: u32) -> Vec<OsString> {
    // With -D the node keeps the process id, so that signals reach it.
    let words = format!(
        "strace -D -f -o /dev/null --trace={call} --inject={call}:signal=KILL:when={count}"
    );
    let only =
        file.into_iter().flat_map(|file| ["-P".into(), node.spec().data_dir.join(file).into()]);
    words.split(' ').map(OsString::from).chain(only).collect()
}

/// strace kills each node as it enters its first such call, then its second, until the store opens unharmed.
async fn at_each_call() -> Result<()> {
    if !Command::new("strace").arg("true").output().is_ok_and(|it| it.status.success()) {
        say_skipped("kills at system calls", "strace does not run");
        return Ok(());
    }
    let scene = Scene::set().await?;
    // Whether the directory was marked, at each kill.
    let mut marks = Vec::new();
    for (call, file) in CALLS {
        for count in 1.. {
            scene.start_anew(|node| killer(node, call, file, count))?;
            let before = marks.len();
            for node in scene.cluster.nodes() {
                if dies_opening(node).await? {
                    marks.push(is_marked(node)?);
                }
            }
            if marks.len() == before {
                break;
            }
            let moment = format!("killed at {call} {count} of {file:?}");
            println!("{moment}; marked: {:?}", &marks[before..]);
            scene.outlives_a_kill().await.context(moment)?;
        }
    }
    ensure!(
        marks.contains(&false) && marks.contains(&true),
        "the kills missed the mark: {marks:?}"
    );
    Ok(())
}

async fn dies_opening(node: &Node) -> Result<bool> {
    eventually("a node opens its store or dies", || async {
        let has_opened = node.log().contains("starting");
        ensure!(has_opened || !node.is_running(), "it is opening it");
        Ok(!has_opened)
    })
    .await
}

/// All nodes are killed as soon as one has come to the step.
async fn at_each_step() -> Result<()> {
    let scene = Scene::set().await?;
    for step in ["upgraded the data directory", "starting", "ready", "enrolled a member"] {
        scene.start_anew(|_| Vec::new())?;
        eventually(&format!("a node logs {step:?}"), || async {
            ensure!(scene.cluster.nodes().iter().any(|node| node.log().contains(step)), "none has");
            Ok(())
        })
        .await?;
        scene.outlives_a_kill().await.with_context(|| format!("killed after {step:?}"))?;
    }
    scene.start_anew(|_| Vec::new())?;
    has_new_tables(scene.cluster.node(1)).await?;
    scene.outlives_a_kill().await.context("killed once the new tables were built")
}

//! What keeps a cluster running for years: the procedures of `docs/operations.md`, and what needs none.

mod backup;
mod forgetting;
mod histories;
mod identity;
mod membership;
mod overload;
mod power;
mod repair;
mod retention;
mod salvage;
mod space;
mod upgrade;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use holdfast_client::{CancellationToken, Client, Message};
use holdfast_tests::{Cluster, ClusterBuilder, Node, eventually, in_time};
use tokio::task::JoinHandle;

const MIB: u64 = 1 << 20;
/// The one-queue topic that holds the numbers from 0, in order.
const NUMBERS: &str = "numbers";

/// Small memtables make several table files of a few megabytes. The long heartbeat keeps a busy machine from
/// causing elections, and costs little, since a leader whose port closes is replaced at once.
fn cluster_of(size: u32) -> ClusterBuilder {
    Cluster::builder(size).args(["--memory", "32MiB"]).env("HOLDFAST_HEARTBEAT", "250ms")
}

fn client(servers: impl IntoIterator<Item = String>) -> Result<Client> {
    Ok(Client::builder(servers).timeout(holdfast_tests::PATIENCE).build()?)
}

fn pinned(node: &Node) -> Result<Client> {
    client([node.address().to_string()])
}

fn numbered(number: u64, size: usize) -> Vec<u8> {
    let mut body = format!("<{number}>").into_bytes();
    body.resize(size, b'.');
    body
}

/// Adds `count` messages of `size` bytes to [`NUMBERS`].
async fn send_numbers(client: &Client, count: u64, size: usize) -> Result<()> {
    let next = client.create_topic(NUMBERS, 1).await?.queues[0].max_offset;
    let producer = client.producer(NUMBERS);
    for number in next..next + count {
        producer.send(Message::new(numbered(number, size))).await?;
    }
    Ok(())
}

/// Checks that each of `nodes` has exactly the first `count` numbers, byte for byte.
async fn assert_numbers(nodes: impl IntoIterator<Item = &Node>, count: u64) -> Result<()> {
    for node in nodes {
        let client = pinned(node)?;
        assert_eq!(client.topic(NUMBERS).await?.queues[0].max_offset, count, "node {}", node.id());
        let mut next = 0;
        while next < count {
            let pulled = client.pull(NUMBERS, 0, next).max(1000).await?.messages;
            ensure!(!pulled.is_empty(), "node {} has nothing at offset {next}", node.id());
            for message in pulled {
                let body = message.body();
                ensure!(
                    body[..] == numbered(next, body.len()),
                    "node {} differs at {next}",
                    node.id()
                );
                next += 1;
            }
        }
    }
    Ok(())
}

/// Sends numbers in the background, and stops at the first error.
struct Load {
    stop: CancellationToken,
    sent: JoinHandle<Result<u64>>,
}

impl Load {
    async fn start(cluster: &Cluster) -> Result<Self> {
        let client = client(cluster.servers())?;
        client.create_topic(NUMBERS, 1).await?;
        let (producer, stop) = (client.producer(NUMBERS), CancellationToken::new());
        let stopped = stop.clone();
        let sent = tokio::spawn(async move {
            let (mut pace, mut count) = (tokio::time::interval(Duration::from_millis(5)), 0);
            while stopped.run_until_cancelled(pace.tick()).await.is_some() {
                producer.send(Message::new(numbered(count, 100))).await?;
                count += 1;
            }
            Ok(count)
        });
        Ok(Self { stop, sent })
    }

    /// Returns how many were sent.
    async fn finish(self) -> Result<u64> {
        self.stop.cancel();
        let count = self.sent.await??;
        ensure!(count > 0, "the load sent nothing");
        Ok(count)
    }
}

/// Runs a command. What it printed is the value if it succeeded, and else the error.
async fn cli(cluster: &Cluster, args: &[&str]) -> Result<String> {
    let output =
        in_time("the command ends", cluster.cli(args).env("HOLDFAST_TIMEOUT", "50s").output())
            .await??;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{printed}");
    Ok(printed)
}

async fn assert_refused(cluster: &Cluster, args: &[&str], cause: &str) {
    let error = cli(cluster, args).await.expect_err("the command should fail").to_string();
    assert!(error.contains(cause), "{args:?} should name {cause:?}: {error}");
}

/// Waits until `node` sees every member vote and serve.
async fn healthy(cluster: &Cluster, node: &Node) -> Result<()> {
    let server = node.address().to_string();
    cli(cluster, &["cluster", "health", "--wait", "50s", "--servers", &server]).await.map(drop)
}

/// The value of `--peers` that lists these nodes.
fn peers<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    let entries = nodes.into_iter().map(|node| format!("{}={}", node.id(), node.spec().peer));
    entries.collect::<Vec<_>>().join(",")
}

fn data_dir(node: &Node) -> String {
    node.spec().data_dir.display().to_string()
}

/// Every file below `folder` with its size, but for those that vanish meanwhile.
fn files(folder: &Path) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let found = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    found
        .flat_map(|(path, it)| if it.is_dir() { files(&path) } else { vec![(path, it.len())] })
        .collect()
}

fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for (path, _) in files(from) {
        let copy = to.join(path.strip_prefix(from)?);
        fs::create_dir_all(copy.parent().context("a file is in a folder")?)?;
        fs::copy(path, copy)?;
    }
    Ok(())
}

/// Flips one bit in the body of number `number`, in place, in each file of the given kind that has it.
fn flip_bit(node: &Node, extension: &str, number: u64) -> Result<()> {
    use std::os::unix::fs::FileExt;

    let (mark, mut flipped) = (format!("<{number}>...").into_bytes(), false);
    for (path, _) in files(&node.spec().data_dir.join("shard-0")) {
        if path.extension().is_some_and(|it| it == extension)
            && let Ok(bytes) = fs::read(&path)
            && let Some(at) = bytes.windows(mark.len()).position(|window| window == mark)
        {
            fs::File::options()
                .write(true)
                .open(path)?
                .write_all_at(&[bytes[at] ^ 1], at as u64)?;
            flipped = true;
        }
    }
    ensure!(flipped, "no .{extension} file holds number {number}");
    Ok(())
}

/// Fills and deletes a topic, so that the running nodes purge their logs past all that came before. The cluster must
/// have one shard.
async fn force_purge(cluster: &Cluster) -> Result<()> {
    let client = client(cluster.servers())?;
    client.producer("ballast").send(Message::new("first")).await?;
    let leader = cluster.leader_of("ballast", 0).await?;
    let before = leader.metric("holdfast_shard_applied_index").await?;
    for _ in 0..12 {
        client.producer("ballast").send(Message::new(vec![0; 512 << 10])).await?;
    }
    client.delete_topic("ballast").await?;
    for node in cluster.nodes().iter().filter(|node| node.is_running()) {
        exceeds(node, "holdfast_shard_purged_index", before + 1.0).await?;
    }
    Ok(())
}

async fn exceeds(node: &Node, metric: &str, floor: f64) -> Result<()> {
    eventually(&format!("{metric} of node {} exceeds {floor}", node.id()), || async {
        let value = node.http().metric(metric).await?;
        ensure!(value > floor, "it is {value}");
        Ok(())
    })
    .await
}

async fn assert_repaired(cluster: &Cluster, node: &Node, count: u64) -> Result<()> {
    eventually("the damaged files are set aside", || async {
        Ok(fs::metadata(node.spec().data_dir.join("shard-0.damaged-1"))?)
    })
    .await?;
    node.logs("damaged").await?;
    healthy(cluster, node).await?;
    assert_numbers([node], count).await
}

async fn reports(node: &Node, problem: &str) -> Result<()> {
    eventually(&format!("node {} reports that {problem}", node.id()), || async {
        let problems = node.status().await?["problems"].to_string();
        ensure!(problems.contains(problem), "it reports {problems}");
        Ok(())
    })
    .await
}

/// RocksDB's newest file with this in its name.
fn newest(node: &Node, part: &str) -> Result<PathBuf> {
    let paths = files(&node.spec().data_dir.join("shard-0/db")).into_iter().map(|(path, _)| path);
    let named =
        paths.filter(|path| path.file_name().is_some_and(|it| it.to_string_lossy().contains(part)));
    named.max().with_context(|| format!("node {} has no {part}", node.id()))
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
    let mut bytes = fs::read(path)?;
    change(&mut bytes);
    Ok(fs::write(path, bytes)?)
}

fn has_set_aside(node: &Node) -> bool {
    node.spec().data_dir.join("shard-0.damaged-1").exists()
}

async fn cluster_id(node: &Node) -> Result<String> {
    Ok(node.status().await?["cluster_id"].as_str().context("it has no cluster id")?.to_owned())
}

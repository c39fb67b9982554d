//! Backups of all shards, and what a stopped node's directory gives of them.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use holdfast_client::{Backup, Lease};
use serde_json::{Value, json};

use super::*;

const HOUR: Duration = Duration::from_hours(1);

fn data_dir(node: &Node) -> String {
    node.spec().data_dir.display().to_string()
}

/// Sends the numbers from `from` up to `end` to each topic.
async fn fill(client: &Client, topics: &[String], from: u64, end: u64) -> Result<()> {
    let producers: Vec<_> = topics.iter().map(|topic| client.producer(topic)).collect();
    for number in from..end {
        send_to_each(&producers, number).await?;
    }
    Ok(())
}

/// Checks that each topic has `count` numbers, and takes one more.
async fn assert_go_on(client: &Client, topics: &[String], count: u64) -> Result<()> {
    fill(client, topics, count, count + 1).await?;
    for topic in topics {
        in_time("all is read", assert_numbers(client, topic, count + 1)).await??;
    }
    Ok(())
}

async fn inspect(cluster: &Cluster, path: &str) -> Result<Value> {
    Ok(serde_json::from_str(&cli(cluster, &format!("inspect --json {path}")).await?)?)
}

async fn restore(file: &Path, size: u32, shards: u16) -> Result<Cluster> {
    let new = cluster_of(size, shards).build()?;
    let peers = new.nodes().iter().map(|node| format!("{}={}", node.id(), node.spec().peer));
    let (peers, dir) = (peers.collect::<Vec<_>>().join(","), data_dir(new.node(size)));
    let file = file.display();
    cli(&new, &format!("restore {file} --id {size} --data-dir {dir} --peers {peers}")).await?;
    new.start_all().await?;
    Ok(new)
}

async fn lease_one(client: &Client, topic: &str) -> Result<Vec<Lease>> {
    let leases = client.receive("g", topic).max(1).lease(HOUR).wait(PATIENCE / 2).await?;
    ensure!(leases.len() == 1, "{topic} gave no lease");
    Ok(leases)
}

/// The topics that the dead letters of group `g` came from, once there are `count`.
async fn letters(client: &Client, count: usize) -> Result<Vec<String>> {
    eventually("the dead letters arrive", || async {
        let letters = client.dead_letters("g", 0, 100).await?;
        ensure!(letters.len() >= count, "there are {}", letters.len());
        Ok(letters.into_iter().map(|letter| letter.topic).collect())
    })
    .await
}

/// A backup that has cut shard 0, and cannot get to the next until it is read on.
struct Stalled {
    backup: Backup,
    file: fs::File,
    path: PathBuf,
}

impl Stalled {
    /// `topic` is on shard 0, and is given more than the buffers on the way hold.
    async fn start(cluster: &Cluster, through: &Client, topic: &str) -> Result<Self> {
        for _ in 0..48 {
            through.producer(topic).send(Message::new(vec![7; 256 << 10])).await?;
        }
        let path = cluster.dir().join("backup");
        let mut stalled =
            Self { backup: through.backup().await?, file: fs::File::create(&path)?, path };
        stalled.read(64 << 10).await.map(|()| stalled)
    }

    async fn read(&mut self, bytes: u64) -> Result<()> {
        while self.file.metadata()?.len() < bytes
            && let Some(part) = in_time("the backup goes on", self.backup.next()).await??
        {
            self.file.write_all(&part.data)?;
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<PathBuf> {
        self.read(u64::MAX).await.map(|()| self.path)
    }
}

#[tokio::test]
async fn a_backup_through_a_node_that_lacks_shards_has_them_all_and_spreads_again() -> Result<()> {
    let old = cluster_of(4, 4).start().await?;
    let all = client(old.nodes())?;
    let topics = topic_on_each_shard(&all).await?;
    fill(&all, &topics, 0, 5).await?;
    let spread = proto::PutTopicRequest {
        name: "spread".into(),
        queues: Some(4),
        shards: Some(4),
        ..Default::default()
    };
    all.put_topic(spread).await?;
    for queue in 0..4 {
        all.producer("spread").send(Message::new("s").queue(queue)).await?;
    }
    for topic in &topics {
        all.commit_offset("readers", topic, 0, 3).await?;
    }
    let shards = healthy(old.node(1)).await?.shards;
    assert!(shards.iter().any(|shard| !shard.replicas.contains(&1)));
    let (file, server) = (old.dir().join("backup"), old.node(1).address());
    cli(&old, &format!("backup {} --servers {server}", file.display())).await?;
    let later = all.producer(&topics[3]).send(Message::new("lost")).await?;
    old.kill_all();

    let listed = inspect(&old, &file.display().to_string()).await?;
    let counts = listed["topics"].as_array().context("it lists no topics")?.iter();
    assert_eq!(Vec::from_iter(counts.map(|it| &it["messages"])), [4, 5, 5, 5, 5], "{listed}");

    let new = restore(&file, 3, 4).await?;
    new.balanced(&[1, 2, 3]).await?;
    new.node(3).kill();
    let client = client(&new.nodes()[..2])?;
    assert_go_on(&client, &topics, 5).await?;
    for topic in &topics {
        assert_eq!(client.committed_offset("readers", topic, 0).await?, Some(3));
    }
    assert!(client.topic("spread").await?.queues.iter().all(|queue| queue.max_offset == 1));
    assert_eq!(client.find_by_id(&topics[3], &later.id, 1).await?, []);
    client.create_topic("new", 1).await?;
    assert_go_on(&client, &["new".into()], 0).await
}

#[tokio::test]
async fn a_dead_letter_that_crosses_between_two_cuts_is_restored_once() -> Result<()> {
    let old = cluster_of(1, 2).start().await?;
    let all = client(old.nodes())?;
    let topics = topic_on_each_shard(&all).await?;
    let group =
        proto::PutGroupRequest { name: "g".into(), max_attempts: Some(1), ..Default::default() };
    all.put_group(group).await?;
    fill(&all, &topics, 0, 3).await?;
    for topic in &topics {
        all.nack("g", &lease_one(&all, topic).await?, None).await?;
    }
    letters(&all, 2).await?;
    assert_eq!(all.topic("%DLQ%g").await?.queues[0].shard, Some(0));

    let stalled = Stalled::start(&old, &all, &topics[0]).await?;
    all.nack("g", &lease_one(&all, &topics[1]).await?, None).await?;
    letters(&all, 3).await?;
    let file = stalled.finish().await?;
    old.kill_all();
    let listed = inspect(&old, &file.display().to_string()).await?;
    assert_eq!(listed["topics"][0]["messages"], 2, "the letter came after the cut: {listed}");

    let new = restore(&file, 1, 2).await?;
    let client = client(new.nodes())?;
    letters(&client, 3).await?;
    // Crossings arrive in order, so this one is behind any repeat.
    client.nack("g", &lease_one(&client, &topics[1]).await?, None).await?;
    letters(&client, 4).await?;
    let letters = client.dead_letters("g", 0, 100).await?.into_iter();
    let bodies = letters.filter_map(|it| Some(it.message?.body().to_vec()));
    assert_eq!(Vec::from_iter(bodies), [b"0", b"0", b"1", b"2"]);
    Ok(())
}

#[tokio::test]
async fn a_backup_outlives_the_replica_that_it_reads_but_not_a_shard() -> Result<()> {
    let old = cluster_of(5, 5).start().await?;
    let topics = topic_on_each_shard(&client(old.nodes())?).await?;
    old.balanced(&[1, 2, 3, 4, 5]).await?;
    let shard = healthy(old.node(1)).await?.shards.remove(0);
    let node = old.nodes().iter().find(|node| !shard.replicas.contains(&node.id()));
    let (node, leader) = node.zip(shard.leader).context("shard 0 is everywhere, or not led")?;
    let through = client([node])?;
    fill(&through, &topics[1..], 0, 2).await?;

    let stalled = Stalled::start(&old, &through, &topics[0]).await?;
    old.node(leader).kill();
    let file = stalled.finish().await?;
    node.logs("the backup begins a shard again").await?;

    shard.replicas.iter().filter(|id| **id != leader).take(1).for_each(|id| old.node(*id).kill());
    sees(node, "shard 0 has no leader", |it| it.shards[0].leader.is_none()).await?;
    let (other, server) = (old.dir().join("other"), node.address());
    let mut refused =
        old.cli(&["backup", &other.to_string_lossy(), "--servers", &server.to_string()]);
    let said = String::from_utf8(in_time("it is refused", refused.output()).await??.stderr)?;
    assert!(said.contains("shard 0") && !other.exists(), "{said}");
    old.kill_all();

    let new = restore(&file, 1, 5).await?;
    let client = client(new.nodes())?;
    assert_eq!(client.topic(&topics[0]).await?.queues[0].max_offset, 48);
    assert_go_on(&client, &topics[1..], 2).await
}

/// Four stopped nodes with one copy of one shard each, and five numbers in each. Gives each node's topic.
async fn stopped_nodes_with_a_shard_each() -> Result<(Cluster, Vec<String>)> {
    let cluster = cluster_of(4, 4).env("HOLDFAST_REPLICAS", "1").start().await?;
    let all = client(cluster.nodes())?;
    let topics = topic_on_each_shard(&all).await?;
    cluster.balanced(&[1, 2, 3, 4]).await?;
    fill(&all, &topics, 0, 5).await?;
    let mut shards = healthy(cluster.node(1)).await?.shards;
    shards.sort_by_key(|shard| shard.replicas.clone());
    for node in cluster.nodes() {
        node.stop().await?;
    }
    Ok((cluster, shards.iter().map(|shard| topics[shard.id as usize].clone()).collect()))
}

#[tokio::test]
async fn recover_gathers_the_shards_of_survivors_and_loses_none_unasked() -> Result<()> {
    let (cluster, topics) = stopped_nodes_with_a_shard_each().await?;
    let mut survivors = Vec::new();
    for node in &cluster.nodes()[..3] {
        let summary = inspect(&cluster, &data_dir(node)).await?;
        let whole =
            summary["topics"].as_array().into_iter().flatten().filter(|it| it["whole"] == true);
        let whole = Vec::from_iter(whole.map(|it| json!([it["name"], it["messages"]])));
        assert_eq!(whole, [json!([topics[node.id() as usize - 1], 5])], "{summary}");
        assert_eq!(summary["shards_not_held"].as_array().map(Vec::len), Some(3));
        let last = ["term", "leader", "index"].map(|field| summary["last_entry"][field].as_u64());
        survivors.push((last, data_dir(node), node));
    }
    survivors.sort_by_key(|(last, ..)| *last);
    let [(least, first, _), (_, second, _), (most, best, chosen)] = &survivors[..] else {
        unreachable!()
    };
    if least < most {
        let behind = format!("recover --force --data-dir {first} --with {best}");
        assert_refused(&cluster, &behind, "goes further").await;
    }
    let recover = format!("recover --force --data-dir {best} --with {first} --with {second}");
    let before = inspect(&cluster, best).await?;
    assert_refused(&cluster, &recover, &format!("in these topics: {}.", topics[3])).await;
    assert_eq!(inspect(&cluster, best).await?, before);
    let said = cli(&cluster, &format!("{recover} --accept-lost-shards")).await?;
    assert!(said.contains("Lost: shard"), "{said}");
    let unseen = Vec::from_iter(said.lines().filter(|line| line.contains("may have more")));
    assert!(matches!(unseen[..], [line] if line.starts_with("Node 4 ")), "{said}");
    assert_refused(&cluster, &recover, "not of the same cluster").await;
    cli(&cluster, &format!("recover --force --data-dir {best}")).await?;

    for node in cluster.others(chosen) {
        cli(&cluster, &format!("rejoin --force --data-dir {}", data_dir(node))).await?;
    }
    cluster.start_all().await?;
    cluster.balanced(&[1, 2, 3, 4]).await?;
    let client = client(cluster.nodes())?;
    assert_go_on(&client, &topics[..3], 5).await?;
    assert_go_on(&client, &topics[3..], 0).await
}

/// Flips a bit in each copy of `mark` that the node's files with this extension have.
fn damage(node: &Node, extension: &str, mark: &[u8]) -> Result<()> {
    let mut is_done = false;
    for file in fs::read_dir(node.spec().data_dir.join("shard-0/db"))? {
        let path = file?.path();
        if path.extension().is_some_and(|it| it == extension)
            && let mut bytes = fs::read(&path)?
            && let Some(at) = bytes.windows(mark.len()).position(|it| it == mark)
        {
            bytes[at] ^= 1;
            fs::write(path, bytes)?;
            is_done = true;
        }
    }
    is_done.then_some(()).context("no file has the mark")
}

#[tokio::test]
async fn salvage_keeps_every_shard_and_names_the_one_with_the_loss() -> Result<()> {
    for extension in ["log", "sst"] {
        let cluster = cluster_of(1, 3).start().await?;
        let (node, client) = (cluster.node(1), client(cluster.nodes())?);
        let topics = topic_on_each_shard(&client).await?;
        fill(&client, &topics[..2], 0, 3).await?;
        // Each has a block of its own.
        for mark in ["first", "doomed", "last"] {
            client.producer(&topics[2]).send(Message::new(mark.repeat(4000))).await?;
        }
        fill(&client, &topics[..2], 3, 5).await?;
        node.stop().await?;
        if extension == "sst" {
            inspect(&cluster, &data_dir(node)).await?;
        }
        damage(node, extension, b"doomeddoomed")?;

        let said = cli(&cluster, &format!("salvage --data-dir {}", data_dir(node))).await?;
        let words = Vec::from_iter(said.split_whitespace());
        assert!(words.windows(5).any(|row| row == [&topics[2], "0", "1", "1", "1"]), "{said}");
        assert!(said.contains("In shard 2:") && said.matches("In shard").count() == 1, "{said}");
        cluster.start_all().await?;
        assert_go_on(&client, &topics[..2], 5).await?;
        assert_eq!(client.pull(&topics[2], 0, 2).await?.messages[0].body()[..4], *b"last");
    }
    Ok(())
}

#[tokio::test]
async fn salvage_takes_from_other_nodes_what_its_own_did_not_hold() -> Result<()> {
    let (cluster, topics) = stopped_nodes_with_a_shard_each().await?;
    let [own, second, third, fourth] = [1, 2, 3, 4].map(|id| data_dir(cluster.node(id)));
    fs::remove_file(Path::new(&own).join("shard-0/synced"))?;
    let salvage = format!("salvage --force --data-dir {own} --with {second} --with {third}");
    assert_refused(&cluster, &salvage, "--accept-lost-shards").await;
    assert!(!Path::new(&own).join("shard-0.damaged-1").exists());
    let said = cli(&cluster, &format!("{salvage} --with {fourth}")).await?;
    assert!(said.contains("Nothing is lost"), "{said}");
    cluster.node(1).start()?;
    cluster.node(1).ready().await?;
    assert_go_on(&client([cluster.node(1)])?, &topics, 5).await
}

#[tokio::test]
async fn a_node_with_damage_in_one_shard_is_refilled_with_all() -> Result<()> {
    let cluster = cluster_of(3, 3).start().await?;
    let (node, all) = (cluster.node(3), client(cluster.nodes())?);
    let topics = topic_on_each_shard(&all).await?;
    fill(&all, &topics[..2], 0, 5).await?;
    all.producer(&topics[2]).send(Message::new("doomed".repeat(100))).await?;
    let held = client([node])?.pull(&topics[2], 0, 0).wait(PATIENCE / 2).await?;
    assert_eq!(held.messages.len(), 1);
    node.stop().await?;
    inspect(&cluster, &data_dir(node)).await?;
    damage(node, "sst", b"doomeddoomed")?;

    cluster.start_all().await.ok();
    // The read that finds the damage fails, if the start has not.
    let (path, http) =
        (format!("/v1/topics/{}/queues/0/messages?offset=0", topics[2]), node.http());
    eventually("the store is set aside", || async {
        _ = http.get(&path).await;
        Ok(fs::metadata(node.spec().data_dir.join("shard-0.damaged-1"))?)
    })
    .await?;
    healthy(node).await?;
    cluster.balanced(&[1, 2, 3]).await?;
    eventually("the scrub has read every shard", || async {
        ensure!(cluster.node(1).metric("holdfast_shard_scrubs_total").await? >= 3.0);
        Ok(())
    })
    .await?;
    node.stop().await?;
    let summary = inspect(&cluster, &data_dir(node)).await?;
    let counts = summary["topics"].as_array().into_iter().flatten().map(|it| &it["messages"]);
    assert_eq!(Vec::from_iter(counts), [5, 5, 1], "{summary}");
    Ok(())
}

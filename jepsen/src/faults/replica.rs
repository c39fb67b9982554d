//! Faults after which the cluster has to rebuild one node's replica.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use holdfast_client::Message;
use holdfast_client::proto::PutTopicRequest;
use holdfast_tests::eventually_within;
use rand::RngExt;
use rand::seq::IndexedRandom;
use tokio::time::{sleep, timeout};

use super::aim::Aim;
use super::{Evidence, Meanwhile, Nemesis, counted};
use crate::history::NodeId;
use crate::schedule::{Dice, Target};
use crate::testbed::disk::files;

/// How long an operator's command may take. Under another fault it may well fail.
const COMMAND: Duration = Duration::from_secs(3);
/// The same for a removal, which first moves the node's replicas. One that takes longer is called off.
const DRAIN: Duration = Duration::from_secs(8);

/// Begins the names of the topics whose retention makes a shard purge its log.
const CHURN: &str = "churn";
/// Large enough for a body file.
const CHURN_BYTES: u32 = 512 << 10;
const PURGE_PATIENCE: Duration = Duration::from_secs(20);

/// What a node logs when it has taken a snapshot from the leader.
const SNAPSHOT_INSTALLED: &str = "received a snapshot";

impl Nemesis<'_> {
    /// Picks the fragile node if there is none yet, and tries to give it the role that the fault is aimed at.
    pub(super) async fn fragile_node(&self, aim: &Aim, target: Target) -> NodeId {
        let wanted = aim.nodes(target)[0];
        let node = self.fragile.get().unwrap_or(wanted);
        self.fragile.set(Some(node));
        if target == Target::Leader && node != wanted {
            let _ = timeout(COMMAND, self.clients.failover.transfer_leader(Some(node))).await;
        }
        node
    }

    pub(super) async fn wipe(&self, node: NodeId, meanwhile: Meanwhile<'_>) -> Evidence {
        let process = self.testbed.local()?.node(node);
        self.kill(&[node])?;
        let removed = files(&process.spec().data_dir)?.len();
        process.wipe()?;
        self.start(&[node])?;
        meanwhile.await?;
        Ok(counted(removed, "files removed"))
    }

    /// Harms one file of the stopped node. The larger a file, the likelier it is hit.
    pub(super) async fn damage(
        &self,
        node: NodeId,
        harm: fn(&mut Vec<u8>, &mut Dice) -> String,
        dice: &mut Dice,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let data_dir = self.testbed.local()?.node(node).spec().data_dir;
        self.kill(&[node])?;
        let mut evidence = None;
        if let Ok((path, _)) =
            stored_files(&data_dir)?.choose_weighted(dice, |(_, size)| size.isqrt())
        {
            let mut content = fs::read(path)?;
            let what = harm(&mut content, dice);
            overwrite(path, &content)?;
            evidence = Some(format!("{}: {what}", path.strip_prefix(&data_dir)?.display()));
        }
        self.start(&[node])?;
        meanwhile.await?;
        Ok(evidence)
    }

    /// The node starts again before `meanwhile`, so that a second fault meets the snapshot in transit.
    pub(super) async fn force_snapshot(&self, node: NodeId, meanwhile: Meanwhile<'_>) -> Evidence {
        let installs =
            || Ok::<_, anyhow::Error>(self.testbed.log(node)?.matches(SNAPSHOT_INSTALLED).count());
        let before = installs()?;
        self.kill(&[node])?;
        let _ = timeout(PURGE_PATIENCE, self.churn(node)).await;
        self.start(&[node])?;
        meanwhile.await?;
        let installed = eventually_within(PURGE_PATIENCE, "a snapshot is installed", || async {
            ensure!(installs()? > before, "none is");
            Ok(())
        });
        Ok(installed.await.ok().map(|()| format!("node {node} {SNAPSHOT_INSTALLED}")))
    }

    /// Sends messages that expire at once to a shard of the node, until its leader has freed some of them. It has then
    /// purged all that was in its log before.
    async fn churn(&self, node: NodeId) -> Result<()> {
        let (topic, shard) = self.churned_topic(node).await?;
        let (client, mut sent) = (&self.clients.failover, 0.0);
        let producer = client.producer(&topic);
        loop {
            producer.send(Message::new(vec![0; CHURN_BYTES as usize])).await?;
            sent += f64::from(CHURN_BYTES);
            sleep(Duration::from_millis(250)).await;
            let shards = client.cluster().await?.shards;
            if let Some(leader) = shards.iter().find(|it| it.id == shard).and_then(|it| it.leader)
                && self.clients.node(leader).metric("holdfast_store_body_bytes").await? < sent / 2.0
            {
                return Ok(());
            }
        }
    }

    /// With its shard, of which the node has a replica. New topics go to one shard after another.
    async fn churned_topic(&self, node: NodeId) -> Result<(String, u32)> {
        let client = &self.clients.failover;
        let shards = client.cluster().await?.shards;
        for name in (0..2 * shards.len()).map(|number| format!("{CHURN}-{number}")) {
            let (queues, retention_ms) = (Some(1), Some(1));
            let settings = PutTopicRequest { name, queues, retention_ms, ..Default::default() };
            let topic = client.put_topic(settings).await?;
            let shard = topic.queues[0].shard();
            if shards.iter().any(|it| it.id == shard && it.replicas.contains(&node)) {
                return Ok((topic.name, shard));
            }
        }
        bail!("node {node} has no replica")
    }

    pub(super) async fn remove_and_add(&self, node: NodeId, meanwhile: Meanwhile<'_>) -> Evidence {
        let removed = timeout(DRAIN, self.clients.failover.remove_node(node)).await;
        meanwhile.await?;
        self.readmit().await?;
        Ok(matches!(removed, Ok(Ok(()))).then(|| format!("node {node} was removed")))
    }

    /// Tries once to add the fragile node, if it is no member or is being drained.
    pub(super) async fn readmit(&self) -> Result<()> {
        let Some(node) = self.fragile.get() else { return Ok(()) };
        let Some(leader) = self.clients.leader().await else { return Ok(()) };
        let Ok(status) = self.clients.node(leader).status().await else { return Ok(()) };
        if status.nodes.iter().all(|member| member.id != node || member.draining) {
            let peer = self.testbed.local()?.node(node).spec().peer.to_string();
            let _ = timeout(COMMAND, self.clients.failover.add_node(node, &peer)).await;
        }
        Ok(())
    }
}

/// The files that a node depends on, with their sizes: not those that it has set aside as damaged or torn.
fn stored_files(data_dir: &Path) -> Result<Vec<(PathBuf, u64)>> {
    let mut stored = Vec::new();
    for path in files(data_dir)? {
        let name = path.strip_prefix(data_dir)?.to_string_lossy();
        if !["OPTIONS", "damaged", "torn"].iter().any(|part| name.contains(part)) {
            stored.push((path.clone(), fs::metadata(&path)?.len()));
        }
    }
    Ok(stored)
}

/// Writes in place, so that it works on a full disk, and syncs, so that it outlasts a power cut.
pub(super) fn overwrite(path: &Path, content: &[u8]) -> Result<()> {
    let mut file = fs::File::options().write(true).open(path)?;
    std::io::Write::write_all(&mut file, content)?;
    file.set_len(content.len() as u64)?;
    Ok(file.sync_all()?)
}

#[expect(
    clippy::ptr_arg,
    reason = "every harm has the same signature, and `truncate` needs the vector"
)]
pub(super) fn flip_bits(content: &mut Vec<u8>, dice: &mut Dice) -> String {
    let places: Vec<usize> =
        (0..dice.random_range(1..=3)).map(|_| dice.random_range(0..content.len())).collect();
    for &place in &places {
        content[place] ^= 1 << dice.random_range(0..8);
    }
    format!("flipped a bit in bytes {places:?} of {}", content.len())
}

pub(super) fn truncate(content: &mut Vec<u8>, dice: &mut Dice) -> String {
    let length = content.len();
    content.truncate(dice.random_range(0..length));
    format!("cut from {length} to {} bytes", content.len())
}

//! The stopped nodes from which `recover` and `salvage` gather shards, and the shards that none of them has.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use holdfast_broker::{Inventory, ShardId};
use holdfast_raft::{
    NEWEST_FORMAT, TooOld,
    offline::{self, Position},
};
use holdfast_storage::{DataDir, Options, Store};

/// A refusal names so many topics.
const TOPICS_NAMED: usize = 20;

/// Opens a directory that holds data, and checks all of it.
pub(crate) fn open_verified(path: &Path) -> Result<(Arc<Store>, offline::Summary)> {
    let identity = DataDir::identity(path)?;
    let identity =
        identity.with_context(|| format!("{} holds no Holdfast data", path.display()))?;
    let store = DataDir::lock(path)?.open(identity.node, &Options::default())?;
    let summary = offline::summarize(&store)?;
    TooOld::check(summary.cluster_format, NEWEST_FORMAT)?;
    offline::verify(&store)?;
    Ok((store, summary))
}

pub(crate) fn position(Position { term, leader, index }: Position) -> String {
    format!("term {term}, leader {leader}, index {index}")
}

pub(crate) fn name(shards: &[ShardId]) -> String {
    let numbers = Vec::from_iter(shards.iter().map(ShardId::to_string)).join(", ");
    format!("{} {numbers}", if shards.len() == 1 { "shard" } else { "shards" })
}

#[derive(clap::Args)]
pub(crate) struct Survivors {
    /// The data directory of another stopped node, or a copy of it, to take shards from. May be repeated
    #[arg(long, value_name = "DIR")]
    with: Vec<PathBuf>,
    /// Go on although some shards are in none of the directories. They begin empty, and their messages are lost
    #[arg(long)]
    accept_lost_shards: bool,
}

/// What the other nodes have.
#[derive(Default)]
pub(crate) struct Others {
    pub(crate) roots: Vec<Root>,
    /// For each shard the replica that knows most, with its last entry.
    pub(crate) replicas: BTreeMap<ShardId, (Arc<Store>, Position)>,
}

/// Another node's replica of the metadata group.
pub(crate) struct Root {
    pub(crate) path: PathBuf,
    pub(crate) node: u32,
    pub(crate) last_entry: Option<Position>,
}

impl Survivors {
    /// They must be of one cluster: this one, if it is known.
    pub(crate) fn open(&self, mut cluster: Option<u64>) -> Result<Others> {
        let mut others = Others::default();
        for path in &self.with {
            let opened = open_verified(path);
            let (root, log) = opened.with_context(|| format!("cannot use {}", path.display()))?;
            let theirs = root.identity().cluster;
            cluster = cluster.or(theirs);
            let advice = "if an earlier `recover` has taken its replicas already, leave it out";
            ensure!(theirs == cluster, "{} is not of the same cluster; {advice}", path.display());
            let (node, last_entry) = (root.identity().node, log.last_entry);
            others.roots.push(Root { path: path.clone(), node, last_entry });
            for (shard, replica) in root.open_shards() {
                let best = others.replicas.get(&shard).map(|(_, last)| *last);
                let last = offline::summarize(&replica)?.last_entry.filter(|it| Some(*it) > best);
                others.replicas.extend(last.map(|last| (shard, (replica, last))));
            }
        }
        Ok(others)
    }

    /// Says what goes with the `lost` shards, if there are any. Fails unless the operator has accepted that.
    pub(crate) fn accept(&self, lost: &[ShardId], inventory: &Inventory) -> Result<Option<String>> {
        if lost.is_empty() {
            return Ok(None);
        }
        let hit = inventory.topics().into_iter();
        let hit = hit.filter(|topic| topic.shards.iter().any(|shard| lost.contains(shard)));
        let mut names = Vec::from_iter(hit.map(|topic| topic.name.to_string()));
        let topics = match names.len() {
            0 => "No topic is known to have a queue there.".into(),
            count => {
                names.truncate(TOPICS_NAMED);
                names.extend(
                    (count > TOPICS_NAMED).then(|| format!("and {} more", count - TOPICS_NAMED)),
                );
                format!(
                    "Every message, offset and lease there is lost, in these topics: {}.",
                    names.join(", ")
                )
            }
        };
        ensure!(
            self.accept_lost_shards,
            "there is no usable data of {} here. {topics} Name the directories of nodes that have it by --with, \
             or add --accept-lost-shards. Nothing was changed",
            name(lost)
        );
        Ok(Some(format!("Lost: {}. {topics}", name(lost))))
    }
}

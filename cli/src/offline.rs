//! `holdfast inspect`, `recover` and `rejoin`, which work on the directory of a stopped node.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use holdfast_broker::{Inventory, ShardId, founded_shards};
use holdfast_node::{config, json};
use holdfast_raft::offline::{self, Summary};
use holdfast_storage::{DataDir, Store};
use serde_json::{Value, json};

use crate::{
    backup,
    output::{self, row},
    shell::Confirmation,
    survivors::{self, Root, Survivors, open_verified, position},
};

#[derive(clap::Args)]
pub(crate) struct Inspect {
    /// A stopped node's data directory, or a backup file: - for standard input
    #[arg(default_value = config::DEFAULT_DATA_DIR)]
    path: PathBuf,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub(crate) fn run(self) -> Result<()> {
        let (json, text) =
            if self.path.is_dir() { directory(&self.path) } else { backup_file(&self.path) }?;
        output::write(if self.json { format!("{json}\n") } else { text }.as_bytes())
    }
}

fn backup_file(path: &Path) -> Result<(Value, String)> {
    let (header, topics) = backup::verify(path)?;
    let (index, time) = (header.index, json::time(header.time_ms));
    let text = output::line(format_args!("a whole backup, up to log entry {index} of {time}"));
    let (topics, table) = list(&topics);
    Ok((json!({ "index": index, "time": time, "topics": topics }), format!("{text}\n{table}")))
}

fn directory(path: &Path) -> Result<(Value, String)> {
    let (store, log) = open_verified(path)?;
    let (identity, topics) = (store.identity(), Inventory::of(&store)?.topics());
    let cluster = identity.cluster.map(|id| format!("{id:016x}"));
    let (disk, time) = (format!("{:016x}", identity.disk), json::time(log.time_ms));
    let members = log.members.iter().map(|(node, address)| format!("{node}={address}"));

    let facts = output::columns([
        row!["node", identity.node],
        row!["disk", disk],
        row!["cluster", output::optional(cluster.as_ref())],
        row!["members", members.collect::<Vec<_>>().join(",")],
        row!["formats", format!("directory {}, cluster {}", identity.format, log.cluster_format)],
        row!["last entry", output::optional(log.last_entry.map(position))],
        row!["applied through", output::optional(log.applied)],
        row!["purged through", output::optional(log.purged)],
        row!["last change", time],
    ]);
    let (topics, table) = list(&topics);
    let shards = replicas(&store)?;
    let (held, absent) = (describe(&shards), absent(&store, &shards)?);
    let elsewhere = format!("It has no data of {}.\n\n", survivors::name(&absent));
    let elsewhere = if absent.is_empty() { "" } else { &elsewhere };
    let text = format!("{facts}\n{held}{elsewhere}{table}\nno damage found\n");
    let json = json!({
        "node": identity.node,
        "disk": disk,
        "cluster": cluster,
        "members": log.members,
        "directory_format": identity.format,
        "cluster_format": log.cluster_format,
        "last_entry": last_entry(&log),
        "applied": log.applied,
        "purged": log.purged,
        "time": time,
        "shards": Value::from_iter(shards.iter().map(|(shard, it)| {
            json!({ "id": shard.0, "last_entry": last_entry(it), "applied": it.applied, "time": json::time(it.time_ms) })
        })),
        "shards_not_held": Value::from_iter(absent.iter().map(|shard| shard.0)),
        "topics": topics,
    });
    Ok((json, text))
}

fn last_entry(log: &Summary) -> Option<Value> {
    log.last_entry.map(|it| json!({ "term": it.term, "leader": it.leader, "index": it.index }))
}

/// Those that have data.
fn replicas(root: &Store) -> Result<BTreeMap<ShardId, Summary>> {
    let summarize = |(shard, store): (_, Arc<Store>)| Ok((shard, offline::summarize(&store)?));
    let all = root.open_shards().into_iter().map(summarize).collect::<Result<Vec<_>>>()?;
    Ok(all.into_iter().filter(|(_, log)| log.last_entry.is_some()).collect())
}

fn absent(root: &Store, held: &BTreeMap<ShardId, Summary>) -> Result<Vec<ShardId>> {
    let founded = founded_shards(&root.read(), &[])?;
    Ok(founded.into_iter().filter(|shard| !held.contains_key(shard)).collect())
}

/// A table and an empty line, if there are any.
fn describe(shards: &BTreeMap<ShardId, Summary>) -> String {
    let rows = shards.iter().map(|(shard, log)| {
        row![shard, json::time(log.time_ms), output::optional(log.last_entry.map(position))]
    });
    if shards.is_empty() {
        String::new()
    } else {
        output::table("SHARD CHANGED LAST_ENTRY", rows) + "\n"
    }
}

fn list(topics: &[holdfast_broker::Topic]) -> (Value, String) {
    let rows = topics.iter().map(|it| {
        let partly = if it.unavailable { " (not all here)" } else { "" };
        row![
            it.name,
            it.queues.len(),
            messages(it),
            format!("{}{partly}", ByteSize(it.stored_bytes))
        ]
    });
    let json = topics.iter().map(|it| {
        json!({
            "name": it.name.to_string(),
            "queues": it.queues.len(),
            "messages": messages(it),
            "stored_bytes": it.stored_bytes,
            "shards": Value::from_iter(it.shards.iter().map(|shard| shard.0)),
            "whole": !it.unavailable,
        })
    });
    (json.collect(), output::table("TOPIC QUEUES MESSAGES SIZE", rows))
}

fn messages(topic: &holdfast_broker::Topic) -> u64 {
    topic.queues.iter().map(|queue| queue.end.0 - queue.start.0).sum()
}

#[derive(clap::Args)]
pub(crate) struct Recover {
    /// The data directory of the survivor whose last entry has the highest term, then leader, then index: see `holdfast inspect`
    #[arg(long, env = "HOLDFAST_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    survivors: Survivors,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Recover {
    pub(crate) fn run(self) -> Result<()> {
        let (store, log) = open_verified(&self.data_dir)?;
        let node = store.identity().node;
        let last =
            log.last_entry.with_context(|| format!("node {node} has no log to recover from"))?;
        let (mut shards, mut others) =
            (replicas(&store)?, self.survivors.open(store.identity().cluster)?);
        if let Some(Root { path, .. }) = others.roots.iter().find(|it| it.last_entry > Some(last)) {
            bail!("the log in {} goes further: recover that node, with this one", path.display());
        }
        others.replicas.retain(|shard, (_, theirs)| {
            Some(*theirs) > shards.get(shard).and_then(|it| it.last_entry)
        });
        for (shard, (replica, _)) in &others.replicas {
            shards.insert(*shard, offline::summarize(replica)?);
        }
        let lost = absent(&store, &shards)?;
        let loss = self.survivors.accept(&lost, &Inventory::of(&store)?)?;
        output::note(format_args!(
            "The log of node {node} ends at {}, and the last change that it applied is of {}.\n\
             Whatever the cluster acknowledged after that entry is lost: messages, offsets and acks.\n\
             Writes near the end that were never acknowledged may take effect.",
            position(last),
            json::time(log.time_ms),
        ));
        if !shards.is_empty() {
            output::note("The same goes for each shard, of which these replicas are kept:");
            describe(&shards).lines().for_each(output::note);
            let is_seen = |id: u32| id == node || others.roots.iter().any(|it| it.node == id);
            for member in log.members.keys().filter(|id| !is_seen(**id)) {
                output::note(format_args!(
                    "Node {member} may have more of a shard. If its data is left, add it by --with."
                ));
            }
        }
        loss.into_iter().for_each(output::note);
        self.confirmation.ask(&format!("make node {node} the only voter of a new cluster"))?;
        others
            .replicas
            .values()
            .try_for_each(|(replica, _)| offline::take_over(&store, replica))?;
        offline::refound(&store, &log.members, holdfast_broker::offline_machine)?;
        let next = "Start it, then start the other nodes empty, or after `holdfast rejoin`.";
        output::write(
            output::line(format_args!("Node {node} is now the only voter. {next}")).as_bytes(),
        )
    }
}

#[derive(clap::Args)]
pub(crate) struct Rejoin {
    /// The data directory of the stopped node
    #[arg(long, env = "HOLDFAST_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Rejoin {
    pub(crate) fn run(self) -> Result<()> {
        let path = &self.data_dir;
        // A store that cannot even say whose it is can be given up too.
        let is_empty = matches!(DataDir::identity(path), Ok(None));
        ensure!(!is_empty, "{} holds no Holdfast data", path.display());
        let dir = DataDir::lock(path)?;
        self.confirmation.ask("set this node's store aside, with whatever it alone holds")?;
        let aside = dir.set_aside()?;
        let next = "Start the node, and its peers refill it, but for shards of which it had the only copy.";
        output::write(
            output::line(format_args!("The store is now in {}. {next}", aside.display()))
                .as_bytes(),
        )
    }
}

//! `holdfast inspect`, `recover` and `rejoin`, which work on the directory of a stopped node.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use holdfast_node::{config, json};
use holdfast_raft::{NEWEST_FORMAT, TooOld, offline};
use holdfast_storage::{DataDir, Options, Store};
use serde_json::{Value, json};

use crate::{
    backup,
    output::{self, row},
    shell::Confirmation,
};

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
    let (identity, topics) = (store.identity(), holdfast_broker::stored_topics(&store)?);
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
    let text = format!("{facts}\n{table}\nno damage found\n");
    let json = json!({
        "node": identity.node,
        "disk": disk,
        "cluster": cluster,
        "members": log.members,
        "directory_format": identity.format,
        "cluster_format": log.cluster_format,
        "last_entry": log.last_entry.map(|it| json!({ "term": it.term, "leader": it.leader, "index": it.index })),
        "applied": log.applied,
        "purged": log.purged,
        "time": time,
        "topics": topics,
    });
    Ok((json, text))
}

fn list(topics: &[holdfast_broker::Topic]) -> (Value, String) {
    let rows = topics
        .iter()
        .map(|it| row![it.name, it.queues.len(), messages(it), ByteSize(it.stored_bytes)]);
    let json = topics.iter().map(|it| {
        json!({ "name": it.name.to_string(), "queues": it.queues.len(), "messages": messages(it), "stored_bytes": it.stored_bytes })
    });
    (json.collect(), output::table("TOPIC QUEUES MESSAGES SIZE", rows))
}

fn messages(topic: &holdfast_broker::Topic) -> u64 {
    topic.queues.iter().map(|queue| queue.end.0 - queue.start.0).sum()
}

fn position(offline::Position { term, leader, index }: offline::Position) -> String {
    format!("term {term}, leader {leader}, index {index}")
}

#[derive(clap::Args)]
pub(crate) struct Recover {
    /// The data directory of the survivor whose last entry has the highest term, then leader, then index: see `holdfast inspect`
    #[arg(long, env = "HOLDFAST_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Recover {
    pub(crate) fn run(self) -> Result<()> {
        let (store, log) = open_verified(&self.data_dir)?;
        let node = store.identity().node;
        let last =
            log.last_entry.with_context(|| format!("node {node} has no log to recover from"))?;
        output::note(format_args!(
            "The log of node {node} ends at {}, and the last change that it applied is of {}.\n\
             Whatever the cluster acknowledged after that entry is lost: messages, offsets and acks.\n\
             Writes near the end that were never acknowledged may take effect.",
            position(last),
            json::time(log.time_ms),
        ));
        self.confirmation.ask(&format!("make node {node} the only voter of a new cluster"))?;
        offline::refound(&store, &log.members, holdfast_broker::offline_machine(&store))?;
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
        let next = "Start the node, and its peers refill it.";
        output::write(
            output::line(format_args!("The store is now in {}. {next}", aside.display()))
                .as_bytes(),
        )
    }
}

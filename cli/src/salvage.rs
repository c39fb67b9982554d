//! `holdfast salvage`, which rebuilds the damaged store of a node that no peer can refill.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::{self, File},
    io::{self, BufWriter, Write},
    ops::Range,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use holdfast_broker::{Inventory, LostMessages, ShardId, TopicName};
use holdfast_node::{api_message, config, json};
use holdfast_raft::{
    offline,
    salvage::{self, Losses, LostEnd, Salvaged},
};
use holdfast_storage::{DataDir, Error, OpenError, Options, Store, Wreck};

use crate::{
    output::{self, row},
    shell::Confirmation,
    survivors::{self, Survivors, open_verified},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The data directory of the stopped node
    #[arg(long, env = "HOLDFAST_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The node's id, for a store that has lost the record of it
    #[arg(long, env = "HOLDFAST_ID", default_value = "1", value_parser = config::node_id)]
    id: u32,
    #[command(flatten)]
    survivors: Survivors,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let path = &self.data_dir;
        ensure!(path.is_dir(), "{} holds no Holdfast data", path.display());
        if let Some(aside) = DataDir::lock(path)?.put_back()? {
            say(format_args!("Took back {}, which the node had set aside.", aside.display()))?;
        }
        match open_verified(path) {
            Ok(_) => return say("No damage found, and nothing was changed."),
            Err(error) if is_damage(&error) => say(format_args!("Found: {error:#}"))?,
            Err(error) => return Err(error),
        }
        let dir = DataDir::lock(path)?;
        let identity = DataDir::identity(path).ok().flatten();
        let (node, wreck) = (identity.map_or(self.id, |it| it.node), dir.wreck()?);
        let shards = wreck.shards();
        let all = || [&wreck].into_iter().chain(shards.values());
        if !salvage::has_state(&wreck)? {
            let exported = export(all().map(Doubt::all_of).collect::<Result<_>>()?, path)?;
            bail!(
                "the record of topics, offsets and users is lost in part, and the log no longer goes back far \
                 enough to rebuild it. The store is left as it is: restore a backup, or start empty. {}",
                exported.unwrap_or_else(|| "No message is whole.".into())
            );
        }
        if offline::members(&wreck).is_ok_and(|members| members.len() > 1) {
            self.confirmation.ask(&format!(
                "make node {node} the only voter of a new cluster, although its peers may have whole copies"
            ))?;
        }
        let others = self.survivors.open(identity.and_then(|it| it.cluster))?;
        let ((salvaged, inventory, report, cluster), aside) =
            dir.replace_with_filled(node, &Options::default(), |root| {
                let machine = holdfast_broker::offline_machine;
                let salvaged = salvage::salvage(&wreck, root, &others.replicas, machine)?;
                offline::verify(root)?;
                let inventory = Inventory::of(root)?;
                let loss = self.survivors.accept(&salvaged.emptied, &inventory);
                let mut report =
                    loss.map_err(io::Error::other)?.map(output::line).unwrap_or_default();
                report += &report_all(root, &salvaged, &inventory, wreck.has_gap())?;
                Ok((salvaged, inventory, report, root.identity().cluster.unwrap_or_default()))
            })?;
        if !salvaged.taken_over.is_empty() {
            say(format_args!(
                "Took {} from the other nodes.",
                survivors::name(&salvaged.taken_over)
            ))?;
        }
        if report.is_empty() { say("Nothing is lost.") } else { output::write(report.as_bytes()) }?;
        let mut doubts = Vec::new();
        for wreck in
            all().filter(|it| it.shard().is_none_or(|it| !salvaged.taken_over.contains(&it)))
        {
            let mut doubt = Doubt::all_of(wreck)?;
            if let Some(losses) = salvaged.losses.get(&wreck.shard()) {
                doubt.entries = losses.doubtful.clone();
                doubt.topics = orphans(wreck.shard(), &salvaged, &inventory);
            }
            doubts.push(doubt);
        }
        if let Some(exported) = export(doubts, path)? {
            say(
                "The writes after the loss are applied anew: they may get other offsets, or be refused.",
            )?;
            say(exported)?;
        }
        say(format_args!(
            "Salvaged node {node}, now the only voter of cluster {cluster:016x}. The damaged store is in {}.",
            aside.unwrap_or_default().display()
        ))
    }
}

fn say(text: impl std::fmt::Display) -> Result<()> {
    output::write(output::line(text).as_bytes())
}

fn is_damage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(OpenError::Damaged { .. } | OpenError::Bug { .. }))
        || matches!(error.downcast_ref(), Some(Error::Damaged(_) | Error::Bug(_)))
}

/// The topics that a shard has kept and the metadata has lost. Without such a loss they were deleted on purpose.
fn orphans(shard: Option<ShardId>, salvaged: &Salvaged, inventory: &Inventory) -> Vec<TopicName> {
    let root = &salvaged.losses[&None];
    let shard = shard.filter(|_| root.end.is_some() || !root.unapplied.is_empty());
    shard.map(|shard| inventory.orphans(shard)).unwrap_or_default()
}

/// Empty if nothing is lost.
fn report_all(
    root: &Store,
    salvaged: &Salvaged,
    inventory: &Inventory,
    has_gap: bool,
) -> io::Result<String> {
    let (stores, mut text) = (BTreeMap::from_iter(root.open_shards()), String::new());
    for (shard, losses) in &salvaged.losses {
        let store = shard.map_or(root, |shard| &stores[&shard]);
        let messages = holdfast_broker::lost_messages(store, &losses.applied.lost_entries)?;
        let mut own = report(*shard, losses, &messages);
        for topic in orphans(*shard, salvaged, inventory) {
            own += &output::line(format_args!(
                "Lost: topic {topic}, with the record of its creation."
            ));
        }
        text.extend(shard.filter(|_| !own.is_empty()).map(|shard| format!("In shard {shard}:\n")));
        text += &own;
    }
    if has_gap && !stores.is_empty() {
        text += "A part of the write-ahead log is lost, which may also have held the last writes of any shard.\n";
    }
    Ok(text)
}

fn report(shard: Option<ShardId>, losses: &Losses, messages: &LostMessages) -> String {
    let mut text = String::new();
    if !messages.queued.is_empty() {
        let rows = messages.queued.iter().map(|(topic, queue, offsets)| {
            row![
                topic,
                queue.0,
                offsets.start.0,
                offsets.end.0 - 1,
                offsets.end.0 - offsets.start.0
            ]
        });
        text += "These messages are lost, and consumers will pass over their offsets:\n";
        text += &output::table("TOPIC QUEUE FIRST LAST MESSAGES", rows);
    }
    let (entries, unapplied) = (losses.applied.lost_entries.len(), &losses.unapplied);
    let others = [
        (messages.pending > 0)
            .then(|| format!("Lost: {} delayed or half messages.", messages.pending)),
        (entries > 0 && messages.queued.is_empty() && messages.pending == 0)
            .then(|| format!("Lost: {entries} log entries with messages that were leased or deleted.")),
        unapplied.first().map(|first| {
            format!(
                "Lost: {} log entries from entry {first} on, with the messages, acks or changes in them.",
                unapplied.len()
            )
        }),
        losses.end.map(|end| lost_end(shard, end)),
        losses.applied.lost_expiring.then(|| {
            "Lost: part of the index by which messages are looked up and repeats are matched.".into()
        }),
    ];
    text.extend(others.into_iter().flatten().map(output::line));
    text
}

fn lost_end(shard: Option<ShardId>, LostEnd { entries, kept_until_ms }: LostEnd) -> String {
    let what = match kept_until_ms {
        Some(ms) => format!(
            "the last writes before the node stopped, all that came after {}",
            json::time(ms)
        ),
        None if shard.is_some() => "all that was ever written to it".into(),
        None => "everything. No topic, message, offset or user is left".into(),
    };
    match entries {
        0 => format!("Lost: {what}."),
        _ => format!(
            "Lost: {what}. That is {entries} or more log entries, each of which may hold many messages."
        ),
    }
}

/// The messages of one log that the salvaged store may lack.
struct Doubt<'a> {
    wreck: &'a Wreck,
    /// Those in these entries, and those of these topics.
    entries: Range<u64>,
    topics: Vec<TopicName>,
    /// The whole log.
    log: Range<u64>,
}

impl<'a> Doubt<'a> {
    fn all_of(wreck: &'a Wreck) -> Result<Self> {
        let log = wreck.shard().map_or(0, ShardId::first_index)..wreck.end_of_log()?;
        Ok(Self { wreck, entries: log.clone(), topics: Vec::new(), log })
    }
}

/// Writes these messages to a file for each topic, and says so if there are any.
fn export(doubts: Vec<Doubt<'_>>, data_dir: &Path) -> Result<Option<String>> {
    let mut folders = (1..).map(|number| data_dir.join(format!("salvaged-{number}")));
    let folder = folders.find(|folder| !folder.exists()).context("no name is free")?;
    let (mut files, mut count) = (BTreeMap::new(), 0_u64);
    let entries = doubts.iter().flat_map(|doubt| {
        let searched = if doubt.topics.is_empty() { &doubt.entries } else { &doubt.log };
        doubt.wreck.entries(searched.clone()).map(move |entry| (doubt, entry))
    });
    for (doubt, entry) in entries {
        let mut messages = holdfast_broker::messages_in(entry.index, entry.payload)?;
        messages.retain(|(topic, _)| {
            doubt.entries.contains(&entry.index) || doubt.topics.contains(topic)
        });
        for (topic, message) in messages {
            // Well below any limit on open files.
            if files.len() >= 128 {
                close(std::mem::take(&mut files).into_values())?;
            }
            let file = match files.entry(topic) {
                Entry::Occupied(open) => open.into_mut(),
                Entry::Vacant(closed) => {
                    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
                    let path = folder.join(format!("{}.jsonl", closed.key()));
                    closed.insert(BufWriter::new(
                        File::options().create(true).append(true).open(path)?,
                    ))
                }
            };
            serde_json::to_writer(&mut *file, &json::Content::from(api_message(message)))?;
            file.write_all(b"\n")?;
            count += 1;
        }
    }
    close(files.into_values())?;
    Ok((count > 0).then(|| {
        format!(
            "The {count} whole messages in question are in {}, for `holdfast produce --format jsonl`. Some may have \
             been consumed, recalled or rolled back.",
            folder.display()
        )
    }))
}

fn close(mut files: impl Iterator<Item = BufWriter<File>>) -> io::Result<()> {
    files.try_for_each(|file| file.into_inner()?.sync_all())
}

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
use holdfast_broker::LostMessages;
use holdfast_node::{api_message, config, json};
use holdfast_raft::{
    offline,
    salvage::{self, Losses, LostEnd},
};
use holdfast_storage::{DataDir, Error, OpenError, Options, Wreck};

use crate::{
    offline::open_verified,
    output::{self, row},
    shell::Confirmation,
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
        let node = DataDir::identity(path).ok().flatten().map_or(self.id, |it| it.node);
        let wreck = dir.wreck()?;
        if !salvage::has_state(&wreck)? {
            let exported = export(&wreck, 0..wreck.end_of_log()?, path)?;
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
        let ((losses, messages, cluster), aside) =
            dir.replace_with_filled(node, &Options::default(), |store| {
                let losses =
                    salvage::salvage(&wreck, store, holdfast_broker::offline_machine(store))?;
                offline::verify(store)?;
                let messages = holdfast_broker::lost_messages(store, &losses.applied.lost_entries)?;
                Ok((losses, messages, store.identity().cluster.unwrap_or_default()))
            })?;
        output::write(report(&losses, &messages).as_bytes())?;
        if let Some(exported) = export(&wreck, losses.doubtful, path)? {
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

fn report(losses: &Losses, messages: &LostMessages) -> String {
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
        losses.end.map(lost_end),
        losses.applied.lost_expiring.then(|| {
            "Lost: part of the index by which messages are looked up and repeats are matched.".into()
        }),
    ];
    text.extend(others.into_iter().flatten().map(output::line));
    if text.is_empty() { output::line("Nothing is lost.") } else { text }
}

fn lost_end(LostEnd { entries, kept_until_ms }: LostEnd) -> String {
    let what = match kept_until_ms {
        Some(ms) => format!(
            "the last writes before the node stopped, all that came after {}",
            json::time(ms)
        ),
        None => "everything. No topic, message, offset or user is left".into(),
    };
    match entries {
        0 => format!("Lost: {what}."),
        _ => format!(
            "Lost: {what}. That is {entries} or more log entries, each of which may hold many messages."
        ),
    }
}

/// Writes the messages in these entries to a file for each topic, and says so if there are any.
fn export(wreck: &Wreck, entries: Range<u64>, data_dir: &Path) -> Result<Option<String>> {
    let mut folders = (1..).map(|number| data_dir.join(format!("salvaged-{number}")));
    let folder = folders.find(|folder| !folder.exists()).context("no name is free")?;
    let (mut files, mut count) = (BTreeMap::new(), 0_u64);
    for entry in wreck.entries(entries) {
        for (topic, message) in holdfast_broker::messages_in(entry.index, entry.payload)? {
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

//! Gives dead letters copies of their own.
//!
//! A letter begins as a pointer into the entry that its message was sent in. It may stay for ever, and would
//! keep all of that entry on the disk with it.

use std::{ops::Range, sync::Arc};

use holdfast_model::{GroupName, Message, Offset, QueueId, TopicId, TopicName, limits};
use holdfast_queue::{
    command::{Command, DetachLetters},
    entry::{Entry, is_lost},
    read::runs_from,
};
use holdfast_raft::Disks;
use holdfast_storage::{Result, Store};
use tokio::time;

use crate::{commons::TICK, shard::Shard};

const RUNS_AT_ONCE: usize = 256;
/// One round ends with the run that reaches either.
const COPIED_BYTES: u64 = 256 << 10;
const READ_BYTES: usize = 32 << 20;

/// Consecutive letters that were sent to one topic.
struct Copies {
    sent_to: Option<TopicName>,
    messages: Vec<Message>,
    command: DetachLetters,
}

pub(super) async fn detach(shard: Arc<Shard>) {
    loop {
        let attached: Vec<_> = shard.view().attached_letters().filter(|_| shard.leads()).collect();
        let mut has_advanced = false;
        for (group, topic, offsets) in
            attached.into_iter().filter(|_| shard.replica.disks() == Disks::Roomy)
        {
            let Ok(copies) = shard
                .read_log(&shard.commons.own_tab(), move |store| copy(store, group, topic, offsets))
                .await
            else {
                continue;
            };
            let (command, deadline) = (
                Command::DetachLetters(copies.command),
                time::Instant::now() + shard.commons.write_timeout(),
            );
            has_advanced |= match copies.sent_to {
                Some(topic) => {
                    shard
                        .writer
                        .submit_with_messages(topic, command, copies.messages, None, deadline)
                        .await
                }
                None => shard.write(command).await,
            }
            .is_ok();
        }
        match has_advanced {
            true => time::sleep(TICK / 50).await,
            false => shard.commons.tick().await,
        }
    }
}

fn copy(store: &Store, group: GroupName, topic: TopicId, offsets: Range<Offset>) -> Result<Copies> {
    let own_topic = group.dead_letter_topic();
    let command = DetachLetters { group, topic, runs: Vec::new(), until: offsets.start };
    let mut copies = Copies { sent_to: None, messages: Vec::new(), command };
    let (mut copied_bytes, mut read_bytes) = (0, 0);
    let runs = runs_from(&store.read(), topic, QueueId(0), offsets.start, RUNS_AT_ONCE)?;
    for (end, run) in runs {
        let Some(payload) = store.payload_in_parts(run.entry)? else { break };
        if is_lost(&payload) {
            copies.command.until = end;
            continue;
        }
        let (entry_bytes, entry) = (payload.len(), Entry::parse(run.entry, payload)?);
        let is_own =
            entry.topic.as_ref() == Some(&own_topic) || entry.messages() == run.slots.len();
        if !is_own && run.bytes < entry_bytes as u64 / 2 {
            let fits = copies.messages.len() + run.slots.len() <= limits::REQUEST_MESSAGES;
            if !fits || copies.sent_to.is_some() && copies.sent_to != entry.topic {
                break;
            }
            for slot in &run.slots {
                let (_, mut message) = entry.message(*slot)?;
                message.body = message.body.to_vec().into();
                copies.messages.push(message);
            }
            copies.sent_to = entry.topic;
            copies.command.runs.push(run.start(end)..end);
            copied_bytes += run.bytes;
        }
        copies.command.until = end;
        read_bytes += entry_bytes;
        if copied_bytes >= COPIED_BYTES || read_bytes >= READ_BYTES {
            break;
        }
    }
    Ok(copies)
}

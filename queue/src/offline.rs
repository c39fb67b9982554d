//! What the store of a stopped node holds, and what the entries that a salvage lost mean in messages.

use std::{collections::BTreeMap, io, ops::Range};

use bytes::Bytes;
use holdfast_model::{Message, Offset, QueueId, Topic, TopicName};
use holdfast_storage::{Read, Result, Store};

use crate::{
    entry::Entry,
    read::runs_from,
    tables::{Halves, Timers, Topics},
    view::View,
};

const RUNS_AT_ONCE: usize = 4096;

/// The messages that were in some entries.
#[derive(Debug, Default)]
pub struct LostMessages {
    /// Stretches of queues.
    pub queued: Vec<(TopicName, QueueId, Range<Offset>)>,
    /// How many were delayed, or waited for their transaction's verdict.
    pub pending: usize,
}

/// The messages whose bodies were in these entries, given in order. Blocks.
pub fn lost_messages(store: &Store, entries: &[u64]) -> Result<LostMessages> {
    let (mut lost, is_lost) =
        (LostMessages::default(), |index| entries.binary_search(&index).is_ok());
    let topics = stored_topics(store)?;
    let state = store.read();
    let ids: BTreeMap<_, _> = state.scan::<Topics>(.., usize::MAX)?.into_iter().collect();
    for topic in topics {
        for (queue, offsets) in (0..).map(QueueId).zip(topic.queues) {
            let mut next = offsets.start;
            while let runs = runs_from(&state, ids[&topic.name].id, queue, next, RUNS_AT_ONCE)?
                && let Some((last, _)) = runs.last()
            {
                next = *last;
                for (end, run) in runs.into_iter().filter(|(_, run)| is_lost(run.entry)) {
                    let start = run.start(end).max(offsets.start);
                    match lost.queued.last_mut() {
                        Some((name, id, before))
                            if (&*name, *id, before.end) == (&topic.name, queue, start) =>
                        {
                            before.end = end;
                        }
                        _ => lost.queued.push((topic.name.clone(), queue, start..end)),
                    }
                }
            }
        }
    }
    let timers = state.scan::<Timers>(.., usize::MAX)?.into_iter().map(|((_, at), _)| at);
    let halves = state.scan::<Halves>(.., usize::MAX)?.into_iter().map(|(at, _)| at);
    lost.pending = timers.chain(halves).filter(|at| is_lost(at.entry())).count();
    Ok(lost)
}

/// The messages in a log entry, each with the topic that it was sent to.
pub fn messages_in(index: u64, payload: Bytes) -> Result<Vec<(TopicName, Message)>> {
    if payload.is_empty() {
        return Ok(Vec::new());
    }
    let entry = Entry::parse(index, payload)?;
    (0..).take_while(|slot| entry.has(*slot)).map(|slot| entry.message(slot)).collect()
}

/// The topics in the store of a node that is not running, by name. Blocks.
pub fn stored_topics(store: &Store) -> Result<Vec<Topic>> {
    Ok(topics_of(&View::load(&store.read())?))
}

/// The same for the chunks of a backup, which it reads to their end.
pub fn backed_up_topics(chunks: impl Iterator<Item = io::Result<Bytes>>) -> io::Result<Vec<Topic>> {
    let mut view = View::default();
    for chunk in chunks {
        view.absorb_topics(&chunk?).map_err(io::Error::other)?;
    }
    Ok(topics_of(&view))
}

fn topics_of(view: &View) -> Vec<Topic> {
    view.topics.iter().map(|(name, topic)| view.describe_topic(name, *topic)).collect()
}

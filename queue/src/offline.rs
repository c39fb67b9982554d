//! What the store of a stopped node holds, and what the entries that a salvage lost mean in messages.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use bytes::Bytes;
use holdfast_model::{Message, Offset, QueueId, ShardId, Topic, TopicName};
use holdfast_storage::{Read, Result, Store};

use crate::{
    entry::Entry,
    read::runs_from,
    tables::{Halves, Listing, Timers, TopicRow, Topics},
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
    let topics = own_topics(&View::load(&store.read())?);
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

/// What a stopped node, or a backup, has of each topic.
#[derive(Default)]
pub struct Inventory {
    root: View,
    shards: BTreeMap<ShardId, View>,
    /// Whose chunks come next.
    current: Option<ShardId>,
}

impl Inventory {
    /// That of a root and its shards. Blocks.
    pub fn of(root: &Store) -> Result<Self> {
        let load = |(id, store): (_, Arc<Store>)| Ok((id, View::load(&store.read())?));
        let shards = root.open_shards().into_iter().map(load).collect::<Result<_>>()?;
        Ok(Self { root: View::load(&root.read())?, shards, current: None })
    }

    /// Starts anew on a shard of a backup, or on its root.
    pub fn begin(&mut self, group: Option<ShardId>) {
        self.current = group;
        *self.view() = View::default();
    }

    /// Takes the next chunk of that.
    pub fn absorb(&mut self, chunk: &[u8]) -> Result<()> {
        self.view().absorb_topics(chunk)
    }

    fn view(&mut self) -> &mut View {
        self.current.map_or(&mut self.root, |shard| self.shards.entry(shard).or_default())
    }

    /// By name. One is unavailable if a shard of it is not here.
    pub fn topics(&self) -> Vec<Topic> {
        let listed = self.root.catalog.iter().map(|(name, listing)| self.gather(name, listing));
        let mut topics = Vec::from_iter(own_topics(&self.root).into_iter().chain(listed));
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        topics
    }

    fn gather(&self, name: &TopicName, listing: &Listing) -> Topic {
        let empty = View::default().describe_topic(name, listing.topic);
        let mut whole = Topic { shards: listing.shards().into(), ..empty };
        for shard in listing.shards() {
            whole.unavailable |= !self.shards.contains_key(shard);
            let Some(view) = self.shards.get(shard) else { continue };
            let copy = view.topics.get(name).filter(|it| it.edition.id >= listing.topic.edition.id);
            let Some(part) = copy.map(|copy| view.describe_topic(name, *copy)) else { continue };
            whole.stored_bytes += part.stored_bytes;
            let queues = (0..).map(QueueId).zip(whole.queues.iter_mut().zip(part.queues));
            queues
                .filter(|(queue, _)| queue.shard_among(listing.shards()) == Some(*shard))
                .for_each(|(_, (whole, part))| *whole = part);
        }
        whole
    }

    /// The topics that a shard has and the metadata does not place there. The shard deletes them when it runs.
    pub fn orphans(&self, shard: ShardId) -> Vec<TopicName> {
        let Some(view) = self.shards.get(&shard) else { return Vec::new() };
        let is_orphan = |(name, copy): &(&TopicName, &TopicRow)| {
            self.root.part_of(name, shard).is_none_or(|it| it.edition.id > copy.edition.id)
        };
        view.topics.iter().filter(is_orphan).map(|(name, _)| name.clone()).collect()
    }
}

fn own_topics(view: &View) -> Vec<Topic> {
    view.topics.iter().map(|(name, topic)| view.describe_topic(name, *topic)).collect()
}

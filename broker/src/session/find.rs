//! Finding messages by id, key or locator, and offsets by time.

use std::ops::RangeInclusive;

use holdfast_model::{
    Code, Error, Locator, Need, Offset, Position, QueueId, Result, Stored, TopicId, TopicName,
    limits, text_hash,
};
use holdfast_queue::{
    read,
    tables::{Halves, IdRow, Ids, Keys, Placed, Timers, TopicRow},
    view::View,
};
use holdfast_storage::{Read, Reader};

use super::{Session, rights::unnamed};

/// Rows of the key index that are read at once.
const PAGE_ROWS: usize = 1024;

impl Session {
    /// The readable messages of a topic that have this id, oldest first.
    pub async fn find_by_id(
        &self,
        topic: &TopicName,
        id: &str,
        max_messages: usize,
    ) -> Result<Vec<Stored>> {
        let (name, topic) = (topic, self.searchable(topic).await?);
        let (hash, derived) = (text_hash(id), Locator::from_message_id(id));
        let rows = move |store: &holdfast_storage::Store| {
            store
                .read()
                .scan::<Ids>((topic, hash, 0)..=(topic, hash, u64::MAX), limits::REPLY_MESSAGES)
        };
        let indexed =
            self.shard.on_disk(rows).await?.into_iter().map(|(_, row)| row.value.placement.locator);
        let mut locators: Vec<_> = indexed.chain(derived).collect();
        locators.sort_unstable();
        locators.dedup();
        self.fetch((name, topic), locators, max_messages, |found| found.message.id == id).await
    }

    /// The readable messages of a topic that have this key, oldest first.
    pub async fn find_by_key(
        &self,
        topic: &TopicName,
        key: &str,
        max_messages: usize,
    ) -> Result<Vec<Stored>> {
        let (name, topic, hash) = (topic, self.searchable(topic).await?, text_hash(key));
        let rows = move |store: &holdfast_storage::Store| {
            let keys = (topic, hash, Locator::default())..=(topic, hash, Locator::LAST);
            store.read().scan::<Keys>(keys, limits::REPLY_MESSAGES)
        };
        let locators = self
            .shard
            .on_disk(rows)
            .await?
            .into_iter()
            .map(|((_, _, locator), _)| locator)
            .collect();
        self.fetch((name, topic), locators, max_messages, |found| {
            found.message.keys.iter().any(|own| own == key)
        })
        .await
    }

    /// The readable messages of a topic that have this key and were stored within `period_ms`, newest first.
    pub async fn find_newest_by_key(
        &self,
        topic: &TopicName,
        key: &str,
        period_ms: RangeInclusive<u64>,
        max_messages: usize,
    ) -> Result<Vec<Stored>> {
        let max_messages = limits::check_max_messages(max_messages)?;
        let (name, topic, hash) = (topic, self.searchable(topic).await?, text_hash(key));
        let search = move |store: &holdfast_storage::Store| {
            newest_with_key(&store.read(), topic, hash, &period_ms, max_messages)
        };
        let locators = self.shard.on_disk(search).await?;
        self.fetch((name, topic), locators, max_messages, |found| {
            found.message.keys.iter().any(|own| own == key)
        })
        .await
    }

    /// The message with this locator, as it stands in the topic that it was sent or copied to.
    pub async fn find_by_locator(&self, locator: Locator) -> Result<Stored> {
        let missing = || nothing_at(locator);
        self.current(|view| self.permit(view, Need::ANY)).await?;
        let home = self.shard.home_topic(locator).await?.ok_or_else(missing)?;
        let topic = self.confirmed(|view| self.searchable_in(view, &home)).await;
        let topic = topic.map_err(unnamed("message"))?;
        self.fetch((&home, topic), vec![locator], 1, |_| true).await?.pop().ok_or_else(missing)
    }

    /// The delayed or half message with this locator, which has no offset yet. A half is shown only to those who
    /// may both send and consume it, since it may never be meant for a consumer.
    pub async fn find_pending(&self, locator: Locator) -> Result<Stored> {
        self.current(|view| self.permit(view, Need::ANY)).await?;
        let read = self.shard.read_message(locator).await?;
        let (sent_to, message) = read.ok_or_else(|| nothing_at(locator))?;
        self.authorize(Need::CONSUME.on(&sent_to)).await.map_err(unnamed("message"))?;
        let (topic, id) = (self.shard.view().topic(&sent_to)?, text_hash(&message.id));
        let search =
            move |store: &holdfast_storage::Store| pending(&store.read(), topic, id, locator);
        let Pending { queue, stored_at_ms, checks } =
            self.shard.on_disk(search).await?.ok_or_else(|| nothing_at(locator))?;
        if checks.is_some() {
            self.authorize(Need::PRODUCE.on(&sent_to)).await?;
        }
        let (offset, checks) = (Offset(0), checks.unwrap_or(0));
        let stored = Stored { message, sent_to, queue, offset, stored_at_ms, locator, checks };
        self.permit_reading(&stored.sent_to, &stored)?;
        self.tab.reply(self.reply_bytes(&stored)).await?;
        Ok(stored)
    }

    /// The offset that `position` stands for in a queue, with everything acknowledged so far.
    pub async fn find_offset(
        &self,
        topic: &TopicName,
        queue: QueueId,
        position: Position,
    ) -> Result<Offset> {
        self.resolve(self.current_topic(topic, queue).await?, queue, position).await
    }

    /// Behind a barrier, for a caller with any right to it.
    pub(super) async fn current_topic(&self, topic: &TopicName, queue: QueueId) -> Result<TopicId> {
        self.current(|view| {
            self.permit(view, Need::ANY.on(topic))?;
            Ok(view.topic_with_queue(topic, queue)?.id)
        })
        .await
    }

    pub(super) async fn resolve(
        &self,
        topic: TopicId,
        queue: QueueId,
        position: Position,
    ) -> Result<Offset> {
        let row = self.shard.view().queue(topic, queue);
        Ok(match position {
            Position::Earliest => row.min,
            Position::Latest => row.max,
            Position::Offset(offset) => offset.clamp(row.min, row.max),
            Position::Time(time_ms) => {
                let search = move |store: &_| {
                    read::first_stored_at(store, topic, queue, row.min..row.max, time_ms)
                };
                self.shard.on_disk(search).await?
            }
        })
    }

    async fn searchable(&self, topic: &TopicName) -> Result<TopicId> {
        self.current(|view| self.searchable_in(view, topic)).await
    }

    fn searchable_in(&self, view: &View, topic: &TopicName) -> Result<TopicId> {
        self.permit(view, Need::CONSUME.on(topic))?;
        Ok(view.topic(topic)?.id)
    }

    /// The indexes hold hashes, so `wanted` has the last word.
    async fn fetch(
        &self,
        (name, topic): (&TopicName, TopicId),
        locators: Vec<Locator>,
        max_messages: usize,
        wanted: impl Fn(&Stored) -> bool,
    ) -> Result<Vec<Stored>> {
        let max_messages = limits::check_max_messages(max_messages)?;
        loop {
            let (mut found, mut bytes, mut reply_bytes) = (Vec::new(), 0, 0);
            let mut has_room = true;
            for locator in &locators {
                let located = self.shard.locate(topic, *locator, &self.tab).await?;
                if let Some(stored) =
                    located.filter(|it| wanted(it) && self.permit_reading(name, it).is_ok())
                {
                    bytes += stored.message.size();
                    reply_bytes += self.reply_bytes(&stored);
                    has_room = self.tab.try_reply(reply_bytes);
                    found.push(stored);
                }
                if !has_room || found.len() == max_messages || bytes >= limits::BODY_BYTES {
                    break;
                }
            }
            if has_room {
                return Ok(found);
            }
            // A short answer would be a wrong one. Twice the room, so that there are few such rounds.
            let factor = if found.len() == max_messages { 1 } else { 2 };
            drop(found);
            self.tab.reply(factor * reply_bytes).await?;
        }
    }
}

fn nothing_at(locator: Locator) -> Error {
    Code::NotFound.because(format_args!("there is no message at {}", locator.to_i64()))
}

struct Pending {
    queue: QueueId,
    stored_at_ms: u64,
    /// `None` for a delayed message.
    checks: Option<u32>,
}

/// Timers are sorted by time, which the index of ids knows.
fn pending(
    state: &Reader<'_>,
    topic: TopicRow,
    id: u64,
    locator: Locator,
) -> holdfast_storage::Result<Option<Pending>> {
    if let Some(half) = state.get::<Halves>(&locator)?.filter(|it| it.pending.topic == topic.id) {
        let (queue, checks) = (half.pending.queue, Some(half.checks));
        return Ok(Some(Pending { queue, stored_at_ms: half.stored_ms, checks }));
    }
    for (_, row) in state.scan_prefix::<Ids>(&(topic.id, id), limits::REPLY_MESSAGES)? {
        let IdRow { placement, dedup_until_ms } = row.value;
        if let Placed::DueAt(due_ms) = placement.state
            && placement.locator == locator
            && state.get::<Timers>(&(due_ms, locator))?.is_some()
        {
            let stored_at_ms = dedup_until_ms.saturating_sub(topic.dedup_window_ms);
            return Ok(Some(Pending { queue: placement.queue, stored_at_ms, checks: None }));
        }
    }
    Ok(None)
}

fn newest_with_key(
    state: &Reader<'_>,
    topic: TopicId,
    hash: u64,
    period_ms: &RangeInclusive<u64>,
    max_messages: usize,
) -> holdfast_storage::Result<Vec<Locator>> {
    let key = |locator: Locator| (topic, hash, locator);
    let (mut found, mut end) = (Vec::new(), Locator::LAST);
    loop {
        let page = state.scan_back::<Keys>(key(Locator::default())..key(end), PAGE_ROWS)?;
        if page.is_empty() {
            return Ok(found);
        }
        for ((_, _, locator), _) in page {
            let home = read::home_of(state, topic, locator)?;
            if home.is_some_and(|(_, _, stored_ms)| period_ms.contains(&stored_ms)) {
                found.push(locator);
            }
            if found.len() == max_messages {
                return Ok(found);
            }
            end = locator;
        }
    }
}

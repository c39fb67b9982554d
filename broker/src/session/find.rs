//! Finding messages by id, key or locator, and offsets by time.

use std::ops::RangeInclusive;

use holdfast_model::{
    Code, Locator, Need, Offset, Position, QueueId, Result, Stored, TopicId, TopicName, limits,
    text_hash,
};
use holdfast_queue::{
    read,
    tables::{Ids, Keys},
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
        let missing =
            || Code::NotFound.because(format_args!("there is no message at {}", locator.to_i64()));
        self.current(|view| self.permit(view, Need::ANY)).await?;
        let home = self.shard.home_topic(locator).await?.ok_or_else(missing)?;
        let topic = self.confirmed(|view| self.searchable_in(view, &home)).await;
        let topic = topic.map_err(unnamed("message"))?;
        self.fetch((&home, topic), vec![locator], 1, |_| true).await?.pop().ok_or_else(missing)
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

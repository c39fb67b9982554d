//! Finding messages by id, key or locator, and offsets by time.

use std::{
    collections::BTreeSet,
    ops::{Bound, RangeBounds, RangeInclusive},
};

use holdfast_model::{
    Code, Error, Locator, Message, Need, Offset, Position, QueueId, Result, Stored, TopicId,
    TopicName, limits, text_hash,
};
use holdfast_queue::{
    read,
    tables::{Ids, Keys},
    view::View,
};
use holdfast_storage::{Read, Reader};
use serde::{Deserialize, Serialize};

use super::Local;
use crate::session::rights::unnamed;

type StoreResult<T> = holdfast_storage::Result<T>;

/// Rows of the key index that are read at once.
const PAGE_ROWS: usize = 1024;

/// What a message is looked up by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum By {
    /// Its id.
    Id(String),
    /// One of its keys.
    Key(String),
}

impl By {
    /// The indexes hold hashes, so this has the last word.
    pub(crate) fn matches(&self, message: &Message) -> bool {
        match self {
            Self::Id(id) => message.id == *id,
            Self::Key(key) => message.keys.contains(key),
        }
    }
}

/// One page of the messages that have an id or a key, in the order in which they were sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    /// Which messages.
    pub by: By,
    /// Reverses the order.
    pub newest_first: bool,
    /// Goes on from this message, without it.
    pub after: Option<Locator>,
    /// A page may end sooner.
    pub max_messages: usize,
}

impl Lookup {
    /// The first page, oldest first.
    pub fn new(by: By, max_messages: usize) -> Self {
        Self { by, newest_first: false, after: None, max_messages }
    }

    /// Candidates, some of which may be gone or have no offset yet.
    fn locators(&self, state: &Reader<'_>, topic: TopicId) -> StoreResult<Page<Locator>> {
        let (start, end) = (Bound::Included(Locator::default()), Bound::Included(Locator::LAST));
        let span = match self.after.map(Bound::Excluded) {
            Some(after) if self.newest_first => (start, after),
            after => (after.unwrap_or(start), end),
        };
        let mut items: Vec<_> = match &self.by {
            By::Id(id) => {
                let rows =
                    state.scan_prefix::<Ids>(&(topic, text_hash(id)), limits::REPLY_MESSAGES)?;
                let indexed = rows.into_iter().map(|(_, row)| row.value.placement.locator);
                let all: BTreeSet<_> = indexed.chain(Locator::from_message_id(id)).collect();
                all.into_iter().filter(|locator| span.contains(locator)).collect()
            }
            By::Key(key) => {
                let key = |bound: Bound<Locator>| bound.map(|it| (topic, text_hash(key), it));
                let (keys, most) = ((key(span.0), key(span.1)), limits::REPLY_MESSAGES);
                let rows = match self.newest_first {
                    true => state.scan_back::<Keys>(keys, most)?,
                    false => state.scan::<Keys>(keys, most)?,
                };
                rows.into_iter().map(|((_, _, locator), _)| locator).collect()
            }
        };
        items.sort_unstable();
        if self.newest_first {
            items.reverse();
        }
        Ok(Page { next: items.get(limits::REPLY_MESSAGES - 1).copied(), items })
    }
}

/// A part of a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T, Cursor = Locator> {
    /// May be empty, though there are more.
    pub items: Vec<T>,
    /// What to go on after. `None` at the end.
    pub next: Option<Cursor>,
}

impl Local<'_> {
    pub(crate) async fn find(&self, name: &TopicName, lookup: &Lookup) -> Result<Page<Stored>> {
        let (topic, candidates) = self.candidates(name, lookup).await?;
        let wanted = |found: &Stored| lookup.by.matches(&found.message);
        let page = self.fetch((name, topic), candidates.items, lookup.max_messages, wanted).await?;
        Ok(Page { next: page.next.or(candidates.next), ..page })
    }

    pub(crate) async fn candidates(
        &self,
        name: &TopicName,
        lookup: &Lookup,
    ) -> Result<(TopicId, Page<Locator>)> {
        let (topic, lookup) = (self.searchable(name).await?, lookup.clone());
        Ok((topic, self.shard.on_disk(move |store| lookup.locators(&store.read(), topic)).await?))
    }

    pub(crate) async fn find_newest_by_key(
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
        let wanted = |found: &Stored| found.message.keys.iter().any(|own| own == key);
        Ok(self.fetch((name, topic), locators, max_messages, wanted).await?.items)
    }

    pub(crate) async fn find_by_locator(&self, locator: Locator) -> Result<Stored> {
        let missing = || nothing_at(locator);
        self.current(|_| self.permit(Need::ANY)).await?;
        let home = self.shard.home_topic(locator).await?.ok_or_else(missing)?;
        let topic = self.confirmed(|view| self.searchable_in(view, &home)).await;
        let topic = topic.map_err(unnamed("message"))?;
        self.fetch((&home, topic), vec![locator], 1, |_| true)
            .await?
            .items
            .pop()
            .ok_or_else(missing)
    }

    /// Where a message is in a topic, whoever's it is.
    pub(crate) async fn place_of(
        &self,
        topic: &TopicName,
        locator: Locator,
    ) -> Result<Option<(QueueId, Offset)>> {
        let topic = self.shard.view().topic(topic)?.id;
        self.shard.place_of(topic, locator).await
    }

    pub(crate) async fn find_offset(
        &self,
        topic: &TopicName,
        queue: QueueId,
        position: Position,
    ) -> Result<Offset> {
        self.resolve(self.current_topic(topic, queue).await?, queue, position).await
    }

    /// Behind a barrier, for a caller with any right to it.
    pub(crate) async fn current_topic(&self, topic: &TopicName, queue: QueueId) -> Result<TopicId> {
        self.current(|view| {
            self.permit(Need::ANY.on(topic))?;
            Ok(view.topic_with_queue(topic, queue)?.id)
        })
        .await
    }

    pub(crate) async fn resolve(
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

    pub(crate) async fn searchable(&self, topic: &TopicName) -> Result<TopicId> {
        self.current(|view| self.searchable_in(view, topic)).await
    }

    fn searchable_in(&self, view: &View, topic: &TopicName) -> Result<TopicId> {
        self.permit(Need::CONSUME.on(topic))?;
        Ok(view.topic(topic)?.id)
    }

    async fn fetch(
        &self,
        (name, topic): (&TopicName, TopicId),
        locators: Vec<Locator>,
        max_messages: usize,
        wanted: impl Fn(&Stored) -> bool,
    ) -> Result<Page<Stored>> {
        let max_messages = limits::check_max_messages(max_messages)?;
        loop {
            let (mut found, mut bytes, mut reply_bytes) = (Vec::new(), 0, 0);
            let (mut has_room, mut left) = (true, locators.iter());
            for locator in left.by_ref() {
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
                let next = found.last().filter(|_| left.len() > 0).map(|it: &Stored| it.locator);
                return Ok(Page { items: found, next });
            }
            // A short answer would be a wrong one. Twice the room, so that there are few such rounds.
            let factor = if found.len() == max_messages { 1 } else { 2 };
            drop(found);
            self.tab.reply(factor * reply_bytes).await?;
        }
    }
}

pub(crate) fn nothing_at(locator: Locator) -> Error {
    Code::NotFound.because(format_args!("there is no message at {}", locator.to_i64()))
}

fn newest_with_key(
    state: &Reader<'_>,
    topic: TopicId,
    hash: u64,
    period_ms: &RangeInclusive<u64>,
    max_messages: usize,
) -> StoreResult<Vec<Locator>> {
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

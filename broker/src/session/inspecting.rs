//! Finding, listing and tracing messages. Lists go through the shards one after another.

use std::{cmp::Reverse, ops::RangeInclusive};

use holdfast_model::{
    Code, GroupName, Locator, Offset, Position, QueueId, RecallHandle, Result, ShardId, Stored,
    TopicName, limits,
};
use holdfast_queue::trace::Facts;

use super::{
    By, LeaseCursor, Lookup, MessageTrace, OpenLease, Page, PendingMessage, PendingQuery, Session,
    local::pending::undated,
    route::{Home, Scope},
};

/// Says where a list goes on, and so in which shard.
pub(super) trait Cursor: Copy {
    fn shard(self) -> ShardId;
    /// Before all of a shard's items, or behind them if the list is `reversed`.
    fn start_of(shard: ShardId, reversed: bool) -> Self;
}

impl Cursor for Locator {
    fn shard(self) -> ShardId {
        Locator::shard(self)
    }

    fn start_of(shard: ShardId, reversed: bool) -> Self {
        Self::new(
            shard.first_index() + if reversed { (1 << ShardId::INDEX_BITS) - 1 } else { 0 },
            0,
        )
    }
}

impl Cursor for RecallHandle {
    fn shard(self) -> ShardId {
        self.locator.shard()
    }

    fn start_of(shard: ShardId, reversed: bool) -> Self {
        undated(Locator::start_of(shard, reversed))
    }
}

impl Cursor for LeaseCursor {
    fn shard(self) -> ShardId {
        LeaseCursor::shard(self)
    }

    fn start_of(shard: ShardId, _: bool) -> Self {
        Self::before(shard)
    }
}

/// Fills a page from `homes`, which are in order. `read` is given where to go on, and how many items are wanted.
pub(super) async fn page_across<T, C: Cursor, F>(
    mut homes: Vec<Home>,
    (mut after, reversed): (Option<C>, bool),
    (most, weigh): (usize, fn(&T) -> usize),
    read: impl Fn(Home, Option<C>, usize) -> F,
) -> Result<Page<T, C>>
where
    F: Future<Output = Result<Page<T, C>>>,
{
    if reversed {
        homes.reverse();
    }
    let first = after
        .and_then(|after| homes.iter().position(|home| home.unwrap_or_default() == after.shard()));
    // A shard that has dropped out of the list since has nothing more.
    if let (Some(cursor), None, 2..) = (after, first, homes.len()) {
        homes.retain(|home| (home.unwrap_or_default() > cursor.shard()) != reversed);
        after = None;
    }
    let mut items = Vec::new();
    for (passed, home) in homes.into_iter().skip(first.unwrap_or(0)).enumerate() {
        if passed > 0
            && (items.len() >= most
                || items.iter().map(weigh).sum::<usize>() >= limits::REPLY_BYTES)
        {
            return Ok(Page { items, next: Some(C::start_of(home.unwrap_or_default(), reversed)) });
        }
        let page = read(home, after.take(), most - items.len()).await?;
        items.extend(page.items);
        if page.next.is_some() {
            return Ok(Page { items, next: page.next });
        }
    }
    Ok(Page { items, next: None })
}

fn size(stored: &Stored) -> usize {
    stored.message.size()
}

impl Session {
    /// The readable messages of a topic that have an id or a key.
    pub async fn find(&self, name: &TopicName, lookup: &Lookup) -> Result<Page<Stored>> {
        let scope = Scope::of(name);
        let read = |home, after, max_messages| async move {
            let lookup = Lookup { after, max_messages, ..lookup.clone() };
            self.at_home(home, scope, |at| at.find(name, &lookup)).await
        };
        self.over_topic(scope, |homes| {
            page_across(
                homes,
                (lookup.after, lookup.newest_first),
                (lookup.max_messages, size),
                read,
            )
        })
        .await
    }

    /// The readable messages of a topic that have this id, oldest first.
    pub async fn find_by_id(
        &self,
        topic: &TopicName,
        id: &str,
        max_messages: usize,
    ) -> Result<Vec<Stored>> {
        Ok(self.find(topic, &Lookup::new(By::Id(id.into()), max_messages)).await?.items)
    }

    /// The readable messages of a topic that have this key and were stored within `period_ms`, newest first.
    pub async fn find_newest_by_key(
        &self,
        topic: &TopicName,
        key: &str,
        period_ms: RangeInclusive<u64>,
        max_messages: usize,
    ) -> Result<Vec<Stored>> {
        let key = key.to_owned();
        let mut parts = self
            .in_topic(Scope::of(topic), |at| {
                at.find_newest_by_key(topic, &key, period_ms.clone(), max_messages)
            })
            .await?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let mut found: Vec<_> = parts.into_iter().flatten().collect();
        found.sort_by_key(|it| Reverse(it.stored_at_ms));
        found.truncate(max_messages);
        Ok(found)
    }

    /// The message with this locator, as it stands in the topic that it was sent or copied to.
    pub async fn find_by_locator(&self, locator: Locator) -> Result<Stored> {
        self.at_home(self.home(locator.shard()).await?, Scope::any(), |at| {
            at.find_by_locator(locator)
        })
        .await
    }

    /// The offset that `position` stands for in a queue, with everything acknowledged so far.
    pub async fn find_offset(
        &self,
        topic: &TopicName,
        queue: QueueId,
        position: Position,
    ) -> Result<Offset> {
        self.in_queue(Scope::of(topic), queue, |at| at.find_offset(topic, queue, position)).await
    }

    /// Where a message is in a topic, if both are still there.
    pub(super) async fn place_of(
        &self,
        topic: &TopicName,
        locator: Locator,
    ) -> Result<Option<(QueueId, Offset)>> {
        let home = self.root().view().home(locator.shard());
        match self.at_home(home, Scope::any(), |at| at.place_of(topic, locator)).await {
            Err(error) if error.code == Code::TopicNotFound => Ok(None),
            place => place,
        }
    }

    /// A half is shown only to those who may both send and consume it, since it may never be meant for a consumer.
    pub async fn pending(
        &self,
        name: &TopicName,
        query: PendingQuery,
    ) -> Result<Page<PendingMessage, RecallHandle>> {
        let (scope, query, weigh) =
            (Scope::of(name), &query, (|it| size(&it.stored)) as fn(&PendingMessage) -> _);
        let read = |home, after, max_messages| {
            self.at_home(home, scope, move |at| {
                at.pending(name, PendingQuery { after, max_messages, ..query.clone() })
            })
        };
        self.over_topic(scope, |homes| {
            page_across(homes, (query.after, false), (query.max_messages, weigh), read)
        })
        .await
    }

    /// The delayed or half message with this locator, by the same rights.
    pub async fn find_pending(&self, locator: Locator) -> Result<Stored> {
        self.at_home(self.home(locator.shard()).await?, Scope::any(), |at| at.find_pending(locator))
            .await
    }

    /// Traces the messages that have an id or a key, in one group or in all that consume the topic.
    pub async fn trace(
        &self,
        name: &TopicName,
        lookup: &Lookup,
        only: Option<&GroupName>,
    ) -> Result<Page<MessageTrace>> {
        let (scope, weigh) = (Scope::of(name), (|it| size(&it.stored)) as fn(&MessageTrace) -> _);
        let read = |home, after, max_messages| async move {
            let lookup = Lookup { after, max_messages, ..lookup.clone() };
            self.at_home(home, scope, |at| at.trace(name, &lookup, only.cloned())).await
        };
        self.over_topic(scope, |homes| {
            page_across(
                homes,
                (lookup.after, lookup.newest_first),
                (lookup.max_messages, weigh),
                read,
            )
        })
        .await
    }

    /// Adds how a classic consumer's copies have fared, in the shard of its retry topic.
    pub(super) async fn follow_copies(
        &self,
        group: &GroupName,
        facts: &[Facts],
    ) -> Result<Vec<Facts>> {
        self.at_home(self.homes(&group.retry_topic())[0], Scope::any(), |at| {
            at.follow_copies(group, facts.to_vec())
        })
        .await
    }

    /// A page of a group's leases, in the order in which it took their messages. Those that wait for a retry count.
    pub async fn leases(
        &self,
        group: &GroupName,
        only: Option<&TopicName>,
        after: Option<LeaseCursor>,
        max_messages: usize,
    ) -> Result<Page<OpenLease, LeaseCursor>> {
        let read = |home, after, most| {
            self.at_home(home, only.map_or_else(Scope::any, Scope::of), move |at| {
                at.leases(group, only.cloned(), after, most)
            })
        };
        if self.root().view().is_sharded() {
            self.barrier().await?;
        }
        let mut homes = only.map_or_else(|| self.homes_of_group(group), |topic| self.homes(topic));
        // The root says what is wrong with a request that concerns no shard.
        if homes.is_empty() {
            homes.push(None);
        }
        page_across(homes, (after, false), (max_messages, |it: &OpenLease| size(&it.stored)), read)
            .await
    }
}

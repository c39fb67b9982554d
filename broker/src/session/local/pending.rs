//! Listing and finding the messages that have no offset yet: delayed ones and halves.

use std::ops::Bound;

use holdfast_model::{
    Locator, Message, Need, Offset, QueueId, RecallHandle, Result, Stored, TopicId, TopicName,
    limits, text_hash,
};
use holdfast_queue::tables::{HalfRow, Halves, IdRow, Ids, Placed, Timers, TopicRow};
use holdfast_storage::{Read, Reader, Store, Table};
use serde::{Deserialize, Serialize};

use super::Local;
use crate::session::{By, Lookup, Page, local::find::nothing_at, rights::unnamed};

type StoreResult<T> = holdfast_storage::Result<T>;

/// All topics share the tables, so a page ends after looking at this many rows.
const PAGE_ROWS: usize = 1 << 18;
const ROWS_AT_ONCE: usize = 1024;

/// What a message waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    /// Its time, which the handle has.
    Time(RecallHandle),
    /// The end of its transaction.
    Verdict {
        /// Who is asked about it.
        producer_group: String,
        /// When.
        next_check_ms: u64,
    },
}

/// A message that has no offset yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingMessage {
    /// With the offset 0. A delayed message's time is 0 if it is not known.
    pub stored: Stored,
    /// Why.
    pub wait: Wait,
}

/// Delayed messages, which are listed by when they are due, or halves, by when they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "see the type")]
pub enum PendingKind {
    Delayed,
    Half,
}

/// One page of a topic's pending messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingQuery {
    /// Which.
    pub kind: PendingKind,
    /// Only those with this id or key, in the order in which they were sent.
    pub by: Option<By>,
    /// An earlier page's `next`.
    pub after: Option<RecallHandle>,
    /// A page may end sooner.
    pub max_messages: usize,
}

impl Local<'_> {
    pub(crate) async fn pending(
        &self,
        name: &TopicName,
        PendingQuery { kind, by, after, max_messages }: PendingQuery,
    ) -> Result<Page<PendingMessage, RecallHandle>> {
        let max_messages = limits::check_max_messages(max_messages)?.min(limits::PAGE_MESSAGES);
        let topic = self.searchable(name).await?;
        let counts = self.shard.view().pending(topic);
        let count = match kind {
            PendingKind::Delayed => counts.delayed,
            PendingKind::Half => {
                self.authorize(Need::PRODUCE.on(name)).await.map(|()| counts.half)?
            }
        };
        let candidates = match &by {
            _ if count == 0 => Page { items: Vec::new(), next: None },
            Some(by) => {
                let after = after.map(|it| it.locator);
                let lookup = Lookup { after, ..Lookup::new(by.clone(), max_messages) };
                let Page { items, next } = self.candidates(name, &lookup).await?.1;
                Page { items: items.into_iter().map(undated).collect(), next: next.map(undated) }
            }
            None => {
                let wanted = max_messages + 1;
                self.shard.on_disk(move |store| listed(store, topic, kind, after, wanted)).await?
            }
        };
        let (mut items, mut bytes, mut last) = (Vec::new(), 0, after);
        for handle in candidates.items {
            let found = self.pending_at(handle).await?.filter(|it| {
                it.stored.sent_to == *name
                    && matches!(it.wait, Wait::Time(_)) == (kind == PendingKind::Delayed)
                    && by.as_ref().is_none_or(|by| by.matches(&it.stored.message))
                    && self.permit_reading(name, &it.stored).is_ok()
            });
            if let Some(found) = found {
                if items.len() == max_messages || !self.make_room(&mut bytes, &found.stored).await?
                {
                    return Ok(Page { items, next: last });
                }
                items.push(found);
            }
            last = Some(handle);
        }
        Ok(Page { items, next: candidates.next })
    }

    pub(crate) async fn find_pending(&self, locator: Locator) -> Result<Stored> {
        self.current(|_| self.permit(Need::ANY)).await?;
        let found = self.pending_at(undated(locator)).await?;
        let PendingMessage { stored, wait } = found.ok_or_else(|| nothing_at(locator))?;
        self.authorize(Need::CONSUME.on(&stored.sent_to)).await.map_err(unnamed("message"))?;
        if !matches!(wait, Wait::Time(_)) {
            self.authorize(Need::PRODUCE.on(&stored.sent_to)).await?;
        }
        self.permit_reading(&stored.sent_to, &stored)?;
        self.tab.reply(self.reply_bytes(&stored)).await?;
        Ok(stored)
    }

    /// Whoever's it is. The handle's time may be 0.
    pub(crate) async fn pending_at(&self, handle: RecallHandle) -> Result<Option<PendingMessage>> {
        let Some((sent_to, message)) = self.shard.read_message(handle.locator).await? else {
            return Ok(None);
        };
        let Ok(topic) = self.shard.view().topic(&sent_to) else { return Ok(None) };
        self.shard
            .on_disk(move |store| pending(&store.read(), topic, handle, (sent_to, message)))
            .await
    }
}

pub(crate) fn undated(locator: Locator) -> RecallHandle {
    RecallHandle { due_ms: 0, locator }
}

fn pending(
    state: &Reader<'_>,
    topic: TopicRow,
    RecallHandle { due_ms, locator }: RecallHandle,
    (sent_to, message): (TopicName, Message),
) -> StoreResult<Option<PendingMessage>> {
    let id = text_hash(&message.id);
    let found = |queue: QueueId, stored_at_ms, checks, wait| {
        let stored =
            Stored { message, sent_to, queue, offset: Offset(0), stored_at_ms, locator, checks };
        PendingMessage { stored, wait }
    };
    if let Some(half) = state.get::<Halves>(&locator)?.filter(|it| it.pending.topic == topic.id) {
        let HalfRow { pending, producer_group, stored_ms, next_check_ms, checks, .. } = half;
        let wait = Wait::Verdict { producer_group, next_check_ms };
        return Ok(Some(found(pending.queue, stored_ms, checks, wait)));
    }
    // Timers are sorted by time, which the index of ids knows.
    let rows = state.scan_prefix::<Ids>(&(topic.id, id), limits::REPLY_MESSAGES)?.into_iter();
    let (due_ms, stored_ms) =
        match rows.map(|(_, row)| row.value).find(|it| it.placement.locator == locator) {
            Some(IdRow { placement, dedup_until_ms })
                if let Placed::DueAt(due_ms) = placement.state =>
            {
                (due_ms, dedup_until_ms.saturating_sub(topic.dedup_window_ms))
            }
            _ => (due_ms, 0),
        };
    let timer = state.get::<Timers>(&(due_ms, locator))?.filter(|it| it.pending.topic == topic.id);
    let wait = Wait::Time(RecallHandle { due_ms, locator });
    Ok(timer.map(|timer| found(timer.pending.queue, stored_ms, 0, wait)))
}

fn listed(
    store: &Store,
    topic: TopicId,
    kind: PendingKind,
    after: Option<RecallHandle>,
    wanted: usize,
) -> StoreResult<Page<RecallHandle, RecallHandle>> {
    match kind {
        PendingKind::Delayed => page_of::<Timers>(
            store,
            (after.map(|it| (it.due_ms, it.locator)), wanted),
            |(due_ms, locator)| RecallHandle { due_ms, locator },
            |timer| timer.pending.topic == topic,
        ),
        PendingKind::Half => {
            let page = (after.map(|it| it.locator), wanted);
            page_of::<Halves>(store, page, undated, |half| half.pending.topic == topic)
        }
    }
}

fn page_of<T: Table<Key: Copy>>(
    store: &Store,
    (mut last, wanted): (Option<T::Key>, usize),
    handle: fn(T::Key) -> RecallHandle,
    is_wanted: impl Fn(&T::Value) -> bool,
) -> StoreResult<Page<RecallHandle, RecallHandle>> {
    let mut items = Vec::new();
    for _ in 0..PAGE_ROWS / ROWS_AT_ONCE {
        let from = last.map_or(Bound::Unbounded, Bound::Excluded);
        let rows = store.read().scan::<T>((from, Bound::Unbounded), ROWS_AT_ONCE)?;
        if rows.is_empty() {
            return Ok(Page { items, next: None });
        }
        for (key, row) in rows {
            last = Some(key);
            items.extend(is_wanted(&row).then(|| handle(key)));
            if items.len() == wanted {
                return Ok(Page { items, next: last.map(handle) });
            }
        }
    }
    Ok(Page { items, next: last.map(handle) })
}

//! Reading all that a mirror or an export copies.

use std::{
    collections::BTreeMap,
    ops::{Bound, Range},
};

use holdfast_model::{
    Code, Filter, Locator, Need, Offset, QueueId, RecallHandle, Result, Stored, TopicId, TopicName,
    limits,
};
use holdfast_queue::{
    command::Past,
    mirroring::{Awaits, GroupCopy},
    progress::group_copies,
    read::Scan,
    tables::{Halves, OriginRow, Pending, Timers, TopicRow},
};
use holdfast_storage::{Read, Store};
use serde::{Deserialize, Serialize};

use super::Local;
use crate::session::{DeadLetter, Page, PendingKind, Whole, local::pending::undated};

const MESSAGES_AT_ONCE: usize = 4096;

/// A message that has no offset yet, without its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in Whole")]
pub struct Waiter {
    pub topic: TopicName,
    pub queue: QueueId,
    pub key: u64,
    pub awaits: Awaits,
}

fn key_of(locator: Locator) -> u64 {
    locator.to_i64().cast_unsigned()
}

fn whole(topic: &TopicName, stored: Stored, origin: Option<OriginRow>) -> Whole {
    let Stored { message, sent_to, queue, offset, stored_at_ms: stored_ms, locator, .. } = stored;
    let past = Past { stored_ms, key: key_of(locator), origin };
    Whole {
        message,
        queue,
        offset: offset.0,
        awaits: None,
        sent_to: Some(sent_to).filter(|it| it != topic),
        past,
    }
}

impl Local<'_> {
    pub(crate) async fn administered(&self, topic: &TopicName) -> Result<TopicRow> {
        self.current(|view| {
            self.permit(Need::ADMINISTER.on(topic)).and_then(|()| view.topic(topic))
        })
        .await
    }

    pub(crate) async fn read_whole(
        &self,
        name: &TopicName,
        queue: QueueId,
        offsets: Range<u64>,
    ) -> Result<(Vec<Whole>, u64)> {
        let topic = self.administered(name).await?.id;
        let row = self.shard.view().queue(topic, queue);
        let offsets = Offset(offsets.start).max(row.min)..Offset(offsets.end).min(row.max);
        let scan = Scan {
            topic,
            queue,
            offsets,
            max_messages: MESSAGES_AT_ONCE,
            filter: Filter::default(),
        };
        let scanned = self.scan_for_reply(scan).await?;
        scanned.messages.iter().try_for_each(|it| self.permit_reading(name, it))?;
        if !name.holds_dead_letters() {
            let messages = scanned.messages.into_iter().map(|it| whole(name, it, None));
            return Ok((messages.collect(), scanned.next.0));
        }
        let letters = self.with_origins(topic, scanned.messages).await?.into_iter();
        let letters =
            letters.map(|DeadLetter { stored, origin, attempts, error, returns_as_copy }| {
                let row = origin.map(|(queue, offset)| OriginRow {
                    queue,
                    offset,
                    attempts,
                    error,
                    returns_as_copy,
                });
                whole(name, stored, row)
            });
        Ok((letters.collect(), scanned.next.0))
    }

    pub(crate) async fn read_by_key(
        &self,
        name: &TopicName,
        keys: &[u64],
    ) -> Result<(Vec<Whole>, usize)> {
        self.administered(name).await?;
        let (mut found, mut bytes, keys) =
            (Vec::new(), 0, &keys[..keys.len().min(MESSAGES_AT_ONCE)]);
        for (answered, key) in keys.iter().enumerate() {
            let Some(locator) = Locator::from_i64(key.cast_signed()) else { continue };
            let read = self.shard.read_message(locator).await?;
            let Some((sent_to, message)) = read.filter(|(sent_to, _)| sent_to == name) else {
                continue;
            };
            let (queue, offset) = Default::default();
            let stored =
                Stored { message, sent_to, queue, offset, stored_at_ms: 0, locator, checks: 0 };
            self.permit_reading(name, &stored)?;
            if !self.make_room(&mut bytes, &stored).await? {
                return Ok((found, answered));
            }
            found.push(whole(name, stored, None));
        }
        Ok((found, keys.len()))
    }

    pub(crate) async fn waiters(
        &self,
        only: Option<TopicName>,
        kind: PendingKind,
        after: Option<RecallHandle>,
    ) -> Result<Page<Waiter, RecallHandle>> {
        let only = only.as_ref();
        let names: BTreeMap<TopicId, TopicName> = self
            .current(|view| {
                self.permit(Need { topic: only, ..Need::ADMINISTER })?;
                let wanted =
                    view.topics.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
                let waiting =
                    wanted.filter(|(_, topic)| view.pending(topic.id) != Default::default());
                Ok(waiting.map(|(name, topic)| (topic.id, name.clone())).collect())
            })
            .await?;
        if names.is_empty() {
            return Ok(Page { items: Vec::new(), next: None });
        }
        let rows = self.shard.on_disk(move |store| pending_rows(store, kind, after)).await?;
        let next = rows.get(limits::REPLY_MESSAGES - 1).map(|(handle, ..)| *handle);
        let items =
            rows.into_iter().filter_map(|(handle, Pending { topic, queue, .. }, awaits)| {
                Some(Waiter {
                    topic: names.get(&topic)?.clone(),
                    queue,
                    key: key_of(handle.locator),
                    awaits,
                })
            });
        Ok(Page { items: items.collect(), next })
    }

    pub(crate) async fn group_copies(&self) -> Result<Vec<GroupCopy>> {
        self.current(|_| self.permit(Need::ADMINISTER)).await?;
        let copies = self.shard.on_disk(|store| group_copies(&store.export(0)?)).await?;
        // What has left by now must be found at its destination, or it would be in neither.
        match self.await_crossings(0).await {
            true => Ok(copies),
            false => Err(Code::Unavailable.because("dead letters are on their way between shards")),
        }
    }
}

fn pending_rows(
    store: &Store,
    kind: PendingKind,
    after: Option<RecallHandle>,
) -> holdfast_storage::Result<Vec<(RecallHandle, Pending, Awaits)>> {
    let (from, most) = (after.map_or(Bound::Unbounded, Bound::Excluded), limits::REPLY_MESSAGES);
    Ok(match kind {
        PendingKind::Delayed => {
            let keys = (from.map(|it| (it.due_ms, it.locator)), Bound::Unbounded);
            let rows = store.read().scan::<Timers>(keys, most)?.into_iter();
            rows.map(|((due_ms, locator), it)| {
                (RecallHandle { due_ms, locator }, it.pending, Awaits::Time(due_ms))
            })
            .collect()
        }
        PendingKind::Half => {
            let rows = store
                .read()
                .scan::<Halves>((from.map(|it| it.locator), Bound::Unbounded), most)?
                .into_iter();
            rows.map(|(locator, it)| {
                (undated(locator), it.pending, Awaits::Verdict(it.producer_group))
            })
            .collect()
        }
    })
}

//! Reads messages. The newest runs and entries are in memory and are read in place; anything else is read on
//! a blocking thread, a few at a time. What is kept across a wait is copied out, so that it keeps no whole entry alive.

use std::{cell::Cell, net::SocketAddr, sync::Arc};

use holdfast_model::{
    Filter, Locator, Message, Offset, QueueId, Result, Stored, TopicId, TopicName, UserId,
};
use holdfast_queue::{
    command::Command,
    entry::{Entry, is_lost},
    read::{SKIPS_IN_MEMORY, SKIPS_ON_DISK, Scan, Scanned, detached, home_of, leased, runs_from},
    tables::{Leasable, Letters},
};
use holdfast_storage::{Payload, Read, Store};

use super::Shard;
use crate::Tab;

type StoreResult<T> = holdfast_storage::Result<T>;

const RUNS_AT_ONCE: usize = 256;

impl Shard {
    pub(crate) async fn on_disk<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let store = Arc::clone(&self.store);
        let work = move || read(&store).map_err(|error| store.fail(error));
        Ok(self.commons.config.raft.host.blocking(work).await?)
    }

    /// [`on_disk`](Self::on_disk), for what reads whole entries. The room lasts until the caller has the result.
    pub(crate) async fn read_log<T: Send + 'static>(
        &self,
        tab: &Tab,
        read: impl FnOnce(&Store) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let room = tab.scratch_to_read().await?;
        Ok(self.on_disk(move |store| Ok((read(store)?, room))).await?.0)
    }

    /// The messages share their entries, so encode or drop them without waiting.
    pub(crate) async fn scan(&self, scan: Scan, tab: &Tab) -> Result<Scanned> {
        self.scan_and_keep(scan, tab, |_, message| message).await
    }

    /// The same for messages that are kept for longer.
    pub(crate) async fn scan_apart(&self, scan: Scan, tab: &Tab) -> Result<Scanned> {
        self.scan_and_keep(scan, tab, detached).await
    }

    async fn scan_and_keep(
        &self,
        scan: Scan,
        tab: &Tab,
        keep: fn(&Entry, Message) -> Message,
    ) -> Result<Scanned> {
        let (topic, queue) = (scan.topic, scan.queue);
        let recent = |offset| Ok(self.view().recent_runs.from(topic, queue, offset));
        let cached = |index| Ok(self.store.cached_payload(index).map(Into::into));
        let in_memory = scan.run(SKIPS_IN_MEMORY, recent, cached, keep)?;
        if in_memory.next > scan.offsets.start || scan.offsets.is_empty() {
            // A search may call again at once, and must not keep the worker to itself.
            if in_memory.messages.is_empty() {
                tokio::task::yield_now().await;
            }
            return Ok(in_memory);
        }
        self.read_log(tab, move |store| {
            // One run may hold all that is wanted, or a single message.
            let at_once = Cell::new(1);
            let stored = |offset| {
                let limit = at_once.replace((at_once.get() * 8).min(RUNS_AT_ONCE));
                let runs = runs_from(&store.read(), topic, queue, offset, limit)?;
                Ok(runs.into_iter().map(|(end, run)| (end, Arc::new(run))).collect())
            };
            scan.run(SKIPS_ON_DISK, stored, |index| store.payload_in_parts(index), keep)
        })
        .await
    }

    /// The messages of leases in one entry. None if it is gone.
    pub(crate) async fn leased(
        &self,
        index: u64,
        leases: Vec<Leasable>,
        tab: &Tab,
    ) -> Result<Vec<Stored>> {
        let read = move |payload: Option<Payload>| match payload.filter(|it| !is_lost(it)) {
            Some(payload) => leased(&Entry::parse(index, payload)?, &leases),
            None => Ok(Vec::new()),
        };
        match self.store.cached_payload(index) {
            Some(payload) => Ok(read(Some(payload.into()))?),
            None => self.read_log(tab, move |store| read(store.payload_in_parts(index)?)).await,
        }
    }

    /// What `look` makes of the entry of a locator that a client gave.
    async fn look_into<T: Send + 'static>(
        &self,
        locator: Locator,
        look: impl FnOnce(&Entry) -> StoreResult<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.read_log(&self.commons.own_tab(), move |store| {
            // Only a pinned entry is known to be committed, and to be the same on every node.
            let is_pinned = store.read().is_pinned(locator.entry())?;
            let payload = if is_pinned { store.payload_in_parts(locator.entry())? } else { None };
            let payload = payload.filter(|it| !is_lost(it));
            let entry =
                payload.map(|payload| Entry::parse(locator.entry(), payload)).transpose()?;
            entry.filter(|entry| entry.has(locator.slot())).as_ref().map(look).transpose()
        })
        .await
    }

    /// The message at a locator that a client gave, with the topic that it was sent to.
    pub(crate) async fn read_message(
        &self,
        locator: Locator,
    ) -> Result<Option<(TopicName, Message)>> {
        self.look_into(locator, move |entry| {
            let (sent_to, message) = entry.message(locator.slot())?;
            Ok((sent_to, detached(entry, message)))
        })
        .await
    }

    /// The address from which the message at a locator was sent, and the user if there was one.
    pub(crate) async fn sender(&self, locator: Locator) -> Result<(Option<SocketAddr>, UserId)> {
        let command =
            self.look_into(locator, move |entry| entry.command_of(locator.slot())).await?;
        let sender = |it: Command| (it.source().map(|source| source.client.address), it.payer());
        Ok(command.flatten().map(sender).unwrap_or_default())
    }

    /// The topic that a locator's message was stored for, if it is kept.
    pub(crate) async fn home_topic(&self, locator: Locator) -> Result<Option<TopicName>> {
        Ok(self.look_into(locator, move |entry| entry.stored_for(locator.slot())).await?.flatten())
    }

    /// The queue and offset that a locator has in a topic, if any.
    pub(crate) async fn place_of(
        &self,
        topic: TopicId,
        locator: Locator,
    ) -> Result<Option<(QueueId, Offset)>> {
        self.on_disk(move |store| {
            let state = store.read();
            Ok(match home_of(&state, topic, locator)? {
                Some((queue, offset, _)) => Some((queue, offset)),
                // A dead letter is still known by the locator that it failed with.
                None => state.get::<Letters>(&(topic, locator))?.map(|row| (QueueId(0), row.value)),
            })
        })
        .await
    }

    /// The message at a locator, if it is in one of the topic's queues.
    pub(crate) async fn locate(
        &self,
        topic: TopicId,
        locator: Locator,
        tab: &Tab,
    ) -> Result<Option<Stored>> {
        let Some((queue, offset)) = self.place_of(topic, locator).await? else { return Ok(None) };
        let scan = Scan {
            topic,
            queue,
            offsets: offset..offset.plus(1),
            max_messages: 1,
            filter: Filter::default(),
        };
        Ok(self.scan_apart(scan, tab).await?.messages.pop())
    }
}

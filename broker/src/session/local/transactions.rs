//! Ending transactions, and finding those that are due for a check.

use holdfast_model::{Locator, Need, Result, TopicName, TransactionId};
use holdfast_queue::{
    command::Command,
    missing::no_such_transaction,
    rules::FORMAT,
    tables::{Checks, HalfRow, Halves, NO_TOPIC, Verdicts},
};
use holdfast_storage::{Read, Store};
use serde::{Deserialize, Serialize};

use super::{Cargo, Local};
use crate::session::rights::unnamed;

/// The half messages of one scope that are looked at in one round.
pub(crate) const PAGE_ROWS: usize = 256;

/// How far a scope's rows in `Checks` have been read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    /// No row is due before this. A scan that starts here passes no tombstones of the transactions that have ended.
    floor_ms: u64,
    /// Where the next round goes on, so that halves which nobody here can be asked about hide no others.
    next: Option<(u64, Locator)>,
}

impl Bookmark {
    /// The next page of what is due. No row that is yet to be written is due before `log_time_ms`.
    fn turn(
        &mut self,
        store: &Store,
        scope: u64,
        (log_time_ms, now_ms): (u64, u64),
    ) -> holdfast_storage::Result<Vec<(Locator, HalfRow)>> {
        let (state, (from_ms, from)) =
            (store.read(), self.next.unwrap_or((self.floor_ms, Locator::default())));
        let last = (scope, now_ms.max(from_ms), Locator::LAST);
        let mut page = state.scan::<Checks>((scope, from_ms, from)..=last, PAGE_ROWS + 1)?;
        if self.next.is_none() {
            let first_ms = page.first().map_or(u64::MAX, |((_, due_ms, _), ())| *due_ms);
            self.floor_ms = self.floor_ms.max(first_ms.min(log_time_ms));
        }
        self.next = page.get(PAGE_ROWS).map(|((_, due_ms, locator), ())| (*due_ms, *locator));
        page.truncate(PAGE_ROWS);
        let halves = page
            .into_iter()
            .map(|((_, _, at), ())| Ok(state.get::<Halves>(&at)?.map(|half| (at, half))));
        halves.filter_map(Result::transpose).collect()
    }
}

impl Local<'_> {
    pub(crate) async fn end_transaction(
        &self,
        TransactionId(locator): TransactionId,
        commit: bool,
    ) -> Result<()> {
        self.authorize(Need::PRODUCE).await?;
        if self.seat().is_some() {
            let topic = self.topic_of_transaction(locator).await?;
            let need = Need { topic: topic.as_ref(), ..Need::PRODUCE };
            self.authorize(need).await.map_err(unnamed("transaction"))?;
        }
        self.submit(Command::EndTransaction { locator, commit }).await.map(drop)
    }

    /// `None` for one that has ended, and whose message is gone.
    async fn topic_of_transaction(&self, locator: Locator) -> Result<Option<TopicName>> {
        let half = || self.shard.on_disk(move |store| store.read().get::<Halves>(&locator));
        if let Some(half) = half().await? {
            return Ok(Some(half.topic));
        }
        self.barrier().await?;
        if let Some(half) = half().await? {
            return Ok(Some(half.topic));
        }
        let verdict =
            self.shard.on_disk(move |store| store.read().get::<Verdicts>(&(NO_TOPIC, locator)));
        verdict.await?.ok_or_else(no_such_transaction)?;
        self.shard.home_topic(locator).await
    }

    pub(crate) async fn due_halves(
        &self,
        scope: u64,
        mut bookmark: Bookmark,
    ) -> Result<(Vec<(Locator, HalfRow)>, Bookmark)> {
        let (is_indexed, times) = {
            let view = self.shard.view();
            (view.totals.format >= FORMAT, (view.log_time_ms, self.shard.now_ms(&view)))
        };
        // The upgrade indexes the halves of format 1, and a bookmark must not have passed them by then.
        if !is_indexed {
            return Ok((Vec::new(), bookmark));
        }
        self.shard.on_disk(move |store| Ok((bookmark.turn(store, scope, times)?, bookmark))).await
    }

    pub(crate) async fn half(&self, locator: Locator) -> Result<Option<Cargo>> {
        let found = self.shard.read_message(locator).await?;
        Ok(found.map(|(topic, message)| Cargo { topic, messages: vec![message] }))
    }
}

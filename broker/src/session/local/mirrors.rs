//! What a shard knows of the mirrors of its topics.

use holdfast_model::{Need, Result, TopicName, text_hash};
use holdfast_queue::{
    mirroring::{LaneRow, MirrorRow},
    tables::{Held, Lanes},
};
use holdfast_storage::{Read, Store};

use super::Local;
use crate::session::Page;

const KEYS_AT_ONCE: usize = 1 << 16;

impl Local<'_> {
    /// Each with its source. An import is among them until it has ended.
    pub(crate) async fn mirrored_topics(
        &self,
        is_current: bool,
    ) -> Result<Vec<(String, TopicName, MirrorRow)>> {
        if is_current {
            self.catch_up().await?;
        }
        let (view, mut found) = (self.shard.view(), Vec::new());
        let may_see =
            |name| [Need::ANY, Need::MONITOR].iter().any(|it| self.has_right(it.on(name)).is_ok());
        for (name, topic) in
            view.topics.iter().filter(|(name, it)| it.copied_ms > 0 && may_see(name))
        {
            let shown = view
                .mirrors_of(topic.id)
                .filter(|(_, it)| !it.is_import || it.promoted_ms.is_none());
            found.extend(shown.map(|(source, row)| (source.clone(), name.clone(), row.clone())));
        }
        Ok(found)
    }

    pub(crate) async fn lanes(&self, source: &str, topic: &TopicName) -> Result<Vec<LaneRow>> {
        let prefix = (self.administered(topic).await?.id, text_hash(source));
        let rows =
            self.shard.on_disk(move |store| store.read().scan_prefix::<Lanes>(&prefix, usize::MAX));
        Ok(rows.await?.into_iter().map(|(_, lane)| lane).collect())
    }

    pub(crate) async fn held_keys(
        &self,
        source: &str,
        topic: &TopicName,
        from: u64,
    ) -> Result<Page<u64, u64>> {
        let (id, source) = (self.administered(topic).await?.id, text_hash(source));
        let keys = (id, source, from)..=(id, source, u64::MAX);
        let read = move |store: &Store| store.read().scan::<Held>(keys, KEYS_AT_ONCE + 1);
        let mut items: Vec<_> =
            self.shard.on_disk(read).await?.into_iter().map(|(key, _)| key.2).collect();
        let next = items.split_off(items.len().min(KEYS_AT_ONCE)).pop();
        Ok(Page { items, next })
    }
}

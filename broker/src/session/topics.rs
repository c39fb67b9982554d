//! Creating, describing and deleting topics.

use holdfast_model::{Code, Need, Offset, QueueId, Result, Topic, TopicChange, TopicName};
use holdfast_queue::{
    command::Command,
    retention::{Cutter, Limits},
    tables::TopicRow,
};
use holdfast_storage::Store;

use super::Session;

/// A preview gives up counting after this many runs, some seconds of reading.
const PREVIEW_RUNS: usize = 1_000_000;
/// What goes within this time goes at once, as far as whoever asks can tell.
const PREVIEW_AHEAD_MS: u64 = 10_000;

/// What a change of a topic's retention would delete at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// The number of messages.
    pub messages: u64,
    /// There are more, too many to count.
    pub and_more: bool,
}

impl Session {
    /// Creates a topic, or changes the settings that are given. Safe to repeat.
    pub async fn put_topic(&self, name: &TopicName, change: TopicChange) -> Result<Topic> {
        change.check(name)?;
        self.administer(
            Need::ADMINISTER.on(name),
            Command::PutTopic { topic: name.clone(), change },
        )
        .await?;
        let view = self.broker.view();
        Ok(view.describe_topic(name, view.topic(name)?))
    }

    /// What [`put_topic`](Self::put_topic) would delete from a topic that exists.
    pub async fn preview_topic_change(
        &self,
        name: &TopicName,
        change: TopicChange,
    ) -> Result<Loss> {
        change.check(name)?;
        let cutters = self.current(|view| {
            self.permit(view, Need::ADMINISTER.on(name))?;
            let (known, now) = (view.topic(name)?, self.broker.run_clock(view));
            let soon = now.clone().advanced(PREVIEW_AHEAD_MS, now.as_of_ms + PREVIEW_AHEAD_MS);
            Ok([known, TopicRow { queues: known.queues, ..known.changed(change) }].map(|topic| {
                let held_from = view.held_from(name, topic, &soon);
                let held_from = move |queue: QueueId| held_from[queue.0 as usize];
                let queues = view.queues_of(topic.id).map(|(queue, row)| (queue, *row)).collect();
                Cutter::new(topic.id, queues, Limits::of(topic, &soon), held_from, 64)
            }))
        });
        let [unchanged, changed] = cutters.await?;
        self.broker
            .on_disk(move |store| {
                let (anyway, all) = (count_cuts(store, unchanged)?, count_cuts(store, changed)?);
                Ok(Loss { messages: all.messages.saturating_sub(anyway.messages), ..all })
            })
            .await
    }

    /// Describes a topic, with everything acknowledged so far.
    pub async fn topic(&self, name: &TopicName) -> Result<Topic> {
        self.current(|view| {
            self.permit(view, Need::ANY.on(name))?;
            Ok(view.describe_topic(name, view.topic(name)?))
        })
        .await
    }

    /// How many queues a topic has. Takes no barrier if this node knows the topic.
    pub async fn queue_count(&self, name: &TopicName) -> Result<u32> {
        self.confirmed(|view| {
            self.permit(view, Need::ANY.on(name)).and_then(|()| Ok(view.topic(name)?.queues))
        })
        .await
    }

    /// [`queue_count`](Self::queue_count), creating the topic if a send to it would. For protocols whose
    /// clients will not send or consume without a route. Any right on the topic will do, since a consumer may
    /// start before the first producer, and its group needs a place in the topic to miss nothing.
    pub async fn ensure_topic(&self, name: &TopicName) -> Result<u32> {
        let may_create = self.broker.config.auto_create_topics || name.owner().is_some();
        match self.queue_count(name).await {
            Err(error) if error.code == Code::TopicNotFound && may_create => {
                let create =
                    Command::PutTopic { topic: name.clone(), change: TopicChange::default() };
                let create = if name.owner().is_some() { create } else { self.audited(create) };
                self.write(Need::ANY.on(name), create).await?;
                self.queue_count(name).await
            }
            known => known,
        }
    }

    /// The topics on which the caller has any right, by name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        self.current(|view| {
            self.permit(view, Need::ANY)?;
            let visible = view
                .topics
                .iter()
                .filter(|(name, _)| self.permit(view, Need::ANY.on(name)).is_ok());
            Ok(visible.map(|(name, row)| view.describe_topic(name, *row)).collect())
        })
        .await
    }

    /// Deletes a topic with its messages, pending ones included. Its groups will read a new topic of this
    /// name from the beginning.
    pub async fn delete_topic(&self, name: &TopicName) -> Result<()> {
        self.administer(Need::ADMINISTER.on(name), Command::DeleteTopic { topic: name.clone() })
            .await
            .map(drop)
    }
}

fn count_cuts(
    store: &Store,
    mut cutter: Cutter<impl Fn(QueueId) -> Offset>,
) -> holdfast_storage::Result<Loss> {
    let mut messages = 0;
    for _ in 0..PREVIEW_RUNS {
        match cutter.next(&store.read())? {
            Some(cut) => messages += cut.offsets.end.0 - cut.offsets.start.0,
            None => return Ok(Loss { messages, and_more: false }),
        }
    }
    Ok(Loss { messages, and_more: true })
}

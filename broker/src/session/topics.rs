//! Creating, describing and deleting topics.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};
use holdfast_model::{
    Code, Existence, Layout, Need, Purged, QueueId, Result, Topic, TopicChange, TopicName,
};
use holdfast_queue::{
    command::{Command, Update},
    missing::no_such_topic,
    view::View,
};

use super::{Loss, PurgeOutcome, Session, route::Scope};

impl Session {
    /// Creates a topic, or changes the settings that are given. Safe to repeat.
    pub async fn put_topic(&self, name: &TopicName, change: TopicChange) -> Result<Topic> {
        change.check(name)?;
        let narrows = self.current(|view| {
            self.permit(view, Need::ADMINISTER.on(name))?;
            let old = view.catalog.get(name).filter(|_| change.existence != Existence::Absent);
            Ok(old.is_some_and(|old| {
                old.topic.narrows_to(&old.topic.changed(change)) != (false, false)
            }))
        });
        if narrows.await? {
            let check = Command::CheckTopic { topic: name.clone(), change };
            self.on_all(&self.homes(name), Scope::of(name), |at| at.run(&check, &None)).await?;
        }
        self.submit(self.audited(self.placing(name, change))).await?;
        let parts =
            self.on_reachable(&self.homes(name), Scope::of(name), |at| at.topic(name)).await?;
        joined(&self.root().view(), name, parts)
    }

    /// On first use.
    pub(super) fn may_create(&self, name: &TopicName) -> bool {
        self.commons().config.auto_create_topics || name.owner().is_some()
    }

    pub(super) fn placing(&self, name: &TopicName, change: TopicChange) -> Command {
        Command::PutTopic { topic: name.clone(), change, avoided: self.shards.avoided() }
    }

    /// On first use. One that somebody else has just created is left as it is.
    pub(super) async fn create_topic(&self, name: &TopicName, change: TopicChange) -> Result<()> {
        let create = self.placing(name, TopicChange { existence: Existence::Absent, ..change });
        match self.submit(if name.owner().is_some() { create } else { self.audited(create) }).await
        {
            Err(error)
                if error.code != Code::Conflict || self.root().view().settings(name).is_err() =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Describes a topic, with everything acknowledged so far.
    pub async fn topic(&self, name: &TopicName) -> Result<Topic> {
        self.current(|view| self.permit(view, Need::ANY.on(name))).await?;
        let parts = self.in_topic(Scope::of(name), |at| at.topic(name)).await?;
        joined(&self.root().view(), name, parts)
    }

    /// How a topic's queues are used. Takes no barrier if this node knows the topic.
    pub async fn layout(&self, name: &TopicName) -> Result<Layout> {
        self.confirmed(|view| {
            self.permit(view, Need::ANY.on(name)).and_then(|()| Ok(view.settings(name)?.layout()))
        })
        .await
    }

    /// [`layout`](Self::layout), creating the topic if a send to it would. For protocols whose
    /// clients will not send or consume without a route. Any right on the topic will do, since a consumer may
    /// start before the first producer, and its group needs a place in the topic to miss nothing.
    pub async fn ensure_topic(&self, name: &TopicName) -> Result<Layout> {
        match self.layout(name).await {
            Err(error) if error.code == Code::TopicNotFound && self.may_create(name) => {
                self.create_topic(name, TopicChange::default()).await?;
                self.spread(&self.homes(name), Scope::of(name)).await;
                self.layout(name).await
            }
            known => known,
        }
    }

    /// The topics on which the caller has any right, by name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        self.current(|view| self.permit(view, Need::ANY)).await?;
        let homes = self.all_homes();
        let listings =
            homes.iter().map(|home| self.if_in_reach(*home, Scope::any(), |at| at.topics()));
        let (mut parts, mut silent) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (home, topics) in homes.iter().zip(try_join_all(Vec::from_iter(listings)).await?) {
            silent.extend(home.filter(|_| topics.is_none()));
            topics
                .into_iter()
                .flatten()
                .for_each(|topic| parts.entry(topic.name.clone()).or_default().push(topic));
        }
        let view = self.root().view();
        for name in
            view.catalog.keys().filter(|name| self.has_right(&view, Need::ANY.on(name)).is_ok())
        {
            parts.entry(name.clone()).or_default();
        }
        // A shard that has yet to adopt a topic has nothing in it.
        let topics = parts.into_iter().filter_map(|(name, parts)| joined(&view, &name, parts).ok());
        Ok(topics
            .map(|it| Topic { unavailable: it.shards.iter().any(|it| silent.contains(it)), ..it })
            .collect())
    }

    /// Deletes a topic with its messages, pending ones included. Its groups will read a new topic of this
    /// name from the beginning.
    pub async fn delete_topic(&self, name: &TopicName) -> Result<()> {
        self.current(|view| self.permit(view, Need::ADMINISTER.on(name))).await?;
        let shards = Vec::from_iter(self.homes(name).into_iter().filter(Option::is_some));
        // Once the name is free it may go to another shard, while a node that lags still sends to these.
        // One that fails to pause must not keep the name from being freed.
        let pause = Command::PauseTopic { topic: name.clone() };
        join_all(Vec::from_iter(shards.iter().map(|it| self.run_on(*it, Scope::of(name), &pause))))
            .await;
        self.submit(self.audited(Command::DeleteTopic { topic: name.clone() })).await?;
        let (as_of, updates) =
            (self.root().view().totals.last_id, vec![Update::NoTopic(name.clone())]);
        let removal = Command::Adopt { as_of, updates };
        let told = self.on_all(&shards, Scope::any(), |at| at.run(&removal, &None)).await;
        told.map(drop).map_err(|error| {
            Code::OutcomeUnknown.because(format_args!(
                "topic {name} is no longer listed, and its shard will delete the messages, but has not confirmed that: {}",
                error.message
            ))
        })
    }

    /// What [`put_topic`](Self::put_topic) would delete from a topic that exists.
    pub async fn preview_topic_change(
        &self,
        name: &TopicName,
        change: TopicChange,
    ) -> Result<Loss> {
        let parts = self.homes(name).len() as u64;
        let change = TopicChange {
            retention_bytes: change.retention_bytes.map(|it| it.div_ceil(parts)),
            ..change
        };
        self.in_topic(Scope::of(name), |at| at.preview_topic_change(name, change)).await.map(total)
    }

    /// What [`delete_topic`](Self::delete_topic) would delete.
    pub async fn preview_topic_deletion(&self, name: &TopicName) -> Result<Loss> {
        self.in_topic(Scope::of(name), |at| at.preview_topic_deletion(name)).await.map(total)
    }

    /// Deletes the messages that were stored before a time, or else all and the delayed ones too, with their leases and
    /// retries. Halves stay. It waits for them to go for as long as for a write; a larger purge goes on by itself.
    pub async fn purge(
        &self,
        name: &TopicName,
        before_ms: Option<u64>,
        dry_run: bool,
    ) -> Result<PurgeOutcome> {
        let (mut all, mut unfinished) = (Purged::default(), BTreeMap::<_, u64>::new());
        for part in self.in_topic(Scope::of(name), |at| at.purge(name, before_ms, dry_run)).await? {
            all.messages += part.purged.messages;
            all.delayed += part.purged.delayed;
            all.unacked += part.purged.unacked;
            part.unfinished
                .into_iter()
                .for_each(|(group, count)| *unfinished.entry(group).or_default() += count);
        }
        Ok(PurgeOutcome { purged: all, unfinished: unfinished.into_iter().collect() })
    }
}

fn total(parts: Vec<Loss>) -> Loss {
    parts.into_iter().fold(Loss::default(), |all, part| Loss {
        messages: all.messages + part.messages,
        unacked: all.unacked + part.unacked,
        and_more: all.and_more || part.and_more,
    })
}

/// A topic, from what its shards have said of it.
fn joined(metadata: &View, name: &TopicName, mut parts: Vec<Topic>) -> Result<Topic> {
    let Some(listing) = metadata.catalog.get(name) else {
        return parts
            .pop()
            .filter(|_| metadata.topics.contains_key(name))
            .ok_or_else(|| no_such_topic(name));
    };
    parts.retain(|part| listing.shards().contains(&part.shards[0]));
    let (shards, unavailable) = (listing.shards().to_vec(), parts.len() < listing.shards().len());
    let mut topic = Topic { shards, unavailable, ..metadata.describe_topic(name, listing.topic) };
    for Topic { queues, stored_bytes, pending, is_mirrored, shards, .. } in parts {
        for ((queue, whole), part) in (0..).map(QueueId).zip(&mut topic.queues).zip(queues) {
            if listing.shard_of(queue) == Some(shards[0]) {
                *whole = part;
            }
        }
        topic.stored_bytes += stored_bytes;
        topic.is_mirrored |= is_mirrored;
        topic.pending.delayed += pending.delayed;
        topic.pending.half += pending.half;
        topic.pending.bytes += pending.bytes;
    }
    Ok(topic)
}

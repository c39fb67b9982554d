//! Creating, describing and deleting topics.

use holdfast_model::{Code, Layout, Need, Result, Topic, TopicChange, TopicName};
use holdfast_queue::command::Command;

use super::Session;

impl Session {
    /// Creates a topic, or changes the settings that are given. Safe to repeat.
    pub async fn put_topic(&self, name: &TopicName, change: TopicChange) -> Result<Topic> {
        change.check(name)?;
        self.administer(
            Need::ADMINISTER.on(name),
            Command::PutTopic { topic: name.clone(), change },
        )
        .await?;
        let view = self.shard.view();
        Ok(view.describe_topic(name, view.topic(name)?))
    }

    /// Describes a topic, with everything acknowledged so far.
    pub async fn topic(&self, name: &TopicName) -> Result<Topic> {
        self.current(|view| {
            self.permit(view, Need::ANY.on(name))?;
            Ok(view.describe_topic(name, view.topic(name)?))
        })
        .await
    }

    /// How a topic's queues are used. Takes no barrier if this node knows the topic.
    pub async fn layout(&self, name: &TopicName) -> Result<Layout> {
        self.confirmed(|view| {
            self.permit(view, Need::ANY.on(name)).and_then(|()| Ok(view.topic(name)?.layout()))
        })
        .await
    }

    /// [`layout`](Self::layout), creating the topic if a send to it would. For protocols whose
    /// clients will not send or consume without a route. Any right on the topic will do, since a consumer may
    /// start before the first producer, and its group needs a place in the topic to miss nothing.
    pub async fn ensure_topic(&self, name: &TopicName) -> Result<Layout> {
        let may_create = self.shard.config.auto_create_topics || name.owner().is_some();
        match self.layout(name).await {
            Err(error) if error.code == Code::TopicNotFound && may_create => {
                let create =
                    Command::PutTopic { topic: name.clone(), change: TopicChange::default() };
                let create = if name.owner().is_some() { create } else { self.audited(create) };
                self.write(Need::ANY.on(name), create).await?;
                self.layout(name).await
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

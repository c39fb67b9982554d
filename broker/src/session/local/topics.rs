//! What a shard has of its topics.

use holdfast_model::{Need, Result, Topic, TopicName};

use super::Local;

impl Local<'_> {
    /// The caller has taken the root's barrier.
    pub(crate) async fn topic(&self, name: &TopicName) -> Result<Topic> {
        self.catch_up().await?;
        let view = self.shard.view();
        Ok(view.describe_topic(name, view.topic(name)?))
    }

    /// Likewise. Those on which the caller has any right.
    pub(crate) async fn topics(&self) -> Result<Vec<Topic>> {
        self.catch_up().await?;
        let view = self.shard.view();
        let visible =
            view.topics.iter().filter(|(name, _)| self.has_right(Need::ANY.on(name)).is_ok());
        Ok(visible.map(|(name, row)| view.describe_topic(name, *row)).collect())
    }
}

//! How much was stored and consumed lately, over the whole cluster, as far as this node has seen it.

use holdfast_model::{Code, GroupName, Need, Result, TopicName};
use holdfast_queue::view::{Amount, Flow, Traffic, View};
use holdfast_storage::Space;

use super::Session;

/// Figures over all topics and groups.
#[derive(Clone, Copy, Debug)]
pub struct Overview {
    /// What was stored lately.
    pub stored: Traffic,
    /// What was consumed lately. Its bytes are not known.
    pub consumed: Traffic,
    /// When the oldest message that is kept was stored.
    pub oldest_ms: Option<u64>,
    /// The messages that wait for their time.
    pub delayed: u64,
    /// Of this node's disk.
    pub space: Space,
}

impl Session {
    /// Names no topic or group, and so is for any user.
    pub async fn overview(&self) -> Result<Overview> {
        self.authorize(Need::ANY).await?;
        let space = self.shard.on_disk(|store| Ok(store.space())).await?;
        let (space, view) = (space.map_err(|it| Code::Unavailable.because(it))?, self.shard.view());
        let topics = view.topics.values().map(|topic| topic.id);
        Ok(Overview {
            stored: self.traffic(&view, Flow::Stored),
            consumed: self.traffic(&view, Flow::Consumed),
            oldest_ms: topics.clone().filter_map(|topic| view.extent(topic).0).min(),
            delayed: topics.map(|topic| view.pending(topic).delayed).sum(),
            space,
        })
    }

    /// What a topic has stored.
    pub async fn stored_traffic(&self, topic: &TopicName) -> Result<Traffic> {
        self.confirmed(|view| {
            self.permit(view, Need::ANY.on(topic))?;
            Ok(self.traffic(view, Flow::StoredIn(view.topic(topic)?.id)))
        })
        .await
    }

    /// What a group has consumed of a topic. Its bytes are reckoned from the mean size of the messages kept.
    pub async fn consumed_traffic(&self, group: &GroupName, topic: &TopicName) -> Result<Traffic> {
        self.confirmed(|view| {
            self.permit(view, Need::CONSUME.on(topic).within(group))?;
            let topic = view.topic(topic)?.id;
            let Some(subscription) = view.subscription(group, topic) else {
                return Ok(Traffic::default());
            };
            let kept: usize = view.queues_of(topic).map(|(_, it)| it.max.since(it.min)).sum();
            let mean_bytes = view.extent(topic).1.checked_div(kept as u64).unwrap_or(0);
            let traffic = self.traffic(view, Flow::ConsumedBy(subscription.id));
            Ok(traffic.map(|it| Amount { bytes: it.messages * mean_bytes, ..it }))
        })
        .await
    }

    fn traffic(&self, view: &View, flow: Flow) -> Traffic {
        view.flows.traffic(flow, self.shard.now_ms(view))
    }
}

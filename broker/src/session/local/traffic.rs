//! How much was stored and consumed lately, in a shard, as far as this node has seen it.

use holdfast_model::{GroupName, Need, Result, TopicName};
use holdfast_queue::view::{Amount, Flow, Traffic, View};
use serde::{Deserialize, Serialize};

use super::Local;

/// A shard's part of an [`Overview`](crate::Overview).
#[derive(Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) stored: Traffic,
    pub(crate) consumed: Traffic,
    pub(crate) oldest_ms: Option<u64>,
    pub(crate) delayed: u64,
}

impl Local<'_> {
    pub(crate) async fn totals(&self) -> Result<Totals> {
        let view = self.shard.view();
        let topics = view.topics.values().map(|topic| topic.id);
        Ok(Totals {
            stored: self.traffic(&view, Flow::Stored),
            consumed: self.traffic(&view, Flow::Consumed),
            oldest_ms: topics.clone().filter_map(|topic| view.extent(topic).0).min(),
            delayed: topics.map(|topic| view.pending(topic).delayed).sum(),
        })
    }

    pub(crate) async fn stored_traffic(&self, topic: &TopicName) -> Result<Traffic> {
        self.confirmed(|view| {
            self.permit(Need::ANY.on(topic))?;
            Ok(self.traffic(view, Flow::StoredIn(view.topic(topic)?.id)))
        })
        .await
    }

    pub(crate) async fn consumed_traffic(
        &self,
        group: &GroupName,
        topic: &TopicName,
    ) -> Result<Traffic> {
        self.confirmed(|view| {
            self.permit(Need::CONSUME.on(topic).within(group))?;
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

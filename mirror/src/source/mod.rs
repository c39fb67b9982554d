//! The clusters that can be mirrored.

pub(crate) mod holdfast;
mod rocketmq;

use std::{collections::BTreeSet, ops::Range};

use anyhow::{Context, Result};
use holdfast_client::Client;
use holdfast_model::{GroupName, Secret, TopicName, limits};

use crate::{
    selection::Selection,
    survey::{SourceLane, Stretch, Survey},
};

/// A cluster to copy from.
pub struct Source {
    /// What the copy knows it by.
    pub name: String,
    /// As `holdfast mirror --from` takes it.
    pub address: String,
    kind: Kind,
}

enum Kind {
    Holdfast(Client),
    RocketMq(Box<rocketmq::Cluster>),
}

impl Source {
    /// Named by the cluster's id, so that its addresses may change.
    pub async fn holdfast(client: Client, addresses: &[String]) -> Result<Self> {
        let id =
            client.cluster().await?.cluster_id.context("the source has joined no cluster yet")?;
        let address = format!("holdfast://{}", addresses.join(","));
        Ok(Self { name: format!("holdfast-{id}"), address, kind: Kind::Holdfast(client) })
    }

    /// Named by its name servers.
    pub fn rocketmq(mut name_servers: Vec<String>, user: Option<(String, Secret)>) -> Self {
        name_servers.sort();
        let address = format!("rocketmq://{}", name_servers.join(","));
        let cluster = Box::new(rocketmq::Cluster::new(name_servers, user));
        Self { name: address.clone(), address, kind: Kind::RocketMq(cluster) }
    }

    /// `None` for RocketMQ, which gives out neither users nor the messages that have no offset.
    pub(crate) fn as_holdfast(&self) -> Option<&Client> {
        match &self.kind {
            Kind::Holdfast(client) => Some(client),
            Kind::RocketMq(_) => None,
        }
    }

    pub(crate) async fn survey(&self, selection: &Selection) -> Result<Survey> {
        let mut survey = match &self.kind {
            Kind::Holdfast(client) => holdfast::survey(client).await,
            Kind::RocketMq(cluster) => cluster.survey(selection).await,
        }
        .with_context(|| format!("cannot read {}", self.address))?;
        selection.narrow(&mut survey);
        for (name, topic) in &mut survey.topics {
            let queues = limits::check_size(
                "the number of its queues",
                topic.queues().count(),
                limits::QUEUES as usize,
            );
            let unfit = TopicName::new(name).and(queues).err().map(|error| error.message);
            topic.obstacle = topic.obstacle.take().or(unfit);
        }
        Ok(survey)
    }

    pub(crate) async fn read(&self, lane: &SourceLane, offsets: Range<u64>) -> Result<Stretch> {
        match &self.kind {
            Kind::Holdfast(client) => {
                holdfast::read(client, (&lane.topic, lane.queue), offsets).await
            }
            Kind::RocketMq(cluster) => cluster.read(lane, offsets).await,
        }
    }

    /// Whether any of these messages was sent straight to its queue. The others had `waited`, if the source has keys.
    pub(crate) async fn has_direct(
        &self,
        lane: &SourceLane,
        offsets: Range<u64>,
        waited: &BTreeSet<u64>,
    ) -> Result<bool> {
        match &self.kind {
            Kind::Holdfast(client) => holdfast::has_other_keys(client, lane, offsets, waited).await,
            Kind::RocketMq(cluster) => cluster.has_direct(lane, offsets).await,
        }
    }
}

/// Why a group cannot be copied, if so.
pub(crate) fn group_obstacle(name: &str) -> Option<String> {
    GroupName::new(name).err().map(|error| error.message)
}

//! The clusters that are mirrored.

use std::{net::SocketAddr, path::Path};

use anyhow::{Result, ensure};
use holdfast_tests::{Cluster, Node};

use super::fill;
use crate::{
    driver::Driver,
    peers::{self, PeerCluster},
    system::Peer,
};

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Rocketmq,
    Holdfast,
}

impl Origin {
    pub(crate) const ALL: [Self; 2] = [Self::Rocketmq, Self::Holdfast];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Rocketmq => "RocketMQ",
            Self::Holdfast => "Holdfast",
        }
    }

    pub(super) fn scheme(self) -> String {
        self.label().to_lowercase()
    }

    pub(crate) fn figure(self, name: &str) -> String {
        format!("{}_{name}", self.scheme())
    }
}

pub(super) enum Source {
    /// With the folder that its client logs to.
    Rocketmq(PeerCluster, Box<Path>),
    Holdfast(Cluster),
}

impl Source {
    pub(super) async fn start(origin: Origin, dir: &Path) -> Result<Self> {
        Ok(match origin {
            Origin::Rocketmq => Self::Rocketmq(PeerCluster::lone_rocketmq(dir).await?, dir.into()),
            Origin::Holdfast => {
                Self::Holdfast(Cluster::builder(3).dir(dir.join("source")).start().await?)
            }
        })
    }

    pub(super) fn origin(&self) -> Origin {
        match self {
            Self::Rocketmq(..) => Origin::Rocketmq,
            Self::Holdfast(_) => Origin::Holdfast,
        }
    }

    pub(super) fn pids(&self) -> Vec<u32> {
        match self {
            Self::Rocketmq(cluster, _) => cluster.pids(),
            Self::Holdfast(cluster) => cluster.nodes().iter().filter_map(Node::pid).collect(),
        }
    }

    fn servers(&self) -> String {
        match self {
            Self::Rocketmq(cluster, _) => cluster.servers(),
            Self::Holdfast(cluster) => cluster.servers().join(","),
        }
    }

    pub(super) fn url(&self) -> String {
        format!("{}://{}", self.origin().scheme(), self.servers())
    }

    /// The node that stores what is sent to a topic.
    pub(super) async fn broker(&self, topic: &str) -> Result<SocketAddr> {
        match self {
            Self::Rocketmq(cluster, _) => Ok(cluster.first_node()),
            Self::Holdfast(cluster) => Ok(cluster.leader_of(topic, 0).await?.address()),
        }
    }

    /// Has the source's own client fill each topic and read it back. Returns how fast it read the last.
    pub(super) async fn fill_and_read(&self, topics: &[(&str, u32)]) -> Result<f64> {
        let (mut warm, mut per_second) = (None, 0.0);
        for &(topic, messages) in topics {
            let line = format!("{} --servers {}", fill(topic, messages), self.servers());
            let mut driver = match (warm.take(), self) {
                (Some(driver), _) => driver,
                (None, Self::Rocketmq(_, home)) => {
                    Driver::java(peers::driver(Peer::Rocketmq, home), "rocketmq-alone")?
                }
                (None, Self::Holdfast(_)) => Driver::holdfast(&line)?,
            };
            driver.tell(&line)?;
            let report = driver.report().await?;
            let acked = report["acked"];
            ensure!(acked == f64::from(messages), "the source took {acked} of {messages} messages");
            per_second = report["read_per_second"];
            warm = driver.is_reusable().then_some(driver);
        }
        Ok(per_second)
    }
}

//! What is measured.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Peer {
    Kafka,
    Nats,
    Rabbitmq,
    Rocketmq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum System {
    /// With its own client
    Holdfast,
    /// Holdfast with RocketMQ's Java client
    HoldfastClassic,
    /// Holdfast with the RocketMQ 5 client
    HoldfastGrpc,
    /// Controller mode, synchronous flush, acks from the whole sync set
    Rocketmq,
    /// The same behind its proxy, with the RocketMQ 5 client
    RocketmqProxy,
    /// acks=all and flush.messages=1
    KafkaFsync,
    /// Quorum queues
    Rabbitmq,
    /// JetStream with sync_interval: always
    NatsFsync,
    /// acks=all, without fsync
    Kafka,
    /// JetStream, without fsync
    Nats,
    /// No broker: three RocksDBs with synced writes
    BareRocksdb,
    /// No broker: three files with synced writes
    PlainFiles,
}

impl System {
    pub(crate) const FSYNC_PEERS: &[Self] =
        &[Self::Rocketmq, Self::KafkaFsync, Self::Rabbitmq, Self::NatsFsync];

    /// The peer whose client drives this system.
    pub(crate) fn client(self) -> Option<Peer> {
        match self {
            Self::Holdfast | Self::BareRocksdb | Self::PlainFiles => None,
            Self::HoldfastClassic | Self::HoldfastGrpc | Self::Rocketmq | Self::RocketmqProxy => {
                Some(Peer::Rocketmq)
            }
            Self::Kafka | Self::KafkaFsync => Some(Peer::Kafka),
            Self::Nats | Self::NatsFsync => Some(Peer::Nats),
            Self::Rabbitmq => Some(Peer::Rabbitmq),
        }
    }

    pub(crate) fn is_holdfast(self) -> bool {
        matches!(self, Self::Holdfast | Self::HoldfastClassic | Self::HoldfastGrpc)
    }

    pub(crate) fn has_rocketmq_5_client(self) -> bool {
        matches!(self, Self::HoldfastGrpc | Self::RocketmqProxy)
    }

    pub(crate) fn is_limit(self) -> bool {
        matches!(self, Self::BareRocksdb | Self::PlainFiles)
    }

    pub(crate) fn fsyncs(self) -> bool {
        !matches!(self, Self::Kafka | Self::Nats)
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Holdfast => "Holdfast",
            Self::HoldfastClassic => "Holdfast, Java client",
            Self::HoldfastGrpc => "Holdfast, RocketMQ 5 client",
            Self::Rocketmq => "RocketMQ",
            Self::RocketmqProxy => "RocketMQ, RocketMQ 5 client",
            Self::KafkaFsync => "Kafka, fsync",
            Self::Rabbitmq => "RabbitMQ",
            Self::NatsFsync => "NATS, fsync",
            Self::Kafka => "Kafka, no fsync",
            Self::Nats => "NATS, no fsync",
            Self::BareRocksdb => "Three bare RocksDBs",
            Self::PlainFiles => "Three plain files",
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

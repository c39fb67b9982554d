//! The workloads, as command lines for either driver.

use std::fmt;

use clap::ValueEnum;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::system::System;

/// In the order in which they run: the quiet ones before the disk is busy, and faults last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Workload {
    /// Send to receive at 200/s
    LatencyLow,
    /// Send to receive at 5,000/s
    LatencyHigh,
    /// The same at 200/s, with the pull held on a follower
    FollowerLow,
    /// The same at 5,000/s
    FollowerHigh,
    /// 1 KiB messages to one queue, then read back
    OneQueue,
    /// The same to eight queues
    EightQueues,
    /// 100 B messages
    Small,
    /// 256 senders that each wait for their ack
    Senders,
    /// 64 threads that send synchronously with one of RocketMQ's Java clients
    Threads,
    /// Receive plus ack of a backlog
    Receive,
    /// Reading a backlog that is not in the page cache
    ColdBacklog,
    /// The leader gets SIGKILL
    Kill,
    /// The leader gets SIGSTOP
    Freeze,
    /// The leader gets SIGTERM
    Terminate,
    /// The leader is cut off from its peers, but not from its clients
    CutOff,
    /// Throughput with 100 and with 1,000 topics
    Topics,
    /// Throughput with 100 and with 1,000 connections
    Connections,
    /// Throughput and start time as the stored data grows tenfold
    Stored,
    /// A live consumer's latency while another reads a backlog
    Backlog,
    /// The CPU for each message with ids, keys, large requests, interleaved delays, many queues and a stuck key
    Shapes,
    /// What an idle node costs after two million timers, retries and leases
    Leases,
    /// 100,000 messages due at once, and a million pending
    Delays,
    /// 100,000 held pulls on one node
    Holds,
    /// Empty replies on a quiet topic
    Quiet,
    /// Full load with short retention
    Soak,
    /// A node that was away fetches what it missed
    CatchUp,
    /// Heavy loads on nodes that have 256 MiB each
    Memory,
    /// One user's latency while another sends ten times its quota
    Flood,
    /// Three nodes with the default shards, against one shard
    Shards,
    /// What each of three, six and nine nodes bears, and their throughput with capped CPUs
    ScaleOut,
    /// What a node with 100 idle replicas costs
    IdleShards,
    /// What an idle node costs among 6, 12 and 24
    IdleNodes,
    /// A node that leads 30 shards is killed or frozen, against one that leads the only shard
    ShardFailover,
    /// Send to receive with the pull held through a node that has no replica
    Outsider,
    /// Three nodes become six under load
    Growth,
    /// RocketMQ's own clients through a kill, a freeze and a restart
    StockClients,
    /// A mirror copies and follows RocketMQ, and then another Holdfast. It always runs last
    Mirror,
}

pub(crate) enum Kind {
    /// A driver runs this command line.
    Load(&'static str),
    /// The same, for long enough that buffers and caches cannot hide the disk.
    Sustained(&'static str),
    /// A topic is filled, and then received and acknowledged.
    Receive,
    /// A topic is filled, dropped from the page cache, and read.
    ColdBacklog,
    /// This happens to the leader during the `failover` command.
    Fault(Fault),
    /// Several steps, on a fresh Holdfast cluster.
    Scenario(Scenario),
}

#[derive(Clone, Copy)]
pub(crate) enum Scenario {
    /// Throughput with this flag at 100 and at 1,000.
    Tenfold(&'static str),
    Stored,
    Backlog,
    Shapes,
    Leases,
    Delays,
    Holds,
    Quiet,
    Soak,
    CatchUp,
    Memory,
    Flood,
    Scaling(Scaling),
    StockClients,
    Mirror,
}

#[derive(Clone, Copy)]
pub(crate) enum Scaling {
    Shards,
    ScaleOut,
    Idle,
    Crowd,
    Failover,
    Outsider,
    Growth,
}

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Signal(Signal),
    CutOff,
}

impl Workload {
    pub(crate) fn kind(self) -> Kind {
        use Kind::{Load, Sustained};
        let signal = |signal| Kind::Fault(Fault::Signal(signal));
        match self {
            Self::LatencyLow => Load("latency --rate 200"),
            Self::LatencyHigh => Load("latency --rate 5000"),
            Self::FollowerLow => Load("latency --rate 200 --hold-on follower"),
            Self::FollowerHigh => Load("latency --rate 5000 --hold-on follower"),
            Self::OneQueue => Sustained("produce --size 1024 --queues 1 --in-flight 4096"),
            Self::EightQueues => Sustained("produce --size 1024 --queues 8 --in-flight 4096"),
            Self::Small => Load("produce --size 100 --queues 1 --in-flight 4096"),
            Self::Senders => Load("produce --size 1024 --queues 1 --in-flight 256"),
            Self::Threads => Load("produce --size 1024 --queues 8 --threads 64"),
            Self::Receive => Kind::Receive,
            Self::ColdBacklog => Kind::ColdBacklog,
            Self::Kill => signal(Signal::KILL),
            Self::Freeze => signal(Signal::STOP),
            Self::Terminate => signal(Signal::TERM),
            Self::CutOff => Kind::Fault(Fault::CutOff),
            Self::Topics => Kind::Scenario(Scenario::Tenfold("--topics")),
            Self::Connections => Kind::Scenario(Scenario::Tenfold("--connections")),
            Self::Stored => Kind::Scenario(Scenario::Stored),
            Self::Backlog => Kind::Scenario(Scenario::Backlog),
            Self::Shapes => Kind::Scenario(Scenario::Shapes),
            Self::Leases => Kind::Scenario(Scenario::Leases),
            Self::Delays => Kind::Scenario(Scenario::Delays),
            Self::Holds => Kind::Scenario(Scenario::Holds),
            Self::Quiet => Kind::Scenario(Scenario::Quiet),
            Self::Soak => Kind::Scenario(Scenario::Soak),
            Self::CatchUp => Kind::Scenario(Scenario::CatchUp),
            Self::Memory => Kind::Scenario(Scenario::Memory),
            Self::Flood => Kind::Scenario(Scenario::Flood),
            Self::Shards => Kind::Scenario(Scenario::Scaling(Scaling::Shards)),
            Self::ScaleOut => Kind::Scenario(Scenario::Scaling(Scaling::ScaleOut)),
            Self::IdleShards => Kind::Scenario(Scenario::Scaling(Scaling::Idle)),
            Self::IdleNodes => Kind::Scenario(Scenario::Scaling(Scaling::Crowd)),
            Self::ShardFailover => Kind::Scenario(Scenario::Scaling(Scaling::Failover)),
            Self::Outsider => Kind::Scenario(Scenario::Scaling(Scaling::Outsider)),
            Self::Growth => Kind::Scenario(Scenario::Scaling(Scaling::Growth)),
            Self::StockClients => Kind::Scenario(Scenario::StockClients),
            Self::Mirror => Kind::Scenario(Scenario::Mirror),
        }
    }

    pub(crate) fn applies_to(self, system: System) -> bool {
        match (self, self.kind()) {
            (_, Kind::Receive) => {
                matches!(system, System::Holdfast | System::Rabbitmq)
                    || system.has_rocketmq_5_client()
            }
            _ if system.has_rocketmq_5_client() => self == Self::Threads,
            // RocketMQ maps its files, which keeps them in the cache.
            (_, Kind::ColdBacklog) => matches!(system, System::Holdfast | System::KafkaFsync),
            (Self::Threads, _) => matches!(system, System::Rocketmq | System::HoldfastClassic),
            (Self::StockClients, _) => system == System::HoldfastClassic,
            (Self::OneQueue, _) => true,
            (Self::FollowerLow | Self::FollowerHigh | Self::CutOff, _) | (_, Kind::Scenario(_)) => {
                system == System::Holdfast
            }
            _ if system.is_limit() || system == System::HoldfastClassic => false,
            // Whether a peer fsyncs has no bearing on how it elects.
            (_, Kind::Fault(_)) => system.fsyncs(),
            (_, Kind::Load(_) | Kind::Sustained(_)) => true,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

//! What the clients of a run can be asked to do.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Topic;

/// A kind of client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Sends and long polls, through the failover client and through plain HTTP
    Log,
    /// Commits and reads of group offsets, on every node
    Offsets,
    /// Leased delivery: acks, nacks, expiry and dead letters
    Leases,
    /// Leased delivery in order by key, with one key stuck
    Fifo,
    /// Delayed messages and recalls
    Delays,
    /// Half messages, racing verdicts and check-backs
    Transactions,
    /// A short retention that overtakes a group
    Retention,
    /// Groups that ask for `latest` in topics which were deleted and made anew
    Starts,
    /// Sends through both RocketMQ protocols, with classic pulls and RocketMQ 5 receives
    Rocketmq,
    /// 200 push consumers that are restarted in turn
    Members,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Workload {
    /// The one that it sends to comes first.
    pub(crate) fn topics(self) -> &'static [Topic] {
        match self {
            Self::Log => &[Topic::Log, Topic::Idle],
            Self::Offsets => &[Topic::Offsets],
            Self::Leases => &[Topic::Leases, Topic::DeadLetters],
            Self::Fifo => &[Topic::Fifo],
            Self::Delays => &[Topic::Delays],
            Self::Transactions => &[Topic::Transactions],
            Self::Retention => &[Topic::Ageing],
            Self::Starts => &[Topic::Anew],
            Self::Rocketmq => &[Topic::Rocketmq],
            Self::Members => &[Topic::Members],
        }
    }
}

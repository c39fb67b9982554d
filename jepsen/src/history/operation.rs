//! The operations of every workload.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Micros, NodeId};

pub(crate) type OpId = usize;

/// Names one message of a run. Its id and its body are derived from it.
pub(crate) type Value = u64;

/// The topics of a run. Nothing stored in one may ever go, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Topic {
    Log,
    /// Never written, so that pulls on it run into their deadline.
    Idle,
    Offsets,
    Leases,
    /// Those of the group that consumes `Leases`.
    DeadLetters,
    Fifo,
    Delays,
    Transactions,
    Members,
    Rocketmq,
    /// Has a short retention, and a group that never reads.
    Ageing,
    /// Stands for many, each of which is deleted and made anew.
    Anew,
}

impl Topic {
    /// Also the name of the group that consumes it, where there is one.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Idle => "idle",
            Self::Offsets => "offsets",
            Self::Leases => "leases",
            Self::DeadLetters => "%DLQ%leases",
            Self::Fifo => "fifo",
            Self::Delays => "delays",
            Self::Transactions => "transactions",
            Self::Members => "members",
            Self::Rocketmq => "rocketmq",
            Self::Ageing => "ageing",
            Self::Anew => "anew",
        }
    }

    pub(crate) fn queues(self) -> u32 {
        match self {
            Self::Log | Self::Leases | Self::Fifo => 2,
            Self::Members => 16,
            Self::Idle
            | Self::Offsets
            | Self::DeadLetters
            | Self::Delays
            | Self::Transactions
            | Self::Rocketmq
            | Self::Ageing
            | Self::Anew => 1,
        }
    }

    /// Whether all that it holds is read from every node at the end.
    pub(crate) fn has_final_read(self) -> bool {
        !matches!(self, Self::Offsets | Self::Ageing | Self::Anew)
    }

    /// The topic to which this one's messages were sent.
    pub(crate) fn source(self) -> Self {
        if self == Self::DeadLetters { Self::Leases } else { self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) queue: u32,
    pub(crate) offset: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {} offset {}", self.queue, self.offset)
    }
}

/// A message as a client read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Message {
    #[serde(flatten)]
    pub(crate) place: Place,
    /// Absent when the body is not one that the harness writes.
    pub(crate) value: Option<Value>,
    /// Present on a leased message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) attempt: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    Plain,
    Ordered { key: u32 },
    Delayed { due: Micros },
    Half,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    /// A value that is sent more than once keeps its message id.
    Send {
        topic: Topic,
        value: Value,
        mode: Mode,
    },
    /// Asks only for offsets up to one past a message that was acknowledged or read.
    Poll {
        topic: Topic,
        from: Place,
        wait_ms: u64,
    },
    /// The final read of one node's copy of a topic.
    ReadAll {
        topic: Topic,
    },
    /// Waits, after healing, until a node stores a message and serves it.
    Recover,
    /// No offset is committed to one group twice.
    CommitOffset {
        group: u64,
        offset: u64,
    },
    GetOffset {
        group: u64,
    },
    Receive {
        topic: Topic,
        lease_ms: u64,
    },
    Ack {
        value: Value,
        attempt: u32,
    },
    Nack {
        value: Value,
        attempt: u32,
    },
    Recall {
        value: Value,
    },
    EndTransaction {
        value: Value,
        commit: bool,
    },
    /// A push consumer's handler ran.
    Handle {
        topic: Topic,
    },
    /// Sends to the ageing topic.
    SendAgeing,
    /// Asks for the ageing topic's oldest offset.
    GetOldest,
    /// Asks how many messages the ageing topic's group has missed.
    GetMissed,
    /// A receive from `latest`, by a group that knew the topic before it was made anew and given one message.
    ReceiveAnew,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PollStatus {
    Found,
    NoNewMessage,
    NoMatchedMessage,
    OffsetMoved,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    Done,
    Stored(Place),
    Polled { status: PollStatus, next_offset: u64, max_offset: u64, messages: Vec<Message> },
    Messages(Vec<Message>),
    Offset(Option<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Ok(Reply),
    /// It had no effect, and never will.
    Failed(String),
    /// It may take effect at any time after its invocation, or never.
    Unknown(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Op {
    pub(crate) id: OpId,
    pub(crate) process: String,
    /// Absent when the failover client chose.
    pub(crate) node: Option<NodeId>,
    pub(crate) call: Call,
    pub(crate) start: Micros,
    pub(crate) end: Micros,
    pub(crate) outcome: Outcome,
}

impl Op {
    pub(crate) fn reply(&self) -> Option<&Reply> {
        match &self.outcome {
            Outcome::Ok(reply) => Some(reply),
            Outcome::Failed(_) | Outcome::Unknown(_) => None,
        }
    }

    pub(crate) fn is_ok(&self) -> bool {
        self.reply().is_some()
    }

    pub(crate) fn is_failed(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_))
    }

    /// The messages that it read.
    pub(crate) fn messages(&self) -> &[Message] {
        match self.reply() {
            Some(Reply::Polled { messages, .. } | Reply::Messages(messages)) => messages,
            _ => &[],
        }
    }
}

impl Call {
    pub(crate) fn topic(&self) -> Option<Topic> {
        match *self {
            Self::Send { topic, .. }
            | Self::Poll { topic, .. }
            | Self::ReadAll { topic }
            | Self::Receive { topic, .. }
            | Self::Handle { topic } => Some(topic),
            _ => None,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Send { .. } => "send",
            Self::Poll { .. } => "poll",
            Self::ReadAll { .. } => "final read",
            Self::Recover => "recover",
            Self::CommitOffset { .. } => "commit offset",
            Self::GetOffset { .. } => "get offset",
            Self::Receive { .. } => "receive",
            Self::Ack { .. } => "ack",
            Self::Nack { .. } => "nack",
            Self::Recall { .. } => "recall",
            Self::EndTransaction { .. } => "end transaction",
            Self::Handle { .. } => "handle",
            Self::SendAgeing => "send ageing",
            Self::GetOldest => "get oldest",
            Self::GetMissed => "get missed",
            Self::ReceiveAnew => "receive anew",
        }
    }
}

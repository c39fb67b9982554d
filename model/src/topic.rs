//! A topic's settings, as they are asked for and as they are shown.

use std::{fmt, ops::Range, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Code, Error, Offset, QueueId, Result, ShardId, TopicId, TopicName, limits, quoted};

/// For how long a topic keeps its messages, counting only the time for which the cluster runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retention {
    /// For 72 hours, and then until every group has finished them.
    Default,
    /// For this long, read or not. 0: no limit.
    Millis(u64),
}

/// What a change expects of the topic or group that it names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Existence {
    /// It is created if it is missing, and changed if not.
    #[default]
    Either,
    /// It is changed, and never created.
    Present,
    /// It is created, and never changed. If it exists with the settings given, that is no error.
    Absent,
}

/// Whether a topic may be consumed and sent to. The order of the variants is the on-disk format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Permission {
    /// Both.
    #[default]
    ReadWrite,
    /// Sends are refused. What was acknowledged before still arrives: delayed messages, and commits.
    ReadOnly,
    /// Pulls and receives are refused.
    WriteOnly,
    /// Neither.
    Closed,
}

impl Permission {
    const NAMES: [(Self, &str); 4] = [
        (Self::ReadWrite, "read-write"),
        (Self::ReadOnly, "read-only"),
        (Self::WriteOnly, "write-only"),
        (Self::Closed, "closed"),
    ];

    /// The one that allows just this.
    pub fn new(reads: bool, writes: bool) -> Self {
        Self::NAMES[2 * usize::from(!reads) + usize::from(!writes)].0
    }

    /// Whether it allows pulls and receives.
    pub fn reads(self) -> bool {
        matches!(self, Self::ReadWrite | Self::ReadOnly)
    }

    /// Whether it allows sends.
    pub fn writes(self) -> bool {
        matches!(self, Self::ReadWrite | Self::WriteOnly)
    }

    /// Fails unless `topic` may be consumed.
    pub fn check_read(self, topic: &TopicName) -> Result<()> {
        self.check(self.reads(), topic)
    }

    /// Fails unless `topic` may be sent to.
    pub fn check_write(self, topic: &TopicName) -> Result<()> {
        self.check(self.writes(), topic)
    }

    fn check(self, is_allowed: bool, topic: &TopicName) -> Result<()> {
        match is_allowed {
            true => Ok(()),
            false => Err(Code::TopicClosed.because(format_args!("topic {topic} is {self}"))),
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Permission {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        let known = Self::NAMES.into_iter().find(|(_, known)| *known == name);
        known.map(|(permission, _)| permission).ok_or_else(|| {
            Code::InvalidArgument.because(format_args!(
                "{} is no permission: give read-write, read-only, write-only or closed",
                quoted(text)
            ))
        })
    }
}

/// Which of a topic's queues are in use, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Groups are given this many of the queues, from the first on.
    pub read_queues: u32,
    /// A message that names no queue goes to one of this many, from the first on.
    pub write_queues: u32,
    /// Whether they may be used at all.
    pub permission: Permission,
    /// Whether a queue's number is its messages' priority, so that receives take from the last queue first.
    pub priorities: bool,
}

impl Layout {
    /// That of a new topic.
    pub fn of(queues: u32) -> Self {
        let permission = Permission::default();
        Self { read_queues: queues, write_queues: queues, permission, priorities: false }
    }
}

/// The settings to change. See [`Topic`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in Topic")]
pub struct TopicChange {
    /// Can grow, never shrink.
    pub queues: Option<u32>,
    pub retention: Option<Retention>,
    pub retention_bytes: Option<u64>,
    pub dedup_window_ms: Option<u64>,
    pub dedup_classic: Option<bool>,
    pub existence: Existence,
    /// 0: all. A topic with fewer queues grows.
    pub read_queues: Option<u32>,
    /// Likewise.
    pub write_queues: Option<u32>,
    pub permission: Option<Permission>,
    pub priorities: Option<bool>,
    /// How many shards a new topic is spread over. It cannot change afterwards.
    pub shards: Option<u32>,
}

impl TopicChange {
    /// The queues that the topic needs at least, if the change has a say in that.
    pub fn least_queues(&self) -> Option<u32> {
        self.queues.max(self.read_queues.max(self.write_queues).filter(|queues| *queues > 0))
    }

    /// Fails if a value is out of range for this topic.
    pub fn check(&self, name: &TopicName) -> Result<()> {
        let mut counts = self.queues.into_iter().chain(self.least_queues());
        if let Some(queues) = counts.find(|queues| !(1..=limits::QUEUES).contains(queues)) {
            let fault =
                format!("{queues} queues were asked for; a topic has 1 to {}", limits::QUEUES);
            return Err(Code::InvalidArgument.because(fault));
        }
        if name.holds_dead_letters() && self.least_queues().is_some_and(|queues| queues > 1) {
            return Err(Code::InvalidArgument.because("a dead-letter topic has one queue"));
        }
        if self.shards == Some(0) || name.owner().is_some() && self.shards > Some(1) {
            let fault = "a topic has at least one shard, and a group's own topic exactly one";
            return Err(Code::InvalidArgument.because(fault));
        }
        let window = Duration::from_millis(self.dedup_window_ms.unwrap_or(0));
        limits::check_duration("the deduplication window", window, limits::DELAY).map(drop)
    }
}

/// A topic's settings and extent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    /// Its name.
    pub name: TopicName,
    /// Another one for a topic that is made anew under this name.
    pub id: TopicId,
    /// For each queue, from the oldest offset kept to the next one to be written.
    pub queues: Vec<Range<Offset>>,
    /// How they are used.
    pub layout: Layout,
    /// 0: no limit.
    pub retention_ms: u64,
    /// Whether that is the default, which also keeps what a group has not finished.
    pub retention_default: bool,
    /// 0: no limit.
    pub retention_bytes: u64,
    /// For how long a resend with the same id and content is stored once. 0: off.
    pub dedup_window_ms: u64,
    /// Whether that goes for classic RocketMQ sends too.
    pub dedup_classic: bool,
    /// The size of the messages kept, the pending ones included.
    pub stored_bytes: u64,
    /// The messages that have no offset yet.
    pub pending: Pendings,
    /// It takes only the messages of its source, until it is promoted.
    pub is_mirrored: bool,
    /// Those that have its queues, in turn.
    pub shards: Vec<ShardId>,
    /// One of them did not answer a listing, so its queues show as empty.
    pub unavailable: bool,
}

impl Topic {
    /// The shard that has a queue.
    pub fn shard_of(&self, queue: QueueId) -> Option<ShardId> {
        queue.shard_among(&self.shards)
    }
}

/// What a purge deletes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purged {
    /// From the queues.
    pub messages: u64,
    /// Those that wait for their time.
    pub delayed: u64,
    /// The leases and waiting retries that end, over all groups.
    pub unacked: u64,
}

/// A topic's messages that have no offset yet. The order of the fields is the on-disk format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pendings {
    /// Those that wait for their time.
    pub delayed: u64,
    /// Those that wait for their transaction.
    pub half: u64,
    /// The size of both.
    pub bytes: u64,
}

impl Pendings {
    /// Counts a delayed message.
    pub fn add_delayed(&mut self, bytes: u64) {
        (self.delayed, self.bytes) = (self.delayed + 1, self.bytes + bytes);
    }

    /// Stops counting one.
    pub fn remove_delayed(&mut self, bytes: u64) {
        (self.delayed, self.bytes) = (self.delayed - 1, self.bytes - bytes);
    }

    /// Counts a half message.
    pub fn add_half(&mut self, bytes: u64) {
        (self.half, self.bytes) = (self.half + 1, self.bytes + bytes);
    }

    /// Stops counting one.
    pub fn remove_half(&mut self, bytes: u64) {
        (self.half, self.bytes) = (self.half - 1, self.bytes - bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permission_is_read_as_it_is_shown_or_typed() {
        for (permission, name) in Permission::NAMES {
            assert_eq!(permission.to_string(), name);
            assert_eq!(name.to_uppercase().replace('-', "_").parse(), Ok(permission));
            assert_eq!(Permission::new(permission.reads(), permission.writes()), permission);
        }
        assert!("6".parse::<Permission>().unwrap_err().message.contains("read-only"));
    }
}

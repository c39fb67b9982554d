//! What describes a consumer group and its members, and the pure rules that go with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    Code, Existence, Filter, MemberId, Message, Offset, QueueId, Result, TopicName, abridged,
    limits,
};

/// How a group delivers and retries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSettings {
    /// Whether messages with one order key are leased one at a time, in order.
    pub fifo: bool,
    /// Deliveries before a message becomes a dead letter.
    pub max_attempts: u32,
    /// The wait after the first failure, the second, and so on. Never empty; the last one repeats.
    pub retry_delays_ms: Vec<u64>,
    /// Messages delivered in a second, over the whole cluster. 0: no limit.
    pub max_rate: u64,
    /// The topics that a consumer who leaves the choice to the broker is told to receive from, rather than pull.
    pub leased_topics: BTreeSet<TopicName>,
    /// Its pulls and receives wait, as if there were no messages.
    pub paused: bool,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            fifo: false,
            max_attempts: 17,
            retry_delays_ms: limits::DELAY_LADDER_SECONDS.map(|seconds| seconds * 1000).into(),
            max_rate: 0,
            leased_topics: BTreeSet::new(),
            paused: false,
        }
    }
}

impl GroupSettings {
    /// The wait after this many failures.
    pub fn delay_after_ms(&self, attempts: u32) -> u64 {
        self.retry_delays_ms[(attempts as usize).clamp(1, self.retry_delays_ms.len()) - 1]
    }
}

/// The settings to change. See [`GroupSettings`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in GroupSettings")]
pub struct GroupChange {
    pub fifo: Option<bool>,
    pub max_attempts: Option<u32>,
    pub retry_delays_ms: Option<Vec<u64>>,
    pub max_rate: Option<u64>,
    pub existence: Existence,
    /// A topic, and whether it is to be among the `leased_topics`.
    pub leased_topic: Option<(TopicName, bool)>,
    pub paused: Option<bool>,
}

impl GroupChange {
    /// Fails if a value is out of range.
    pub fn check(&self) -> Result<()> {
        if self.max_attempts == Some(0) {
            return Err(Code::InvalidArgument.because("max_attempts is 0; it must be at least 1"));
        }
        let Some(delays) = &self.retry_delays_ms else { return Ok(()) };
        if !(1..=limits::RETRY_DELAYS).contains(&delays.len()) {
            let fault = format!(
                "there are {} retry delays; give 1 to {}",
                delays.len(),
                limits::RETRY_DELAYS
            );
            return Err(Code::InvalidArgument.because(fault));
        }
        let check = |ms: &u64| {
            limits::check_duration("a retry delay", Duration::from_millis(*ms), limits::DELAY)
        };
        delays.iter().try_for_each(|ms| check(ms).map(drop))
    }

    /// With the settings that are given replaced.
    pub fn applied_to(self, old: GroupSettings) -> GroupSettings {
        let mut leased_topics = old.leased_topics;
        match self.leased_topic {
            Some((topic, true)) => _ = leased_topics.insert(topic),
            Some((topic, false)) => _ = leased_topics.remove(&topic),
            None => {}
        }
        GroupSettings {
            fifo: self.fifo.unwrap_or(old.fifo),
            max_attempts: self.max_attempts.unwrap_or(old.max_attempts),
            retry_delays_ms: self.retry_delays_ms.unwrap_or(old.retry_delays_ms),
            max_rate: self.max_rate.unwrap_or(old.max_rate),
            leased_topics,
            paused: self.paused.unwrap_or(old.paused),
        }
    }
}

/// What a committed offset must not overwrite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fence {
    /// Nothing: the last write wins.
    #[default]
    None,
    /// A commit or seek of a later generation than this, from the member's assignment. Nor a higher
    /// offset of the same generation: such a commit was overtaken, and is dropped without an error.
    Generation(u64),
    /// A seek that no pull has followed yet: such a commit is dropped without an error. So is one from a place
    /// that was beyond the queue's end, until a pull has come back from there. For consumers
    /// that learn of seeks through their pulls.
    UnseenSeek,
    /// Any offset, and the absence of a group that has asked for one: such a commit is dropped without an
    /// error. It keeps the start that a consumer has chosen by itself.
    AnyOffset,
}

/// What to do with a leased message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    /// It is done.
    Ack,
    /// It failed: deliver it again after this delay or the group's, or dead-letter it if that was its last attempt.
    Nack(Option<Duration>),
    /// Keep it hidden for this long from now. The receipt stays valid, and automatic renewal ends.
    Extend(Duration),
    /// Deliver it again after this delay, without counting the attempt.
    Release(Duration),
    /// Dead-letter it now.
    DeadLetter,
}

/// A filter as it is stored and shown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FilterText {
    /// SQL92 rather than tags.
    pub sql: bool,
    /// The expression.
    pub text: String,
}

impl FilterText {
    /// Parses it.
    pub fn compile(&self) -> Result<Filter> {
        if self.sql { Filter::sql(&self.text) } else { Filter::tags(&self.text) }
    }

    /// Whether it is sure to pass over a message. One that was cut is sure of nothing.
    pub fn rejects(&self, message: &Message) -> bool {
        !self.text.ends_with('…') && self.compile().is_ok_and(|filter| !filter.matches(message))
    }

    /// Cut to about `bytes`, for showing. What is cut no longer equals any filter in use.
    pub fn abridged(self, bytes: usize) -> Self {
        Self { text: abridged(&self.text, bytes), ..self }
    }
}

impl From<&Filter> for FilterText {
    fn from(filter: &Filter) -> Self {
        Self { sql: filter.is_sql(), text: filter.to_string() }
    }
}

/// How a member speaks to the broker. Only native members are assigned queues; the others divide them up
/// themselves, or lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// Holdfast's own API.
    Native,
    /// RocketMQ's remoting protocol.
    Classic,
    /// RocketMQ 5's gRPC protocol.
    Grpc,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::Classic => "classic",
            Self::Grpc => "grpc",
        })
    }
}

/// A consumer in a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Unique in the group.
    pub id: MemberId,
    /// How it is connected.
    pub protocol: Protocol,
    /// Where it first connected from.
    pub address: String,
    /// What it consumes.
    pub subscriptions: BTreeMap<TopicName, FilterText>,
    /// Whatever else its protocol wants every node to know. Each change is a write to the log.
    pub attributes: BTreeMap<String, String>,
}

impl Member {
    /// The attribute in which the broker notes whose member it is.
    pub const USER: &str = "user";

    /// The attribute of a classic consumer that says whether it shares its group's messages, and the value if not.
    pub const BROADCAST: (&str, &str) = ("messageModel", "BROADCASTING");

    /// Whether it keeps a place of its own.
    pub fn broadcasts(&self) -> bool {
        self.attributes.get(Self::BROADCAST.0).is_some_and(|it| it == Self::BROADCAST.1)
    }

    /// Whose it is, if users are told apart.
    pub fn user(&self) -> Option<&str> {
        self.attributes.get(Self::USER).map(String::as_str)
    }

    /// A client that is connected to several nodes has a different address at each, which is no change.
    pub fn is_described_by(&self, stored: &Self) -> bool {
        (self.protocol, &self.subscriptions, &self.attributes)
            == (stored.protocol, &stored.subscriptions, &stored.attributes)
    }

    /// As every node keeps it. Its filters are only shown and compared there, so long ones are cut.
    pub fn for_the_record(mut self) -> Result<Self> {
        let topics = self.subscriptions.len();
        limits::check_size("the number of a member's topics", topics, limits::SUBSCRIPTIONS)?;
        let attributes = self.attributes.iter().map(|(name, value)| name.len() + value.len() + 1);
        let bytes = self.address.len() + attributes.sum::<usize>();
        limits::check_size(
            "the size in bytes of a member's attributes",
            bytes,
            limits::METADATA_BYTES,
        )?;
        let filters = self.subscriptions.values().map(|filter| filter.text.len());
        if filters.sum::<usize>() > limits::METADATA_BYTES {
            let abridged = |(topic, filter): (_, FilterText)| {
                (topic, filter.abridged(limits::METADATA_BYTES / topics))
            };
            self.subscriptions = self.subscriptions.into_iter().map(abridged).collect();
        }
        Ok(self)
    }
}

/// One queue of a native member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assigned {
    /// The queue.
    pub queue: QueueId,
    /// Changes when the queue changes hands or is sought.
    pub generation: u64,
}

/// What a seek does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sought {
    /// One for each queue.
    pub moves: Vec<Move>,
    /// The leases, waiting retries and replayed dead letters of those queues, which the group forgets. Of these,
    /// it gets again only what the queues have from the new offsets on.
    pub forgotten: u64,
    /// Those that it keeps and will still get, since the queues no longer have them.
    pub kept: u64,
}

/// What a seek does to one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The queue.
    pub queue: QueueId,
    /// The offset that was stored.
    pub before: Option<Offset>,
    /// The new one.
    pub after: Offset,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_retry_delay_repeats() {
        let settings = GroupSettings { retry_delays_ms: vec![10, 20], ..GroupSettings::default() };
        assert_eq!(
            [0, 1, 2, 9].map(|attempts| settings.delay_after_ms(attempts)),
            [10, 10, 20, 20]
        );
    }
}

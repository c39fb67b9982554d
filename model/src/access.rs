//! Who may do what. Users are told apart from the moment that one exists.

use std::fmt;

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::{Code, GroupName, Result, TopicName, error::quoted, limits, name::is_name_char};

/// A user's secret. It compares in constant time and does not print. RocketMQ's signatures are keyed with the
/// secret itself, so it cannot be stored as a hash.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// Wraps `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// 160 random bits, in hex.
    pub fn generate() -> Self {
        Self(rand::random::<[u8; 20]>().map(|byte| format!("{byte:02x}")).concat())
    }

    /// Fails if it is too short or too long for a user.
    pub fn check(&self) -> Result<()> {
        let (least, most) = limits::SECRET_BYTES.into_inner();
        match limits::SECRET_BYTES.contains(&self.0.len()) {
            true => Ok(()),
            false => {
                Err(Code::InvalidArgument
                    .because(format_args!("a secret has {least} to {most} bytes")))
            }
        }
    }

    /// The text, to show to its owner.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A kind of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Right {
    /// Send, recall and end transactions.
    Produce,
    /// Read messages, and act as a group's consumer.
    Consume,
    /// Create, change, seek and delete; includes the other two. Over `*` and `*`, also users and the cluster.
    Administer,
    /// Read the metrics, those of groups included, and nothing else.
    Monitor,
}

/// What a user may use, over the whole cluster. 0 sets no limit. The order of the fields is the on-disk format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    /// Messages sent in a second.
    pub messages_per_second: u64,
    /// Bytes sent in a second.
    pub bytes_per_second: u64,
    /// The size of the user's messages that are kept, pending ones and dead letters included.
    pub stored_bytes: u64,
    /// Open connections.
    pub connections: u64,
}

/// The parts of a [`Quota`] to change.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in Quota")]
pub struct QuotaChange {
    pub messages_per_second: Option<u64>,
    pub bytes_per_second: Option<u64>,
    pub stored_bytes: Option<u64>,
    pub connections: Option<u64>,
}

impl Quota {
    /// With the parts that are given replaced.
    pub fn changed(self, change: QuotaChange) -> Self {
        Self {
            messages_per_second: change.messages_per_second.unwrap_or(self.messages_per_second),
            bytes_per_second: change.bytes_per_second.unwrap_or(self.bytes_per_second),
            stored_bytes: change.stored_bytes.unwrap_or(self.stored_bytes),
            connections: change.connections.unwrap_or(self.connections),
        }
    }

    /// Fails if a user who has `stored` bytes may not store `more`.
    pub fn check_stored_bytes(stored: u64, more: u64, quota: u64) -> Result<()> {
        if quota > 0 && stored + more > quota {
            return Err(Code::LimitReached.because(format_args!(
            "the user has stored {stored} bytes, and {more} more would pass its quota of {quota}"
        )));
        }
        Ok(())
    }

    /// For how many microseconds a send uses up the user's rate.
    pub fn cost_us(self, messages: usize, bytes: u64) -> u64 {
        let cost = |amount: u64, rate| (amount * 1_000_000).checked_div(rate).unwrap_or(0);
        cost(messages as u64, self.messages_per_second).max(cost(bytes, self.bytes_per_second))
    }
}

/// A right over the topics and groups that match. In a pattern, `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// What is allowed.
    pub right: Right,
    /// On which topics. Empty: none.
    pub topics: String,
    /// In which groups. Empty: none.
    pub groups: String,
}

/// What an operation asks of its caller. The default asks only for valid credentials.
#[derive(Clone, Copy, Debug, Default)]
pub struct Need<'a> {
    /// `None`: any right will do.
    pub right: Option<Right>,
    /// The topic concerned.
    pub topic: Option<&'a TopicName>,
    /// The group concerned.
    pub group: Option<&'a GroupName>,
}

impl<'a> Need<'a> {
    /// The right to produce, on what [`on`](Self::on) names.
    pub const PRODUCE: Self = Self { right: Some(Right::Produce), topic: None, group: None };
    /// The right to consume, on what [`on`](Self::on) and [`within`](Self::within) name.
    pub const CONSUME: Self = Self { right: Some(Right::Consume), ..Self::PRODUCE };
    /// The right to administer. With no topic or group named, the right to administer everything.
    pub const ADMINISTER: Self = Self { right: Some(Right::Administer), ..Self::PRODUCE };
    /// The right to read the metrics of the group that is named.
    pub const MONITOR: Self = Self { right: Some(Right::Monitor), ..Self::PRODUCE };
    /// Any right on what is named, but that to monitor.
    pub const ANY: Self = Self { right: None, ..Self::PRODUCE };

    /// Names the topic.
    #[must_use]
    pub fn on(self, topic: &'a TopicName) -> Self {
        Self { topic: Some(topic), ..self }
    }

    /// Names the group.
    #[must_use]
    pub fn within(self, group: &'a GroupName) -> Self {
        Self { group: Some(group), ..self }
    }

    /// Goes by names alone: what the groups consume has the last word.
    pub fn is_met_by(&self, grants: &[Grant]) -> bool {
        let only_monitors =
            !grants.is_empty() && grants.iter().all(|it| it.right == Right::Monitor);
        matches!(self, Self { right: None, topic: None, group: None }) && !only_monitors
            || grants.iter().any(|grant| grant.meets(self, true))
    }

    /// The same, without the right that a group gives to its own topics.
    pub fn is_met_by_name(&self, grants: &[Grant]) -> bool {
        grants.iter().any(|grant| grant.meets(self, false))
    }
}

impl fmt::Display for Need<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.right {
            Some(Right::Produce) => "produce to",
            Some(Right::Consume) => "consume",
            Some(Right::Administer) => "administer",
            Some(Right::Monitor) => "monitor",
            None => "see",
        })?;
        match (self.topic, self.group) {
            (Some(topic), Some(group)) => write!(f, " topic {topic} in group {group}"),
            (Some(topic), None) => write!(f, " topic {topic}"),
            (None, Some(group)) => write!(f, " group {group}"),
            (None, None) => f.write_str(" the cluster"),
        }
    }
}

impl Grant {
    /// The right to administer everything.
    pub fn everything() -> Self {
        Self { right: Right::Administer, topics: "*".into(), groups: "*".into() }
    }

    /// A group that is left open holds other teams' consumers and dead letters, so nothing is assumed.
    pub fn check_new(&self) -> Result<()> {
        let fault = match (self.right, self.topics.is_empty(), self.groups.is_empty()) {
            (Right::Produce, true, _) => "a grant to produce must name its topics",
            (Right::Monitor, _, true) => {
                "a grant to monitor must name its groups; `*` stands for all"
            }
            (Right::Consume | Right::Administer, topics, groups) if topics || groups => {
                "a grant to consume or administer must name both its topics and its groups"
            }
            _ => return self.check(),
        };
        Err(Code::InvalidArgument.because(fault))
    }

    /// Whether both let a user consume, and the topics of one are among the other's.
    pub fn shares_topics_with(&self, other: &Self) -> bool {
        [self, other].iter().all(|it| matches!(it.right, Right::Consume | Right::Administer))
            && (matches_pattern(&self.topics, &other.topics)
                || matches_pattern(&other.topics, &self.topics))
    }

    /// Fails if a pattern could match no name.
    pub fn check(&self) -> Result<()> {
        for pattern in [&self.topics, &self.groups] {
            if pattern.len() > limits::GROUP_NAME_BYTES
                || !pattern.chars().all(|c| c == '*' || is_name_char(c))
            {
                let pattern = quoted(pattern);
                return Err(Code::InvalidName
                    .because(format_args!("pattern {pattern} is not a name with `*` in it")));
            }
        }
        Ok(())
    }

    fn meets(&self, need: &Need<'_>, through_group: bool) -> bool {
        let has_right = match need.right {
            None => self.right != Right::Monitor,
            Some(right) => {
                right == self.right || self.right == Right::Administer && right != Right::Monitor
            }
        };
        let in_group = |group: &GroupName| matches_pattern(&self.groups, group.as_str());
        let on_topic = match need.topic {
            None if need.right == Some(Right::Administer) && need.group.is_none() => {
                has_right && self.topics == "*" && self.groups == "*"
            }
            None => has_right,
            Some(topic) => {
                let consumer_of_owner = through_group
                    && matches!(self.right, Right::Consume | Right::Administer)
                    && topic.owner().as_ref().is_some_and(in_group);
                has_right && matches_pattern(&self.topics, topic.as_str())
                    || consumer_of_owner && (has_right || need.right == Some(Right::Produce))
            }
        };
        on_topic && need.group.is_none_or(in_group)
    }
}

/// In a pattern, `*` stands for any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        for (pattern, name, want) in [
            ("*", "orders", true),
            ("", "orders", false),
            ("orders", "orders-eu", false),
            ("orders-*", "orders-eu", true),
            ("*-eu", "orders-us", false),
            ("a*b*c", "a-b-c", true),
            ("a*b*c", "a-c", false),
            ("ab*ba", "aba", false),
        ] {
            assert_eq!(matches_pattern(pattern, name), want, "{pattern} against {name}");
        }
    }

    #[test]
    fn what_a_grant_allows() {
        let topic = |name| TopicName::new(name).unwrap();
        let (orders, other, retries) = (topic("orders"), topic("other"), topic("%RETRY%billing"));
        let (billing, audit) =
            (GroupName::new("billing").unwrap(), GroupName::new("audit").unwrap());
        for (case, right, need, want) in [
            (
                "consume in the group",
                Right::Consume,
                Need::CONSUME.on(&orders).within(&billing),
                true,
            ),
            ("another group", Right::Consume, Need::CONSUME.on(&orders).within(&audit), false),
            ("another topic", Right::Consume, Need::CONSUME.on(&other).within(&billing), false),
            ("a consumer sends", Right::Consume, Need::PRODUCE.on(&orders), false),
            ("a consumer sends back", Right::Consume, Need::PRODUCE.on(&retries), true),
            (
                "a consumer deletes its retries",
                Right::Consume,
                Need::ADMINISTER.on(&retries),
                false,
            ),
            ("a producer reads retries", Right::Produce, Need::ANY.on(&retries), false),
            ("a producer looks", Right::Produce, Need::ANY.on(&orders), true),
            ("an administrator sends", Right::Administer, Need::PRODUCE.on(&orders), true),
            ("a monitor reads metrics", Right::Monitor, Need::MONITOR.within(&billing), true),
            ("a monitor looks at a topic", Right::Monitor, Need::ANY.on(&orders), false),
            ("a monitor looks at the cluster", Right::Monitor, Need::ANY, false),
            ("a monitor sends back", Right::Monitor, Need::PRODUCE.on(&retries), false),
            ("a topic's administrator adds users", Right::Administer, Need::ADMINISTER, false),
        ] {
            let grant = Grant { right, topics: "orders".into(), groups: "billing".into() };
            assert_eq!(need.is_met_by(&[grant]), want, "{case}");
        }
    }
}

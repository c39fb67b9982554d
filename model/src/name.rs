//! Names, checked once at the edge.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Code, Key, Result, error::quoted, limits};

const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $limit:expr, $allowed:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Checks `text`.
            pub fn new(text: &str) -> Result<Self> {
                let limit: fn(&str) -> usize = $limit;
                check($what, text, limit(text), $allowed, $rule).map(|()| Self(text.into()))
            }

            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl Key for $name {
            fn write(&self, out: &mut Vec<u8>) {
                self.0.to_string().write(out);
            }

            fn read(input: &mut &[u8]) -> Option<Self> {
                String::read(input).map(|text| Self(text.into()))
            }
        }
    };
}

name!(
    /// A topic's name.
    TopicName, "topic name", longest_topic_name, is_name_char, "A-Z a-z 0-9 _ - % |"
);
name!(
    /// A consumer group's name.
    GroupName, "group name", |_| limits::GROUP_NAME_BYTES, is_name_char, "A-Z a-z 0-9 _ - % |"
);
name!(
    /// Tells a group's members apart. RocketMQ clients put host names and addresses in theirs.
    MemberId, "member id", |_| limits::MEMBER_ID_BYTES, |c| !c.is_control(), "printable characters"
);
name!(
    /// A user's name.
    AccessKey, "access key", |_| 64, |c| c.is_ascii_alphanumeric() || "_-.@".contains(c), "A-Z a-z 0-9 _ - . @"
);

fn longest_topic_name(text: &str) -> usize {
    let prefix = [RETRY_PREFIX, DEAD_LETTER_PREFIX].into_iter().find(|it| text.starts_with(it));
    prefix.map_or(limits::TOPIC_NAME_BYTES, |prefix| prefix.len() + limits::GROUP_NAME_BYTES)
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-%|".contains(c)
}

fn check(
    what: &str,
    text: &str,
    limit: usize,
    allowed: fn(char) -> bool,
    rule: &str,
) -> Result<()> {
    let fault = match text.chars().find(|c| !allowed(*c)) {
        _ if text.is_empty() => "is empty".into(),
        _ if text.len() > limit => format!("has {} bytes; the limit is {limit}", text.len()),
        Some(c) => format!("contains {c:?}; use only {rule}"),
        None => return Ok(()),
    };
    Err(Code::InvalidName.because(format_args!("{what} {} {fault}", quoted(text))))
}

impl GroupName {
    /// Sorts before every group, to start a scan.
    pub fn lowest() -> Self {
        Self("".into())
    }

    /// Where the group's messages go after their last attempt.
    pub fn dead_letter_topic(&self) -> TopicName {
        TopicName(format!("{DEAD_LETTER_PREFIX}{self}").into())
    }

    /// Where classic RocketMQ consumers find the group's retries.
    pub fn retry_topic(&self) -> TopicName {
        TopicName(format!("{RETRY_PREFIX}{self}").into())
    }
}

impl TopicName {
    /// Sorts before every topic, to start a scan.
    pub fn lowest() -> Self {
        Self("".into())
    }

    /// The group whose retry or dead-letter topic this is. Such a topic is always created on demand, with
    /// one queue, and is open to whoever may consume in the group.
    pub fn owner(&self) -> Option<GroupName> {
        let group = self
            .0
            .strip_prefix(RETRY_PREFIX)
            .or_else(|| self.0.strip_prefix(DEAD_LETTER_PREFIX))?;
        GroupName::new(group).ok()
    }

    /// Whether this is a group's dead-letter topic. It never gets a second queue, so one offset tells how far
    /// the letters have been replayed.
    pub fn holds_dead_letters(&self) -> bool {
        self.failed_by().is_some()
    }

    /// The group whose dead letters this topic holds.
    pub fn failed_by(&self) -> Option<GroupName> {
        GroupName::new(self.0.strip_prefix(DEAD_LETTER_PREFIX)?).ok()
    }
}

impl MemberId {
    /// Sorts before every member, to start a scan.
    pub fn lowest() -> Self {
        Self("".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_name_is_quoted_with_its_fault() {
        let refusal = |text: &str| TopicName::new(text).unwrap_err().message;
        assert_eq!(refusal(""), r#"topic name "" is empty"#);
        assert_eq!(
            refusal("a\nb"),
            r#"topic name "a\nb" contains '\n'; use only A-Z a-z 0-9 _ - % |"#
        );
        assert!(refusal(&"a".repeat(128)).ends_with("has 128 bytes; the limit is 127"));
        assert!(TopicName::new(&"a".repeat(127)).is_ok());
    }

    #[test]
    fn the_longest_group_still_has_topics_of_its_own() {
        let group = GroupName::new(&"g".repeat(255)).unwrap();
        for topic in [group.retry_topic(), group.dead_letter_topic()] {
            assert_eq!(TopicName::new(topic.as_str()).unwrap().owner(), Some(group.clone()));
        }
    }
}

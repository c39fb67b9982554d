//! Which messages a consumer wants: a list of tags, or a SQL92 condition on properties.
//!
//! Both mean what they mean in RocketMQ, quirks included, so that an application gets the same messages from
//! either broker. SQL text passes through `token` and `parse` into an `expression`, which is evaluated once
//! for each message.

mod expression;
#[cfg(test)]
mod fuzz;
mod parse;
#[cfg(test)]
mod tests;
mod token;
mod value;

use std::{collections::BTreeSet, fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use self::expression::Expression;
use crate::{Code, Message, Result, error::quoted, limits};

/// A compiled filter. It is cheap to clone, and the default matches every message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(Option<Arc<Rule>>);

#[derive(Debug, PartialEq, Eq)]
enum Rule {
    Tags(BTreeSet<String>),
    Sql(Sql),
}

#[derive(Debug)]
struct Sql {
    text: String,
    condition: Expression,
}

/// The condition follows from the text.
impl PartialEq for Sql {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Sql {}

impl Filter {
    /// Compiles tags such as `A || B`. Empty text and `*` match every message, even one without a tag.
    pub fn tags(text: &str) -> Result<Self> {
        check_length(text)?;
        let tags: BTreeSet<_> =
            text.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect();
        if text.trim().is_empty() || tags.contains("*") {
            return Ok(Self::default());
        }
        if tags.is_empty() {
            return Err(Code::InvalidFilter
                .because(format_args!("the filter {} names no tag", quoted(text))));
        }
        Ok(Self(Some(Arc::new(Rule::Tags(tags.into_iter().map(String::from).collect())))))
    }

    /// Compiles a SQL92 condition over a message's properties, and its `TAGS`, `KEYS`, `UNIQ_KEY` and `__SHARDINGKEY`.
    pub fn sql(text: &str) -> Result<Self> {
        check_length(text)?;
        let condition = parse::condition(text).map_err(|SyntaxError { at, problem }| {
            let position = text[..at].chars().count() + 1;
            Code::InvalidFilter
                .because(format_args!("invalid SQL filter at position {position}: {problem}"))
        })?;
        Ok(Self(Some(Arc::new(Rule::Sql(Sql { text: text.to_owned(), condition })))))
    }

    /// Whether the consumer wants this message.
    pub fn matches(&self, message: &Message) -> bool {
        match self.0.as_deref() {
            None => true,
            Some(Rule::Tags(tags)) => tags.contains(&message.tag),
            Some(Rule::Sql(sql)) => sql.condition.holds_for(message),
        }
    }

    /// Whether this is `*`, so that no message need be read to know that it matches.
    pub fn matches_all(&self) -> bool {
        self.0.is_none()
    }

    /// About the most memory that it can take, compiled.
    pub fn size(&self) -> usize {
        match self.0.as_deref() {
            None => 0,
            Some(Rule::Tags(tags)) => 256 + tags.iter().map(|tag| 48 + tag.len()).sum::<usize>(),
            Some(Rule::Sql(sql)) => 32 * sql.text.len(),
        }
    }

    /// Whether the text that `Display` gives is SQL rather than tags.
    pub fn is_sql(&self) -> bool {
        matches!(self.0.as_deref(), Some(Rule::Sql(_)))
    }
}

/// Text that compiles to an equal filter: SQL as it was given, tags sorted and without repeats.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_deref() {
            None => f.write_str("*"),
            Some(Rule::Tags(tags)) => {
                f.write_str(&tags.iter().map(String::as_str).collect::<Vec<_>>().join(" || "))
            }
            Some(Rule::Sql(sql)) => f.write_str(&sql.text),
        }
    }
}

impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let text = match self.0.as_deref() {
            Some(Rule::Tags(tags)) => shortest_text(tags),
            _ => self.to_string(),
        };
        (self.is_sql(), text).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (is_sql, text): (bool, String) = Deserialize::deserialize(from)?;
        if is_sql { Self::sql(&text) } else { Self::tags(&text) }.map_err(de::Error::custom)
    }
}

/// Has only the spaces that any text of these tags has, since those of `Display` could take it past its limit. A tag
/// that ends in a bar needs one before the next separator, so such tags go last.
fn shortest_text(tags: &BTreeSet<String>) -> String {
    let (barred, plain): (Vec<_>, Vec<_>) =
        tags.iter().map(String::as_str).partition(|tag| tag.ends_with('|'));
    let barred = Some(barred.join(" ||")).filter(|text| !text.is_empty());
    Vec::from_iter(plain.into_iter().chain(barred.as_deref())).join("||")
}

fn check_length(text: &str) -> Result<()> {
    limits::check_size("the filter's size in bytes", text.len(), limits::FILTER_BYTES)
        .map_err(|too_large| Code::InvalidFilter.because(too_large))
}

#[derive(Debug)]
struct SyntaxError {
    /// A byte offset into the text, on a character boundary.
    at: usize,
    problem: String,
}

impl SyntaxError {
    fn new(at: usize, problem: impl Into<String>) -> Self {
        Self { at, problem: problem.into() }
    }
}

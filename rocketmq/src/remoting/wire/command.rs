//! A request or a reply. Both have one shape, and both travel in either direction.

use std::{borrow::Cow, fmt::Display, str::FromStr};

use bytes::Bytes;
use holdfast_broker::{Code, Result};
use serde::de::DeserializeOwned;

use super::code::reply;

const REPLY_FLAG: i32 = 0x1;
const ONE_WAY_FLAG: i32 = 0x2;

/// Parsed, it takes several times its size. A heartbeat for a thousand groups still fits.
const JSON_BODY_BYTES: usize = 1 << 20;

/// RocketMQ's number for its release 5.3.3. Java sends no SQL92 pull to a broker that shows less than 232.
pub(crate) const VERSION: i32 = 479;

/// How a header is written. A reply uses that of its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Encoding {
    #[default]
    Json,
    Binary,
}

/// Which client sent a request, as far as it matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Language {
    /// Also what brokers call themselves.
    #[default]
    Java,
    Go,
    Other,
}

impl Language {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Java => "JAVA",
            Self::Go => "GO",
            Self::Other => "OTHER",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Command {
    /// What a request asks for, or how it ended.
    pub(crate) code: i32,
    pub(crate) encoding: Encoding,
    pub(crate) language: Language,
    pub(crate) version: i32,
    /// Pairs a reply with its request.
    pub(crate) opaque: i32,
    pub(crate) flag: i32,
    pub(crate) remark: String,
    pub(crate) fields: Fields,
    pub(crate) body: Bytes,
}

impl Command {
    /// The sender's language and release. Releases are numbered in turn, each with a snapshot before it.
    pub(crate) fn client_version(&self) -> String {
        const JAVA_4_0_0: i32 = 213;
        let language = self.language.name().to_lowercase();
        match (self.language, (self.version.saturating_sub(JAVA_4_0_0) + 1) / 2) {
            (Language::Java, n @ 0..200) if self.version >= JAVA_4_0_0 => {
                format!("{language} {}.{}.{}", 4 + n / 100, n / 10 % 10, n % 10)
            }
            _ => format!("{language}, protocol {}", self.version),
        }
    }

    pub(crate) fn reply(code: i32) -> Self {
        Self { code, version: VERSION, flag: REPLY_FLAG, ..Self::default() }
    }

    pub(crate) fn success() -> Self {
        Self::reply(reply::SUCCESS)
    }

    /// A request to a client, which it does not answer.
    pub(crate) fn notice(code: i32) -> Self {
        Self { code, version: VERSION, flag: ONE_WAY_FLAG, ..Self::default() }
    }

    /// A request to a client, which it answers.
    pub(crate) fn question(code: i32) -> Self {
        Self { code, version: VERSION, ..Self::default() }
    }

    pub(crate) fn two_way(self) -> Self {
        Self { flag: self.flag & !ONE_WAY_FLAG, ..self }
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl Display) -> Self {
        self.fields.0.push((name.into(), value.to_string()));
        self
    }

    pub(crate) fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(crate) fn with_remark(self, remark: impl Into<String>) -> Self {
        Self { remark: remark.into(), ..self }
    }

    pub(crate) fn is_reply(&self) -> bool {
        self.flag & REPLY_FLAG != 0
    }

    pub(crate) fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY_FLAG != 0
    }

    /// About how much memory it holds.
    pub(crate) fn size(&self) -> usize {
        let fields = self.fields.0.iter().map(|(name, value)| name.len() + value.len());
        self.remark.len() + fields.sum::<usize>() + self.body.len()
    }

    pub(crate) fn json_body<T: DeserializeOwned>(&self) -> Result<T> {
        if self.body.len() > JSON_BODY_BYTES {
            let given = self.body.len();
            return Err(Code::TooLarge.because(format_args!(
                "the request's body has {given} bytes; the limit is {JSON_BODY_BYTES}"
            )));
        }
        serde_json::from_slice(&self.body).map_err(|error| {
            // The error's own text may quote any amount of the body.
            let (code, column) = (self.code, error.column());
            Code::InvalidArgument
                .because(format_args!("the body of request {code} is malformed at byte {column}"))
        })
    }
}

/// The named values of a command. There are about a dozen, so a list is quicker than a map.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fields(pub(super) Vec<(Cow<'static, str>, String)>);

impl Fields {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| fault(name, "is missing"))
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<T> {
        self.text(name)?.parse().map_err(|_| fault(name, "is not a number in its range"))
    }

    pub(crate) fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.given(name).map(|_| self.number(name)).transpose()
    }

    /// Tools give what was left out as empty text.
    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// C++ writes booleans as digits.
    pub(crate) fn boolean(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| matches!(value, "true" | "1"))
    }

    /// Gives the fields `a`, `b` and so on the names that they stand for.
    pub(crate) fn spell_out(&mut self, names: &[&'static str]) {
        for (name, _) in &mut self.0 {
            if let &[letter @ b'a'..=b'z'] = name.as_bytes()
                && let Some(long) = names.get(usize::from(letter - b'a'))
            {
                *name = Cow::Borrowed(long);
            }
        }
    }
}

fn fault(name: &str, fault: &str) -> holdfast_broker::Error {
    Code::InvalidArgument.because(format_args!("the request's field {name} {fault}"))
}

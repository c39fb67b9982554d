//! The JSON shapes that the HTTP API and the CLI share, as conversions from and to the gRPC types.

#![expect(missing_docs, reason = "as in the `.proto` files")]

mod admin;
mod group;
mod inspection;
mod message;
mod mirror;
mod user;

use holdfast_broker::Code;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

pub use self::{admin::*, group::*, inspection::*, message::*, mirror::*, user::*};
use crate::parse::with_nearest_key;

/// The reply of an operation that has nothing to tell.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Empty {}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Error {
    /// Stable. Only `outcome_unknown` may have changed anything.
    #[schemars(extend("enum" = Code::ALL.iter().map(|it| it.as_str()).collect::<Vec<_>>()))]
    pub code: String,
    pub message: String,
}

/// Replies that are one list under a name.
macro_rules! listings {
    ($($name:ident { $field:ident: $item:ty })*) => {$(
        #[derive(Debug, Serialize, JsonSchema)]
        pub struct $name {
            pub $field: Vec<$item>,
        }

        impl<T: Into<$item>> From<Vec<T>> for $name {
            fn from(items: Vec<T>) -> Self {
                Self { $field: items.into_iter().map(Into::into).collect() }
            }
        }
    )*};
}

listings! {
    Topics { topics: Topic }
    Groups { groups: GroupInfo }
    Users { users: User }
    AuditEvents { events: AuditEvent }
    SendResults { results: SendResult }
    Settlements { results: Settled }
    Checks { checks: Check }
    Deliveries { messages: Delivery }
    DeadLetters { messages: DeadLetter }
}

/// Reads one JSON object, after any byte order mark. An error names the key at fault, and for a
/// misspelt one the nearest right one.
pub fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T, String> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    // Serde would also fill a struct from an array, field by field.
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err("expected a JSON object".into());
    }
    let mut reader = serde_json::Deserializer::from_slice(text);
    let value =
        serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner() {
            cause if cause.is_data() && error.path().iter().len() > 0 => {
                format!("{}: {}", error.path(), describe(cause))
            }
            cause => describe(cause),
        })?;
    reader.end().map_err(|error| describe(&error))?;
    Ok(value)
}

fn describe(error: &serde_json::Error) -> String {
    let (line, column, text) = (error.line(), error.column(), error.to_string());
    let cause = text.strip_suffix(&format!(" at line {line} column {column}")).unwrap_or(&text);
    match line {
        _ if error.is_data() => with_nearest_key(cause),
        1 => format!("bad JSON at column {column}: {cause}"),
        _ => format!("bad JSON at line {line}, column {column}: {cause}"),
    }
}

/// Milliseconds since the Unix epoch, in RFC 3339.
pub fn time(millis: u64) -> String {
    let time =
        i64::try_from(millis).ok().and_then(|millis| Timestamp::from_millisecond(millis).ok());
    format!("{:.3}", time.unwrap_or(Timestamp::MAX))
}

/// `None` for empty text, which the `.proto` files use for what is not known.
fn known(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

/// Converts each item of a list.
pub fn each<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

//! The JSON shapes that the HTTP API and the CLI share, as conversions from and to the gRPC types.

#![expect(missing_docs, reason = "as in the `.proto` files")]

mod admin;
mod group;
mod message;
mod user;

use jiff::Timestamp;
use serde::de::DeserializeOwned;

pub use self::{admin::*, group::*, message::*, user::*};
use crate::parse::with_nearest_key;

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

/// Converts each item of a list.
pub fn each<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

//! Copies one store's state, and the entries that it pins, into another. Both sides go a chunk at a time, and
//! neither holds more than one in memory.

mod export;
mod install;

pub use self::export::Export;
pub use self::install::{Staged, Staging};
pub(crate) use self::install::{install, recover};
use crate::engine::Family;

/// A chunk is a run of these.
#[derive(serde::Serialize, serde::Deserialize)]
struct Row<'a> {
    family: Family,
    #[serde(serialize_with = "as_bytes")]
    key: &'a [u8],
    #[serde(serialize_with = "as_bytes")]
    value: &'a [u8],
}

fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

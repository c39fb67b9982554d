//! Copies one store's state, and the entries that it pins, into another. Both sides go a chunk at a time, and
//! neither holds more than one in memory.

mod export;
mod install;

pub use self::export::Export;
pub use self::install::{Staged, Staging};
pub(crate) use self::install::{install, recover};
use crate::{
    engine::Family,
    error::Result,
    table::{self, Table},
};

/// A chunk is a run of these.
#[derive(serde::Serialize, serde::Deserialize)]
struct Row<'a> {
    family: Family,
    #[serde(serialize_with = "as_bytes")]
    key: &'a [u8],
    #[serde(serialize_with = "as_bytes")]
    value: &'a [u8],
}

/// The rows of one table in a chunk of an [`Export`].
pub fn rows_in<T: Table>(mut chunk: &[u8]) -> Result<Vec<(T::Key, T::Value)>> {
    let mut rows = Vec::new();
    while !chunk.is_empty() {
        let row: Row<'_>;
        (row, chunk) = postcard::take_from_bytes(chunk)?;
        if row.family == table::family::<T>() && row.key.first() == Some(&T::ID) {
            rows.push((table::decode_key::<T>(row.key)?, table::decode_value::<T>(row.value)?));
        }
    }
    Ok(rows)
}

fn as_bytes<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

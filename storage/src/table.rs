//! Typed tables over RocksDB's bytes. A row's key is its table's id, then its own key; its value is postcard.

use std::ops::{Bound, Range, RangeBounds};

use holdfast_model::Key;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use smallvec::SmallVec;

use crate::{
    engine::{Family, Row},
    error::{Error, Result},
};

/// The most fields that a row can have gained since it was written.
const ADDED_FIELDS: usize = 32;

/// A sorted map in the replicated state.
pub trait Table {
    /// The first byte of its keys. Ids 1 to 15 are for this crate and the Raft layer, and none is above 239.
    const ID: u8;
    /// Whether rows are dropped by [`Expiry`](crate::Expiry). If so, the key starts with a `u64` scope and
    /// the value is an [`Expiring`]. Replicas drop rows at different times, so apply must never depend on
    /// a row that is past its horizon.
    const EXPIRING: bool = false;
    /// What rows are sorted by.
    type Key: Key;
    /// What a row holds. A later format may add fields at its end, if zero, false, `None` or empty is right
    /// for the rows that exist.
    type Value: Serialize + DeserializeOwned;
}

/// The value of a row in an expiring table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiring<V> {
    /// The log time to compare with the horizon. It comes first, where compaction finds it.
    pub written_ms: u64,
    /// The rest.
    pub value: V,
}

// Most values fit in place, which spares apply an allocation each time it notes, copies or reads one.
pub(crate) type RawValue = SmallVec<[u8; 48]>;
pub(crate) type RawRow = Row;

/// Encoded rows. Unnameable outside the crate, so that `Read` is sealed.
pub trait Raw {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>>;
    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>>;
}

/// Reads tables.
pub trait Read: Raw {
    /// The row with this key.
    fn get<T: Table>(&self, key: &T::Key) -> Result<Option<T::Value>> {
        let value = self.raw_get(family::<T>(), &encode_key::<T>(key))?;
        value.as_deref().map(decode_value::<T>).transpose()
    }

    /// The first `limit` rows in `range`, in order.
    fn scan<T: Table>(
        &self,
        range: impl RangeBounds<T::Key>,
        limit: usize,
    ) -> Result<Vec<(T::Key, T::Value)>> {
        let Some(keys) = encode_range::<T>(range) else { return Ok(Vec::new()) };
        decode_rows::<T>(&self.raw_scan(family::<T>(), keys, limit)?)
    }

    /// The first `limit` rows whose keys start with `prefix`, the first part or parts of a key.
    fn scan_prefix<T: Table>(
        &self,
        prefix: &impl Key,
        limit: usize,
    ) -> Result<Vec<(T::Key, T::Value)>> {
        let mut start = vec![T::ID];
        prefix.write(&mut start);
        let last = start.iter().rposition(|byte| *byte < u8::MAX).expect("no table has the id 255");
        let end = [&start[..last], &[start[last] + 1]].concat();
        decode_rows::<T>(&self.raw_scan(family::<T>(), start..end, limit)?)
    }
}

/// `None` if the range is empty.
pub(crate) fn encode_range<T: Table>(range: impl RangeBounds<T::Key>) -> Option<Range<Vec<u8>>> {
    let after = |key| [encode_key::<T>(key), vec![0]].concat();
    let start = match range.start_bound() {
        Bound::Included(key) => encode_key::<T>(key),
        Bound::Excluded(key) => after(key),
        Bound::Unbounded => vec![T::ID],
    };
    let end = match range.end_bound() {
        Bound::Included(key) => after(key),
        Bound::Excluded(key) => encode_key::<T>(key),
        Bound::Unbounded => vec![T::ID + 1],
    };
    (start < end).then_some(start..end)
}

pub(crate) fn decode_rows<T: Table>(rows: &[RawRow]) -> Result<Vec<(T::Key, T::Value)>> {
    rows.iter().map(|(key, value)| Ok((decode_key::<T>(key)?, decode_value::<T>(value)?))).collect()
}

/// A row that ends early was written before its last fields existed, and has zeros in them.
pub(crate) fn decode_value<T: Table>(encoded: &[u8]) -> Result<T::Value> {
    Ok(match postcard::from_bytes(encoded) {
        Err(postcard::Error::DeserializeUnexpectedEnd) => {
            postcard::from_bytes(&[encoded, &[0; ADDED_FIELDS]].concat())?
        }
        decoded => decoded?,
    })
}

impl<R: Raw> Read for R {}

pub(crate) fn family<T: Table>() -> Family {
    if T::EXPIRING { Family::Expiring } else { Family::State }
}

pub(crate) fn encode_key<T: Table>(key: &T::Key) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(48);
    encoded.push(T::ID);
    key.write(&mut encoded);
    encoded
}

pub(crate) fn decode_key<T: Table>(encoded: &[u8]) -> Result<T::Key> {
    T::Key::read(&mut &encoded[1..])
        .ok_or_else(|| Error::Bug(format!("a key of table {} does not decode", T::ID)))
}

//! The rows that transactions have read from RocksDB, so that those of a topic or a producer are fetched once.

use std::collections::HashMap;

use crate::{changes::RawKey, table::RawValue};

/// Room for the rows of some thousand busy topics.
const MAX_BYTES: usize = 2 << 20;
const ROW_BYTES: usize = 160;

/// As RocksDB has them, but that it may have let some expire. `None` is a row that it lacks.
#[derive(Default)]
pub(crate) struct Fetched {
    rows: HashMap<RawKey, Option<RawValue>>,
    bytes: usize,
}

fn weight(value: Option<&[u8]>) -> usize {
    ROW_BYTES + value.map_or(0, <[u8]>::len)
}

impl Fetched {
    pub(crate) fn get(&self, key: &RawKey) -> Option<Option<RawValue>> {
        self.rows.get(key).map(|value| value.as_deref().map(RawValue::from_slice))
    }

    /// When it is full it starts anew.
    pub(crate) fn insert(&mut self, key: RawKey, value: Option<&[u8]>) {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += weight(value);
        self.rows.insert(key, value.map(RawValue::from_slice));
    }

    /// Follows a write. A row that nobody has read stays out, and one that is deleted goes.
    pub(crate) fn update(&mut self, key: &RawKey, value: Option<&[u8]>) {
        let Some((key, old)) = self.rows.remove_entry(key) else { return };
        self.bytes -= weight(old.as_deref());
        if value.is_some() {
            self.insert(key, value);
        }
    }
}

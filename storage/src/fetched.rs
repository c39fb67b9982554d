//! The rows that transactions have read from RocksDB, so that those of a topic or a producer are fetched once.

use std::collections::HashMap;

use crate::{changes::RawKey, table::RawValue};

/// Room for the rows of some thousand busy topics.
const MAX_BYTES: usize = 2 << 20;
/// Many stores on a node divide this among them, down to the least that each is given.
const NODE_BYTES: usize = 16 << 20;
const MIN_BYTES: usize = 64 << 10;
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

    /// When it is full it starts anew. `stores` tells how many the node has.
    pub(crate) fn make_room(&mut self, stores: impl FnOnce() -> usize) {
        if self.bytes > MIN_BYTES && self.bytes > MAX_BYTES.min(NODE_BYTES / stores()) {
            *self = Self::default();
        }
    }

    pub(crate) fn insert(&mut self, key: RawKey, value: Option<&[u8]>) {
        self.bytes += weight(value);
        self.rows.insert(key, value.map(RawValue::from_slice));
    }

    /// Follows a write. A row that nobody has read stays out, and one that is deleted goes.
    pub(crate) fn update(&mut self, key: &RawKey, value: Option<&[u8]>) {
        let Some((key, old)) = self.rows.remove_entry(key) else { return };
        self.bytes -= weight(old.as_deref());
        if value.is_some() && self.bytes <= MAX_BYTES {
            self.insert(key, value);
        }
    }
}

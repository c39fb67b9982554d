//! The rows that transactions keep reading, such as a queue's end.
//!
//! Each write leaves another version of such a row in RocksDB's memtable, which makes it slow to find there.
//! Invariant: a row in here has its committed value. Only transactions use it, and they run one at a time.

use quick_cache::{Weighter, unsync::Cache};

const CAPACITY_BYTES: u64 = 2 << 20;

#[derive(Clone)]
struct ByLength;

impl Weighter<Vec<u8>, Vec<u8>> for ByLength {
    fn weight(&self, key: &Vec<u8>, value: &Vec<u8>) -> u64 {
        (key.len() + value.len() + 128) as u64
    }
}

pub(crate) struct HotRows(Cache<Vec<u8>, Vec<u8>, ByLength>);

impl Default for HotRows {
    fn default() -> Self {
        Self(Cache::with_weighter(CAPACITY_BYTES, ByLength))
    }
}

impl HotRows {
    pub(crate) fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.get(key).cloned()
    }

    pub(crate) fn note_read(&mut self, key: &[u8], value: &[u8]) {
        self.0.insert(key.into(), value.into());
    }

    /// A row that nothing has read stays out: most are written once, and never read by a transaction.
    pub(crate) fn note_written(&mut self, key: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => {
                if let Some(mut known) = self.0.peek_mut(key) {
                    value.clone_into(&mut known);
                }
            }
            None => _ = self.0.remove(key),
        }
    }
}

//! The sizes of a store's memtables and caches.

/// How to size a store.
#[derive(Clone, Debug)]
pub struct Options {
    /// The node's whole memory budget. Memtables and caches take about half of it.
    pub memory_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { memory_bytes: 256 << 20 }
    }
}

impl Options {
    pub(crate) fn share(&self, divisor: usize) -> usize {
        (self.memory_bytes / divisor).clamp(1 << 20, 128 << 20)
    }
}

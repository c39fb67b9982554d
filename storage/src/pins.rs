//! The table that keeps entries from being reclaimed.

use serde::{Deserialize, Serialize};

use crate::table::Table;

/// The entries that rows point into, by index.
pub(crate) struct Pins;

impl Table for Pins {
    const ID: u8 = 1;
    type Key = u64;
    type Value = Pin;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub(crate) holders: u64,
    pub(crate) bytes: u64,
}

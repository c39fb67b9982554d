//! One atomic change to the state, which reads its own writes.

use std::{collections::BTreeMap, mem, ops::Range};

use crate::{
    changes::{Change, Changes},
    engine::Family,
    error::{Error, Result},
    pins::{Pin, Pins},
    state::State,
    table::{self, Raw, RawRow, RawValue, Read, Table},
};

/// Collects changes until [`commit`](Self::commit). There is no isolation: only one may be open at a time.
pub struct Txn<'a> {
    state: &'a State,
    changes: Changes,
    /// Kept decoded, since each message of an entry may count its pins up or down.
    pins: BTreeMap<u64, ChangedPin>,
    is_urgent: bool,
    rests_on: u64,
    /// Room to encode a value in.
    encoded: Vec<u8>,
}

struct ChangedPin {
    pin: Pin,
    is_new: bool,
}

impl<'a> Txn<'a> {
    pub(crate) fn new(state: &'a State) -> Self {
        let (changes, pins, encoded) = Default::default();
        Self { state, changes, pins, is_urgent: false, rests_on: u64::MAX, encoded }
    }

    /// Writes a row.
    pub fn put<T: Table>(&mut self, key: &T::Key, value: &T::Value) {
        self.record::<T>(key, Some(value), false);
    }

    /// Writes a row that is known not to exist. If it is deleted soon, it never reaches the disk.
    pub fn insert<T: Table>(&mut self, key: &T::Key, value: &T::Value) {
        debug_assert!(!matches!(self.get::<T>(key), Ok(Some(_))), "table {} has the row", T::ID);
        self.record::<T>(key, Some(value), true);
    }

    /// Deletes a row, if it exists.
    pub fn delete<T: Table>(&mut self, key: &T::Key) {
        self.record::<T>(key, None, false);
    }

    fn record<T: Table>(&mut self, key: &T::Key, value: Option<&T::Value>, is_new: bool) {
        let encode = |value| {
            self.encoded.clear();
            postcard::to_io(value, &mut self.encoded).expect("rows are plain data");
            RawValue::from_slice(&self.encoded)
        };
        let value = value.map(encode);
        let (family, key) = (table::family::<T>(), table::encode_key::<T>(key));
        self.changes.record(family, key[..].into(), Change { value, is_new });
    }

    /// Gives the entry being applied, whose payload has `bytes` bytes, its first pins.
    pub fn pin_new(&mut self, index: u64, bytes: usize, holders: usize) {
        if holders > 0 {
            let pin = Pin { holders: holders as u64, bytes: bytes as u64 };
            self.pins.insert(index, ChangedPin { pin, is_new: true });
        }
    }

    /// Adds a pin to an entry that has one. An entry whose last pin went can never get another.
    pub fn pin(&mut self, index: u64) -> Result<()> {
        self.holders(index).map(|holders| *holders += 1)
    }

    /// Takes one pin off an entry.
    pub fn unpin(&mut self, index: u64) -> Result<()> {
        self.holders(index).map(|holders| *holders -= 1)
    }

    fn holders(&mut self, index: u64) -> Result<&mut u64> {
        if !self.pins.contains_key(&index)
            && let Some(pin) = self.get::<Pins>(&index)?
        {
            self.pins.insert(index, ChangedPin { pin, is_new: false });
        }
        let holders = self.pins.get_mut(&index).map(|changed| &mut changed.pin.holders);
        holders
            .filter(|holders| **holders > 0)
            .ok_or_else(|| Error::Bug(format!("a row points at unpinned entry {index}")))
    }

    /// Has the commit write its changes out, so that they outlive a kill. For rows that a node goes by before it
    /// has replayed its log.
    pub fn write_at_commit(&mut self) {
        self.is_urgent = true;
    }

    /// Says that the changes follow from no entry beyond `index`, so that they need not wait for those.
    pub fn rest_on(&mut self, index: u64) {
        self.rests_on = index;
    }

    /// Makes the changes visible. They reach the disk later, behind the entries that they
    /// [rest on](Self::rest_on), which by default are all that have been appended.
    pub fn commit(mut self) -> Result<Changes> {
        let mut unpinned = Vec::new();
        for (index, ChangedPin { pin, is_new }) in mem::take(&mut self.pins) {
            self.record::<Pins>(&index, (pin.holders > 0).then_some(&pin), is_new);
            unpinned.extend((pin.holders == 0).then_some(index));
        }
        self.state.commit(&self.changes, self.rests_on)?;
        if self.is_urgent {
            self.state.write()?;
        }
        if !unpinned.is_empty() {
            self.state.unpinned.lock().extend(unpinned);
        }
        Ok(self.changes)
    }
}

impl Raw for Txn<'_> {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        self.changes.get(family, &key.into()).map_or_else(|| self.state.get(family, key), Ok)
    }

    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>> {
        self.state.scan(&self.changes, family, keys, limit)
    }
}

//! Changes to rows, of one transaction or of several in turn.

use std::{
    collections::{
        BTreeMap,
        btree_map::{self, Entry},
    },
    hash::{Hash, Hasher},
    ops::Range,
};

use smallvec::SmallVec;

use crate::{
    engine::{Batch, Family},
    error::Result,
    table::{self, RawRow, RawValue, Table},
};

/// A key that sorts as its bytes do. Most are told apart by two numbers, which is far quicker, and fit in place.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RawKey {
    head: [u64; 2],
    bytes: SmallVec<[u8; 32]>,
}

impl From<&[u8]> for RawKey {
    fn from(bytes: &[u8]) -> Self {
        let (mut head, length) = ([[0; 8]; 2], bytes.len().min(16));
        head.as_flattened_mut()[..length].copy_from_slice(&bytes[..length]);
        Self { head: head.map(u64::from_be_bytes), bytes: SmallVec::from_slice(bytes) }
    }
}

impl Hash for RawKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.bytes);
    }
}

/// What became of a row.
pub(crate) struct Change {
    /// `None` if it was deleted.
    pub(crate) value: Option<RawValue>,
    /// The row is known not to have existed before, so deleting it leaves nothing to write.
    pub(crate) is_new: bool,
}

impl Change {
    fn is_void(&self) -> bool {
        self.is_new && self.value.is_none()
    }
}

/// What a committed [`Txn`](crate::Txn) changed.
#[derive(Default)]
pub struct Changes {
    state: BTreeMap<RawKey, Change>,
    expiring: BTreeMap<RawKey, Change>,
}

impl Changes {
    const FAMILIES: [Family; 2] = [Family::State, Family::Expiring];

    /// The changed rows of one table, in order. A deleted row has no value.
    pub fn rows<T: Table>(&self) -> impl Iterator<Item = Result<(T::Key, Option<T::Value>)>> {
        self.range(table::family::<T>(), &[T::ID]..&[T::ID + 1]).map(|(key, change)| {
            Ok((
                table::decode_key::<T>(&key.bytes)?,
                change.value.as_deref().map(table::decode_value::<T>).transpose()?,
            ))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.state.len() + self.expiring.len()
    }

    /// The outer `None` means that the row was not changed.
    pub(crate) fn get(&self, family: Family, key: &RawKey) -> Option<Option<RawValue>> {
        self.of(family).get(key).map(|change| change.value.as_deref().map(RawValue::from_slice))
    }

    /// Notes a change that follows those noted so far.
    pub(crate) fn record(&mut self, family: Family, key: RawKey, change: Change) {
        match self.of_mut(family).entry(key) {
            Entry::Vacant(first) if change.is_void() => drop(first),
            Entry::Vacant(first) => _ = first.insert(change),
            Entry::Occupied(mut earlier) => {
                earlier.get_mut().value = change.value;
                if earlier.get().is_void() {
                    earlier.remove();
                }
            }
        }
    }

    /// Notes all of `later`, and returns how many bytes its values have.
    pub(crate) fn record_all(&mut self, later: &Self) -> usize {
        let mut bytes = 0;
        for family in Self::FAMILIES {
            for (key, change) in later.of(family) {
                bytes += change.value.as_ref().map_or(0, RawValue::len);
                // `clone` would copy byte by byte.
                let value = change.value.as_deref().map(RawValue::from_slice);
                self.record(family, key.bytes[..].into(), Change { value, ..*change });
            }
        }
        bytes
    }

    pub(crate) fn fill(&self, batch: &mut dyn Batch) {
        for family in Self::FAMILIES {
            for (key, change) in self.of(family) {
                match &change.value {
                    Some(value) => batch.put(family, &key.bytes, value),
                    None => batch.delete(family, &key.bytes),
                }
            }
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&RawKey, Option<&[u8]>)> {
        self.state.iter().chain(&self.expiring).map(|(key, change)| (key, change.value.as_deref()))
    }

    pub(crate) fn touches(&self, family: Family, key: &[u8]) -> bool {
        self.of(family).contains_key(&key.into())
    }

    /// The rows in `keys` that were written, in order.
    pub(crate) fn written(
        &self,
        family: Family,
        keys: Range<Vec<u8>>,
    ) -> impl Iterator<Item = RawRow> {
        let changed = self.range(family, &keys.start..&keys.end);
        changed
            .filter_map(|(key, change)| Some((key.bytes.to_vec(), change.value.as_ref()?.to_vec())))
    }

    fn range(&self, family: Family, keys: Range<&[u8]>) -> btree_map::Range<'_, RawKey, Change> {
        self.of(family).range(RawKey::from(keys.start)..RawKey::from(keys.end))
    }

    fn of(&self, family: Family) -> &BTreeMap<RawKey, Change> {
        if family == Family::Expiring { &self.expiring } else { &self.state }
    }

    fn of_mut(&mut self, family: Family) -> &mut BTreeMap<RawKey, Change> {
        if family == Family::Expiring { &mut self.expiring } else { &mut self.state }
    }
}

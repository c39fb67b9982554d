//! One atomic change to the state, which reads its own writes.

use std::{collections::BTreeMap, ops::Range};

use rocksdb::WriteBatch;

use crate::{
    Error, Read, Result, Store, Table,
    db::Family,
    reclaim::{Pin, Pins},
    store::{bounded, visit_rows},
    table::{self, Raw, RawRow},
};

/// Rows written (`Some`) or deleted (`None`), by encoded key.
type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// What a committed [`Txn`] changed.
#[derive(Default)]
pub struct Changes {
    state: Writes,
    expiring: Writes,
}

impl Changes {
    /// The changed rows of one table, in order. A deleted row has no value.
    pub fn rows<T: Table>(&self) -> impl Iterator<Item = Result<(T::Key, Option<T::Value>)>> {
        self.of(table::family::<T>()).range(vec![T::ID]..vec![T::ID + 1]).map(|(key, value)| {
            Ok((
                table::decode_key::<T>(key)?,
                value.as_deref().map(postcard::from_bytes).transpose()?,
            ))
        })
    }

    fn of(&self, family: Family) -> &Writes {
        if family == Family::Expiring { &self.expiring } else { &self.state }
    }

    fn record<T: Table>(&mut self, key: &T::Key, value: Option<Vec<u8>>) {
        let writes = if T::EXPIRING { &mut self.expiring } else { &mut self.state };
        writes.insert(table::encode_key::<T>(key), value);
    }
}

/// Collects changes until [`commit`](Self::commit). There is no isolation: only one may be open at a time.
pub struct Txn<'a> {
    store: &'a Store,
    changes: Changes,
    unpinned: Vec<u64>,
}

impl<'a> Txn<'a> {
    pub(crate) fn new(store: &'a Store) -> Self {
        Self { store, changes: Changes::default(), unpinned: Vec::new() }
    }

    /// Writes a row.
    pub fn put<T: Table>(&mut self, key: &T::Key, value: &T::Value) {
        self.changes
            .record::<T>(key, Some(postcard::to_stdvec(value).expect("rows are plain data")));
    }

    /// Deletes a row, if it exists.
    pub fn delete<T: Table>(&mut self, key: &T::Key) {
        self.changes.record::<T>(key, None);
    }

    /// Gives the entry being applied, whose payload has `bytes` bytes, its first pins.
    pub fn pin_new(&mut self, index: u64, bytes: usize, holders: usize) {
        if holders > 0 {
            self.put::<Pins>(&index, &Pin { holders: holders as u64, bytes: bytes as u64 });
        }
    }

    /// Adds a pin to an entry that has one. An entry whose last pin went can never get another.
    pub fn pin(&mut self, index: u64) -> Result<()> {
        let pin = self.existing_pin(index)?;
        self.put::<Pins>(&index, &Pin { holders: pin.holders + 1, ..pin });
        Ok(())
    }

    /// Takes one pin off an entry.
    pub fn unpin(&mut self, index: u64) -> Result<()> {
        match self.existing_pin(index)? {
            Pin { holders: 1, .. } => {
                self.delete::<Pins>(&index);
                self.unpinned.push(index);
            }
            pin => self.put::<Pins>(&index, &Pin { holders: pin.holders - 1, ..pin }),
        }
        Ok(())
    }

    fn existing_pin(&self, index: u64) -> Result<Pin> {
        self.get::<Pins>(&index)?
            .ok_or_else(|| Error::Damaged(format!("a row points at unpinned entry {index}")))
    }

    /// Writes the changes, behind every entry appended so far. Does not fsync.
    pub fn commit(self) -> Result<Changes> {
        let db = &self.store.db;
        let mut batch = WriteBatch::default();
        for family in [Family::State, Family::Expiring] {
            let handle = db.family(family);
            for (key, value) in self.changes.of(family) {
                match value {
                    Some(value) => batch.put_cf(handle, key, value),
                    None => batch.delete_cf(handle, key),
                }
            }
        }
        self.store.log.write_queued()?;
        db.check(db.rocks.write(batch))?;
        let mut hot_rows = self.store.hot_rows.lock();
        for (key, value) in self.changes.state.iter().chain(&self.changes.expiring) {
            hot_rows.note_written(key, value.as_deref());
        }
        drop(hot_rows);
        self.store.reclaimer.note_unpinned(self.unpinned);
        Ok(self.changes)
    }
}

impl Raw for Txn<'_> {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(written) = self.changes.of(family).get(key) {
            return Ok(written.clone());
        }
        let (db, mut hot_rows) = (&self.store.db, self.store.hot_rows.lock());
        if let Some(hot) = hot_rows.get(key) {
            return Ok(Some(hot));
        }
        let stored = db.check(db.rocks.get_cf(db.family(family), key))?;
        Ok(stored.inspect(|value| hot_rows.note_read(key, value)))
    }

    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>> {
        let writes = self.changes.of(family);
        let written = writes
            .range(keys.clone())
            .filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
        let mut rows: Vec<RawRow> = written.take(limit).collect();
        let enough = rows.len().saturating_add(limit);
        visit_rows(&self.store.db, family, bounded(keys), |key, value| {
            if !writes.contains_key(key) {
                rows.push((key.into(), value.into()));
            }
            rows.len() < enough
        })?;
        rows.sort_unstable();
        rows.truncate(limit);
        Ok(rows)
    }
}

//! Reads the state outside a transaction.

use std::ops::{Range, RangeBounds};

use parking_lot::RwLockReadGuard;

use crate::{
    db::Db,
    engine::{Family, Rows, Span},
    error::Result,
    pins::Pins,
    state::State,
    table::{self, Raw, RawRow, RawValue, Read, Table},
};

/// Reads the committed state.
pub struct Reader<'a> {
    state: &'a State,
    _no_install: RwLockReadGuard<'a, ()>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(state: &'a State) -> Self {
        Self { state, _no_install: state.install_gate.read() }
    }

    /// Whether any row still points into this entry.
    pub fn is_pinned(&self, index: u64) -> Result<bool> {
        Ok(self.get::<Pins>(&index)?.is_some())
    }

    /// The last `limit` rows in `range`, from the last to the first.
    pub fn scan_back<T: Table>(
        &self,
        range: impl RangeBounds<T::Key>,
        limit: usize,
    ) -> Result<Vec<(T::Key, T::Value)>> {
        let Some(keys) = table::encode_range::<T>(range) else { return Ok(Vec::new()) };
        let span = Span { backwards: true, ..keys.into() };
        table::decode_rows::<T>(&self.written()?.first(table::family::<T>(), span, limit)?)
    }

    fn written(&self) -> Result<&Db> {
        self.state.write().map(|()| &*self.state.db)
    }
}

impl Raw for Reader<'_> {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        Ok(self.written()?.get(family, key)?.map(RawValue::from_vec))
    }

    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>> {
        self.written()?.first(family, keys.into(), limit)
    }
}

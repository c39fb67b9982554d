//! The sending side.

use std::{hash::Hash, ops::Range, sync::Arc};

use bytes::Bytes;

use super::Row;
use crate::{
    db::Db,
    engine::{Family, Rows, Scoped, Span},
    entry::LogRow,
    error::{Error, Result},
    log::Log,
    pins::Pins,
    reclaim::Reprieve,
    state::State,
    table::{Raw, RawRow, RawValue, Read},
};

const CHUNK_BYTES: usize = 256 << 10;

/// The state, frozen, as tables to read and as chunks to send. Nothing is reclaimed while it lives.
pub struct Export {
    rows: Scoped<Box<dyn Rows>>,
    /// The family and key at which the next chunk begins, while any of the state is left.
    next_row: Option<(Family, Vec<u8>)>,
    next_entry: u64,
    _no_reclaim: Reprieve,
    db: Arc<Db>,
    log: Arc<Log>,
}

impl Export {
    pub(crate) fn begin(state: &State, no_reclaim: Reprieve, first_entry: u64) -> Result<Self> {
        let _no_install = state.install_gate.read();
        state.write()?;
        Ok(Self {
            rows: state.db.scope.of(state.db.engine.freeze()),
            next_row: Some((Family::State, Vec::new())),
            next_entry: first_entry,
            _no_reclaim: no_reclaim,
            db: Arc::clone(&state.db),
            log: Arc::clone(&state.log),
        })
    }

    /// The next part of the state, and then of the pinned entries. `None` at the end.
    pub fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let mut chunk = Vec::new();
        let filled =
            self.fill_with_state(&mut chunk).and_then(|()| self.fill_with_entries(&mut chunk));
        self.db.check(filled).map(|()| (!chunk.is_empty()).then(|| chunk.into()))
    }

    /// Equal on all nodes that have applied the same entries. It leaves out the expiring tables, which each node thins
    /// when it suits.
    pub fn checksum(&self) -> Result<u32> {
        let mut sum = crc32fast::Hasher::new();
        let visited = self.rows.visit(Family::State, Span::default(), &mut |key, value| {
            (key, value).hash(&mut sum);
            true
        });
        self.db.check(visited).map(|()| sum.finalize())
    }

    /// Adds a row to `chunk`, if it has room.
    fn push(chunk: &mut Vec<u8>, row: &Row<'_>) -> bool {
        let has_room = chunk.len() < CHUNK_BYTES;
        if has_room {
            postcard::to_io(row, chunk).expect("writing to memory cannot fail");
        }
        has_room
    }

    fn fill_with_state(&mut self, chunk: &mut Vec<u8>) -> Result<()> {
        while let Some((family, start)) = self.next_row.take_if(|_| chunk.len() < CHUNK_BYTES) {
            self.next_row = (family == Family::State).then(|| (Family::Expiring, Vec::new()));
            self.rows.visit(family, Span { start, ..Span::default() }, &mut |key, value| {
                let is_taken = Self::push(chunk, &Row { family, key, value });
                if !is_taken {
                    self.next_row = Some((family, key.into()));
                }
                is_taken
            })?;
        }
        Ok(())
    }

    fn fill_with_entries(&mut self, chunk: &mut Vec<u8>) -> Result<()> {
        loop {
            let pins = self.scan::<Pins>(self.next_entry.., 64)?;
            if pins.is_empty() {
                return Ok(());
            }
            for (index, _) in pins {
                if chunk.len() >= CHUNK_BYTES {
                    return Ok(());
                }
                let (key, value) = (&index.to_be_bytes(), &mut Vec::new());
                let missing = || Error::Bug(format!("pinned entry {index} is missing"));
                // A pinned entry never changes, so it needs no freezing.
                LogRow::from(self.log.shelf.entry(index)?.ok_or_else(missing)?).encode(value);
                Self::push(chunk, &Row { family: Family::Log, key, value });
                self.next_entry = index + 1;
            }
        }
    }
}

impl Raw for Export {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        Ok(self.db.check(self.rows.get(family, key))?.map(RawValue::from_vec))
    }

    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>> {
        self.db.check(self.rows.first(family, keys.into(), limit))
    }
}

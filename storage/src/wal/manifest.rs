//! What RocksDB's manifest says about the files that a store needs.
//!
//! Each record is an edit: a run of fields, each with a tag. Those that matter here come first in an edit, so
//! reading one ends at the first tag that is not known.

use std::collections::{BTreeMap, BTreeSet};

use super::records;

const COMPARATOR: u64 = 1;
const LOG_NUMBER: u64 = 2;
const NEXT_FILE: u64 = 3;
const LAST_SEQUENCE: u64 = 4;
const DELETED_FILE: u64 = 6;
const PREVIOUS_LOG: u64 = 9;
const OLDEST_LOG: u64 = 10;
const NEW_FILE: u64 = 103;
const MAX_FAMILY: u64 = 203;
const DATABASE_ID: u64 = 8193;
const WAL_SYNCED: u64 = 8199;
const WALS_DELETED: u64 = 8200;
/// Ends the fields of a new file.
const END: u64 = 1;
const SYNCED_SIZE: u64 = 2;

#[derive(Debug, Default)]
pub(crate) struct Manifest {
    /// How many bytes of the file are edits with no hole before them.
    pub(crate) whole: usize,
    /// The numbers of the table files.
    pub(crate) tables: BTreeSet<u64>,
    /// The highest sequence number in those.
    pub(crate) flushed: u64,
    /// Older WALs are spent, although a crash may have left them lying.
    pub(crate) oldest_wal: u64,
    /// No table has a write of this WAL, or of a later one.
    pub(crate) unflushed_wal: u64,
    /// The size of each WAL that was closed and synced.
    pub(crate) synced_wals: BTreeMap<u64, u64>,
}

impl Manifest {
    pub(crate) fn read(file: &[u8]) -> Self {
        let mut manifest = Self::default();
        for edit in records::read(file).take_while(|edit| edit.adjoins) {
            let mut fields = Fields(&edit.bytes);
            while manifest.take_field(&mut fields).is_some() {}
            manifest.whole = edit.end;
        }
        manifest.synced_wals = manifest.synced_wals.split_off(&manifest.oldest_wal);
        manifest
    }

    fn take_field(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        match fields.number()? {
            COMPARATOR | DATABASE_ID => _ = fields.bytes()?,
            NEXT_FILE | PREVIOUS_LOG | MAX_FAMILY => _ = fields.number()?,
            LOG_NUMBER => self.unflushed_wal = self.unflushed_wal.max(fields.number()?),
            OLDEST_LOG => self.oldest_wal = self.oldest_wal.max(fields.number()?),
            LAST_SEQUENCE => self.flushed = self.flushed.max(fields.number()?),
            DELETED_FILE => {
                let (_level, number) = (fields.number()?, fields.number()?);
                self.tables.remove(&number);
            }
            NEW_FILE => {
                let (_level, number, _size) =
                    (fields.number()?, fields.number()?, fields.number()?);
                let _key_range = (fields.bytes()?, fields.bytes()?);
                let _sequence_range = (fields.number()?, fields.number()?);
                while fields.number()? != END {
                    fields.bytes()?;
                }
                self.tables.insert(number);
            }
            WAL_SYNCED => {
                let mut wal = Fields(fields.bytes()?);
                if let (number, SYNCED_SIZE) = (wal.number()?, wal.number()?) {
                    let size = self.synced_wals.entry(number).or_default();
                    *size = wal.number()?.max(*size);
                }
            }
            WALS_DELETED => {
                self.synced_wals = self.synced_wals.split_off(&Fields(fields.bytes()?).number()?);
            }
            _ => return None,
        }
        Some(())
    }
}

struct Fields<'a>(&'a [u8]);

/// RocksDB's variable-length numbers, and its bytes behind such a length, are postcard's too.
impl<'a> Fields<'a> {
    fn number(&mut self) -> Option<u64> {
        self.take()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        self.take()
    }

    fn take<T: serde::Deserialize<'a>>(&mut self) -> Option<T> {
        let value;
        (value, self.0) = postcard::take_from_bytes(self.0).ok()?;
        Some(value)
    }
}

//! Appends bodies to new files.

use std::{
    collections::BTreeMap,
    io, mem,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{
    label,
    register::{Extent, Place, Update, file_path},
};
use crate::{
    engine::Scope,
    files::{File, Files},
};

/// No more than about this waits for an fsync, or that of the write-ahead log would queue behind it.
pub(super) const UNSYNCED_BYTES: usize = 4 << 20;

/// A file is never opened for writing a second time, so what a crash has torn is never built upon.
pub(crate) struct Filling {
    pub(super) files: Arc<dyn Files>,
    pub(super) folder: PathBuf,
    pub(super) next_number: Arc<AtomicU64>,
    pub(super) file_bytes: u64,
    pub(super) most_unsynced: usize,
    pub(super) open: Option<Open>,
    pub(super) updates: BTreeMap<Scope, Update>,
}

pub(super) struct Open {
    number: u64,
    file: Box<dyn File>,
    end: u64,
    extents: BTreeMap<Scope, Extent>,
    unsynced_bytes: usize,
}

impl Open {
    fn sync(&mut self) -> io::Result<()> {
        if mem::take(&mut self.unsynced_bytes) > 0 { self.file.sync() } else { Ok(()) }
    }
}

impl Filling {
    /// For a copy that no client waits for. It syncs in smaller steps, which hold theirs up for less.
    pub(crate) fn in_background(self) -> Self {
        Self { most_unsynced: UNSYNCED_BYTES / 4, ..self }
    }

    /// The body can be found once what [`settle`](Self::settle) returns has been written.
    pub(crate) fn add(&mut self, scope: Scope, index: u64, body: &[u8]) -> io::Result<()> {
        let mut open = self.open.take().map_or_else(|| self.begin_file(), Ok)?;
        let place = Place { file: open.number, offset: open.end + label::BYTES };
        open.file.write_at(&label::of(index, body), open.end)?;
        open.file.write_at(body, place.offset)?;
        open.unsynced_bytes += body.len();
        open.end = place.offset + body.len() as u64;
        let extent =
            open.extents.entry(scope).or_insert(Extent { indexes: index..=index, bytes: 0 });
        extent.indexes = index.min(*extent.indexes.start())..=index.max(*extent.indexes.end());
        extent.bytes += label::BYTES + body.len() as u64;
        let update = self.updates.entry(scope).or_default();
        update.places.insert(index, Some(place));
        update.extents.insert(open.number, Some(extent.clone()));
        let is_full = open.end >= self.file_bytes;
        if is_full || open.unsynced_bytes >= self.most_unsynced {
            open.sync()?;
        }
        self.open = Some(open).filter(|_| !is_full);
        Ok(())
    }

    fn begin_file(&self) -> io::Result<Open> {
        let number = self.next_number.fetch_add(1, Relaxed);
        self.files.create_dirs_durably(&self.folder)?;
        let file = self.files.open(&file_path(&self.folder, number))?;
        self.files.sync_dir(&self.folder)?;
        Ok(Open { number, file, end: 0, extents: BTreeMap::new(), unsynced_bytes: 0 })
    }

    /// How many bodies have been added since it was last settled.
    pub(crate) fn unsettled(&self) -> usize {
        self.updates.values().map(|update| update.places.len()).sum()
    }

    /// The file of the last of those.
    pub(crate) fn latest_file(&self) -> Option<PathBuf> {
        let numbers = self.updates.values().filter_map(|update| update.extents.keys().next_back());
        numbers.max().map(|number| file_path(&self.folder, *number))
    }

    /// Makes what was added durable, and returns the rows that tell of one scope's part.
    pub(crate) fn settle(&mut self, scope: Scope) -> io::Result<Update> {
        self.open.as_mut().map_or(Ok(()), Open::sync)?;
        Ok(self.updates.remove(&scope).unwrap_or_default())
    }

    /// Adds no more to a file. It must be settled.
    pub(crate) fn close(&mut self, number: u64) {
        self.open.take_if(|open| open.number == number);
    }
}

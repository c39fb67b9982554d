//! Appends bodies to new files.

use std::{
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
use crate::files::{File, Files};

/// No more than about this waits for an fsync, or that of the write-ahead log would queue behind it.
const UNSYNCED_BYTES: usize = 4 << 20;

/// A file is never opened for writing a second time, so what a crash has torn is never built upon.
pub(crate) struct Filling {
    pub(super) files: Arc<dyn Files>,
    pub(super) folder: PathBuf,
    pub(super) next_number: Arc<AtomicU64>,
    pub(super) file_bytes: u64,
    pub(super) open: Option<Open>,
    pub(super) update: Update,
}

pub(super) struct Open {
    number: u64,
    file: Box<dyn File>,
    extent: Extent,
    unsynced_bytes: usize,
}

impl Open {
    fn sync(&mut self) -> io::Result<()> {
        if mem::take(&mut self.unsynced_bytes) > 0 { self.file.sync() } else { Ok(()) }
    }
}

impl Filling {
    /// The body can be found once what [`settle`](Self::settle) returns has been written.
    pub(crate) fn add(&mut self, index: u64, body: &[u8]) -> io::Result<()> {
        let mut open = self.open.take().map_or_else(|| self.begin_file(index), Ok)?;
        let Extent { indexes, bytes: end } = &open.extent;
        let place = Place { file: open.number, offset: end + label::BYTES };
        open.file.write_at(&label::of(index, body), *end)?;
        open.file.write_at(body, place.offset)?;
        open.unsynced_bytes += body.len();
        open.extent = Extent {
            indexes: index.min(*indexes.start())..=index.max(*indexes.end()),
            bytes: place.offset + body.len() as u64,
        };
        self.update.places.insert(index, Some(place));
        self.update.extents.insert(open.number, Some(open.extent.clone()));
        let is_full = open.extent.bytes >= self.file_bytes;
        if is_full || open.unsynced_bytes >= UNSYNCED_BYTES {
            open.sync()?;
        }
        self.open = Some(open).filter(|_| !is_full);
        Ok(())
    }

    fn begin_file(&self, index: u64) -> io::Result<Open> {
        let number = self.next_number.fetch_add(1, Relaxed);
        self.files.create_dirs_durably(&self.folder)?;
        let file = self.files.open(&file_path(&self.folder, number))?;
        self.files.sync_dir(&self.folder)?;
        let extent = Extent { indexes: index..=index, bytes: 0 };
        Ok(Open { number, file, extent, unsynced_bytes: 0 })
    }

    /// How many bodies have been added since it was last settled.
    pub(crate) fn unsettled(&self) -> usize {
        self.update.places.len()
    }

    /// The file of the last of those.
    pub(crate) fn latest_file(&self) -> Option<PathBuf> {
        self.update.extents.keys().next_back().map(|number| file_path(&self.folder, *number))
    }

    /// Makes what was added durable, and returns the rows that tell of it.
    pub(crate) fn settle(&mut self) -> io::Result<Update> {
        self.open.as_mut().map_or(Ok(()), Open::sync)?;
        Ok(mem::take(&mut self.update))
    }

    /// Adds no more to a file. It must be settled.
    pub(crate) fn close(&mut self, number: u64) {
        self.open.take_if(|open| open.number == number);
    }
}

//! Keeps the payloads of large entries in files beside RocksDB, which would write each twice and read it only whole.
//!
//! A body is synced before any row that tells of it is written. So no row points at what a crash has torn, and a
//! body that fails its checksum is damaged. Bytes and files that no row tells of are litter.

mod filling;
pub(crate) mod label;
pub(crate) mod pages;
pub(crate) mod register;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use quick_cache::sync::Cache;

pub(crate) use self::filling::Filling;
use self::register::{Extent, Update, file_name, file_number, file_path};
use crate::{
    db::Db,
    error::{Error, Result},
    files::File,
};

/// Where in a shard's folder they are.
pub(crate) const FOLDER: &str = "bodies";
const OPEN_FILES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// A smaller payload is not worth a second fsync, and stays in its row.
    pub(crate) least_body: usize,
    /// A file ends with the body that reaches this.
    pub(crate) file: u64,
}

pub(crate) struct Bodies {
    db: Arc<Db>,
    folder: PathBuf,
    pub(crate) sizes: Sizes,
    next_number: Arc<AtomicU64>,
    /// As in the register.
    extents: Mutex<BTreeMap<u64, Extent>>,
    open: Cache<u64, Arc<dyn File>>,
}

impl Bodies {
    /// It knows of no file until [`take_stock`](Self::take_stock).
    pub(crate) fn new(db: Arc<Db>, sizes: Sizes) -> Self {
        let (folder, open) = (db.shard_dir.join(FOLDER), Cache::new(OPEN_FILES));
        Self { db, folder, sizes, next_number: Arc::default(), extents: Mutex::default(), open }
    }

    /// Fails if a file is missing, and else clears away the litter.
    pub(crate) fn take_stock(&self) -> Result<()> {
        let (files, extents) = (&self.db.files, register::extents(&*self.db)?);
        let names = if files.exists(&self.folder) { files.list(&self.folder)? } else { Vec::new() };
        let mut litter: BTreeSet<_> = names.iter().filter_map(|name| file_number(name)).collect();
        if let Some((lost, _)) = extents.iter().find(|(number, _)| !litter.remove(number)) {
            return Err(missing(*lost));
        }
        self.next_number.store(extents.last().map_or(0, |(number, _)| *number) + 1, Relaxed);
        *self.extents.lock() = extents.into_iter().collect();
        litter.into_iter().try_for_each(|number| self.remove(number))
    }

    pub(crate) fn filling(&self) -> Filling {
        Filling {
            files: Arc::clone(&self.db.files),
            folder: self.folder.clone(),
            next_number: Arc::clone(&self.next_number),
            file_bytes: self.sizes.file,
            open: None,
            update: Update::default(),
        }
    }

    /// Takes note of an update that has been written.
    pub(crate) fn note(&self, update: &Update) {
        let mut extents = self.extents.lock();
        for (number, extent) in &update.extents {
            match extent {
                Some(extent) => extents.insert(*number, extent.clone()),
                None => extents.remove(number),
            };
        }
    }

    pub(crate) fn extents(&self) -> BTreeMap<u64, Extent> {
        self.extents.lock().clone()
    }

    pub(crate) fn extent(&self, number: u64) -> Option<Extent> {
        self.extents.lock().get(&number).cloned()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.extents.lock().values().map(|extent| extent.bytes).sum()
    }

    /// It can be read for as long as it is held, also if it is removed.
    pub(crate) fn file(&self, number: u64) -> Result<Arc<dyn File>> {
        self.open.get_or_insert_with(&number, || {
            match self.db.files.open_to_read(&file_path(&self.folder, number)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing(number)),
                opened => Ok(opened?.into()),
            }
        })
    }

    /// Deletes a file that no synced row tells of.
    pub(crate) fn remove(&self, number: u64) -> Result<()> {
        self.open.remove(&number);
        match self.db.files.remove_file(&file_path(&self.folder, number)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn missing(number: u64) -> Error {
    Error::Damaged(format!("the body file {} is missing", file_name(number)))
}

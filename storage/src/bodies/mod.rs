//! Keeps the payloads of large entries in files beside RocksDB, which would write each twice and read it only whole.
//!
//! A body is synced before any row that tells of it is written. So no row points at what a crash has torn, and a
//! body that fails its checksum is damaged. Bytes and files that no row tells of are litter.
//!
//! All logs of a node append to the same file, so that one fsync serves them. Each has a register of its own, and a
//! file goes when the last has released it.

mod filling;
#[cfg(test)]
mod fuzz;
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
    engine::Scope,
    error::{Error, Result},
    files::{File, Files},
};

/// Where in the store's folder they are.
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
    files: Arc<dyn Files>,
    folder: PathBuf,
    pub(crate) sizes: Sizes,
    next_number: Arc<AtomicU64>,
    stock: Mutex<Stock>,
    open: Cache<u64, Arc<dyn File>>,
}

#[derive(Default)]
struct Stock {
    /// As in the registers.
    extents: BTreeMap<Scope, BTreeMap<u64, Extent>>,
    usages: BTreeMap<u64, Usage>,
    /// How often a file has been released that others still hold.
    releases: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The file's.
    pub(crate) size: u64,
    /// How much of it is in some register.
    claimed: u64,
}

/// A file, as one log has it.
pub(crate) struct Share {
    pub(crate) number: u64,
    pub(crate) extent: Extent,
    pub(crate) usage: Usage,
}

impl Share {
    /// Its own bytes, and its part of those that others have released and that it keeps on the disk.
    pub(crate) fn burden(&self) -> u64 {
        let Usage { size, claimed } = self.usage;
        let burden = u128::from(self.extent.bytes) * u128::from(size) / u128::from(claimed.max(1));
        u64::try_from(burden).unwrap_or(size)
    }
}

impl Stock {
    fn claim(&mut self, scope: Scope, number: u64, extent: Extent) {
        let usage = self.usages.entry(number).or_default();
        usage.claimed += extent.bytes;
        let earlier = self.extents.entry(scope).or_default().insert(number, extent);
        usage.claimed -= earlier.map_or(0, |earlier| earlier.bytes);
        usage.size = usage.size.max(usage.claimed);
    }

    /// Tells whether it was the last to hold the file.
    fn release(&mut self, scope: Scope, number: u64) -> bool {
        let extent = self.extents.get_mut(&scope).and_then(|extents| extents.remove(&number));
        let Some((extent, usage)) = extent.zip(self.usages.get_mut(&number)) else { return false };
        usage.claimed -= extent.bytes;
        self.releases += u64::from(usage.claimed > 0);
        usage.claimed == 0 && self.usages.remove(&number).is_some()
    }
}

impl Bodies {
    pub(crate) fn new(root: &Db, sizes: Sizes) -> Self {
        let (files, folder) = (Arc::clone(&root.files), root.shard_dir.join(FOLDER));
        let (next_number, stock) = Default::default();
        Self { files, folder, sizes, next_number, stock, open: Cache::new(OPEN_FILES) }
    }

    pub(crate) fn read_register(&self, db: &Db) -> Result<()> {
        let (extents, mut stock) = (register::extents(db)?, self.stock.lock());
        extents.into_iter().for_each(|(number, extent)| stock.claim(db.scope, number, extent));
        Ok(())
    }

    /// Once every register is read. Fails if a file is missing, and else clears away the litter.
    pub(crate) fn take_stock(&self) -> Result<()> {
        let (files, mut stock) = (&self.files, self.stock.lock());
        let names = if files.exists(&self.folder) { files.list(&self.folder)? } else { Vec::new() };
        let mut litter: BTreeSet<_> = names.iter().filter_map(|name| file_number(name)).collect();
        for (number, usage) in &mut stock.usages {
            if !litter.remove(number) {
                return Err(missing(*number));
            }
            usage.size = usage.size.max(files.size(&file_path(&self.folder, *number))?);
        }
        self.next_number.store(stock.usages.keys().next_back().map_or(1, |last| last + 1), Relaxed);
        litter.into_iter().try_for_each(|number| self.remove(number))
    }

    pub(crate) fn filling(&self) -> Filling {
        Filling {
            files: Arc::clone(&self.files),
            folder: self.folder.clone(),
            next_number: Arc::clone(&self.next_number),
            file_bytes: self.sizes.file,
            most_unsynced: filling::UNSYNCED_BYTES,
            open: None,
            updates: BTreeMap::new(),
        }
    }

    /// Takes note of what an update that has been written adds.
    pub(crate) fn note(&self, scope: Scope, update: &Update) {
        for (number, extent) in &update.extents {
            extent.iter().for_each(|it| self.stock.lock().claim(scope, *number, it.clone()));
        }
    }

    /// Lets go of a closed file that no synced row of `scope` tells of.
    pub(crate) fn release(&self, scope: Scope, number: u64) -> Result<()> {
        let was_last = self.stock.lock().release(scope, number);
        if was_last { self.remove(number) } else { Ok(()) }
    }

    /// Changes whenever a [`burden`](Share::burden) has grown by another log's doing.
    pub(crate) fn version(&self) -> u64 {
        self.stock.lock().releases
    }

    pub(crate) fn files_of(&self, scope: Scope) -> Vec<Share> {
        let stock = self.stock.lock();
        let share = |(&number, extent): (&u64, &Extent)| Share {
            number,
            extent: extent.clone(),
            usage: stock.usages[&number],
        };
        stock.extents.get(&scope).into_iter().flatten().map(share).collect()
    }

    pub(crate) fn extent(&self, scope: Scope, number: u64) -> Option<Extent> {
        self.stock.lock().extents.get(&scope)?.get(&number).cloned()
    }

    /// A shard's own, or for the root those of all files.
    pub(crate) fn bytes(&self, scope: Scope) -> u64 {
        match scope {
            Scope::ROOT => self.stock.lock().usages.values().map(|usage| usage.size).sum(),
            shard => self.files_of(shard).iter().map(|share| share.extent.bytes).sum(),
        }
    }

    /// It can be read for as long as it is held, also if it is removed.
    pub(crate) fn file(&self, number: u64) -> Result<Arc<dyn File>> {
        self.open.get_or_insert_with(&number, || {
            match self.files.open_to_read(&file_path(&self.folder, number)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing(number)),
                opened => Ok(opened?.into()),
            }
        })
    }

    fn remove(&self, number: u64) -> Result<()> {
        self.open.remove(&number);
        match self.files.remove_file(&file_path(&self.folder, number)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn missing(number: u64) -> Error {
    Error::Damaged(format!("the body file {} is missing", file_name(number)))
}

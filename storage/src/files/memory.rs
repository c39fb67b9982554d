//! A file system in memory, which knows what was synced.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, ErrorKind},
    path::Path,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, MutexGuard};
use rand::{Rng, RngExt};

use super::{File, Files, Lock, Space};

const SIZE: u64 = 100 << 30;
/// What a disk writes whole or not at all.
const SECTOR: usize = 512;

/// One process's access to a disk in memory. Clones are the same process.
#[derive(Clone)]
pub struct MemoryFiles {
    volume: Arc<Mutex<Volume>>,
    process: u64,
}

struct Volume {
    /// The root is the first. None is ever reused, so a file that is open stays valid.
    inodes: Vec<Inode>,
    /// The only one that is served.
    process: u64,
    lock: Weak<()>,
    /// How many more changes succeed.
    changes_left: Option<u64>,
    free: u64,
    syncs: u64,
}

#[derive(Clone)]
enum Inode {
    Folder { names: Names, synced: Names },
    File(Content),
}

type Names = BTreeMap<String, usize>;

#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    synced_length: usize,
    /// What was synced, once some of it has been overwritten or cut off.
    synced: Option<Vec<u8>>,
}

impl Default for MemoryFiles {
    fn default() -> Self {
        Self::holding(vec![Inode::Folder { names: Names::new(), synced: Names::new() }])
    }
}

impl fmt::Debug for MemoryFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryFiles")
    }
}

impl MemoryFiles {
    fn holding(inodes: Vec<Inode>) -> Self {
        let (lock, changes_left) = Default::default();
        let volume = Volume { inodes, process: 0, lock, changes_left, free: SIZE, syncs: 0 };
        Self { volume: Arc::new(Mutex::new(volume)), process: 0 }
    }

    /// Ends the process: all its access fails from now on, and its lock is free. This value becomes the next one's.
    pub fn kill(&mut self) {
        let mut volume = self.volume.lock();
        volume.process += 1;
        (volume.lock, volume.changes_left, self.process) = (Weak::new(), None, volume.process);
    }

    /// [`kill`](Self::kill), and forgets all that was not synced.
    pub fn cut_power(&mut self) {
        self.kill();
        self.volume.lock().inodes.iter_mut().for_each(Inode::forget);
    }

    /// [`kill`](Self::kill), and leaves of what was not synced anything: all, none, a part, zeros or garbage.
    pub fn garble(&mut self, random: &mut dyn Rng) {
        self.kill();
        for inode in &mut self.volume.lock().inodes {
            match inode {
                _ if random.random_bool(0.25) => inode.forget(),
                Inode::File(Content { bytes, synced_length, synced: None }) => {
                    garble_tail(bytes, *synced_length, random);
                }
                _ => {}
            }
            inode.sync();
        }
    }

    /// Another disk with the same content.
    pub fn copy(&self) -> Self {
        let mut inodes = self.volume.lock().inodes.clone();
        inodes.iter_mut().for_each(Inode::sync);
        Self::holding(inodes)
    }

    /// Changes a file behind the process's back, for good.
    pub fn damage(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut volume = self.volume.lock();
        let inode = volume.find(path)?;
        change(&mut volume.content(inode)?.bytes);
        volume.inodes[inode].sync();
        Ok(())
    }

    /// Removes a file behind the process's back, for good.
    pub fn lose(&self, path: &Path) -> io::Result<()> {
        self.remove_file(path)?;
        <dyn Files>::sync_parent(self, path)
    }

    /// The names in a folder, in order.
    pub fn names(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.list(folder)
    }

    /// Lets so many more writes, syncs and renames succeed, and fails the rest until the process ends.
    pub fn fail_after(&self, changes: u64) {
        self.volume.lock().changes_left = Some(changes);
    }

    /// Whether the next change will fail.
    pub fn is_failing(&self) -> bool {
        self.volume.lock().changes_left == Some(0)
    }

    /// Leaves this much room, which writes use up. `None` leaves plenty.
    pub fn set_free(&self, bytes: Option<u64>) {
        self.volume.lock().free = bytes.unwrap_or(SIZE);
    }

    /// How many syncs there have been.
    pub fn syncs(&self) -> u64 {
        self.volume.lock().syncs
    }

    fn reading(&self) -> io::Result<MutexGuard<'_, Volume>> {
        let volume = self.volume.lock();
        if volume.process == self.process { Ok(volume) } else { Err(ErrorKind::BrokenPipe.into()) }
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, Volume>> {
        let mut volume = self.reading()?;
        if let Some(left) = &mut volume.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("input/output error"))?;
        }
        Ok(volume)
    }

    fn sync(&self, inode: usize) -> io::Result<()> {
        let mut volume = self.changing()?;
        volume.inodes[inode].sync();
        volume.syncs += 1;
        Ok(())
    }
}

fn garble_tail(bytes: &mut Vec<u8>, synced: usize, random: &mut dyn Rng) {
    if random.random() {
        bytes.truncate(random.random_range(synced..=bytes.len()));
    }
    for sector in bytes[synced..].chunks_mut(SECTOR) {
        match random.random_range(0..6) {
            0 => sector.fill(0),
            1 => random.fill_bytes(sector),
            _ => {}
        }
    }
}

impl Inode {
    fn sync(&mut self) {
        match self {
            Self::Folder { names, synced } => synced.clone_from(names),
            Self::File(file) => (file.synced_length, file.synced) = (file.bytes.len(), None),
        }
    }

    fn forget(&mut self) {
        match self {
            Self::Folder { names, synced } => names.clone_from(synced),
            Self::File(file) => match file.synced.take() {
                Some(synced) => file.bytes = synced,
                None => file.bytes.truncate(file.synced_length),
            },
        }
    }
}

impl Volume {
    fn find(&mut self, path: &Path) -> io::Result<usize> {
        path.iter().filter(|name| *name != "/").try_fold(0, |folder, name| {
            let found = self.names(folder)?.get(&*name.to_string_lossy());
            found.copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    fn names(&mut self, inode: usize) -> io::Result<&mut Names> {
        match &mut self.inodes[inode] {
            Inode::Folder { names, .. } => Ok(names),
            Inode::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn content(&mut self, inode: usize) -> io::Result<&mut Content> {
        match &mut self.inodes[inode] {
            Inode::File(content) => Ok(content),
            Inode::Folder { .. } => Err(ErrorKind::IsADirectory.into()),
        }
    }

    /// The names beside `path`, and its own.
    fn place(&mut self, path: &Path) -> io::Result<(&mut Names, String)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let folder = self.find(parent)?;
        Ok((self.names(folder)?, name.to_string_lossy().into()))
    }

    fn create(&mut self, path: &Path, inode: Inode) -> io::Result<usize> {
        let number = self.inodes.len();
        let (names, name) = self.place(path)?;
        if *names.entry(name).or_insert(number) != number {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.inodes.push(inode);
        Ok(number)
    }

    fn unlink(&mut self, path: &Path) -> io::Result<usize> {
        let (names, name) = self.place(path)?;
        names.remove(&name).ok_or(ErrorKind::NotFound.into())
    }

    /// The bytes of a file, to be changed from `from` on.
    fn bytes_from(&mut self, inode: usize, from: usize) -> io::Result<&mut Vec<u8>> {
        let Content { bytes, synced_length, synced } = self.content(inode)?;
        if from < *synced_length {
            synced.get_or_insert_with(|| bytes[..*synced_length].into());
        }
        Ok(bytes)
    }
}

impl Files for MemoryFiles {
    fn exists(&self, path: &Path) -> bool {
        self.reading().is_ok_and(|mut volume| volume.find(path).is_ok())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut volume = self.reading()?;
        let inode = volume.find(folder)?;
        Ok(volume.names(inode)?.keys().cloned().collect())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut volume = self.reading()?;
        let inode = volume.find(path)?;
        Ok(volume.content(inode)?.bytes.clone())
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        let mut volume = self.reading()?;
        let inode = volume.find(path)?;
        Ok(volume.content(inode)?.bytes.len() as u64)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut volume = self.changing()?;
        let found = volume.find(path);
        let inode = found.or_else(|_| volume.create(path, Inode::File(Content::default())))?;
        Ok(Box::new(Open { files: self.clone(), inode }))
    }

    fn open_to_read(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let inode = self.reading()?.find(path)?;
        Ok(Box::new(Open { files: self.clone(), inode }))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.changing()?.unlink(path).map(drop)
    }

    fn create_dir(&self, path: &Path, _: u32) -> io::Result<()> {
        let empty = Inode::Folder { names: Names::new(), synced: Names::new() };
        self.changing()?.create(path, empty).map(drop)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.changing()?.unlink(path).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut volume = self.changing()?;
        if volume.find(to).is_ok_and(|it| volume.names(it).is_ok_and(|names| !names.is_empty())) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let inode = volume.unlink(from)?;
        let (names, name) = volume.place(to)?;
        names.insert(name, inode);
        Ok(())
    }

    fn sync_dir(&self, folder: &Path) -> io::Result<()> {
        let inode = self.reading()?.find(folder)?;
        self.sync(inode)
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        self.open(path)?;
        let (mut volume, lock) = (self.reading()?, Arc::new(()));
        if volume.lock.strong_count() > 0 {
            return Ok(None);
        }
        volume.lock = Arc::downgrade(&lock);
        Ok(Some(Box::new(lock)))
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { free: self.reading()?.free, size: SIZE })
    }
}

#[derive(Debug)]
struct Open {
    files: MemoryFiles,
    inode: usize,
}

impl File for Open {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let (mut volume, start) = (self.files.reading()?, usize::try_from(offset));
        let stored = &volume.content(self.inode)?.bytes;
        let found =
            stored.get(start.map_err(io::Error::other)?..).and_then(|it| it.get(..bytes.len()));
        bytes.copy_from_slice(found.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, new: &[u8], offset: u64) -> io::Result<()> {
        let mut volume = self.files.changing()?;
        let start = usize::try_from(offset).map_err(io::Error::other)?;
        let growth = (start + new.len()).saturating_sub(volume.content(self.inode)?.bytes.len());
        volume.free = volume.free.checked_sub(growth as u64).ok_or(ErrorKind::StorageFull)?;
        let bytes = volume.bytes_from(self.inode, start)?;
        bytes.resize(bytes.len() + growth, 0);
        bytes[start..][..new.len()].copy_from_slice(new);
        Ok(())
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        let length = usize::try_from(length).map_err(io::Error::other)?;
        self.files.changing()?.bytes_from(self.inode, length)?.resize(length, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.files.sync(self.inode)
    }
}

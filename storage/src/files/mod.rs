//! The file system, as far as a store needs one: the real one, and one in memory that a power cut can be played on.

mod memory;
mod os;

use std::{
    any::Any,
    fmt::Debug,
    io,
    path::{Path, PathBuf},
};

pub use self::memory::MemoryFiles;
pub(crate) use self::os::Os;

/// For a folder that will hold users' secrets, in files that RocksDB makes readable by all.
pub(crate) const PRIVATE: u32 = 0o700;
pub(crate) const SHARED: u32 = 0o777;

/// Held for as long as a directory is in use.
pub(crate) type Lock = Box<dyn Any + Send + Sync>;

/// The room on a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What is left.
    pub free: u64,
    /// What there is in all.
    pub size: u64,
}

pub(crate) trait Files: Debug + Send + Sync {
    fn exists(&self, path: &Path) -> bool;
    /// The names in a folder, in order.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn size(&self, path: &Path) -> io::Result<u64>;
    /// Opens a file for writing, and creates it if it is missing.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn open_to_read(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn create_dir(&self, path: &Path, mode: u32) -> io::Result<()>;
    fn remove_dir_all(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Makes the names in a folder durable.
    fn sync_dir(&self, folder: &Path) -> io::Result<()>;
    /// `None` if another process has the lock.
    fn lock(&self, path: &Path) -> io::Result<Option<Lock>>;
    fn space(&self, path: &Path) -> io::Result<Space>;
}

pub(crate) trait File: Debug + Send + Sync {
    /// Fills `bytes`, or fails with `UnexpectedEof`.
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn set_len(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl dyn Files + '_ {
    /// Writes a whole file and syncs it, though not its name.
    pub(crate) fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let file = self.open(path)?;
        file.set_len(0)?;
        file.write_at(content, 0)?;
        file.sync()
    }

    /// Replaces a small file so that a crash leaves the old content or the new.
    pub(crate) fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let draft = path.with_extension("new");
        self.write(&draft, content)?;
        self.rename_durably(&draft, path)
    }

    pub(crate) fn rename_durably(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.rename(from, to)?;
        self.sync_parent(to)
    }

    pub(crate) fn sync_parent(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), |parent| self.sync_dir(parent))
    }

    /// Creates a folder and those above it, where they are missing.
    pub(crate) fn create_dirs_durably(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing: Vec<&Path> = path.ancestors().take_while(|it| !self.exists(it)).collect();
        missing.into_iter().rev().try_for_each(|folder| match self.create_dir(folder, SHARED) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => self.sync_parent(folder),
        })
    }

    pub(crate) fn starting_with(&self, folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
        let names = self.list(folder)?.into_iter().filter(|name| name.starts_with(prefix));
        Ok(names.map(|name| folder.join(name)).collect())
    }

    /// A path in `folder` that is `prefix` and a number above those in use.
    pub(crate) fn unused(&self, folder: &Path, prefix: &str) -> PathBuf {
        let last = self.last_numbered(folder, prefix).map_or(0, |(number, _)| number);
        folder.join(format!("{prefix}{}", last + 1))
    }

    pub(crate) fn last_numbered(&self, folder: &Path, prefix: &str) -> Option<(u64, PathBuf)> {
        let numbered = self.list(folder).into_iter().flatten().filter_map(|name| {
            // An operator may have added to the name.
            let number = name.strip_prefix(prefix)?.parse::<u32>().unwrap_or(0);
            Some((number.into(), folder.join(name)))
        });
        numbered.max()
    }
}

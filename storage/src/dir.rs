//! The data directory: its lock, and the folder of each shard.
//!
//! A shard's folder appears, and is set aside, by one rename, so a crash leaves it whole or absent.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    Error, FORMAT_VERSION, Identity, OpenError, Options, Result, SHARD, Store, Wreck, db::Db,
    mark::SyncMark,
};

const LOCK_FILE: &str = "holdfast.lock";
/// Written into a shard's folder when a running node finds damage, so that the next start knows too.
pub(crate) const DAMAGE_NOTE: &str = "damaged";

/// A data directory, locked for as long as any clone, or any store opened from it, lives.
#[derive(Clone, Debug)]
pub struct DataDir {
    path: PathBuf,
    _lock: Arc<File>,
}

impl DataDir {
    /// Locks `path`, creating it if needed. Refuses a directory that holds someone else's files.
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        let failed = |error: io::Error| OpenError::at(path, error);
        create_dir_durably(path).map_err(failed)?;
        if is_foreign(path).map_err(failed)? {
            return Err(OpenError::Foreign(path.into()));
        }
        let lock =
            File::options().create(true).append(true).open(path.join(LOCK_FILE)).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: Arc::new(lock) }),
            Err(TryLockError::WouldBlock) => Err(OpenError::Locked(path.into())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens the store of `node`, or creates an empty one with a new disk id.
    pub fn open(&self, node: u32, options: &Options) -> Result<Arc<Store>, OpenError> {
        let failed = |error: Error| OpenError::at(&self.path, error);
        let shard_dir = self.shard_dir();
        if !shard_dir.exists() {
            self.create_shard(node, options).map_err(failed)?;
        }
        let identity = Identity::read(&shard_dir).map_err(failed)?;
        if identity.format > FORMAT_VERSION {
            return Err(OpenError::NewerFormat {
                path: self.path.clone(),
                stored: identity.format,
            });
        }
        if identity.node != node {
            return Err(OpenError::WrongNode {
                path: self.path.clone(),
                stored: identity.node,
                given: node,
            });
        }
        if let Ok(note) = fs::read(shard_dir.join(DAMAGE_NOTE)) {
            return Err(failed(Error::Damaged(String::from_utf8_lossy(&note).into())));
        }
        Store::open(self.clone(), identity, options).map(Arc::new).map_err(failed)
    }

    /// Whose data `path` holds, if anyone's. Neither locks nor creates it.
    pub fn identity(path: &Path) -> Result<Option<Identity>, OpenError> {
        let shard_dir = shard_dir(path);
        let identity = shard_dir.exists().then(|| Identity::read(&shard_dir));
        identity.transpose().map_err(|error| OpenError::at(path, error))
    }

    /// Creates the store of `node` with what `fill` puts into it. It appears only if `fill` succeeds, so
    /// that no node ever starts on half of it.
    pub fn create_filled(
        &self,
        node: u32,
        options: &Options,
        fill: impl FnOnce(&Arc<Store>) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.shard_dir().exists() {
            return Err(io::Error::other(format!("{:?} already holds a node's data", self.path)));
        }
        self.replace_with_filled(node, options, fill).map(drop)
    }

    /// [`create_filled`](Self::create_filled), but a store that is there is [set aside](Self::set_aside) once
    /// `fill` has succeeded. Returns what `fill` did, and where the old store went.
    pub fn replace_with_filled<T>(
        &self,
        node: u32,
        options: &Options,
        fill: impl FnOnce(&Arc<Store>) -> io::Result<T>,
    ) -> io::Result<(T, Option<PathBuf>)> {
        let draft = Self { path: self.shard_dir().with_extension("filling"), ..self.clone() };
        _ = fs::remove_dir_all(&draft.path);
        fs::create_dir(&draft.path)?;
        let filled = draft.open(node, options).map_err(io::Error::other).and_then(|it| fill(&it));
        let placed = filled.and_then(|filled| {
            let aside = self.shard_dir().exists().then(|| self.set_aside());
            let aside = aside.transpose().map_err(io::Error::other)?;
            rename_durably(&draft.shard_dir(), &self.shard_dir()).map(|()| (filled, aside))
        });
        _ = fs::remove_dir_all(&draft.path);
        placed
    }

    /// Opens the store for reading, however damaged it is.
    pub fn wreck(&self) -> Result<Wreck, OpenError> {
        Wreck::open(&self.shard_dir(), self.shard_dir().with_extension("salvaging"))
            .map_err(|error| OpenError::at(&self.path, error))
    }

    /// Undoes the last [`set_aside`](Self::set_aside), if the store that took its place has joined no cluster and so
    /// holds nothing. Returns where the store was.
    pub fn put_back(&self) -> Result<Option<PathBuf>, OpenError> {
        let has_joined = Self::identity(&self.path).map(|it| it.and_then(|it| it.cluster));
        let Some(aside) = self.last_set_aside().filter(|_| matches!(has_joined, Ok(None))) else {
            return Ok(None);
        };
        _ = fs::remove_dir_all(self.shard_dir());
        rename_durably(&aside, &self.shard_dir())
            .map_err(|error| OpenError::at(&self.path, error))?;
        Ok(Some(aside))
    }

    /// Moves a damaged store out of the way, so that the next `open` starts empty. Returns where it went.
    pub fn set_aside(&self) -> Result<PathBuf, OpenError> {
        let aside = unused(&self.path, &format!("shard-{SHARD}.damaged-"));
        rename_durably(&self.shard_dir(), &aside)
            .map_err(|error| OpenError::at(&self.path, error))?;
        Ok(aside)
    }

    pub(crate) fn shard_dir(&self) -> PathBuf {
        shard_dir(&self.path)
    }

    pub(crate) fn last_set_aside(&self) -> Option<PathBuf> {
        last_numbered(&self.path, &format!("shard-{SHARD}.damaged-")).map(|(_, path)| path)
    }

    fn create_shard(&self, node: u32, options: &Options) -> Result<()> {
        let draft = self.shard_dir().with_extension("new");
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        // It will hold users' secrets, in files that RocksDB makes readable by all.
        fs::DirBuilder::new().mode(0o700).create(&draft)?;
        Db::create(&draft, options)?;
        SyncMark::create(&draft)?;
        Identity::fresh(node).write(&draft)?;
        Ok(rename_durably(&draft, &self.shard_dir())?)
    }
}

fn shard_dir(data_dir: &Path) -> PathBuf {
    data_dir.join(format!("shard-{SHARD}"))
}

/// A path in `folder` that is `prefix` and a number above those in use.
pub(crate) fn unused(folder: &Path, prefix: &str) -> PathBuf {
    let last = last_numbered(folder, prefix).map_or(0, |(number, _)| number);
    folder.join(format!("{prefix}{}", last + 1))
}

fn last_numbered(folder: &Path, prefix: &str) -> Option<(u64, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let numbered = entries.filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        // An operator may have added to the name.
        let number = name.strip_prefix(prefix)?.parse::<u32>().unwrap_or(0);
        Some((number.into(), entry.path()))
    });
    numbered.max()
}

fn is_foreign(path: &Path) -> io::Result<bool> {
    let mut foreign = false;
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        let name = name.to_string_lossy();
        if name == LOCK_FILE || name.starts_with("shard-") {
            return Ok(false);
        }
        foreign |= !name.starts_with('.') && name != "lost+found";
    }
    Ok(foreign)
}

fn create_dir_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    fs::create_dir_all(&path)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// Replaces a small file so that a crash leaves the old content or the new.
pub(crate) fn replace_file(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let draft = folder.join(name).with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    rename_durably(&draft, &folder.join(name))
}

pub(crate) fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

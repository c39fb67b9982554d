//! The data directory: its lock, and the folder of each shard.
//!
//! A shard's folder appears, and is set aside, by one rename, so a crash leaves it whole or absent.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    db::DAMAGE_NOTE,
    disk::Disk,
    engine,
    error::{Error, Result},
    files::{Files, Lock, Os, PRIVATE, SHARED},
    identity::{FORMAT_VERSION, Identity, SHARD},
    journal::Journal,
    mark::SyncMark,
    options::Options,
    store::Store,
    wreck::Wreck,
};

const LOCK_FILE: &str = "holdfast.lock";

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum OpenError {
    #[error("data directory {0:?} is locked by another Holdfast process")]
    Locked(PathBuf),
    #[error("{0:?} is not a Holdfast data directory, and is not empty")]
    Foreign(PathBuf),
    #[error("data directory {path:?} belongs to node {stored}, not to node {given}")]
    WrongNode { path: PathBuf, stored: u32, given: u32 },
    #[error(
        "data directory {path:?} has format {stored}; this release reads format {FORMAT_VERSION}: upgrade Holdfast"
    )]
    NewerFormat { path: PathBuf, stored: u32 },
    #[error("data directory {path:?} is damaged: {reason}")]
    Damaged { path: PathBuf, reason: String },
    #[error("internal error in data directory {path:?}: {reason}")]
    Bug { path: PathBuf, reason: String },
    #[error("cannot use data directory {path:?}: {reason}")]
    Io { path: PathBuf, reason: String },
}

impl OpenError {
    fn at(path: impl Into<PathBuf>, error: impl Into<Error>) -> Self {
        let path = path.into();
        match error.into() {
            Error::Damaged(reason) => Self::Damaged { path, reason },
            Error::Bug(reason) => Self::Bug { path, reason },
            Error::Io(reason) => Self::Io { path, reason },
            error @ Error::Removed => Self::Bug { path, reason: error.to_string() },
        }
    }
}

/// A data directory, locked for as long as any clone, or any store opened from it, lives.
#[derive(Clone, Debug)]
pub struct DataDir {
    path: PathBuf,
    disk: Disk,
    lock: Arc<Lock>,
}

impl DataDir {
    /// Locks `path`, creating it if needed. Refuses a directory that holds someone else's files.
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        Self::lock_on(Disk::default(), path)
    }

    /// [`lock`](Self::lock), on any disk.
    pub fn lock_on(disk: Disk, path: &Path) -> Result<Self, OpenError> {
        let (files, failed) = (&*disk.files, |error: io::Error| OpenError::at(path, error));
        files.create_dirs_durably(path).map_err(failed)?;
        if is_foreign(&files.list(path).map_err(failed)?) {
            return Err(OpenError::Foreign(path.into()));
        }
        let lock = files.lock(&path.join(LOCK_FILE)).map_err(failed)?;
        let lock = Arc::new(lock.ok_or_else(|| OpenError::Locked(path.into()))?);
        Ok(Self { path: path.into(), disk, lock })
    }

    /// Opens the store of `node`, or creates an empty one with a new disk id.
    pub fn open(&self, node: u32, options: &Options) -> Result<Arc<Store>, OpenError> {
        let failed = |error: Error| OpenError::at(&self.path, error);
        let shard_dir = self.shard_dir();
        if !self.files().exists(&shard_dir) {
            self.create_shard(node, options).map_err(failed)?;
        }
        let identity = Identity::read(self.files(), &shard_dir).map_err(failed)?;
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
        if let Ok(note) = self.files().read(&shard_dir.join(DAMAGE_NOTE)) {
            return Err(failed(Error::Damaged(String::from_utf8_lossy(&note).into())));
        }
        let Disk { files, driver, .. } = &self.disk;
        let place = (&*shard_dir, Arc::clone(&self.lock));
        let journal = Journal::open((Arc::clone(files), &**driver), place, identity, options)
            .map_err(failed)?;
        let replaces_damaged = self.last_set_aside().is_some();
        Store::open(&self.disk, journal, replaces_damaged, options).map(Arc::new).map_err(failed)
    }

    /// Whose data `path` holds, if anyone's. Neither locks nor creates it.
    pub fn identity(path: &Path) -> Result<Option<Identity>, OpenError> {
        identity(&Os, path)
    }

    /// Creates the store of `node` with what `fill` puts into it. It appears only if `fill` succeeds, so
    /// that no node ever starts on half of it.
    pub fn create_filled(
        &self,
        node: u32,
        options: &Options,
        fill: impl FnOnce(&Arc<Store>) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.files().exists(&self.shard_dir()) {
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
        _ = self.files().remove_dir_all(&draft.path);
        self.files().create_dir(&draft.path, SHARED)?;
        let filled = draft.open(node, options).map_err(io::Error::other).and_then(|it| fill(&it));
        let placed = filled.and_then(|filled| {
            let aside = self.files().exists(&self.shard_dir()).then(|| self.set_aside());
            let aside = aside.transpose().map_err(io::Error::other)?;
            self.files()
                .rename_durably(&draft.shard_dir(), &self.shard_dir())
                .map(|()| (filled, aside))
        });
        _ = self.files().remove_dir_all(&draft.path);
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
        let has_joined = identity(self.files(), &self.path).map(|it| it.and_then(|it| it.cluster));
        let Some(aside) = self.last_set_aside().filter(|_| matches!(has_joined, Ok(None))) else {
            return Ok(None);
        };
        _ = self.files().remove_dir_all(&self.shard_dir());
        self.files()
            .rename_durably(&aside, &self.shard_dir())
            .map_err(|error| OpenError::at(&self.path, error))?;
        Ok(Some(aside))
    }

    /// Moves a damaged store out of the way, so that the next `open` starts empty. Returns where it went.
    pub fn set_aside(&self) -> Result<PathBuf, OpenError> {
        let aside = self.files().unused(&self.path, &format!("shard-{SHARD}.damaged-"));
        self.files()
            .rename_durably(&self.shard_dir(), &aside)
            .map_err(|error| OpenError::at(&self.path, error))?;
        Ok(aside)
    }

    fn files(&self) -> &dyn Files {
        &*self.disk.files
    }

    fn shard_dir(&self) -> PathBuf {
        shard_dir(&self.path)
    }

    fn last_set_aside(&self) -> Option<PathBuf> {
        self.files()
            .last_numbered(&self.path, &format!("shard-{SHARD}.damaged-"))
            .map(|(_, path)| path)
    }

    fn create_shard(&self, node: u32, options: &Options) -> Result<()> {
        let draft = self.shard_dir().with_extension("new");
        if self.files().exists(&draft) {
            self.files().remove_dir_all(&draft)?;
        }
        self.files().create_dir(&draft, PRIVATE)?;
        self.disk.driver.create(&draft.join(engine::FOLDER), options)?;
        SyncMark::create(self.files(), &draft)?;
        Identity::fresh(node).write(self.files(), &draft)?;
        Ok(self.files().rename_durably(&draft, &self.shard_dir())?)
    }
}

fn shard_dir(data_dir: &Path) -> PathBuf {
    data_dir.join(format!("shard-{SHARD}"))
}

fn identity(files: &dyn Files, data_dir: &Path) -> Result<Option<Identity>, OpenError> {
    let shard_dir = shard_dir(data_dir);
    let identity = files.exists(&shard_dir).then(|| Identity::read(files, &shard_dir));
    identity.transpose().map_err(|error| OpenError::at(data_dir, error))
}

fn is_foreign(names: &[String]) -> bool {
    !names.iter().any(|name| name == LOCK_FILE || name.starts_with("shard-"))
        && names.iter().any(|name| !name.starts_with('.') && name != "lost+found")
}

//! An open engine as the root or one shard sees it, and the fault that stops them all.

use std::{
    path::PathBuf,
    sync::{
        Arc, Once, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use holdfast_model::ShardId;
use parking_lot::Mutex;

use crate::{
    engine::{Engine, Family, Rows, Scope, Span, Visit},
    error::{Error, Result},
    files::{Files, Lock},
};

/// Written into the store's folder when a running node finds damage, so that the next start knows too.
pub(crate) const DAMAGE_NOTE: &str = "damaged";
/// Where in the store's folder each shard has its own.
pub(crate) const SHARDS_FOLDER: &str = "shards";

type FaultHandler = Box<dyn FnOnce(Error) + Send>;

/// Tells the root and the replicas apart, also two of one shard that follow each other, until the node stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tenant(u64);

pub(crate) struct Db {
    /// It has the rows of every scope.
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) files: Arc<dyn Files>,
    pub(crate) shard_dir: PathBuf,
    pub(crate) scope: Scope,
    pub(crate) tenant: Tenant,
    is_removed: AtomicBool,
    /// Last, so that the directory stays locked until the engine has closed.
    common: Arc<Common>,
}

struct Common {
    folder: PathBuf,
    tenants: AtomicU64,
    fault: OnceLock<Error>,
    noted: Once,
    fault_handlers: Mutex<Vec<(Tenant, FaultHandler)>>,
    _lock: Arc<Lock>,
}

impl Db {
    /// The root's.
    pub(crate) fn new(
        engine: Box<dyn Engine>,
        files: Arc<dyn Files>,
        shard_dir: PathBuf,
        lock: Arc<Lock>,
    ) -> Self {
        let (tenants, fault, fault_handlers, is_removed) = Default::default();
        let (folder, noted) = (shard_dir.clone(), Once::new());
        let common =
            Arc::new(Common { folder, tenants, fault, noted, fault_handlers, _lock: lock });
        let (scope, tenant) = (Scope::ROOT, Tenant(0));
        Self { engine: engine.into(), files, shard_dir, scope, tenant, is_removed, common }
    }

    pub(crate) fn of_shard(&self, shard: ShardId) -> Self {
        Self {
            engine: Arc::clone(&self.engine),
            files: Arc::clone(&self.files),
            shard_dir: self.common.folder.join(SHARDS_FOLDER).join(shard.to_string()),
            scope: Scope(Some(shard)),
            tenant: Tenant(self.common.tenants.fetch_add(1, SeqCst) + 1),
            is_removed: AtomicBool::new(false),
            common: Arc::clone(&self.common),
        }
    }

    /// From now on it fails, and faults nothing else.
    pub(crate) fn retire(&self) {
        self.is_removed.store(true, SeqCst);
        let mut handlers = self.common.fault_handlers.lock();
        let own: Vec<_> = handlers.extract_if(.., |(tenant, _)| *tenant == self.tenant).collect();
        // What they hold may call the store as it goes.
        drop(handlers);
        drop(own);
    }

    pub(crate) fn present(&self) -> Result<()> {
        if self.is_removed.load(SeqCst) { Err(Error::Removed) } else { Ok(()) }
    }

    /// Fails if the store has ever failed.
    pub(crate) fn healthy(&self) -> Result<()> {
        self.present()?;
        self.common.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Passes a result on, and faults the store if it is an error. What was read during a removal is void.
    pub(crate) fn check<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        self.present()?;
        result.map_err(|error| self.fail(error.into()))
    }

    pub(crate) fn fail(&self, error: Error) -> Error {
        if self.present().is_err() || error == Error::Removed {
            return Error::Removed;
        }
        if self.common.fault.set(error.clone()).is_ok() {
            self.note_damage();
            let handlers = std::mem::take(&mut *self.common.fault_handlers.lock());
            handlers.into_iter().for_each(|(_, handler)| handler(error.clone()));
        }
        error
    }

    /// The first fault. Callers are failed before the note of it is written, so this may wait for that.
    pub(crate) fn fault(&self) -> Option<Error> {
        self.common.fault.get().cloned().inspect(|_| self.note_damage())
    }

    fn note_damage(&self) {
        let Common { folder, fault, noted, .. } = &*self.common;
        noted.call_once(|| {
            if let Some(Error::Damaged(reason)) = fault.get()
                && let Err(cause) = self.files.replace(&folder.join(DAMAGE_NOTE), reason.as_bytes())
            {
                tracing::warn!(%cause, "cannot leave a note of the damage");
            }
        });
    }

    pub(crate) fn on_fault(&self, handler: FaultHandler) {
        let mut handlers = self.common.fault_handlers.lock();
        match self.healthy() {
            Ok(()) => handlers.push((self.tenant, handler)),
            Err(Error::Removed) => {}
            Err(error) => handler(error),
        }
    }
}

/// A read that fails faults the store.
impl Rows for Db {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.check(self.scope.of(&*self.engine).get(family, key))
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        self.check(self.scope.of(&*self.engine).visit(family, span, visit))
    }
}

//! An open engine, and the fault that stops it.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use crate::{
    engine::{Engine, Family, Rows, Span, Visit},
    error::{Error, Result},
    files::{Files, Lock},
};

/// Written into a shard's folder when a running node finds damage, so that the next start knows too.
pub(crate) const DAMAGE_NOTE: &str = "damaged";

type FaultHandler = Box<dyn FnOnce(Error) + Send>;

pub(crate) struct Db {
    pub(crate) engine: Box<dyn Engine>,
    pub(crate) files: Arc<dyn Files>,
    pub(crate) shard_dir: PathBuf,
    fault: OnceLock<Error>,
    fault_handlers: Mutex<Vec<FaultHandler>>,
    /// Last, so that the directory stays locked until the engine has closed.
    _lock: Arc<Lock>,
}

impl Db {
    pub(crate) fn new(
        engine: Box<dyn Engine>,
        files: Arc<dyn Files>,
        shard_dir: PathBuf,
        lock: Arc<Lock>,
    ) -> Self {
        let (fault, fault_handlers) = Default::default();
        Self { engine, files, shard_dir, fault, fault_handlers, _lock: lock }
    }

    /// Fails if the store has ever failed.
    pub(crate) fn healthy(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Passes a result on, and faults the store if it is an error.
    pub(crate) fn check<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        result.map_err(|error| self.fail(error.into()))
    }

    pub(crate) fn fail(&self, error: Error) -> Error {
        if self.fault.set(error.clone()).is_ok() {
            if let Error::Damaged(reason) = &error
                && let Err(cause) =
                    self.files.replace(&self.shard_dir.join(DAMAGE_NOTE), reason.as_bytes())
            {
                tracing::warn!(%cause, "cannot leave a note of the damage");
            }
            let handlers = std::mem::take(&mut *self.fault_handlers.lock());
            handlers.into_iter().for_each(|handler| handler(error.clone()));
        }
        error
    }

    pub(crate) fn on_fault(&self, handler: FaultHandler) {
        let mut handlers = self.fault_handlers.lock();
        match self.healthy() {
            Ok(()) => handlers.push(handler),
            Err(error) => handler(error),
        }
    }
}

/// A read that fails faults the store.
impl Rows for Db {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.check(self.engine.get(family, key))
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        self.check(self.engine.visit(family, span, visit))
    }
}

//! The lock of a view. A request that holds a view checks rights in the root's, which may be the same one.

use holdfast_queue::view::View;
use parking_lot::{RecursiveRwLock, RecursiveRwLockReadGuard, RecursiveRwLockWriteGuard, RwLock};

pub(crate) type ViewGuard<'a> = RecursiveRwLockReadGuard<'a, View>;

#[derive(Default)]
pub(crate) struct ViewLock {
    view: RecursiveRwLock<View>,
    /// Keeps new requests out while apply waits, which that kind of lock alone would not.
    gate: RwLock<()>,
}

impl ViewLock {
    pub(crate) fn read(&self) -> ViewGuard<'_> {
        drop(self.gate.read());
        self.view.read()
    }

    /// For a caller who may have it already.
    pub(crate) fn read_again(&self) -> ViewGuard<'_> {
        self.view.read()
    }

    pub(crate) fn write(&self) -> RecursiveRwLockWriteGuard<'_, View> {
        let _closed = self.gate.write();
        self.view.write()
    }
}

//! The store, as async code reaches it.

use std::ops::Deref;
use std::sync::Arc;

use holdfast_host::{Host, Os};
use holdfast_storage::Store;

#[derive(Clone)]
pub(crate) struct StoreHandle {
    store: Arc<Store>,
    pub(super) host: Arc<dyn Host>,
}

impl StoreHandle {
    pub(crate) fn new(store: Arc<Store>, host: Arc<dyn Host>) -> Self {
        Self { store, host }
    }

    /// For a node that is not running.
    pub(crate) fn offline(store: &Arc<Store>) -> Self {
        Self::new(store.clone(), Arc::new(Os))
    }

    /// Runs `work` where it may block.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let store = self.store.clone();
        self.host.blocking(move || work(&store)).await
    }
}

impl Deref for StoreHandle {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

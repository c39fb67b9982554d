//! Brings leases from the disk into the view, which keeps only those in use.

use std::sync::Arc;

use holdfast_model::{LedgerId, Result};
use holdfast_queue::view::Window;
use holdfast_storage::Store;

use super::Shard;
use crate::hold::HoldKey;

impl Shard {
    /// Reads a ledger's leases into the view.
    pub(crate) async fn load_leases(self: &Arc<Self>, ledger: LedgerId) -> Result<()> {
        let shard = Arc::clone(self);
        // All on the blocking thread, so that a caller who leaves cannot stop it halfway.
        let load = move |store: &Store| {
            let now_ms = shard.now_ms(&shard.view());
            if shard.view_mut().leases.begin_load(ledger, now_ms) {
                let window = Window::read(store, ledger)?;
                shard.view_mut().leases.finish_load(ledger, window);
                let topic = shard.view().ledgers.get(&ledger).map(|row| row.topic);
                topic
                    .into_iter()
                    .for_each(|topic| shard.commons.holds.wake(HoldKey::Topic(topic), None));
            }
            Ok(())
        };
        self.on_disk(load).await
    }
}

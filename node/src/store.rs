//! Opens the store, and decides what damage to it means.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use holdfast_storage::{DataDir, Disk, OpenError, Options, Store};

use crate::config::Settings;

/// Whether other nodes hold what this one does, so that it can be refilled.
fn has_copies(settings: &Settings) -> bool {
    settings.peers().len() > 1
}

pub(crate) fn open(settings: &Settings, disk: Disk) -> Result<Arc<Store>> {
    let dir = DataDir::lock_on(disk, &settings.data_dir)?;
    let open = || dir.open(settings.id, &Options { memory_bytes: settings.memory() });
    match open() {
        Err(OpenError::Damaged { reason, .. }) if has_copies(settings) => {
            let moved_to = dir.set_aside()?;
            tracing::error!(
                reason,
                ?moved_to,
                "the store is damaged: set it aside, and refilling from the other nodes"
            );
            Ok(open()?)
        }
        Err(error @ OpenError::Damaged { .. }) => Err(beyond_repair(&error)),
        Err(error @ OpenError::Bug { .. }) => Err(halted(&error)),
        opened => Ok(opened?),
    }
}

/// Acts on damage that was found after the store had opened. Fails if a new start would not repair it.
pub(crate) fn repair(settings: &Settings, damage: &holdfast_storage::Error) -> Result<()> {
    if !has_copies(settings) {
        return Err(beyond_repair(damage));
    }
    tracing::error!(%damage, "restarting to repair the store");
    Ok(())
}

/// Every replica may hit the same bug, so a node that gave up its store over one could take the last copy with it.
pub(crate) fn halted(bug: &dyn std::error::Error) -> Error {
    anyhow!(
        "{bug}. The store passes its checksums, so this is a bug in Holdfast and the files are left as they \
         are. Only if the other nodes serve, `holdfast rejoin` has them refill this one"
    )
}

fn beyond_repair(damage: &dyn std::error::Error) -> Error {
    anyhow!(
        "{damage}. This node has no peers to refill it, so its files are left as they are: \
         `holdfast salvage` keeps what is whole, or restore a backup"
    )
}

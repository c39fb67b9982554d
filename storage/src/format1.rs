//! All that this crate knows of format 1, which release 0.1 wrote.
//!
//! Format 2 only adds to it, so no file is rewritten. What matters is that 0.1 never sees the additions.

use std::path::Path;

use crate::{FORMAT_VERSION, Identity, Result};

/// Marks a folder of format 1 as this release's, by one rename. Must come before the first write to it.
pub(crate) fn upgrade(identity: Identity, shard_dir: &Path) -> Result<Identity> {
    if identity.format != 1 {
        return Ok(identity);
    }
    let upgraded = Identity { format: FORMAT_VERSION, ..identity };
    upgraded.write(shard_dir)?;
    tracing::info!(
        format = FORMAT_VERSION,
        "upgraded the data directory: release 0.1 now refuses it"
    );
    Ok(upgraded)
}

//! Backups of a live cluster.

use std::sync::Arc;

use tonic::Streaming;

use crate::{
    Client, Result,
    call::Effect,
    proto::{BackupPart, BackupRequest},
    transport::Node,
};

/// A backup that one node is sending. It does not fail over: after an error, start another.
#[derive(Debug)]
pub struct Backup {
    node: Arc<Node>,
    parts: Streaming<BackupPart>,
}

impl Client {
    /// Starts a backup of all that has been acknowledged.
    pub async fn backup(&self) -> Result<Backup> {
        let start = |node: Arc<Node>, request: BackupRequest| async move {
            let response = node.admin().backup(request).await?;
            Ok(response.map(|parts| Backup { node, parts }))
        };
        self.call(Effect::Read, BackupRequest {}, start).await
    }
}

impl Backup {
    /// The next part of the file, or `None` once it is whole.
    pub async fn next(&mut self) -> Result<Option<BackupPart>> {
        self.parts.message().await.map_err(|status| self.node.error(&status).harmless())
    }
}

//! Takes a backup of a running node.

use std::io;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::store::{BackupWriter, Exporting, StoreHandle};

/// A backup being taken. Its node frees no disk space until it is read to the end or dropped, and gives it up
/// if it is not read for a minute.
pub struct Backup {
    file: BackupWriter,
    estimated_bytes: u64,
    _one_at_a_time: OwnedSemaphorePermit,
}

impl Backup {
    pub(crate) async fn start(
        store: &StoreHandle,
        bytes_per_second: u64,
        permit: OwnedSemaphorePermit,
    ) -> io::Result<Self> {
        let file = BackupWriter::new(Exporting::start(store, 0, bytes_per_second).await?);
        let stats = store.run(|store| store.stats()).await;
        Ok(Self {
            file,
            estimated_bytes: stats.table_bytes + stats.body_bytes + stats.memtable_bytes,
            _one_at_a_time: permit,
        })
    }

    /// The size of the store, which the backup's is usually somewhat below.
    pub fn estimated_bytes(&self) -> u64 {
        self.estimated_bytes
    }

    /// The next bytes of the file, or `None` at its end.
    pub async fn next_bytes(&mut self) -> io::Result<Option<Bytes>> {
        self.file.next_bytes().await
    }
}

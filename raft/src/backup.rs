//! Takes a backup of a running cluster.

use std::io;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;

use crate::store::{BackupHeader, BackupPart, BackupWriter, Exporting, StoreHandle};

/// The state of one replica at one entry, being read. It frees no disk space until this is read to the end or dropped,
/// and gives it up if it is not read for a minute.
pub struct Cut(Exporting);

impl Cut {
    pub(crate) async fn start(store: &StoreHandle, bytes_per_second: u64) -> io::Result<Self> {
        Exporting::start(store, 0, bytes_per_second).await.map(Self)
    }

    pub(crate) fn header(&self) -> BackupHeader {
        let progress = &self.0.progress;
        BackupHeader::new(progress.format, progress.applied.map(|it| it.index), progress.time_ms)
    }

    pub(crate) fn into_parts(self) -> BoxStream<'static, io::Result<BackupPart>> {
        let next = |mut cut: Self| async move {
            Ok(cut.next_chunk().await?.map(|chunk| (BackupPart::Chunk(chunk), cut)))
        };
        stream::try_unfold(self, next).boxed()
    }

    /// `None` at the end.
    pub async fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        self.0.next_chunk().await
    }
}

/// A backup being taken.
pub struct Backup {
    pub(crate) file: BackupWriter,
    pub(crate) estimated_bytes: u64,
    pub(crate) _one_at_a_time: OwnedSemaphorePermit,
}

impl Backup {
    /// The size of the stores, which the backup's is usually somewhat below.
    pub fn estimated_bytes(&self) -> u64 {
        self.estimated_bytes
    }

    /// The next bytes of the file, or `None` at its end.
    pub async fn next_bytes(&mut self) -> io::Result<Option<Bytes>> {
        self.file.next_bytes().await
    }
}

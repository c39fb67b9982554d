//! Reads a consistent copy of the store, a few chunks ahead of whoever takes them.

use std::io;

use bytes::Bytes;
use holdfast_storage::{Export, Result};
use tokio::sync::mpsc;
use tokio::time::{Duration, Instant, sleep_until};

use super::{Progress, SnapshotMeta, StoreHandle, snapshot_meta};

/// An export that nobody reads for this long is given up, since it keeps the disk from being freed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A chunk may be as large as an entry. At a low rate, its full pause would outlast [`IDLE_TIMEOUT`] or the
/// receiver's patience, and the export would start over for ever.
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// Nothing is reclaimed until this is dropped or read to its end.
pub(crate) struct Exporting {
    pub(crate) meta: SnapshotMeta,
    pub(crate) progress: Progress,
    /// `None` marks the end, so that an export that was given up does not pass for one that finished.
    chunks: mpsc::Receiver<Result<Option<Bytes>>>,
    pub(crate) bytes_per_second: u64,
    next_due: Instant,
}

impl Exporting {
    /// Exports the state, and the entries from `first_entry` on that it points into.
    pub(crate) async fn start(
        store: &StoreHandle,
        first_entry: u64,
        bytes_per_second: u64,
    ) -> io::Result<Self> {
        let begin = move |store: &holdfast_storage::Store| -> Result<_> {
            let export = store.export(first_entry)?;
            Ok((snapshot_meta(&export)?, Progress::load(&export)?, export))
        };
        let (meta, progress, export) = store.run(begin).await?;
        let (send, chunks) = mpsc::channel(2);
        tokio::spawn(read_ahead(store.clone(), export, send));
        Ok(Self { meta, progress, chunks, bytes_per_second, next_due: Instant::now() })
    }

    pub(crate) async fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        // Timers are coarser than chunks, so a little lateness is made up for.
        const CREDIT: Duration = Duration::from_millis(50);
        sleep_until(self.next_due).await;
        let chunk =
            self.chunks.recv().await.ok_or_else(|| io::Error::other("the export broke off"))??;
        let cost = pause_after(chunk.as_ref().map_or(0, Bytes::len), self.bytes_per_second);
        self.next_due = (self.next_due + CREDIT).max(Instant::now()) - CREDIT + cost;
        Ok(chunk)
    }
}

async fn read_ahead(
    store: StoreHandle,
    mut export: Export,
    chunks: mpsc::Sender<Result<Option<Bytes>>>,
) {
    loop {
        let chunk;
        (chunk, export) = store.run(move |_| (export.next_chunk(), export)).await;
        let is_last = !matches!(chunk, Ok(Some(_)));
        if chunks.send_timeout(chunk, IDLE_TIMEOUT).await.is_err() || is_last {
            return;
        }
    }
}

fn pause_after(bytes: usize, bytes_per_second: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64).min(MAX_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_chunk_at_a_low_rate_does_not_time_the_export_out() {
        assert_eq!(pause_after(256 << 10, 128 << 10), Duration::from_secs(2));
        assert_eq!(pause_after(16 << 20, 128 << 10), MAX_PAUSE);
    }
}

//! All that a store takes from its machine: files, an engine, and a thread for its flusher.

use std::{
    fmt, io,
    sync::Arc,
    thread::{self, JoinHandle},
};

use crate::{
    bodies::Sizes,
    engine::{Driver, rocks::RocksDriver, twin::TwinDriver},
    files::{Files, MemoryFiles, Os},
    flusher::Flusher,
};

type StartFlusher = dyn Fn(Flusher) -> io::Result<Option<JoinHandle<()>>> + Send + Sync;

/// Where stores live. The default is RocksDB, on the operating system's files.
#[derive(Clone)]
pub struct Disk {
    pub(crate) files: Arc<dyn Files>,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) start_flusher: Arc<StartFlusher>,
    pub(crate) body_sizes: Sizes,
}

impl Default for Disk {
    #[expect(clippy::disallowed_methods, reason = "the real disk has a real thread")]
    fn default() -> Self {
        let start_flusher = |flusher: Flusher| {
            let thread = thread::Builder::new().name("flusher".into());
            thread.spawn(|| flusher.run_until_closed()).map(Some)
        };
        Self {
            files: Arc::new(Os),
            driver: Arc::new(RocksDriver),
            start_flusher: Arc::new(start_flusher),
            body_sizes: Sizes { least_body: 32 << 10, file: 64 << 20 },
        }
    }
}

impl Disk {
    /// RocksDB's twin, whose table files hold `table_bytes` of the log each. Bodies and their files are smaller in
    /// proportion. No thread is started: `drive` is given the flusher of each store that is opened.
    pub fn in_memory(
        files: MemoryFiles,
        table_bytes: u64,
        drive: impl Fn(Flusher) + Send + Sync + 'static,
    ) -> Self {
        let files: Arc<dyn Files> = Arc::new(files);
        Self {
            driver: Arc::new(TwinDriver { files: Arc::clone(&files), table_bytes }),
            files,
            start_flusher: Arc::new(move |flusher| {
                drive(flusher);
                Ok(None)
            }),
            body_sizes: Sizes {
                least_body: usize::try_from(table_bytes / 512).unwrap_or(usize::MAX).max(64),
                file: table_bytes.saturating_mul(4),
            },
        }
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.driver.fmt(f)
    }
}

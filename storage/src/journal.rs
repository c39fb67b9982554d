//! The one way into RocksDB's write-ahead log. It orders the writes, stamps them, syncs them, and keeps the
//! evidence from which [`wal`](crate::wal) later tells how far they were synced:
//!
//! | Evidence | Lags | Lost by |
//! |---|---|---|
//! | each write's stamp | until the next write | harm to all later writes |
//! | the note `confirmed` | not at all | a power cut |
//! | the sync mark | up to a second | nothing |

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::{Mutex, MutexGuard};
use rocksdb::WriteBatch;

use crate::{
    Identity, Latency, Note, Options, Result,
    db::{self, Db},
    format1,
    mark::SyncMark,
    wal::{Survey, writes::Stamp},
};

const CONFIRMED_NOTE: &str = "confirmed";

pub(crate) struct Journal {
    pub(crate) db: Arc<Db>,
    pub(crate) fsyncs: Latency,
    identity: Mutex<Identity>,
    /// The end of the last write to the state. Held across each write, or RocksDB would merge two into one record.
    state: Mutex<u64>,
    synced: AtomicU64,
    confirmed: Note,
    mark: Mutex<SyncMark>,
}

/// The right to write next.
pub(crate) struct Turn<'a> {
    journal: &'a Journal,
    state: MutexGuard<'a, u64>,
}

impl Journal {
    /// Opens RocksDB, without what a power cut has torn.
    pub(crate) fn open(shard_dir: &Path, identity: Identity, options: &Options) -> Result<Self> {
        let (mark, confirmed) =
            (SyncMark::open(shard_dir)?, Note::open(shard_dir, CONFIRMED_NOTE)?);
        let marked = noted(&confirmed, &identity).max(mark.sequence());
        let survey =
            Survey::of(&shard_dir.join(db::FOLDER), format1::stamping_disk(&identity), marked)?;
        format1::check_holes(&identity, &survey)?;
        survey.drop_tails(shard_dir)?;

        let db = Arc::new(Db::open(shard_dir, options)?);
        format1::check_end(&identity, &db, mark.sequence())?;
        Ok(Self {
            // Opening has flushed all that the WALs held.
            synced: db.rocks.latest_sequence_number().into(),
            db,
            fsyncs: Latency::default(),
            identity: Mutex::new(identity),
            state: Mutex::default(),
            confirmed,
            mark: Mutex::new(mark),
        })
    }

    pub(crate) fn identity(&self) -> Identity {
        *self.identity.lock()
    }

    pub(crate) fn set_cluster(&self, cluster: u64) -> Result<()> {
        let mut identity = self.writable()?;
        let joined = Identity { cluster: Some(cluster), ..*identity };
        self.db.check(joined.write(&self.db.shard_dir))?;
        *identity = joined;
        Ok(())
    }

    /// The identity, once it names the format that is about to be written.
    fn writable(&self) -> Result<MutexGuard<'_, Identity>> {
        let mut identity = self.identity.lock();
        self.db.check(format1::upgrade(&mut identity, &self.db.shard_dir))?;
        Ok(identity)
    }

    pub(crate) fn turn(&self) -> Turn<'_> {
        Turn { journal: self, state: self.state.lock() }
    }

    /// Makes every write so far durable.
    pub(crate) fn sync(&self) -> Result<()> {
        let (written, began) = (self.db.rocks.latest_sequence_number(), Instant::now());
        self.db.check(self.db.rocks.flush_wal(true))?;
        self.fsyncs.observe_since(began);
        // After a failed fsync the kernel forgets the lost pages, so a later one may falsely succeed.
        self.db.healthy()?;
        if self.synced.fetch_max(written, Relaxed) < written {
            self.confirmed.set(&(self.identity().disk, written));
        }
        Ok(())
    }

    /// Durably records how far the writes are synced.
    pub(crate) fn mark(&self) -> Result<()> {
        drop(self.writable()?);
        self.db.check(self.mark.lock().advance(self.synced.load(Relaxed)))
    }
}

/// How far the writes in `shard_dir` were synced, going by whichever of its marks can still be read.
pub(crate) fn marked(shard_dir: &Path, identity: &Identity) -> u64 {
    let noted = Note::open(shard_dir, CONFIRMED_NOTE).map_or(0, |note| noted(&note, identity));
    SyncMark::open(shard_dir).map_or(0, |mark| mark.sequence()).max(noted)
}

fn noted(confirmed: &Note, identity: &Identity) -> u64 {
    let noted = confirmed.found::<(u64, u64)>().filter(|(disk, _)| *disk == identity.disk);
    noted.map_or(0, |(_, synced)| synced)
}

impl Turn<'_> {
    /// Writes without an fsync.
    pub(crate) fn write(&mut self, mut batch: WriteBatch) -> Result<()> {
        let Journal { db, synced, .. } = self.journal;
        db.healthy()?;
        let disk = self.journal.writable()?.disk;
        Stamp { synced: synced.load(Relaxed), state: *self.state }.seal(&mut batch, disk);
        db.check(db.rocks.write(batch))
    }

    /// [`write`](Self::write), for rows of the state.
    pub(crate) fn write_state(&mut self, batch: WriteBatch) -> Result<()> {
        self.write(batch)?;
        *self.state = self.journal.db.rocks.latest_sequence_number();
        Ok(())
    }
}

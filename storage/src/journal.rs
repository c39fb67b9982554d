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

use crate::{
    db::Db,
    engine::{self, Batch, Driver, Scope},
    error::Result,
    files::{Files, Lock},
    format1,
    identity::Identity,
    mark::SyncMark,
    metrics::Latency,
    note::Note,
    options::Options,
    wal::writes::Stamp,
};

const CONFIRMED_NOTE: &str = "confirmed";

pub(crate) struct Journal {
    /// The root's.
    pub(crate) db: Arc<Db>,
    pub(crate) fsyncs: Latency,
    identity: Mutex<Identity>,
    /// The end of the last write to any state. Held across each write, or RocksDB would merge two into one record.
    state: Mutex<u64>,
    synced: AtomicU64,
    confirmed: Note,
    mark: Mutex<SyncMark>,
}

/// The right to write next.
pub(crate) struct Turn<'a> {
    journal: &'a Journal,
    /// Whose rows are written.
    writer: &'a Db,
    state: MutexGuard<'a, u64>,
}

impl Journal {
    /// Opens the engine, without what a power cut has torn.
    pub(crate) fn open(
        (files, driver): (Arc<dyn Files>, &dyn Driver),
        (shard_dir, lock): (&Path, Arc<Lock>),
        identity: Identity,
        options: &Options,
    ) -> Result<Self> {
        let mark = SyncMark::open(&*files, shard_dir)?;
        let confirmed = Note::open(&*files, &shard_dir.join(CONFIRMED_NOTE))?;
        let marked = noted(&confirmed, &identity).max(mark.sequence());
        let folder = shard_dir.join(engine::FOLDER);
        let survey = driver.survey(&folder, format1::stamping_disk(&identity), marked)?;
        format1::check_holes(&identity, &survey)?;
        survey.drop_tails(&*files, shard_dir)?;

        let engine = driver.open(&folder, identity.disk, options)?;
        let db = Arc::new(Db::new(engine, files, shard_dir.into(), lock));
        format1::check_end(&identity, &db, mark.sequence())?;
        Ok(Self {
            synced: db.engine.sequence().into(),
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
        self.db.check(joined.write(&*self.db.files, &self.db.shard_dir))?;
        *identity = joined;
        Ok(())
    }

    /// The identity, once it names the format that is about to be written.
    fn writable(&self) -> Result<MutexGuard<'_, Identity>> {
        let mut identity = self.identity.lock();
        self.db.check(format1::upgrade(&mut identity, &self.db))?;
        Ok(identity)
    }

    pub(crate) fn turn<'a>(&'a self, writer: &'a Db) -> Turn<'a> {
        Turn { journal: self, writer, state: self.state.lock() }
    }

    pub(crate) fn synced(&self) -> u64 {
        self.synced.load(Relaxed)
    }

    /// Makes every write so far durable.
    pub(crate) fn sync(&self) -> Result<()> {
        let (written, began) = (self.db.engine.sequence(), Instant::now());
        self.db.check(self.db.engine.sync())?;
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
pub(crate) fn marked(files: &dyn Files, shard_dir: &Path, identity: &Identity) -> u64 {
    let noted =
        Note::open(files, &shard_dir.join(CONFIRMED_NOTE)).map_or(0, |note| noted(&note, identity));
    SyncMark::open(files, shard_dir).map_or(0, |mark| mark.sequence()).max(noted)
}

fn noted(confirmed: &Note, identity: &Identity) -> u64 {
    let noted = confirmed.found::<(u64, u64)>().filter(|(disk, _)| *disk == identity.disk);
    noted.map_or(0, |(_, synced)| synced)
}

impl Turn<'_> {
    /// Writes what `fill` gives, about `bytes` of it, without an fsync.
    pub(crate) fn write(
        &mut self,
        bytes: usize,
        mut fill: impl FnMut(&mut dyn Batch),
    ) -> Result<()> {
        let Journal { db, synced, .. } = self.journal;
        self.writer.healthy()?;
        drop(self.journal.writable()?);
        let stamp = Stamp { synced: synced.load(Relaxed), state: *self.state };
        db.check(db.engine.write(stamp, bytes, &mut |batch| match self.writer.scope {
            Scope::ROOT => fill(batch),
            scope => fill(&mut scope.of(batch)),
        }))
    }

    /// [`write`](Self::write), for rows of the state.
    pub(crate) fn write_state(&mut self, fill: impl FnMut(&mut dyn Batch)) -> Result<()> {
        self.write(0, fill)?;
        *self.state = self.journal.db.engine.sequence();
        Ok(())
    }
}

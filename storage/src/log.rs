//! One log: appended in memory at once, and readable from then on. The [`Spool`] writes and fsyncs it.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use crate::{
    bodies::register::{self, Update},
    db::Db,
    engine::{Batch, DiskStats, Family},
    entry::LogEntry,
    error::Result,
    journal::Turn,
    payload::Payload,
    shelf::{Caches, Shelf},
    spool::{OnSynced, Spool},
};

pub(crate) struct Log {
    pub(crate) spool: Arc<Spool>,
    pub(crate) db: Arc<Db>,
    pub(crate) shelf: Shelf,
}

impl Log {
    pub(crate) fn new(db: Arc<Db>, spool: Arc<Spool>, caches: Arc<Caches>) -> Self {
        spool.tails().add(db.tenant, db.scope);
        Self { shelf: Shelf::new(Arc::clone(&db), Arc::clone(&spool.bodies), caches), spool, db }
    }

    pub(crate) fn append(&self, entries: Vec<LogEntry>, on_synced: OnSynced) {
        self.spool.append(self.db.tenant, entries, on_synced);
    }

    pub(crate) fn turn(&self) -> Turn<'_> {
        self.spool.journal.turn(&self.db)
    }

    /// Writes what has been appended. It syncs the large payloads, but not the write-ahead log.
    pub(crate) fn write_queued(&self) -> Result<()> {
        self.write_through(u64::MAX)
    }

    pub(crate) fn has_written(&self, index: u64) -> bool {
        self.spool.tails().first_unwritten(self.db.tenant).is_none_or(|first| first > index)
    }

    /// [`write_queued`](Self::write_queued), unless the entries up to `index` are written. It may wait for the fsync
    /// of a body file, but not for one of the write-ahead log.
    pub(crate) fn write_through(&self, index: u64) -> Result<()> {
        self.db.healthy()?;
        self.spool.write_if(|| !self.has_written(index))
    }

    /// The root's are those of the whole node.
    pub(crate) fn stats(&self) -> DiskStats {
        let Db { engine, scope, .. } = &*self.db;
        DiskStats { body_bytes: self.shelf.bodies.bytes(*scope), ..engine.stats(*scope) }
    }

    /// Makes all that is appended or written durable.
    pub(crate) fn sync(&self) -> Result<()> {
        self.write_queued()?;
        self.spool.journal.sync()
    }

    /// Writes what `fill` gives behind everything appended so far, and makes it durable and marked.
    pub(crate) fn write_synced(&self, fill: impl FnMut(&mut dyn Batch)) -> Result<()> {
        self.write_queued()?;
        self.turn().write(0, fill)?;
        self.sync()?;
        self.spool.journal.mark()
    }

    pub(crate) fn truncate_from(&self, index: u64) -> Result<()> {
        self.write_queued()?;
        let Some(last) = self.shelf.last_index()?.filter(|last| *last >= index) else {
            return Ok(());
        };
        let [start, end] = [index, last + 1].map(u64::to_be_bytes);
        let bodies = register::places(&*self.db, &(index..=last), usize::MAX)?;
        let places = bodies.into_iter().map(|(index, _)| (index, None)).collect();
        let (update, _no_reader) = (Update { places, ..Update::default() }, self.shelf.rearrange());
        self.write_synced(|batch| {
            batch.delete_range(Family::Log, &start..&end);
            update.fill(batch);
        })?;
        self.spool.tails().truncate(self.db.tenant, index);
        Ok(())
    }

    /// Forgets the cached entries, which an installed snapshot may have replaced.
    pub(crate) fn forget_tail(&self) {
        self.spool.tails().forget_written(self.db.tenant);
    }

    pub(crate) fn last(&self) -> Result<Option<LogEntry>> {
        self.write_queued()?;
        self.shelf.last_index()?.map_or(Ok(None), |last| self.shelf.entry(last))
    }

    pub(crate) fn cached_entries(
        &self,
        indexes: Range<u64>,
        max_bytes: usize,
    ) -> Option<Vec<LogEntry>> {
        if indexes.is_empty() {
            return Some(Vec::new());
        }
        self.spool.tails().entries(self.db.tenant, indexes, max_bytes)
    }

    pub(crate) fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<LogEntry>> {
        if let Some(entries) = self.cached_entries(indexes.clone(), max_bytes) {
            return Ok(entries);
        }
        self.write_queued()?;
        self.shelf.entries(indexes, max_bytes)
    }

    pub(crate) fn cached_payload(&self, index: u64) -> Option<Bytes> {
        let recent = self.spool.tails().entry(self.db.tenant, index).map(|it| it.payload.clone());
        recent.or_else(|| self.shelf.cached_payload(index))
    }

    pub(crate) fn payload(&self, index: u64) -> Result<Option<Payload>> {
        let cached = self.cached_payload(index);
        cached.map_or_else(|| self.shelf.payload(index), |it| Ok(Some(it.into())))
    }
}

//! Gathers the appends to all logs of a node, so that they share one write, one body file and the fsyncs. Invariants:
//! - A log's entries reach RocksDB in the order appended, whichever thread writes them.
//! - A callback reports success only after an fsync that began after its entries were written.

use std::{sync::Arc, time::Instant};

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use crate::{
    bodies::{Bodies, Filling, Sizes},
    db::Tenant,
    engine::{Batch, Family},
    entry::{LogEntry, LogRow},
    error::{Error, Result},
    journal::Journal,
    options::Options,
    tails::{Queued, Tails},
};

pub(crate) type OnSynced = Box<dyn FnOnce(Result<()>) + Send>;

struct Waiting {
    tails: Tails,
    unsynced: Vec<OnSynced>,
    closed: bool,
}

pub(crate) struct Spool {
    pub(crate) journal: Journal,
    pub(crate) bodies: Arc<Bodies>,
    waiting: Mutex<Waiting>,
    has_work: Condvar,
    /// Held by whoever writes what has been appended.
    filling: Mutex<Filling>,
}

impl Spool {
    pub(crate) fn new(journal: Journal, sizes: Sizes, options: &Options) -> Self {
        let bodies = Arc::new(Bodies::new(&journal.db, sizes));
        let tails = Tails::new(options.share(16));
        Self {
            journal,
            waiting: Mutex::new(Waiting { tails, unsynced: Vec::new(), closed: false }),
            has_work: Condvar::new(),
            filling: Mutex::new(bodies.filling()),
            bodies,
        }
    }

    pub(crate) fn tails(&self) -> MappedMutexGuard<'_, Tails> {
        MutexGuard::map(self.waiting.lock(), |waiting| &mut waiting.tails)
    }

    pub(crate) fn append(&self, tenant: Tenant, entries: Vec<LogEntry>, on_synced: OnSynced) {
        let mut waiting = self.waiting.lock();
        let on_synced = match waiting.tails.append(tenant, entries) {
            true => on_synced,
            false => Box::new(|_| on_synced(Err(Error::Removed))),
        };
        waiting.unsynced.push(on_synced);
        drop(waiting);
        self.has_work.notify_one();
    }

    /// Writes what has been appended. It syncs the large payloads, but not the write-ahead log.
    pub(crate) fn write_queued(&self) -> Result<()> {
        self.write_if(|| true)
    }

    /// [`write_queued`](Self::write_queued), if that `is_needed` also once whoever is writing has finished.
    pub(crate) fn write_if(&self, is_needed: impl Fn() -> bool) -> Result<()> {
        let filling = is_needed().then(|| self.filling.lock()).filter(|_| is_needed());
        filling.map_or(Ok(()), |mut filling| self.write_with(&mut filling))
    }

    fn write_with(&self, filling: &mut Filling) -> Result<()> {
        let (db, least) = (&self.journal.db, self.bodies.sizes.least_body);
        db.healthy()?;
        let (queued, mut slimmed) = (self.tails().queued(), Vec::new());
        if queued.is_empty() {
            return Ok(());
        }
        for Queued { tenant, scope, entries } in queued {
            let rows =
                entries.into_iter().map(|it| LogRow::from(it).slimmed(least, scope, filling));
            slimmed.push((tenant, scope, db.check(rows.collect::<Result<Vec<_>, _>>())?));
        }
        let updates = slimmed.iter().map(|(_, scope, _)| filling.settle(*scope));
        let (updates, mut value) = (db.check(updates.collect::<Result<Vec<_>, _>>())?, Vec::new());
        let bytes = slimmed.iter().flat_map(|(.., rows)| rows).map(LogRow::weight).sum();
        self.journal.turn(db).write(bytes, |batch| {
            for ((_, scope, rows), update) in slimmed.iter().zip(&updates) {
                let mut batch = scope.of(&mut *batch as &mut dyn Batch);
                for row in rows {
                    row.encode(&mut value);
                    batch.put(Family::Log, &row.index.to_be_bytes(), &value);
                }
                update.fill(&mut batch);
            }
        })?;
        for ((_, scope, _), update) in slimmed.iter().zip(&updates) {
            self.bodies.note(*scope, update);
        }
        self.tails().written(slimmed.iter().map(|(tenant, _, rows)| (*tenant, rows.len())));
        Ok(())
    }

    /// Appends no more bodies to this file. All that it holds is registered afterwards.
    pub(crate) fn close_file(&self, number: u64) {
        self.filling.lock().close(number);
    }

    /// Blocks until an append waits for its fsync, or the spool is closed.
    pub(crate) fn wait_for_work(&self, until: Option<Instant>) {
        let mut waiting = self.waiting.lock();
        let idle = |waiting: &mut Waiting| waiting.unsynced.is_empty() && !waiting.closed;
        match until {
            Some(until) => _ = self.has_work.wait_while_until(&mut waiting, idle, until),
            None => self.has_work.wait_while(&mut waiting, idle),
        }
    }

    /// Moves the appends that wait for an fsync to `taken`. Tells whether they are the last.
    pub(crate) fn take_waiting(&self, taken: &mut Vec<OnSynced>) -> bool {
        let mut waiting = self.waiting.lock();
        taken.append(&mut waiting.unsynced);
        waiting.closed
    }

    pub(crate) fn close(&self) {
        self.waiting.lock().closed = true;
        self.has_work.notify_one();
    }
}

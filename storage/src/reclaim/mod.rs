//! Gives back the disk space of entries that nothing pins.
//!
//! Entries are never deleted one by one: a tombstone for an old key would make a new table file overlap all
//! the others, and RocksDB would rewrite the whole log. Instead, a file with no pinned entry is unlinked, and
//! one that is mostly garbage is compacted through a filter. A short-lived topic thus frees its space even
//! when it shares files with a long-lived one, and a kept byte is rewritten only when as many are freed,
//! or to [`merge`] the small files that this leaves. Body files go by the same rules. Where logs share one,
//! what some have released counts as garbage of those that still hold it.

mod bodies;
mod merge;

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    ops::RangeInclusive,
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    bodies::{Share, register},
    engine::{Doomed, Expiry, LogFile, Scope},
    error::Result,
    pins::{Pin, Pins},
    reader::Reader,
    state::State,
    table::Read,
};

/// Less garbage than this is not worth a compaction. It is small because every file may keep this much.
const MIN_GARBAGE_BYTES: u64 = 16 << 10;
/// A memtable smaller than this is not worth a file, whatever garbage it holds.
const MIN_FLUSH_BYTES: u64 = 1 << 20;
/// What an entry is taken to need in a table, besides its payload.
const ROW_BYTES: u64 = 64;

pub(crate) struct Reclaimer {
    state: Arc<State>,
    pub(crate) surveyed: Mutex<Surveyed>,
    /// How many [`Reprieve`]s there are. Locked while anything is taken away.
    reprieves: Arc<Mutex<usize>>,
}

/// What the last survey found, so that the next looks only at what has changed.
#[derive(Default)]
pub(crate) struct Surveyed {
    /// By name and size, since a body file grows.
    pinned_bytes: HashMap<(Name, u64), u64>,
    /// How far it went, and the versions of the tables and body files, if it found nothing to do.
    in_vain: Option<[u64; 3]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Table(String),
    Bodies(u64),
}

/// A file that holds entries.
#[derive(Clone)]
struct Holder {
    name: Name,
    /// Of the whole file, of this log's entries in it, and of what stays on the disk for their sake.
    size: u64,
    bytes: u64,
    burden: u64,
    indexes: RangeInclusive<u64>,
}

/// While one lives, nothing is reclaimed and nothing expires. Those would reach into a frozen state too.
pub(crate) struct Reprieve(Arc<Mutex<usize>>);

impl Drop for Reprieve {
    fn drop(&mut self) {
        *self.0.lock() -= 1;
    }
}

fn worth_reclaiming(file_bytes: u64, pinned_bytes: u64) -> bool {
    pinned_bytes == 0
        || file_bytes.saturating_sub(pinned_bytes) >= pinned_bytes.max(MIN_GARBAGE_BYTES)
}

/// The runs of small files that are worth merging, among those that end by `through`.
fn mergeable(mut files: Vec<Holder>, through: u64) -> Vec<Vec<Holder>> {
    files.retain(|file| *file.indexes.end() <= through);
    files.sort_unstable_by_key(|file| *file.indexes.start());
    let sizes: Vec<u64> = files.iter().map(|file| file.size).collect();
    merge::runs(&sizes).into_iter().map(|run| files[run].to_vec()).collect()
}

impl Reclaimer {
    pub(crate) fn new(state: Arc<State>) -> Self {
        Self { state, surveyed: Mutex::default(), reprieves: Arc::default() }
    }

    pub(crate) fn reprieve(&self) -> Reprieve {
        *self.reprieves.lock() += 1;
        Reprieve(Arc::clone(&self.reprieves))
    }

    fn leave_to_remove(&self) -> Option<MutexGuard<'_, usize>> {
        let leave = self.reprieves.try_lock().filter(|reprieves| **reprieves == 0);
        leave.filter(|_| self.state.db.present().is_ok())
    }

    /// Forgets the surveys, since a snapshot has replaced the pins.
    pub(crate) fn forget(&self) {
        *self.surveyed.lock() = Surveyed::default();
    }

    pub(crate) fn set_expiry(&self, expiry: Expiry) -> Result<()> {
        self.state.db.healthy()?;
        // A crash must not bring back a state that still needs the rows.
        self.state.write()?;
        if !self.state.is_synced() {
            self.state.sync()?;
        }
        if let Some(_leave) = self.leave_to_remove() {
            self.state.db.engine.set_expiry(self.state.db.scope, expiry);
        }
        Ok(())
    }

    pub(crate) fn reclaimable_through(&self, applied: u64) -> Result<Option<u64>> {
        Ok(self.survey(applied)?.iter().map(|file| *file.indexes.end()).max())
    }

    pub(crate) fn reclaim(&self, purged: u64) -> Result<()> {
        for file in self.survey(purged)? {
            self.rewrite(&[file], purged)?;
        }
        let mut runs = mergeable(self.tables()?, purged);
        runs.extend(mergeable(self.body_files(), purged));
        runs.iter().try_for_each(|run| self.rewrite(run, purged))
    }

    /// Replaces neighbours of one kind with a file that holds only their pinned entries, if there are any.
    fn rewrite(&self, run: &[Holder], purged: u64) -> Result<()> {
        let Some(_leave) = self.leave_to_remove() else { return Ok(()) };
        let of_bodies = |file: &Holder| match file.name {
            Name::Bodies(number) => Some(number),
            Name::Table(_) => None,
        };
        if let Some(numbers) = run.iter().map(of_bodies).collect::<Option<Vec<_>>>() {
            return bodies::rewrite(&self.state, &numbers, purged);
        }
        let ends = || run.iter().flat_map(|file| [*file.indexes.start(), *file.indexes.end()]);
        let Some((first, last)) = ends().min().zip(ends().max()) else { return Ok(()) };
        let State { db, log, .. } = &*self.state;
        let pinned = self.pins(&(first..=last))?.into_iter().map(|(index, _)| index).collect();
        // A crash must not bring back a state that still pins what goes now, nor harm to it pass for a tear.
        self.state.sync()?;
        log.spool.journal.mark()?;
        db.check(db.engine.rewrite(db.scope, Doomed { indexes: first..=last, pinned }))
    }

    /// The files that are worth reclaiming, among those that end by `through`.
    fn survey(&self, through: u64) -> Result<Vec<Holder>> {
        self.state.db.present()?;
        // No commit may follow to push the last ones out.
        self.state.write()?;
        let (db, mut surveyed) = (&self.state.db, self.surveyed.lock());
        let unpinned = mem::take(&mut *self.state.unpinned.lock());
        let now = [through, db.engine.log_version(db.scope), self.state.log.shelf.bodies.version()];
        if unpinned.is_empty() && surveyed.in_vain == Some(now) {
            return Ok(Vec::new());
        }
        let mut tables = self.tables()?;
        let in_tables = tables.iter().map(|file| *file.indexes.end()).max();
        if unpinned.last().copied() > in_tables
            && db.engine.unflushed_log_bytes(db.scope) > MIN_FLUSH_BYTES
        {
            // Garbage that is still in the WAL would stay there for as long as the node is quiet.
            db.check(db.engine.flush(Scope::ROOT))?;
            tables = self.tables()?;
        }
        let (mut known, mut worthwhile) = (mem::take(&mut surveyed.pinned_bytes), Vec::new());
        for file in tables.into_iter().chain(self.body_files()) {
            let key = (file.name.clone(), file.bytes);
            let unchanged = known
                .remove(&key)
                .filter(|_| unpinned.range(file.indexes.clone()).next().is_none());
            let in_scope = *file.indexes.end() <= through;
            let pinned_bytes = match unchanged {
                Some(pinned_bytes) => pinned_bytes,
                None if in_scope => self.pinned_bytes(&file)?,
                None => continue,
            };
            surveyed.pinned_bytes.insert(key, pinned_bytes);
            if in_scope && worth_reclaiming(file.burden, pinned_bytes) {
                worthwhile.push(file);
            }
        }
        surveyed.in_vain = worthwhile.is_empty().then_some(now);
        Ok(worthwhile)
    }

    fn pinned_bytes(&self, Holder { name, indexes, .. }: &Holder) -> Result<u64> {
        if let Name::Bodies(number) = name {
            return bodies::pinned_bytes(&self.state, *number, indexes);
        }
        let places = register::places(&*self.state.db, indexes, usize::MAX)?;
        let stubs: BTreeSet<u64> = places.into_iter().map(|(index, _)| index).collect();
        let row_bytes = |(index, pin): (u64, Pin)| match stubs.contains(&index) {
            // A stub has four bytes for each page.
            true => pin.bytes / 1024 + 2 * ROW_BYTES,
            false => pin.bytes + ROW_BYTES,
        };
        Ok(self.pins(indexes)?.into_iter().map(row_bytes).sum())
    }

    fn tables(&self) -> Result<Vec<Holder>> {
        let files =
            self.state.db.check(self.state.db.engine.log_files(self.state.db.scope))?.into_iter();
        let holder = |LogFile { name, bytes, indexes }| Holder {
            name: Name::Table(name),
            size: bytes,
            bytes,
            burden: bytes,
            indexes,
        };
        Ok(files.map(holder).collect())
    }

    fn body_files(&self) -> Vec<Holder> {
        let holder = |share: Share| Holder {
            name: Name::Bodies(share.number),
            size: share.usage.size,
            bytes: share.extent.bytes,
            burden: share.burden(),
            indexes: share.extent.indexes,
        };
        self.state.log.shelf.bodies.files_of(self.state.db.scope).into_iter().map(holder).collect()
    }

    fn pins(&self, indexes: &RangeInclusive<u64>) -> Result<Vec<(u64, Pin)>> {
        Reader::new(&self.state).scan::<Pins>(indexes.clone(), usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_reclaimed_when_it_frees_as_much_as_it_rewrites() {
        const MIB: u64 = 1 << 20;
        for (case, file, pinned, want) in [
            ("nothing pinned", 900, 0, true),
            ("half garbage", 16 * MIB, 8 * MIB, true),
            ("just under half garbage", 16 * MIB, 8 * MIB + 1, false),
            ("a small file with a little that stays", 600_000, 3_000, true),
            ("mostly overhead, so compacting would never end", 2_000, 100, false),
            ("pins counted for an overlapping file", MIB, 2 * MIB, false),
        ] {
            assert_eq!(worth_reclaiming(file, pinned), want, "{case}");
        }
    }
}

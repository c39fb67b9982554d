//! Gives back the disk space of entries that nothing pins.
//!
//! Entries are never deleted one by one: a tombstone for an old key would make a new table file overlap all
//! the others, and RocksDB would rewrite the whole log. Instead, a file with no pinned entry is unlinked, and
//! one that is mostly garbage is compacted through a filter. A short-lived topic thus frees its space even
//! when it shares files with a long-lived one, and a kept byte is rewritten only when as many are freed,
//! or to [`merge`] the small files that this leaves.

use std::{collections::HashMap, mem, ops::RangeInclusive, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    engine::{Doomed, Expiry, LogFile},
    error::Result,
    merge,
    pins::{Pin, Pins},
    reader::Reader,
    state::State,
    table::Read,
};

/// Less garbage than this is not worth a compaction. It is small because every file may keep this much.
const MIN_GARBAGE_BYTES: u64 = 16 << 10;
/// A memtable smaller than this is not worth a file, whatever garbage it holds.
const MIN_FLUSH_BYTES: u64 = 1 << 20;

pub(crate) struct Reclaimer {
    state: Arc<State>,
    /// Pinned bytes by file name, so that a survey reads only the pins of files that changed.
    pub(crate) surveyed: Mutex<HashMap<String, u64>>,
    /// How many [`Reprieve`]s there are. Locked while anything is taken away.
    reprieves: Arc<Mutex<usize>>,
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

impl Reclaimer {
    pub(crate) fn new(state: Arc<State>) -> Self {
        Self { state, surveyed: Mutex::default(), reprieves: Arc::default() }
    }

    pub(crate) fn reprieve(&self) -> Reprieve {
        *self.reprieves.lock() += 1;
        Reprieve(Arc::clone(&self.reprieves))
    }

    fn leave_to_remove(&self) -> Option<MutexGuard<'_, usize>> {
        self.reprieves.try_lock().filter(|reprieves| **reprieves == 0)
    }

    /// Forgets the surveys, since a snapshot has replaced the pins.
    pub(crate) fn forget(&self) {
        self.surveyed.lock().clear();
    }

    pub(crate) fn set_expiry(&self, expiry: Expiry) -> Result<()> {
        // A crash must not bring back a state that still needs the rows.
        self.state.sync()?;
        if let Some(_leave) = self.leave_to_remove() {
            self.state.db.engine.set_expiry(expiry);
        }
        Ok(())
    }

    pub(crate) fn reclaimable_through(&self, applied: u64) -> Result<Option<u64>> {
        Ok(self.survey(applied)?.iter().map(|indexes| *indexes.end()).max())
    }

    pub(crate) fn reclaim(&self, purged: u64) -> Result<()> {
        self.rewrite(self.survey(purged)?)?;
        self.rewrite(self.mergeable(purged)?)
    }

    /// Replaces the files of each range with one that holds only their pinned entries, if there are any.
    fn rewrite(&self, ranges: Vec<RangeInclusive<u64>>) -> Result<()> {
        let State { db, log, .. } = &*self.state;
        for indexes in ranges {
            let Some(_leave) = self.leave_to_remove() else { break };
            let pinned = self.pins(&indexes)?.into_iter().map(|(index, _)| index).collect();
            // A crash must not bring back a state that still pins what goes now, nor harm to it pass for a tear.
            self.state.sync()?;
            log.journal.mark()?;
            db.check(db.engine.rewrite(Doomed { indexes, pinned }))?;
        }
        Ok(())
    }

    /// The index ranges of the runs of small files that are worth merging, among those that end by `through`.
    fn mergeable(&self, through: u64) -> Result<Vec<RangeInclusive<u64>>> {
        let mut files = self.log_files()?;
        files.retain(|file| *file.indexes.end() <= through);
        files.sort_unstable_by_key(|file| *file.indexes.start());
        let sizes: Vec<u64> = files.iter().map(|file| file.bytes).collect();
        let ranges = merge::runs(&sizes).into_iter().filter_map(|run| {
            let run = &files[run];
            let last = run.iter().map(|file| *file.indexes.end()).max()?;
            Some(*run.first()?.indexes.start()..=last)
        });
        Ok(ranges.collect())
    }

    /// The index ranges of the log's files that are worth reclaiming, among those that end by `through`.
    fn survey(&self, through: u64) -> Result<Vec<RangeInclusive<u64>>> {
        // No commit may follow to push the last ones out.
        self.state.write()?;
        let mut surveyed = self.surveyed.lock();
        let unpinned = mem::take(&mut *self.state.unpinned.lock());
        let mut files = self.log_files()?;
        let in_files = files.iter().map(|file| *file.indexes.end()).max();
        let db = &self.state.db;
        if unpinned.last().copied() > in_files && db.engine.unflushed_log_bytes() > MIN_FLUSH_BYTES
        {
            // Garbage that is still in the WAL would stay there for as long as the node is quiet.
            db.check(db.engine.flush())?;
            files = self.log_files()?;
        }
        let mut known = mem::take(&mut *surveyed);
        let mut worthwhile = Vec::new();
        for LogFile { name, bytes, indexes } in files {
            let unchanged =
                known.remove(&name).filter(|_| unpinned.range(indexes.clone()).next().is_none());
            let in_scope = *indexes.end() <= through;
            let pinned_bytes = match unchanged {
                Some(pinned_bytes) => pinned_bytes,
                None if in_scope => {
                    self.pins(&indexes)?.iter().map(|(_, pin)| pin.bytes + 64).sum()
                }
                None => continue,
            };
            surveyed.insert(name, pinned_bytes);
            if in_scope && worth_reclaiming(bytes, pinned_bytes) {
                worthwhile.push(indexes);
            }
        }
        Ok(worthwhile)
    }

    fn log_files(&self) -> Result<Vec<LogFile>> {
        self.state.db.check(self.state.db.engine.log_files())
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

//! Gives back the disk space of entries that nothing pins.
//!
//! Entries are never deleted one by one: a tombstone for an old key would make a new table file overlap all
//! the others, and RocksDB would rewrite the whole log. Instead, a file with no pinned entry is unlinked, and
//! one that is mostly garbage is compacted through a filter. A short-lived topic thus frees its space even
//! when it shares files with a long-lived one, and a kept byte is rewritten only when as many are freed,
//! or to [`merge`] the small files that this leaves.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    ops::RangeInclusive,
};

use parking_lot::{Mutex, RwLock};
use rocksdb::{BottommostLevelCompaction, CompactOptions};
use serde::{Deserialize, Serialize};

use crate::{Read, Result, Store, Table, db::Family, log::index_of, merge};

/// Less garbage than this is not worth a compaction. It is small because every file may keep this much.
const MIN_GARBAGE_BYTES: u64 = 16 << 10;
/// A memtable smaller than this is not worth a file, whatever garbage it holds.
const MIN_FLUSH_BYTES: u64 = 1 << 20;

/// The entries that rows point into, by index.
pub(crate) struct Pins;

impl Table for Pins {
    const ID: u8 = 1;
    type Key = u64;
    type Value = Pin;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub(crate) holders: u64,
    pub(crate) bytes: u64,
}

/// What the log's compaction filter drops right now: the entries of one range that are not pinned.
#[derive(Default)]
pub(crate) struct Doomed {
    indexes: Option<RangeInclusive<u64>>,
    pinned: Vec<u64>,
}

impl Doomed {
    pub(crate) fn covers(&self, key: &[u8]) -> bool {
        let (Some(indexes), Some(index)) = (&self.indexes, index_of(key)) else { return false };
        indexes.contains(&index) && self.pinned.binary_search(&index).is_err()
    }
}

#[derive(Default)]
pub(crate) struct Reclaimer {
    /// Entries that lost their last pin since the last survey.
    unpinned: Mutex<BTreeSet<u64>>,
    /// Pinned bytes by file name, so that a survey reads only the pins of files that changed.
    surveyed: Mutex<HashMap<String, u64>>,
    /// Shared by exports. Unlinking and filtering ignore RocksDB's snapshots, so they wait for it.
    pub(crate) export_gate: RwLock<()>,
}

impl Reclaimer {
    pub(crate) fn note_unpinned(&self, indexes: Vec<u64>) {
        if !indexes.is_empty() {
            self.unpinned.lock().extend(indexes);
        }
    }

    pub(crate) fn forget(&self) {
        self.surveyed.lock().clear();
    }
}

fn worth_reclaiming(file_bytes: u64, pinned_bytes: u64) -> bool {
    pinned_bytes == 0
        || file_bytes.saturating_sub(pinned_bytes) >= pinned_bytes.max(MIN_GARBAGE_BYTES)
}

impl Store {
    /// How far the log must be purged for [`reclaim`](Self::reclaim) to free all that is worth freeing among
    /// the entries up to `applied`. Call it every few seconds.
    pub fn reclaimable_through(&self, applied: u64) -> Result<Option<u64>> {
        Ok(self.survey(applied)?.iter().map(|indexes| *indexes.end()).max())
    }

    /// Frees unpinned entries up to `purged`, which Raft no longer needs, and merges the small files that
    /// remain. Does nothing during an export.
    pub fn reclaim(&self, purged: u64) -> Result<()> {
        self.rewrite(self.survey(purged)?)?;
        self.rewrite(self.mergeable(purged)?)
    }

    /// Replaces the files of each range with one that holds only their pinned entries, if there are any.
    fn rewrite(&self, ranges: Vec<RangeInclusive<u64>>) -> Result<()> {
        let (db, family) = (&self.db, self.db.family(Family::Log));
        for indexes in ranges {
            let Some(_no_export) = self.reclaimer.export_gate.try_write() else { break };
            let pins = self.read().scan::<Pins>(indexes.clone(), usize::MAX)?;
            // A crash must not bring back a state that still pins what goes now, nor harm to it pass for a tear.
            self.sync_state()?;
            self.log.journal.mark()?;
            let (first, last) = (indexes.start().to_be_bytes(), indexes.end().to_be_bytes());
            if pins.is_empty() {
                db.check(db.rocks.delete_file_in_range_cf(family, first, last))?;
            }
            // Unlinking passes over level 0, so the compaction runs in either case.
            let pinned = pins.into_iter().map(|(index, _)| index).collect();
            *db.doomed.write() = Doomed { indexes: Some(indexes), pinned };
            let mut options = CompactOptions::default();
            options.set_exclusive_manual_compaction(false);
            options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
            db.rocks.compact_range_cf_opt(family, Some(first), Some(last), &options);
            *db.doomed.write() = Doomed::default();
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
        self.write_state()?;
        let mut surveyed = self.reclaimer.surveyed.lock();
        let unpinned = mem::take(&mut *self.reclaimer.unpinned.lock());
        let mut files = self.log_files()?;
        let in_files = files.iter().map(|file| *file.indexes.end()).max();
        let in_memory = self.db.property(Family::Log, "rocksdb.cur-size-active-mem-table");
        if unpinned.last().copied() > in_files && in_memory > MIN_FLUSH_BYTES {
            // Garbage that is still in the WAL would stay there for as long as the node is quiet.
            Family::ALL.into_iter().try_for_each(|family| {
                self.db.check(self.db.rocks.flush_cf(self.db.family(family)))
            })?;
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
                None if in_scope => self
                    .read()
                    .scan::<Pins>(indexes.clone(), usize::MAX)?
                    .iter()
                    .map(|(_, pin)| pin.bytes + 64)
                    .sum(),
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
        let files = self.db.check(self.db.rocks.live_files())?;
        let of_log = files.into_iter().filter(|file| file.column_family_name == Family::Log.name());
        let described = of_log.filter_map(|file| {
            let indexes = index_of(file.start_key.as_ref()?)?..=index_of(file.end_key.as_ref()?)?;
            Some(LogFile { name: file.name, bytes: file.size as u64, indexes })
        });
        Ok(described.collect())
    }
}

struct LogFile {
    name: String,
    bytes: u64,
    indexes: RangeInclusive<u64>,
}

#[cfg(test)]
mod tests {
    use std::{
        sync::{Arc, mpsc},
        thread,
        time::{Duration, Instant},
    };

    use super::*;
    use crate::{DataDir, LogEntry, Options};

    const PATIENCE: Duration = Duration::from_secs(60);

    fn wait_until(what: &str, reached: impl Fn() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !reached() {
            assert!(Instant::now() < deadline, "gave up waiting until {what}");
            thread::yield_now();
        }
    }

    #[test]
    fn an_install_and_a_survey_do_not_wait_for_each_other() {
        let dir = tempfile::tempdir().unwrap();
        let store = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
        store.append(vec![LogEntry { index: 0, header: "h".into(), payload: "p".into() }], drop);
        store.log.sync().unwrap();
        store.db.rocks.flush_cf(store.db.family(Family::Log)).unwrap();
        let staged = store.stage(std::iter::empty()).unwrap();

        // The reader holds the install at its gate until the survey has queued up behind it.
        let reader = store.read();
        let (done, installed) = mpsc::channel();
        let installer = Arc::clone(&store);
        let install = thread::spawn(move || done.send(installer.install(staged, &[])).unwrap());
        wait_until("the install is at the gate", || store.install_gate.try_read().is_none());
        let surveyor = Arc::clone(&store);
        let survey = thread::spawn(move || surveyor.reclaimable_through(0));
        wait_until("the survey has begun", || store.reclaimer.surveyed.is_locked());
        drop(reader);

        assert_eq!(installed.recv_timeout(PATIENCE), Ok(Ok(())));
        assert_eq!(survey.join().unwrap(), Ok(Some(0)));
        install.join().unwrap();
    }

    #[test]
    fn the_files_of_a_sparse_topic_beside_a_busy_one_are_merged() {
        let dir = tempfile::tempdir().unwrap();
        let store = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
        let entry = |index: u64, bytes: usize| LogEntry {
            index,
            header: "h".into(),
            payload: vec![index.to_le_bytes()[0]; bytes].into(),
        };
        let write_file = |kept: u64| {
            store.append(vec![entry(kept, 100), entry(kept + 1, 32 << 10)], drop);
            let mut txn = store.txn();
            txn.pin_new(kept, 100, 1);
            txn.commit().unwrap();
            store.log.sync().unwrap();
            store.db.rocks.flush_cf(store.db.family(Family::Log)).unwrap();
        };
        let stored = || {
            store.log.forget_tail();
            store.entries(0..u64::MAX, usize::MAX).unwrap()
        };

        let mut want = Vec::new();
        for kept in (0..80).step_by(2) {
            write_file(kept);
            store.reclaim(kept + 1).unwrap();
            want.push(entry(kept, 100));
            let files = store.log_files().unwrap().len();
            assert!(files <= 10, "{files} files after entry {kept}");
        }
        assert_eq!(stored(), want);
        assert_eq!(store.reclaimable_through(79), Ok(None));

        // These files are small too, but Raft still needs their unpinned entries.
        for kept in (80..100).step_by(2) {
            write_file(kept);
            want.extend([entry(kept, 100), entry(kept + 1, 32 << 10)]);
        }
        store.reclaim(79).unwrap();
        assert!(stored() == want, "an entry that was not purged is gone");
    }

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

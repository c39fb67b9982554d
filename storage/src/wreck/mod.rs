//! Reads what is whole in a damaged store, and changes none of its files.

mod bodies;
mod operations;
mod scratch;
mod sift;

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use holdfast_model::ShardId;

use self::{bodies::Remains, scratch::Scratch};
use crate::{
    bodies::register,
    db::SHARDS_FOLDER,
    engine::{self, Batch, Family, Rows, Scope, Span, index_of, rocks::handle},
    entry::{Content, LogEntry, LogRow},
    error::Result,
    files::Os,
    format1,
    identity::Identity,
    journal,
    note::Note,
    pins::Pins,
    store::Store,
    table::{Raw, RawRow, RawValue, Read},
};

const BATCH_BYTES: usize = 1 << 20;
/// About. Harm that seems to cover more spans indexes that the log never had.
const ENTRIES_IN_A_FILE: u64 = 1 << 17;

/// The root of a damaged store, or one of its shards, open for reading. Its tables are those of some earlier commit.
pub struct Wreck {
    site: Arc<Site>,
    scope: Scope,
}

struct Site {
    scratch: Scratch,
    bodies: Remains,
    shard_dir: PathBuf,
    marked: u64,
    /// Last, so that RocksDB has closed by then.
    _folder: Litter,
}

struct Litter(PathBuf);

impl Drop for Litter {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// What [`Wreck::copy_state`] could not copy.
#[derive(Debug, Default)]
pub struct Copied {
    /// Pinned entries. The copy has each with an empty payload.
    pub lost_entries: Vec<u64>,
    /// Whether rows of the expiring tables are lost.
    pub lost_expiring: bool,
    /// When the newest row of those tables was written, which may be after the rest of the state.
    pub newest_expiring_ms: u64,
}

impl Wreck {
    pub(crate) fn open(shard_dir: &Path, folder: PathBuf) -> Result<Self> {
        let (identity, folder) = (Identity::read(&Os, shard_dir).ok(), Litter(folder));
        let disk = identity.as_ref().and_then(format1::stamping_disk);
        let scratch = Scratch::build(&shard_dir.join(engine::FOLDER), &folder.0, disk)?;
        let bodies = Remains::link(shard_dir, &folder.0)?;
        let marked = identity.map_or(0, |identity| journal::marked(&Os, shard_dir, &identity));
        let site = Site { scratch, bodies, shard_dir: shard_dir.into(), marked, _folder: folder };
        Ok(Self { site: Arc::new(site), scope: Scope::ROOT })
    }

    /// The shard that this is of. `None` for the root.
    pub fn shard(&self) -> Option<ShardId> {
        self.scope.0
    }

    /// Each shard that the node has ever held. One that was removed is empty.
    pub fn shards(&self) -> BTreeMap<ShardId, Self> {
        let of =
            |shard: &ShardId| Self { site: Arc::clone(&self.site), scope: Scope(Some(*shard)) };
        self.site.scratch.shards.iter().map(|shard| (*shard, of(shard))).collect()
    }

    /// Whether synced writes are lost amid whole ones. They may have been the last of a log.
    pub fn has_gap(&self) -> bool {
        self.site.scratch.sieve.has_gap(self.site.marked)
    }

    /// Whether synced writes are lost after the last one that is whole.
    pub fn ends_early(&self) -> bool {
        self.site.scratch.sieve.ends_early(self.site.marked)
    }

    /// Whether every row of the state can be read, leaving the expiring tables aside.
    pub fn state_is_whole(&self) -> bool {
        self.visit(Family::State, Span::default(), |_, _| Ok(true)).is_ok()
    }

    /// A [`Store::meta`] value.
    pub fn meta(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.rows().get(Family::Meta, name.as_bytes())
    }

    /// The value of a [`Store::note`], if it can be read.
    pub fn noted<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        let folder = &self.site.shard_dir;
        let own = self.shard().map(|shard| folder.join(SHARDS_FOLDER).join(shard.to_string()));
        Note::open(&Os, &own.as_ref().unwrap_or(folder).join(name)).ok()?.found()
    }

    /// The entry with this index, if it is there and whole.
    pub fn entry(&self, index: u64) -> Option<LogEntry> {
        self.stored_entry(index).ok().flatten()
    }

    /// The whole entries among `indexes`, which may span billions that the log never had.
    pub fn entries(&self, indexes: Range<u64>) -> impl Iterator<Item = LogEntry> {
        let mut next = indexes.start;
        std::iter::from_fn(move || {
            let mut unreadable = 0;
            while next < indexes.end {
                let found = self.entry(next);
                next += 1;
                match found {
                    Some(entry) => return Some(entry),
                    None if unreadable == ENTRIES_IN_A_FILE => {
                        (next, unreadable) = (self.end_of_harm(next..indexes.end), 0);
                    }
                    None => match self.first_index_from(next) {
                        Some(index) => (next, unreadable) = (index, 0),
                        None => unreadable += 1,
                    },
                }
            }
            None
        })
    }

    /// `None` if a bad block is in the way.
    fn first_index_from(&self, from: u64) -> Option<u64> {
        let mut rows = self
            .site
            .scratch
            .rocks
            .raw_iterator_cf(&handle(&self.site.scratch.rocks, self.scope.log()));
        rows.seek(from.to_be_bytes());
        rows.status().ok().map(|()| rows.key().and_then(index_of).unwrap_or(u64::MAX))
    }

    /// Searches for where the log can be read again.
    fn end_of_harm(&self, mut within: Range<u64>) -> u64 {
        while !within.is_empty() {
            let middle = within.start.midpoint(within.end);
            match self.first_index_from(middle) {
                Some(_) => within.end = middle,
                None => within.start = middle + 1,
            }
        }
        within.start
    }

    /// The index after the last entry, whole or not. 0 if there is none.
    pub fn end_of_log(&self) -> Result<u64> {
        let mut rows = self
            .site
            .scratch
            .rocks
            .raw_iterator_cf(&handle(&self.site.scratch.rocks, self.scope.log()));
        rows.seek_to_last();
        if rows.status().is_ok() {
            return Ok(rows.key().and_then(index_of).map_or(0, |last| last + 1));
        }
        let files = self.site.scratch.rocks.live_files()?.into_iter();
        let in_files = files
            .filter(|file| file.column_family_name == self.scope.log().name())
            .filter_map(|file| index_of(&file.end_key?));
        let beyond = in_files
            .chain(self.site.scratch.last_in_wals.get(&self.scope.log()).copied())
            .max()
            .map_or(0, |last| last + 1);
        // A file's range takes in entries that have since been cut off the log.
        let first = self.shard().map_or(0, ShardId::first_index);
        let last =
            (first..beyond).rev().find(|index| !matches!(self.stored_entry(*index), Ok(None)));
        Ok(last.map_or(0, |last| last + 1))
    }

    /// Copies the state, which must be whole, and the entries that it pins into an empty store.
    pub fn copy_state(&self, to: &Store) -> Result<Copied> {
        let (log, mut copied) = (&to.state.log, Copied::default());
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let drain = |rows: &mut Vec<(Family, Vec<u8>, Vec<u8>)>, batch: &mut dyn Batch| {
            rows.drain(..).for_each(|(family, key, value)| batch.put(family, &key, &value));
        };
        let mut put = |family, key: &[u8], value: &[u8]| {
            rows.push((family, key.into(), value.into()));
            bytes += key.len() + value.len();
            if bytes >= BATCH_BYTES {
                log.turn().write(bytes, |batch| drain(&mut rows, batch))?;
                bytes = 0;
            }
            Ok(true)
        };
        self.visit(Family::State, Span::default(), |key, value| put(Family::State, key, value))?;
        // Table by table, so that a bad block costs only the rest of its own.
        for table in 0..u8::MAX {
            let rows = self.visit(
                Family::Expiring,
                (vec![table]..vec![table + 1]).into(),
                |key, value| {
                    let (written_ms, _) = postcard::take_from_bytes::<u64>(value)?;
                    copied.newest_expiring_ms = copied.newest_expiring_ms.max(written_ms);
                    put(Family::Expiring, key, value)
                },
            );
            copied.lost_expiring |= rows.is_err();
        }
        let mut appended = 0;
        for (index, _) in self.scan::<Pins>(.., usize::MAX)? {
            let entry = self.entry(index).unwrap_or_else(|| {
                copied.lost_entries.push(index);
                LogEntry { index, header: Bytes::new(), payload: Bytes::new() }
            });
            appended += entry.weight();
            log.append(vec![entry], Box::new(drop));
            if appended >= BATCH_BYTES {
                log.write_queued()?;
                appended = 0;
            }
        }
        log.write_synced(|batch| drain(&mut rows, batch))?;
        to.state.forget();
        Ok(copied)
    }

    fn stored_entry(&self, index: u64) -> Result<Option<LogEntry>> {
        let key = index.to_be_bytes();
        let Some(value) = self.raw_get(Family::Log, &key)? else { return Ok(None) };
        let LogRow { header, content, .. } = LogRow::decode(&key, value.into_vec())?;
        let payload = match content {
            Content::Payload(payload) => payload,
            Content::Stub(pages) => {
                let place = register::place(&self.rows(), index).ok().flatten();
                self.site.bodies.read(index, &pages, place)?
            }
        };
        Ok(Some(LogEntry { index, header, payload }))
    }

    fn rows(&self) -> impl Rows {
        self.scope.of(&self.site.scratch.rocks)
    }

    fn visit(
        &self,
        family: Family,
        span: Span,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut goes_on = Ok(true);
        self.rows().visit(family, span, &mut |key, value| {
            goes_on = visit(key, value);
            goes_on == Ok(true)
        })?;
        goes_on.map(drop)
    }
}

impl Raw for Wreck {
    fn raw_get(&self, family: Family, key: &[u8]) -> Result<Option<RawValue>> {
        Ok(self.rows().get(family, key)?.map(RawValue::from_vec))
    }

    fn raw_scan(&self, family: Family, keys: Range<Vec<u8>>, limit: usize) -> Result<Vec<RawRow>> {
        self.rows().first(family, keys.into(), limit)
    }
}

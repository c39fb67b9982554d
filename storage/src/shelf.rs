//! Reads the entries that have been written, from their rows and their body files.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use parking_lot::{RwLock, RwLockWriteGuard};
use quick_cache::sync::Cache;

use crate::{
    bodies::{Bodies, pages::Pages, register},
    db::Db,
    engine::{Family, Rows, Span},
    entry::{Content, LogEntry, LogRow},
    error::Result,
    options::Options,
    payload::{Body, ByLength, EntryKey, Excerpts, OpenBody, Payload},
};

/// Of the committed entries of all logs, which never change.
pub(crate) struct Caches {
    payloads: Cache<EntryKey, Bytes, ByLength>,
    located: Cache<EntryKey, Arc<Body>, ByLength>,
    excerpts: Arc<Excerpts>,
}

impl Caches {
    pub(crate) fn new(options: &Options) -> Self {
        let share = |divisor| options.share(divisor) as u64;
        Self {
            payloads: Cache::with_weighter(64, share(32), ByLength),
            located: Cache::with_weighter(64, share(64), ByLength),
            excerpts: Arc::new(Cache::with_weighter(64, share(64), ByLength)),
        }
    }
}

pub(crate) struct Shelf {
    db: Arc<Db>,
    pub(crate) bodies: Arc<Bodies>,
    /// A reader holds it from the row until the file is open, so that the row, the place and the file agree.
    steady: RwLock<()>,
    caches: Arc<Caches>,
}

impl Shelf {
    pub(crate) fn new(db: Arc<Db>, bodies: Arc<Bodies>, caches: Arc<Caches>) -> Self {
        Self { db, bodies, steady: RwLock::default(), caches }
    }

    fn key(&self, index: u64) -> EntryKey {
        (self.db.tenant, index)
    }

    /// Keeps readers out, while entries are replaced or body files go.
    pub(crate) fn rearrange(&self) -> RwLockWriteGuard<'_, ()> {
        let no_reader = self.steady.write();
        self.caches.located.clear();
        no_reader
    }

    pub(crate) fn last_index(&self) -> Result<Option<u64>> {
        let last =
            self.db.first(Family::Log, Span { backwards: true, ..Span::default() }, 1)?.pop();
        self.db.check(
            last.map(|(key, value)| LogRow::decode(&key, value).map(|row| row.index)).transpose(),
        )
    }

    pub(crate) fn entry(&self, index: u64) -> Result<Option<LogEntry>> {
        let _steady = self.steady.read();
        self.db.check(self.row(index).and_then(|row| row.map_or(Ok(None), |row| self.whole(row))))
    }

    /// Up to the one that reaches `max_bytes`.
    pub(crate) fn entries(
        &self,
        mut indexes: Range<u64>,
        max_bytes: usize,
    ) -> Result<Vec<LogEntry>> {
        let (_steady, mut entries, mut bytes) = (self.steady.read(), Vec::new(), 0);
        // A row may outlive its body, and then counts for nothing.
        while entries.is_empty() || bytes < max_bytes {
            let rows = self.rows(&indexes, max_bytes - bytes)?;
            let Some(last) = rows.last() else { break };
            indexes.start = last.index + 1;
            for row in rows {
                let entry = self.db.check(self.whole(row))?;
                bytes += entry.as_ref().map_or(0, LogEntry::weight);
                entries.extend(entry);
            }
        }
        Ok(entries)
    }

    pub(crate) fn cached_payload(&self, index: u64) -> Option<Bytes> {
        self.db.present().ok().and_then(|()| self.caches.payloads.get(&self.key(index)))
    }

    /// That of a committed entry.
    pub(crate) fn payload(&self, index: u64) -> Result<Option<Payload>> {
        let _steady = self.steady.read();
        if let Some(body) = self.caches.located.get(&self.key(index)) {
            return self.db.check(self.open(index, body)).map(Some);
        }
        let found = self.row(index).and_then(|row| match row.map(|row| row.content) {
            None => Ok(None),
            Some(Content::Payload(payload)) => {
                self.caches.payloads.insert(self.key(index), payload.clone());
                Ok(Some(Payload::fetched(payload)))
            }
            Some(Content::Stub(stub)) => {
                let Some(body) = self.locate(index, stub)? else { return Ok(None) };
                self.caches.located.insert(self.key(index), Arc::clone(&body));
                self.open(index, body).map(Some)
            }
        });
        self.db.check(found)
    }

    fn row(&self, index: u64) -> Result<Option<LogRow>> {
        let key = index.to_be_bytes();
        self.db.get(Family::Log, &key)?.map(|value| LogRow::decode(&key, value)).transpose()
    }

    fn rows(&self, indexes: &Range<u64>, max_bytes: usize) -> Result<Vec<LogRow>> {
        let keys = indexes.start.to_be_bytes().into()..indexes.end.to_be_bytes().into();
        let (mut rows, mut bytes) = (Vec::new(), 0);
        self.db.visit(Family::Log, Span { once: true, ..keys.into() }, &mut |key, value| {
            let row = LogRow::decode(key, value.into());
            bytes += row.as_ref().map_or(0, |row| row.header.len() + row.payload_bytes());
            rows.push(row);
            bytes < max_bytes
        })?;
        self.db.check(rows.into_iter().collect::<Result<_>>())
    }

    /// `None` if its body has been reclaimed.
    fn whole(&self, LogRow { index, header, content }: LogRow) -> Result<Option<LogEntry>> {
        let payload = match content {
            Content::Payload(payload) => payload,
            Content::Stub(stub) => match self.locate(index, stub)? {
                Some(body) => self.open(index, body)?.whole()?,
                None => return Ok(None),
            },
        };
        Ok(Some(LogEntry { index, header, payload }))
    }

    fn locate(&self, index: u64, pages: Pages) -> Result<Option<Arc<Body>>> {
        Ok(register::place(&*self.db, index)?.map(|place| Arc::new(Body { pages, place })))
    }

    fn open(&self, index: u64, body: Arc<Body>) -> Result<Payload> {
        let (file, excerpts) =
            (self.bodies.file(body.place.file)?, Arc::clone(&self.caches.excerpts));
        Ok(Payload::in_file(OpenBody { entry: self.key(index), body, file, excerpts }))
    }
}

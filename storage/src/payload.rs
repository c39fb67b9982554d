//! A payload of which only the parts that are asked for are read.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};

use crate::{
    bodies::{pages::Pages, register::Place},
    db::Tenant,
    error::{Error, Result},
    files::File,
};

/// An entry's payload, in memory or in a body file. Reading the latter blocks.
pub struct Payload(Source);

enum Source {
    Memory { bytes: Bytes, is_cached: bool },
    File(OpenBody),
}

pub(crate) struct Body {
    pub(crate) pages: Pages,
    pub(crate) place: Place,
}

pub(crate) struct OpenBody {
    pub(crate) entry: EntryKey,
    pub(crate) body: Arc<Body>,
    pub(crate) file: Arc<dyn File>,
    pub(crate) excerpts: Arc<Excerpts>,
}

/// Names an entry in the caches that all logs share.
pub(crate) type EntryKey = (Tenant, u64);

/// By entry and part.
pub(crate) type Excerpts = Cache<(EntryKey, Range<usize>), Bytes, ByLength>;

#[derive(Clone)]
pub(crate) struct ByLength;

impl<K> Weighter<K, Bytes> for ByLength {
    fn weight(&self, _: &K, bytes: &Bytes) -> u64 {
        bytes.len() as u64 + 128
    }
}

impl Weighter<EntryKey, Arc<Body>> for ByLength {
    fn weight(&self, _: &EntryKey, body: &Arc<Body>) -> u64 {
        body.pages.weight() as u64 + 128
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self(Source::Memory { bytes, is_cached: true })
    }
}

impl Payload {
    pub(crate) fn fetched(bytes: Bytes) -> Self {
        Self(Source::Memory { bytes, is_cached: false })
    }

    pub(crate) fn in_file(body: OpenBody) -> Self {
        Self(Source::File(body))
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        match &self.0 {
            Source::Memory { bytes, .. } => bytes.len(),
            Source::File(open) => open.body.pages.length,
        }
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How much was read from the disk to get hold of it.
    pub fn fetched_bytes(&self) -> usize {
        if matches!(self.0, Source::Memory { is_cached: false, .. }) { self.len() } else { 0 }
    }

    /// Reads all of it.
    pub fn whole(&self) -> Result<Bytes> {
        self.read(0..self.len())
    }

    /// Reads a part of it.
    pub fn read(&self, part: Range<usize>) -> Result<Bytes> {
        match &self.0 {
            _ if part.start > part.end || part.end > self.len() => {
                Err(Error::Bug(format!("a payload of {} bytes has no part {part:?}", self.len())))
            }
            Source::Memory { bytes, .. } => Ok(bytes.slice(part)),
            Source::File(OpenBody { body, file, .. }) => {
                body.pages.read(&**file, body.place.offset, part)
            }
        }
    }

    /// [`read`](Self::read), for a small part that the next reader will want too.
    pub fn excerpt(&self, part: Range<usize>) -> Result<Bytes> {
        let Source::File(OpenBody { entry, excerpts, .. }) = &self.0 else {
            return self.read(part);
        };
        let key = (*entry, part.clone());
        excerpts.get_or_insert_with(&key, || Ok(Bytes::copy_from_slice(&self.read(part)?)))
    }
}

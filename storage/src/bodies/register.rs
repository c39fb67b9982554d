//! The rows that tell which body files there are, and where each body is now.
//!
//! They are this node's alone, and not in the log's family, whose rows are never rewritten.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    engine::{Batch, Family, Rows, Span, index_of},
    error::{Error, Result},
};

/// The first bytes of the keys, which no name begins with.
const EXTENTS: u8 = 1;
const PLACES: u8 = 2;
const EXTENSION: &str = "bodies";

/// Where a body begins.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) file: u64,
    pub(crate) offset: u64,
}

/// What a file holds of one log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) indexes: RangeInclusive<u64>,
    pub(crate) bytes: u64,
}

/// Changes to the rows. Every body that they place is synced.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Update {
    /// By entry. `None` deletes the row.
    pub(crate) places: BTreeMap<u64, Option<Place>>,
    /// By file.
    pub(crate) extents: BTreeMap<u64, Option<Extent>>,
}

impl Update {
    pub(crate) fn fill(&self, batch: &mut dyn Batch) {
        fill(batch, PLACES, &self.places);
        fill(batch, EXTENTS, &self.extents);
    }
}

fn key(kind: u8, number: u64) -> Vec<u8> {
    [&[kind][..], &number.to_be_bytes()].concat()
}

fn fill(batch: &mut dyn Batch, kind: u8, rows: &BTreeMap<u64, Option<impl Serialize>>) {
    for (number, value) in rows {
        match value.as_ref().map(|it| postcard::to_stdvec(it).expect("rows are plain data")) {
            Some(value) => batch.put(Family::Meta, &key(kind, *number), &value),
            None => batch.delete(Family::Meta, &key(kind, *number)),
        }
    }
}

fn scan<T: DeserializeOwned>(
    rows: &dyn Rows,
    kind: u8,
    numbers: &RangeInclusive<u64>,
    limit: usize,
) -> Result<Vec<(u64, T)>> {
    let end = [key(kind, *numbers.end()), vec![0]].concat();
    let found = rows.first(Family::Meta, Span::from(key(kind, *numbers.start())..end), limit)?;
    let decode = |(key, value): (Vec<u8>, Vec<u8>)| {
        let malformed = || Error::Bug("the key of a body does not decode".into());
        Ok((index_of(&key[1..]).ok_or_else(malformed)?, postcard::from_bytes(&value)?))
    };
    found.into_iter().map(decode).collect()
}

pub(crate) fn extents(rows: &dyn Rows) -> Result<Vec<(u64, Extent)>> {
    scan(rows, EXTENTS, &(0..=u64::MAX), usize::MAX)
}

/// The first `limit` of the entries among `indexes` that have a body.
pub(crate) fn places(
    rows: &dyn Rows,
    indexes: &RangeInclusive<u64>,
    limit: usize,
) -> Result<Vec<(u64, Place)>> {
    scan(rows, PLACES, indexes, limit)
}

pub(crate) fn place(rows: &dyn Rows, index: u64) -> Result<Option<Place>> {
    Ok(rows
        .get(Family::Meta, &key(PLACES, index))?
        .map(|it| postcard::from_bytes(&it))
        .transpose()?)
}

pub(crate) fn file_name(number: u64) -> String {
    format!("{number:06}.{EXTENSION}")
}

pub(crate) fn file_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(file_name(number))
}

pub(crate) fn file_number(name: &str) -> Option<u64> {
    name.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse().ok()
}

//! Gives the root and each shard the rows of a store of their own.
//!
//! A shard's log is a family of its own, since table files must not overlap as logs grow. In the other families its
//! keys lie behind two bytes that no key of the root begins with.

use std::ops::{Deref, Range};

use holdfast_model::ShardId;
use smallvec::SmallVec;

use super::{Batch, Family, Rows, Span, Visit};
use crate::error::Result;

/// Added to a shard's number, it gives the prefix.
const FIRST_PREFIX: u16 = 0xF000;

type Key = SmallVec<[u8; 64]>;

/// Whose rows are meant: a shard's, or else the root's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope(pub(crate) Option<ShardId>);

impl Scope {
    pub(crate) const ROOT: Self = Self(None);

    /// Whose row this is in a shared family, and its key there.
    pub(super) fn of_key(key: &[u8]) -> (Self, &[u8]) {
        let split = key.split_first_chunk().and_then(|(prefix, rest)| {
            Some((
                Self(Some(ShardId(u16::from_be_bytes(*prefix).checked_sub(FIRST_PREFIX)?))),
                rest,
            ))
        });
        split.unwrap_or((Self::ROOT, key))
    }

    pub(crate) fn log(self) -> Family {
        self.0.map_or(Family::Log, Family::ShardLog)
    }

    /// Where the engine has a row.
    pub(crate) fn place(self, family: Family, key: &[u8]) -> (Family, Key) {
        let mut placed = Key::new();
        if let Some(shard) = self.0.filter(|_| family != Family::Log) {
            placed.extend_from_slice(&(FIRST_PREFIX + shard.0).to_be_bytes());
        }
        placed.extend_from_slice(key);
        (if family == Family::Log { self.log() } else { family }, placed)
    }

    /// The first key beyond its own in a shared family.
    fn end(self) -> [u8; 2] {
        (FIRST_PREFIX + self.0.map_or(0, |shard| shard.0 + 1)).to_be_bytes()
    }

    /// Deletes all its rows in a shared family, by a batch of the engine's.
    pub(crate) fn clear(self, family: Family, batch: &mut dyn Batch) {
        batch.delete_range(family, &self.place(family, &[]).1..&self.end());
    }

    pub(crate) fn of<T>(self, whole: T) -> Scoped<T> {
        Scoped { scope: self, whole }
    }
}

/// The rows or a batch of the engine, as one scope sees them.
pub(crate) struct Scoped<T> {
    scope: Scope,
    whole: T,
}

impl<T: Deref<Target: Rows> + Send + Sync> Rows for Scoped<T> {
    fn get(&self, family: Family, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let (family, key) = self.scope.place(family, key);
        self.whole.get(family, &key)
    }

    fn visit(&self, family: Family, span: Span, visit: &mut Visit<'_>) -> Result<()> {
        if family == Family::Log {
            return self.whole.visit(self.scope.log(), span, visit);
        }
        let (place, limit) = (|key| self.scope.place(family, key).1.to_vec(), self.scope.end());
        let end = span.end.as_deref().map(place).filter(|end| end[..] < limit[..]);
        let (start, prefix) = (place(&span.start), place(&[]).len());
        let end = end.unwrap_or_else(|| start.clone().max(limit.into()));
        let span = Span { start, end: Some(end), ..span };
        self.whole.visit(family, span, &mut |key, value| visit(&key[prefix..], value))
    }
}

impl Batch for Scoped<&mut dyn Batch> {
    fn put(&mut self, family: Family, key: &[u8], value: &[u8]) {
        let (family, key) = self.scope.place(family, key);
        self.whole.put(family, &key, value);
    }

    fn delete(&mut self, family: Family, key: &[u8]) {
        let (family, key) = self.scope.place(family, key);
        self.whole.delete(family, &key);
    }

    fn delete_range(&mut self, family: Family, keys: Range<&[u8]>) {
        let [(family, start), (_, end)] =
            [keys.start, keys.end].map(|key| self.scope.place(family, key));
        self.whole.delete_range(family, &start..&end);
    }
}

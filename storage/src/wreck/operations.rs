//! The operations in a write. They name families by numbers, which a store that is built anew gives out otherwise.
//!
//! ```text
//! operation = tag | family, unless it is the default one | key | value or end key, unless it is a deletion
//! ```

use holdfast_model::ShardId;

use crate::engine::{Family, index_of};

const HEADER: usize = 12;
const DELETE: u8 = 0;
const PUT: u8 = 1;
const COMMENT: u8 = 3;
const DELETE_IN_FAMILY: u8 = 4;
const PUT_IN_FAMILY: u8 = 5;
const DELETE_RANGE_IN_FAMILY: u8 = 14;
const DELETE_RANGE: u8 = 15;

pub(super) struct Operation<'a> {
    tag: u8,
    /// As written. `None` if it has none.
    pub(super) number: Option<u32>,
    key: &'a [u8],
    value: Option<&'a [u8]>,
}

impl Operation<'_> {
    /// A shard's log is known by its indexes.
    pub(super) fn family(&self) -> Option<Family> {
        let number = usize::try_from(self.number?).ok()?;
        Family::ALL.get(number).copied().or_else(|| {
            let last = || index_of(self.value?)?.checked_sub(1);
            let index =
                if self.tag == DELETE_RANGE_IN_FAMILY { last() } else { index_of(self.key) };
            Some(ShardId::of_index(index?)).filter(|it| it.0 < ShardId::LIMIT).map(Family::ShardLog)
        })
    }

    /// The key as an index, if it writes a row.
    pub(super) fn index_put(&self) -> Option<u64> {
        index_of(self.key).filter(|_| self.tag == PUT_IN_FAMILY)
    }
}

/// RocksDB's variable-length numbers, and its bytes behind such a length, are postcard's too.
fn take<'a, T: serde::Deserialize<'a>>(rest: &mut &'a [u8]) -> Option<T> {
    let value;
    (value, *rest) = postcard::take_from_bytes(rest).ok()?;
    Some(value)
}

pub(super) fn all_in(write: &[u8]) -> impl Iterator<Item = Operation<'_>> {
    let mut rest = write.get(HEADER..).unwrap_or_default();
    std::iter::from_fn(move || {
        let tag = take(&mut rest)?;
        let number = match tag {
            DELETE | PUT | COMMENT | DELETE_RANGE => None,
            DELETE_IN_FAMILY | PUT_IN_FAMILY | DELETE_RANGE_IN_FAMILY => Some(take(&mut rest)?),
            _ => return None,
        };
        let key = take(&mut rest)?;
        let has_value = !matches!(tag, DELETE | DELETE_IN_FAMILY | COMMENT);
        let value = if has_value { Some(take(&mut rest)?) } else { None };
        Some(Operation { tag, number, key, value })
    })
}

/// The same write, with these numbers for its families. `None` if one has none.
pub(super) fn renumbered(
    write: &[u8],
    number_of: impl Fn(Family) -> Option<u32>,
) -> Option<Vec<u8>> {
    let mut out = write.get(..HEADER)?.to_vec();
    for operation in all_in(write) {
        out.push(operation.tag);
        if operation.number.is_some() {
            out = postcard::to_extend(&number_of(operation.family()?)?, out).ok()?;
        }
        for bytes in [operation.key].into_iter().chain(operation.value) {
            out = postcard::to_extend(&bytes.len(), out).ok()?;
            out.extend_from_slice(bytes);
        }
    }
    Some(out)
}

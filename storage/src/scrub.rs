//! Reads the whole store, a little at a time, to find damage before a reader does.

use crate::{
    bodies::register,
    db::Db,
    engine::{Family, Rows, Span},
    error::Result,
    shelf::Shelf,
};

/// Where a scrub goes on. The default is the beginning.
#[derive(Clone, Debug, Default)]
pub struct ScrubCursor {
    /// Behind the last family come the body files.
    family: usize,
    key: Vec<u8>,
    body: u64,
}

pub(crate) fn scrub(
    db: &Db,
    shelf: &Shelf,
    from: ScrubCursor,
    max_bytes: usize,
) -> Result<Option<ScrubCursor>> {
    let mut budget = max_bytes.max(1);
    for (position, family) in Family::ALL.into_iter().enumerate().skip(from.family) {
        let start = if position == from.family { from.key.clone() } else { Vec::new() };
        let mut next = None;
        db.visit(family, Span { start, once: true, ..Span::default() }, &mut |key, value| {
            if budget == 0 {
                next = Some(ScrubCursor { family: position, key: key.into(), body: 0 });
            }
            budget = budget.saturating_sub(key.len() + value.len());
            next.is_none()
        })?;
        if next.is_some() {
            return Ok(next);
        }
    }
    let mut body = from.body;
    while let Some((index, _)) = register::places(db, &(body..=u64::MAX), 1)?.pop() {
        if budget == 0 {
            return Ok(Some(ScrubCursor { family: Family::ALL.len(), key: Vec::new(), body }));
        }
        budget = budget.saturating_sub(shelf.entry(index)?.map_or(1, |entry| entry.weight()));
        body = index + 1;
    }
    Ok(None)
}

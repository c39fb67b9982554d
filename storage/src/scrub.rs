//! Reads the whole store, a little at a time, to find damage before a reader does.

use crate::{
    engine::{Family, Rows, Span},
    error::Result,
};

/// Where a scrub goes on. The default is the beginning.
#[derive(Clone, Debug, Default)]
pub struct ScrubCursor {
    family: usize,
    key: Vec<u8>,
}

pub(crate) fn scrub(
    rows: &dyn Rows,
    from: ScrubCursor,
    max_bytes: usize,
) -> Result<Option<ScrubCursor>> {
    let mut budget = max_bytes.max(1);
    for (position, family) in Family::ALL.into_iter().enumerate().skip(from.family) {
        let start = if position == from.family { from.key.clone() } else { Vec::new() };
        let mut next = None;
        rows.visit(family, Span { start, once: true, ..Span::default() }, &mut |key, value| {
            if budget == 0 {
                next = Some(ScrubCursor { family: position, key: key.into() });
            }
            budget = budget.saturating_sub(key.len() + value.len());
            next.is_none()
        })?;
        if next.is_some() {
            return Ok(next);
        }
    }
    Ok(None)
}

//! What stands before each body, for a salvage that has lost the register.
//!
//! ```text
//! label = the entry's index: u64 | the body's length: u64                    (big-endian)
//! ```

use crate::files::File;

pub(crate) const BYTES: u64 = 16;

pub(super) fn of(index: u64, body: &[u8]) -> Vec<u8> {
    [index, body.len() as u64].map(u64::to_be_bytes).concat()
}

/// The index and offset of each body. Only its checksums tell whether that is so.
pub(crate) fn all_in(file: &dyn File) -> impl Iterator<Item = (u64, u64)> {
    let mut next = 0_u64;
    std::iter::from_fn(move || {
        let mut label = [[0; 8]; 2];
        file.read_at(label.as_flattened_mut(), next).ok()?;
        let ([index, length], offset) = (label.map(u64::from_be_bytes), next + BYTES);
        next = offset.checked_add(length).filter(|_| length > 0)?;
        Some((index, offset))
    })
}

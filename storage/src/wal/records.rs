//! The framing of RocksDB's write-ahead logs and of its manifest.
//!
//! ```text
//! file     = blocks of 32 KiB, each padded with zeros once no header fits
//! fragment = masked CRC-32C: u32 | length: u16 | kind: u8 | bytes        (little-endian)
//! record   = a whole fragment, or a first, any number of middle ones, and a last
//! ```
//!
//! RocksDB's own reader passes over zeros without a word, and cannot go on behind a bad fragment.

use std::borrow::Cow;

pub(crate) const BLOCK: usize = 32 << 10;
const HEADER: usize = 7;
const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

/// A record whose fragments all pass their checksums.
pub(crate) struct Record<'a> {
    pub(crate) bytes: Cow<'a, [u8]>,
    /// Whether nothing lies between it and the record before, or the start of the file.
    pub(crate) adjoins: bool,
    /// Where it ends in the file.
    pub(crate) end: usize,
}

/// Every record in a file, also those behind a hole.
pub(crate) fn read(file: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (mut adjoins, mut begun) = (true, None::<Vec<u8>>);
        while at < file.len() {
            at += padding(at);
            let Some((kind, bytes)) = fragment(file, at) else {
                (adjoins, begun) = (false, None);
                at += 1;
                continue;
            };
            at += HEADER + bytes.len();
            adjoins &= begun.is_some() == matches!(kind, MIDDLE | LAST);
            match (kind, &mut begun) {
                (WHOLE, _) => return Some(Record { bytes: bytes.into(), adjoins, end: at }),
                (FIRST, _) => begun = Some(bytes.into()),
                (_, Some(begun)) => begun.extend_from_slice(bytes),
                (_, None) => {}
            }
            if let Some(whole) = begun.take_if(|_| kind == LAST) {
                return Some(Record { bytes: whole.into(), adjoins, end: at });
            }
        }
        None
    })
}

/// Adds a record to a file.
pub(crate) fn append(file: &mut Vec<u8>, mut record: &[u8]) {
    let mut is_first = true;
    while is_first || !record.is_empty() {
        file.resize(file.len() + padding(file.len()), 0);
        let bytes;
        (bytes, record) = record.split_at(record.len().min(BLOCK - file.len() % BLOCK - HEADER));
        let kind = match (is_first, record.is_empty()) {
            (true, true) => WHOLE,
            (true, false) => FIRST,
            (false, false) => MIDDLE,
            (false, true) => LAST,
        };
        file.extend(checksum(kind, bytes).to_le_bytes());
        file.extend(u16::try_from(bytes.len()).expect("it fits in a block").to_le_bytes());
        file.push(kind);
        file.extend_from_slice(bytes);
        is_first = false;
    }
}

fn padding(at: usize) -> usize {
    Some(BLOCK - at % BLOCK).filter(|left| *left < HEADER).unwrap_or(0)
}

fn fragment(file: &[u8], at: usize) -> Option<(u8, &[u8])> {
    let block_end = file.len().min(at - at % BLOCK + BLOCK);
    let (&[a, b, c, d, low, high, kind], rest) = file.get(at..block_end)?.split_first_chunk()?;
    let bytes = rest.get(..u16::from_le_bytes([low, high]).into())?;
    ((WHOLE..=LAST).contains(&kind) && checksum(kind, bytes) == u32::from_le_bytes([a, b, c, d]))
        .then_some((kind, bytes))
}

fn checksum(kind: u8, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&[kind]), bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_of(sizes: &[usize]) -> Vec<u8> {
        let mut file = Vec::new();
        sizes.iter().for_each(|size| append(&mut file, &vec![9; *size]));
        file
    }

    fn found(file: &[u8]) -> Vec<(usize, bool)> {
        read(file).map(|record| (record.bytes.len(), record.adjoins)).collect()
    }

    #[test]
    fn records_come_back_whatever_room_is_left_in_a_block() {
        for left in 0..=HEADER + 1 {
            let sizes = [BLOCK - HEADER - left, 5, 3 * BLOCK, 1];
            assert_eq!(found(&file_of(&sizes)), sizes.map(|size| (size, true)), "{left} left");
        }
    }

    #[test]
    fn a_hole_costs_only_the_records_that_it_touches() {
        let whole = file_of(&[10, 20, 3 * BLOCK, 30]);
        for (case, hole, want) in [
            ("a header", 17..24, [(10, true), (3 * BLOCK, false), (30, true)]),
            ("a first fragment", 60..61, [(10, true), (20, true), (30, false)]),
            ("a whole block", BLOCK..2 * BLOCK, [(10, true), (20, true), (30, false)]),
        ] {
            let mut file = whole.clone();
            file[hole].fill(0);
            assert_eq!(found(&file), want, "{case}");
        }
    }
}

//! The checksums of a body, page by page, so that a part of it can be read and trusted.

use std::{io, ops::Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    files::File,
};

const PAGE: usize = 4096;
const CHECKSUM: usize = size_of::<u32>();

/// They are kept apart from the body, so that a lost or misdirected write fails them too.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "(usize, Bytes)")]
pub(crate) struct Pages {
    pub(crate) length: usize,
    checksums: Bytes,
}

impl TryFrom<(usize, Bytes)> for Pages {
    type Error = &'static str;

    fn try_from((length, checksums): (usize, Bytes)) -> Result<Self, Self::Error> {
        let fits = checksums.len() == length.div_ceil(PAGE) * CHECKSUM;
        fits.then_some(Self { length, checksums }).ok_or("each page has one checksum")
    }
}

fn checksums(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.chunks(PAGE).flat_map(|page| crc32fast::hash(page).to_le_bytes())
}

impl Pages {
    pub(crate) fn of(body: &[u8]) -> Self {
        Self { length: body.len(), checksums: checksums(body).collect() }
    }

    /// What it takes in memory.
    pub(crate) fn weight(&self) -> usize {
        self.checksums.len()
    }

    /// Reads `part` of the body that starts at `offset`.
    pub(crate) fn read(&self, file: &dyn File, offset: u64, part: Range<usize>) -> Result<Bytes> {
        let first = part.start / PAGE;
        let whole = first * PAGE..part.end.next_multiple_of(PAGE).min(self.length);
        let mut bytes = vec![0; whole.len()];
        file.read_at(&mut bytes, offset + whole.start as u64).map_err(|error| {
            match error.kind() {
                io::ErrorKind::UnexpectedEof => Error::Damaged("a body file is cut short".into()),
                _ => error.into(),
            }
        })?;
        let wanted = self.checksums[first * CHECKSUM..].iter();
        if checksums(&bytes).zip(wanted).any(|(found, wanted)| found != *wanted) {
            return Err(Error::Damaged("a page of a body file fails its checksum".into()));
        }
        Ok(Bytes::from(bytes).slice(part.start - whole.start..part.end - whole.start))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::files::{Files, MemoryFiles};

    #[test]
    fn a_part_is_judged_by_the_pages_that_it_touches() {
        let body: Vec<u8> = (0..10_000_u32).map(|at| (at % 251).to_le_bytes()[0]).collect();
        let (pages, file) = (Pages::of(&body), MemoryFiles::default().open(Path::new("/f")));
        let file = file.unwrap();
        file.write_at(&body, 7).unwrap();
        file.write_at(&[0xFF], 7 + 5000).unwrap();
        for (part, is_whole) in [
            (0..4096, true),
            (4095..4097, false),
            (8191..8192, false),
            (8192..10_000, true),
            (10_000..10_000, true),
        ] {
            match pages.read(&*file, 7, part.clone()) {
                Ok(bytes) => assert!(is_whole && bytes == body[part.clone()], "{part:?}"),
                Err(error) => assert!(!is_whole && matches!(error, Error::Damaged(_)), "{part:?}"),
            }
        }
        file.set_len(9000).unwrap();
        assert!(matches!(pages.read(&*file, 7, 8192..8193), Err(Error::Damaged(_))));
    }

    #[test]
    fn a_length_must_have_a_checksum_for_each_page() {
        for (length, bytes, is_sound) in
            [(5, 4, true), (5, 0, false), (4096, 4, true), (4097, 4, false), (usize::MAX, 4, false)]
        {
            let stub = Pages { length, checksums: vec![0; bytes].into() };
            let read = postcard::from_bytes::<Pages>(&postcard::to_stdvec(&stub).unwrap());
            assert_eq!(read.is_ok(), is_sound, "{length} with {bytes}");
        }
    }
}

//! A few bytes beside the store that are overwritten often, and never synced.

use std::{io, path::Path};

use crate::files::{File, Files};

/// A value that outlives a kill at the cost of one system call. After a power cut it may be an earlier one, or
/// none, so it suits only facts that stay true.
#[derive(Debug)]
pub struct Note {
    file: Box<dyn File>,
    found: Option<Vec<u8>>,
}

impl Note {
    pub(crate) fn open(files: &dyn Files, path: &Path) -> io::Result<Self> {
        let (file, bytes) = (files.open(path)?, files.read(path)?);
        let found = postcard::from_bytes::<(&[u8], u32)>(&bytes)
            .ok()
            .filter(|(value, checksum)| !value.is_empty() && crc32fast::hash(value) == *checksum);
        Ok(Self { found: found.map(|(value, _)| value.into()), file })
    }

    /// The value that it had when it was opened.
    pub fn found<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(self.found.as_ref()?).ok()
    }

    /// Replaces the value, if the disk lets it.
    pub fn set(&self, value: &impl serde::Serialize) {
        let value = postcard::to_stdvec(value).expect("a note is plain data");
        let note = postcard::to_stdvec(&(&value, crc32fast::hash(&value))).expect("so are bytes");
        _ = self.file.write_at(&note, 0);
    }
}

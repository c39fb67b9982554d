//! A backup's file: the state at one log index, and the entries that it points into.
//!
//! ```text
//! "holdfast backup\n" | header | chunk ... | empty frame
//! frame = length: u32 | crc32 of all frames' contents so far: u32 | content
//! ```

use std::io::{self, Read};

use bytes::{BufMut, Bytes, BytesMut};
use holdfast_storage::FORMAT_VERSION;
use serde::{Deserialize, Serialize};

use super::Exporting;
use crate::config::{MAX_PAYLOAD, NEWEST_FORMAT};
use crate::error::{TooOld, invalid};

const MAGIC: &[u8] = b"holdfast backup\n";
/// A chunk ends with the row that fills it, which may be the largest entry.
const MAX_FRAME: usize = MAX_PAYLOAD + (1 << 20);

/// What a backup is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupHeader {
    /// The formats come first, so that any release can tell that it is too old.
    storage_format: u32,
    cluster_format: u32,
    /// The last log entry that it includes.
    pub index: u64,
    /// The log time of the last change that it includes, in Unix milliseconds.
    pub time_ms: u64,
}

pub(crate) struct BackupWriter {
    export: Exporting,
    checksum: crc32fast::Hasher,
    begun: bool,
    ended: bool,
}

impl BackupWriter {
    pub(crate) fn new(export: Exporting) -> Self {
        Self { export, checksum: crc32fast::Hasher::new(), begun: false, ended: false }
    }

    pub(crate) async fn next_bytes(&mut self) -> io::Result<Option<Bytes>> {
        if self.ended {
            return Ok(None);
        }
        let mut out = BytesMut::new();
        let content = if std::mem::replace(&mut self.begun, true) {
            self.export.next_chunk().await?.unwrap_or_default()
        } else {
            out.put_slice(MAGIC);
            let progress = &self.export.progress;
            let header = BackupHeader {
                storage_format: FORMAT_VERSION,
                cluster_format: progress.format,
                index: progress.applied.map_or(0, |applied| applied.index),
                time_ms: progress.time_ms,
            };
            postcard::to_stdvec(&header).map_err(invalid)?.into()
        };
        self.ended = content.is_empty();
        self.checksum.update(&content);
        out.put_u32(u32::try_from(content.len()).map_err(invalid)?);
        out.put_u32(self.checksum.clone().finalize());
        out.put_slice(&content);
        Ok(Some(out.freeze()))
    }
}

/// Reads a backup file, and checks every byte of it on the way.
pub struct BackupReader<R> {
    frames: Frames<R>,
    header: BackupHeader,
}

impl<R: Read> BackupReader<R> {
    /// Reads the header, and refuses a file that is no backup or that a newer release wrote.
    pub fn new(mut file: R) -> io::Result<Self> {
        let mut magic = Vec::new();
        file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if magic != MAGIC {
            return Err(invalid("this is not a Holdfast backup"));
        }
        let mut frames = Frames { file, checksum: crc32fast::Hasher::new() };
        let header: BackupHeader = postcard::from_bytes(&frames.next()?).map_err(invalid)?;
        TooOld::check(header.storage_format, FORMAT_VERSION)
            .and(TooOld::check(header.cluster_format, NEWEST_FORMAT))
            .map_err(|_| invalid("a newer release of Holdfast wrote this backup: upgrade first"))?;
        Ok(Self { frames, header })
    }

    /// What the backup is of.
    pub fn header(&self) -> BackupHeader {
        self.header
    }

    /// Reads to the end, to see that the backup is whole.
    pub fn verify(self) -> io::Result<BackupHeader> {
        let header = self.header;
        self.chunks().try_for_each(|chunk| chunk.map(drop)).map(|()| header)
    }

    /// The parts of the store that it holds. The last error may be that it is not whole.
    pub fn chunks(mut self) -> impl Iterator<Item = io::Result<Bytes>> {
        std::iter::from_fn(move || match self.frames.next() {
            Ok(chunk) if chunk.is_empty() => None,
            chunk => Some(chunk.map(Bytes::from)),
        })
    }
}

struct Frames<R> {
    file: R,
    checksum: crc32fast::Hasher,
}

impl<R: Read> Frames<R> {
    fn next(&mut self) -> io::Result<Vec<u8>> {
        let damaged = || invalid("the backup is damaged: a checksum does not match");
        let (mut length, mut checksum) = ([0; 4], [0; 4]);
        self.fill(&mut length)?;
        self.fill(&mut checksum)?;
        let length =
            Some(u32::from_be_bytes(length) as usize).filter(|length| *length <= MAX_FRAME);
        let mut content = vec![0; length.ok_or_else(damaged)?];
        self.fill(&mut content)?;
        self.checksum.update(&content);
        if self.checksum.clone().finalize() == u32::from_be_bytes(checksum) {
            Ok(content)
        } else {
            Err(damaged())
        }
    }

    fn fill(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => invalid("the backup is cut short"),
            _ => error,
        })
    }
}

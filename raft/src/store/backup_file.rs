//! A backup's file: for each shard and for the root, the state at one log index and the entries that it points into.
//!
//! ```text
//! "holdfast backup\n" | header | (chunk or heading) ... | empty frame
//! frame   = length: u32 | crc32 of all frames' contents so far: u32 | content
//! heading = 255, with which no chunk begins | the shard, or none for the root
//! ```

use std::io::{self, Read};

use bytes::{BufMut, Bytes, BytesMut};
use futures::stream::{BoxStream, TryStreamExt};
use holdfast_model::ShardId;
use holdfast_storage::FORMAT_VERSION;
use serde::{Deserialize, Serialize};

use crate::config::{MAX_PAYLOAD, NEWEST_FORMAT};
use crate::error::{TooOld, invalid};

const MAGIC: &[u8] = b"holdfast backup\n";
const HEADING: u8 = 255;
/// A chunk ends with the row that fills it, which may be the largest entry.
const MAX_FRAME: usize = MAX_PAYLOAD + (1 << 20);

/// What a backup is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupHeader {
    /// The formats come first, so that any release can tell that it is too old.
    storage_format: u32,
    cluster_format: u32,
    /// The root's last log entry when it began. It includes all that was committed by then.
    pub index: u64,
    /// The log time of the root's last change by then, in Unix milliseconds.
    pub time_ms: u64,
}

impl BackupHeader {
    pub(crate) fn new(cluster_format: u32, index: Option<u64>, time_ms: u64) -> Self {
        Self { storage_format: FORMAT_VERSION, cluster_format, index: index.unwrap_or(0), time_ms }
    }
}

/// What follows the header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackupPart {
    /// The chunks up to the next heading are this shard's, or the root's. They replace any that it has had before.
    Heading(Option<ShardId>),
    /// Rows and entries. Those before the first heading are the root's.
    Chunk(Bytes),
}

impl BackupPart {
    pub(super) fn encode(self) -> io::Result<Bytes> {
        match self {
            Self::Heading(of) => {
                postcard::to_stdvec(&(HEADING, of)).map(Bytes::from).map_err(invalid)
            }
            Self::Chunk(chunk) => Ok(chunk),
        }
    }

    fn decode(frame: Vec<u8>) -> io::Result<Self> {
        let Some(of) = frame.strip_prefix(&[HEADING]) else { return Ok(Self::Chunk(frame.into())) };
        postcard::from_bytes(of).map(Self::Heading).map_err(invalid)
    }
}

pub(crate) struct BackupWriter {
    /// Until it is written.
    header: Option<BackupHeader>,
    parts: BoxStream<'static, io::Result<BackupPart>>,
    checksum: crc32fast::Hasher,
    ended: bool,
    /// A stream that has failed then ends, which must not pass for the end of a whole backup.
    has_failed: bool,
}

impl BackupWriter {
    pub(crate) fn new(
        header: BackupHeader,
        parts: BoxStream<'static, io::Result<BackupPart>>,
    ) -> Self {
        let (checksum, ended, has_failed) = Default::default();
        Self { header: Some(header), parts, checksum, ended, has_failed }
    }

    pub(crate) async fn next_bytes(&mut self) -> io::Result<Option<Bytes>> {
        if self.has_failed {
            return Err(io::Error::other("the backup has broken off"));
        }
        if self.ended {
            return Ok(None);
        }
        let mut out = BytesMut::new();
        let content = match self.header.take() {
            Some(header) => {
                out.put_slice(MAGIC);
                postcard::to_stdvec(&header).map_err(invalid)?.into()
            }
            None => {
                let part = self.parts.try_next().await.inspect_err(|_| self.has_failed = true)?;
                part.map_or(Ok(Bytes::new()), BackupPart::encode)?
            }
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
        self.parts().try_for_each(|part| part.map(drop)).map(|()| header)
    }

    /// What it holds. The last error may be that it is not whole.
    pub fn parts(mut self) -> impl Iterator<Item = io::Result<BackupPart>> {
        std::iter::from_fn(move || match self.frames.next() {
            Ok(frame) if frame.is_empty() => None,
            frame => Some(frame.and_then(BackupPart::decode)),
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

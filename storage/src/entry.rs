//! An entry of the log, and its row in RocksDB.
//!
//! ```text
//! row = header length: u32 | header | payload
//!     | header length + 2^31: u32 | header | stub                   (big-endian)
//! ```

use std::io;

use bytes::{Buf, Bytes};

use crate::{
    bodies::{Filling, pages::Pages},
    engine::{Scope, index_of},
    error::{Error, Result},
};

const HAS_STUB: u32 = 1 << 31;

/// One entry of the log. The two parts are kept apart so that neither is copied to join them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// Its position.
    pub index: u64,
    /// What the Raft layer says about it.
    pub header: Bytes,
    /// What the state machine is given.
    pub payload: Bytes,
}

impl LogEntry {
    /// Its size, with an allowance for keeping track of it.
    pub(crate) fn weight(&self) -> usize {
        self.header.len() + self.payload.len() + 192
    }
}

pub(crate) enum Content {
    Payload(Bytes),
    /// The payload is in a body file.
    Stub(Pages),
}

pub(crate) struct LogRow {
    pub(crate) index: u64,
    pub(crate) header: Bytes,
    pub(crate) content: Content,
}

impl From<LogEntry> for LogRow {
    fn from(LogEntry { index, header, payload }: LogEntry) -> Self {
        Self { index, header, content: Content::Payload(payload) }
    }
}

impl LogRow {
    /// Moves a payload of `least` bytes or more to a body file.
    pub(crate) fn slimmed(
        self,
        least: usize,
        scope: Scope,
        filling: &mut Filling,
    ) -> io::Result<Self> {
        match &self.content {
            Content::Payload(payload) if payload.len() >= least => {
                filling.add(scope, self.index, payload)?;
                Ok(Self { content: Content::Stub(Pages::of(payload)), ..self })
            }
            _ => Ok(self),
        }
    }

    pub(crate) fn payload_bytes(&self) -> usize {
        match &self.content {
            Content::Payload(payload) => payload.len(),
            Content::Stub(stub) => stub.length,
        }
    }

    /// About what it adds to a write.
    pub(crate) fn weight(&self) -> usize {
        let content = match &self.content {
            Content::Payload(payload) => payload.len(),
            Content::Stub(stub) => stub.weight(),
        };
        self.header.len() + content + 192
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let length = u32::try_from(self.header.len()).expect("headers are small");
        let mark = if matches!(self.content, Content::Stub(_)) { HAS_STUB } else { 0 };
        out.clear();
        out.extend_from_slice(&(length | mark).to_be_bytes());
        out.extend_from_slice(&self.header);
        match &self.content {
            Content::Payload(payload) => out.extend_from_slice(payload),
            Content::Stub(stub) => _ = postcard::to_io(stub, out).expect("plain data, to memory"),
        }
    }

    pub(crate) fn decode(key: &[u8], value: Vec<u8>) -> Result<Self> {
        let malformed = || Error::Bug("a log entry does not decode".into());
        let mut rest = Bytes::from(value);
        let (index, word) = index_of(key).zip(rest.try_get_u32().ok()).ok_or_else(malformed)?;
        let length = Some((word & !HAS_STUB) as usize).filter(|length| *length <= rest.len());
        let header = rest.split_to(length.ok_or_else(malformed)?);
        let content = match word & HAS_STUB {
            0 => Content::Payload(rest),
            _ => Content::Stub(postcard::from_bytes(&rest)?),
        };
        Ok(Self { index, header, content })
    }
}

//! Remembers, outside RocksDB, up to which sequence number its write-ahead log is known to be synced.
//!
//! A WAL that has lost its end looks like one that a crash cut short. A store whose WAL ends before this mark has
//! lost synced data.

use std::{io, path::Path};

use crate::{
    error::{Error, Result},
    files::{File, Files},
};

const FILE: &str = "synced";

pub(crate) struct SyncMark {
    file: Box<dyn File>,
    sequence: u64,
}

impl SyncMark {
    pub(crate) fn create(files: &dyn Files, shard_dir: &Path) -> Result<()> {
        Ok(files.replace(&shard_dir.join(FILE), &encode(0))?)
    }

    pub(crate) fn open(files: &dyn Files, shard_dir: &Path) -> Result<Self> {
        let path = shard_dir.join(FILE);
        let damaged = || Error::Damaged("the sync mark is missing or fails its checksum".into());
        let bytes = match files.read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(damaged()),
            other => other?,
        };
        let sequence = u64::from_be_bytes(*bytes.first_chunk().ok_or_else(damaged)?);
        if bytes != encode(sequence) {
            return Err(damaged());
        }
        Ok(Self { file: files.open(&path)?, sequence })
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Overwrites in place: twelve bytes lie within one sector, which a disk writes whole or not at all.
    pub(crate) fn advance(&mut self, sequence: u64) -> Result<()> {
        if sequence > self.sequence {
            self.file.write_at(&encode(sequence), 0)?;
            self.file.sync()?;
            self.sequence = sequence;
        }
        Ok(())
    }
}

fn encode(sequence: u64) -> Vec<u8> {
    let sequence = sequence.to_be_bytes();
    [&sequence[..], &crc32fast::hash(&sequence).to_be_bytes()].concat()
}

//! Remembers, outside RocksDB, how far its write-ahead log is known to be synced.
//!
//! RocksDB takes a shortened WAL for a write torn by a crash, and opens without a word. Every log write
//! therefore carries a serial number, and a store that opens behind this mark has lost synced data.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use crate::{Error, Result, dir, planted};

const FILE: &str = "synced";

pub(crate) struct SyncMark {
    file: File,
    serial: u64,
}

impl SyncMark {
    pub(crate) fn create(shard_dir: &Path) -> Result<()> {
        Ok(dir::replace_file(shard_dir, FILE, &encode(0))?)
    }

    pub(crate) fn open(shard_dir: &Path) -> Result<Self> {
        let path = shard_dir.join(FILE);
        let damaged = || Error::Damaged("the sync mark is missing or fails its checksum".into());
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(damaged()),
            other => other?,
        };
        let serial = u64::from_be_bytes(*bytes.first_chunk().ok_or_else(damaged)?);
        if bytes != encode(serial) {
            return Err(damaged());
        }
        Ok(Self { file: File::options().write(true).open(path)?, serial })
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// Overwrites in place: twelve bytes lie within one sector, which a disk writes whole or not at all.
    pub(crate) fn advance(&mut self, serial: u64) -> Result<()> {
        if serial > self.serial && !planted("no-fsync") {
            self.file.write_all_at(&encode(serial), 0)?;
            self.file.sync_data()?;
            self.serial = serial;
        }
        Ok(())
    }
}

fn encode(serial: u64) -> Vec<u8> {
    let serial = serial.to_be_bytes();
    [&serial[..], &crc32fast::hash(&serial).to_be_bytes()].concat()
}

//! Whose data a shard's folder holds: a line of JSON, then a line with its CRC-32.

use std::{io, path::Path};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    files::Files,
};

/// The on-disk format that this release writes.
pub const FORMAT_VERSION: u32 = 2;
/// The number in the name of the store's folder.
pub(crate) const SHARD: u8 = 0;

const FILE: &str = "identity";

/// Names the data. Its fields never go away, so that any release can tell a newer format from damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The format of everything else in the folder.
    pub format: u32,
    /// The shard whose log this is.
    pub shard: u8,
    /// The node's id, as its operator gave it.
    pub node: u32,
    /// Random, and new whenever the node starts empty, so that a wiped disk cannot pass for the old one.
    pub disk: u64,
    /// The cluster that the node has founded or joined.
    pub cluster: Option<u64>,
}

impl Identity {
    pub(crate) fn fresh(node: u32) -> Self {
        Self { format: FORMAT_VERSION, shard: SHARD, node, disk: rand::random(), cluster: None }
    }

    pub(crate) fn read(files: &dyn Files, shard_dir: &Path) -> Result<Self> {
        let damaged =
            || Error::Damaged("the identity file is missing or fails its checksum".into());
        let text = match files.read(&shard_dir.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(damaged()),
            other => other?,
        };
        let json = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
        if text != with_checksum(json) {
            return Err(damaged());
        }
        serde_json::from_slice(json).map_err(|_| damaged())
    }

    pub(crate) fn write(&self, files: &dyn Files, shard_dir: &Path) -> Result<()> {
        let json = serde_json::to_vec(self).expect("an identity is plain numbers");
        Ok(files.replace(&shard_dir.join(FILE), &with_checksum(&json))?)
    }
}

fn with_checksum(json: &[u8]) -> Vec<u8> {
    [json, format!("\n{:08x}\n", crc32fast::hash(json)).as_bytes()].concat()
}

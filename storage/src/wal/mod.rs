//! Readies RocksDB's files after a crash, before RocksDB sees them.
//!
//! Beyond its last fsync a file may hold anything: zeros, garbage, or later blocks without the earlier ones. Two
//! kinds of file are in use while they have such a tail, the write-ahead logs (WALs) and the manifest. None of
//! RocksDB's recovery modes fits. The strict ones refuse a torn tail, and the lenient ones take damage for one, and
//! replay past a stretch of zeros. So the files are judged here, and no byte of a damaged store is changed.

pub(crate) mod files;
pub(crate) mod manifest;
pub(crate) mod records;
pub(crate) mod verdict;
pub(crate) mod writes;

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use self::{manifest::Manifest, verdict::Wal};
use crate::{Error, Result, dir};

/// The files of a store, as a crash or a stop left them.
pub(crate) struct Survey {
    pub(crate) wals: Vec<Wal>,
    /// The files with a torn tail, and how many bytes of each are good.
    torn: Vec<(PathBuf, usize)>,
}

impl Survey {
    /// Fails if synced data is lost. `marked` is known to be synced, and `disk` has stamped every write.
    pub(crate) fn of(folder: &Path, disk: Option<u64>, marked: u64) -> Result<Self> {
        // An edit takes effect only once it is synced. So a manifest may lose its end if all that the rest of it
        // needs is still there.
        let (path, edits) = files::manifest(folder)?;
        let (manifest, tables) = (Manifest::read(&edits), files::numbered(folder, "sst")?);
        if let Some(lost) = manifest.tables.iter().find(|number| !tables.contains_key(number)) {
            return Err(Error::Damaged(format!(
                "the manifest lists {lost:06}.sst, which is missing"
            )));
        }
        let wals = files::wals(folder, manifest.oldest_wal, disk)?;
        let lengths = verdict::judge(&manifest, &wals, marked).map_err(Error::Damaged)?;
        let torn = wals.iter().zip(lengths).filter(|(wal, whole)| *whole < wal.size);
        let mut torn: Vec<_> =
            torn.map(|(wal, whole)| (files::wal_path(folder, wal.number), whole)).collect();
        torn.extend((manifest.whole < edits.len()).then_some((path, manifest.whole)));
        Ok(Self { wals, torn })
    }

    /// Moves the torn tails into a new folder in `shard_dir`. Safe to interrupt.
    pub(crate) fn drop_tails(self, shard_dir: &Path) -> Result<()> {
        if self.torn.is_empty() {
            return Ok(());
        }
        let kept_in = dir::unused(shard_dir, "torn-");
        fs::create_dir(&kept_in)?;
        dir::sync_parent(&kept_in)?;
        for (path, whole) in self.torn.into_iter().rev() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let kept = kept_in.join(format!("{name}-from-{whole}"));
            let bytes = move_tail(&path, whole as u64, &kept)?;
            tracing::warn!(
                file = %name,
                bytes,
                ?kept,
                "dropped a torn tail, which lay beyond the last fsync"
            );
        }
        Ok(())
    }
}

fn move_tail(path: &Path, from: u64, to: &Path) -> io::Result<u64> {
    let (mut file, mut copy) =
        (File::options().read(true).write(true).open(path)?, File::create(to)?);
    file.seek(SeekFrom::Start(from))?;
    let bytes = io::copy(&mut file, &mut copy)?;
    copy.sync_all()?;
    dir::sync_parent(to)?;
    file.set_len(from)?;
    file.sync_all().map(|()| bytes)
}

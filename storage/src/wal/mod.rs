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
    io,
    path::{Path, PathBuf},
};

use self::{manifest::Manifest, verdict::Wal};
use crate::{
    error::{Error, Result},
    files::{Files, SHARED},
};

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
        let mut survey = Self::of_wals(folder, &manifest, wals, marked)?;
        survey.torn.extend((manifest.whole < edits.len()).then_some((path, manifest.whole)));
        Ok(survey)
    }

    pub(crate) fn of_wals(
        folder: &Path,
        manifest: &Manifest,
        wals: Vec<Wal>,
        marked: u64,
    ) -> Result<Self> {
        let lengths = verdict::judge(manifest, &wals, marked).map_err(Error::Damaged)?;
        let torn = wals.iter().zip(lengths).filter(|(wal, whole)| *whole < wal.size);
        let torn = torn.map(|(wal, whole)| (files::wal_path(folder, wal.number), whole)).collect();
        Ok(Self { wals, torn })
    }

    /// Moves the torn tails into a new folder in `shard_dir`. Safe to interrupt.
    pub(crate) fn drop_tails(self, files: &dyn Files, shard_dir: &Path) -> Result<()> {
        if self.torn.is_empty() {
            return Ok(());
        }
        let kept_in = files.unused(shard_dir, "torn-");
        files.create_dir(&kept_in, SHARED)?;
        files.sync_parent(&kept_in)?;
        for (path, whole) in self.torn.into_iter().rev() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let kept = kept_in.join(format!("{name}-from-{whole}"));
            let bytes = move_tail(files, &path, whole, &kept)?;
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

fn move_tail(files: &dyn Files, path: &Path, from: usize, to: &Path) -> io::Result<usize> {
    let tail = files.read(path)?.split_off(from);
    files.write(to, &tail)?;
    files.sync_parent(to)?;
    let file = files.open(path)?;
    file.set_len(from as u64)?;
    file.sync().map(|()| tail.len())
}

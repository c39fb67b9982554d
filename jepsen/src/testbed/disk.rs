//! Gives a node an ext4 file system of its own, on a loop device, that can lose power and fill up.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rand::RngExt;
use rustix::fs::{FallocateFlags, fallocate};

use super::{command, run};
use crate::schedule::Dice;

/// The image is sparse: only what a node writes takes room.
const IMAGE_BYTES: u64 = 8 << 30;

/// Without `noauto_da_alloc`, ext4 would cover for a program that renames a file and forgets to sync it.
/// The long commit interval keeps the journal from saving what nobody asked it to.
const MOUNT_OPTIONS: &str = "loop,noinit_itable,noauto_da_alloc,commit=600";

#[derive(Clone)]
pub(crate) struct Disk {
    image: PathBuf,
    mount_point: PathBuf,
}

/// The bytes that a power cut took from the end of each file.
pub(crate) struct Discarded(BTreeMap<PathBuf, Vec<u8>>);

impl Disk {
    pub(super) fn create(home: &Path) -> Result<Self> {
        let disk = Self { image: home.join("disk.img"), mount_point: home.join("disk") };
        File::create(&disk.image)?.set_len(IMAGE_BYTES)?;
        let format = "mkfs.ext4 -q -N 8192 -m 0 -J size=16 -E nodiscard,lazy_journal_init=1";
        run(command(format.split(' ')).arg(&disk.image))?;
        fs::create_dir(&disk.mount_point)?;
        disk.mount()?;
        Ok(disk)
    }

    pub(super) fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    fn mount(&self) -> Result<()> {
        run(command(["mount", "-o", MOUNT_OPTIONS]).args([&self.image, &self.mount_point]))
            .map(drop)
    }

    /// Leaves one unsynced byte beside the node's data, unless the disk is full.
    pub(crate) fn write_canary(&self) {
        let _ = fs::write(self.mount_point.join("canary"), [0]);
    }

    /// Throws away all that is only in the page cache or the running journal. The node must be dead.
    pub(crate) fn cut_power(&self) -> Result<Discarded> {
        let mut contents = BTreeMap::new();
        for path in files(&self.mount_point)?.into_iter().filter(|path| *path != self.filler()) {
            contents.insert(path.clone(), fs::read(path)?);
        }
        run(command(["xfs_io", "-x", "-c", "shutdown"]).arg(&self.mount_point))?;
        run(command(["umount"]).arg(&self.mount_point))?;
        self.mount()?;
        for (path, content) in &mut contents {
            let kept = fs::metadata(path).map_or(0, |metadata| metadata.len());
            content.drain(..content.len().min(usize::try_from(kept)?));
        }
        contents.retain(|_, lost| !lost.is_empty());
        Ok(Discarded(contents))
    }

    /// Takes all the free space but `spare` bytes.
    pub(crate) fn fill(&self, spare: u64) -> Result<()> {
        let filler = File::options().create(true).append(true).open(self.filler())?;
        // In shrinking steps, since the file's own extents need room too, and the node goes on writing.
        for step in [1 << 30, 16 << 20, 256 << 10, 4 << 10] {
            let take = || {
                fallocate(&filler, FallocateFlags::empty(), filler.metadata().ok()?.len(), step)
                    .ok()
            };
            while self.free_bytes()? >= spare + step && take().is_some() {}
        }
        Ok(filler.sync_all()?)
    }

    pub(crate) fn free_bytes(&self) -> Result<u64> {
        let usage = rustix::fs::statvfs(&self.mount_point)?;
        Ok(usage.f_bavail * usage.f_frsize)
    }

    pub(crate) fn make_room(&self) -> Result<()> {
        fs::remove_file(self.filler())?;
        // Or a power cut would bring the filler back.
        Ok(File::open(&self.mount_point)?.sync_all()?)
    }

    fn filler(&self) -> PathBuf {
        self.mount_point.join("filler")
    }
}

impl Discarded {
    pub(crate) fn bytes(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Puts back a part of what the newest write-ahead log lost, as if the disk had got that far. Returns
    /// how many bytes.
    pub(crate) fn tear(&self, dice: &mut Dice) -> Result<usize> {
        let is_log = |path: &Path| {
            path.extension().is_some_and(|extension| extension == "log") && path.exists()
        };
        let Some((path, lost)) = self.0.iter().rfind(|(path, _)| is_log(path)) else {
            return Ok(0);
        };
        let part = &lost[..dice.random_range(0..lost.len())];
        let mut log = File::options().append(true).open(path)?;
        log.write_all(part)?;
        log.sync_all()?;
        Ok(part.len())
    }

    /// Puts back all that each file lost, as a disk might that made the file longer before it wrote the blocks,
    /// and wrote those in any order. Returns how many blocks are wrong.
    pub(crate) fn garble(&self, dice: &mut Dice) -> Result<usize> {
        let mut wrong = 0;
        for (path, lost) in self.0.iter().filter(|(path, _)| path.exists()) {
            let mut content = fs::read(path)?;
            let synced = content.len();
            content.extend(lost);
            wrong += garble(&mut content, synced, dice);
            let mut file = File::options().append(true).open(path)?;
            file.write_all(&content[synced..])?;
            file.sync_all()?;
        }
        Ok(wrong)
    }
}

/// Spoils some of the blocks from byte `synced` on, and returns how many.
fn garble(content: &mut [u8], synced: usize, dice: &mut Dice) -> usize {
    let (written, size) = (content.to_vec(), [512, 4096][dice.random_range(0..2)]);
    let starts = (synced / size * size..content.len()).step_by(size);
    let blocks = starts.map(|start| start.max(synced)..(start + size).min(written.len()));
    let spoilt = blocks.filter(|block| {
        let length = block.len();
        let target = &mut content[block.clone()];
        match dice.random_range(0..6) {
            0 => target.fill(0),
            1 => dice.fill(target),
            // Another block of the file, an unsynced one or an old one.
            2 => {
                let from = dice.random_range(0..=written.len() - length) / size * size;
                target.copy_from_slice(&written[from..from + length]);
            }
            _ => {}
        }
        *target != written[block.clone()]
    });
    spoilt.count()
}

/// Every file below a folder, in order of name, but for RocksDB's diary, which no node reads back.
pub(crate) fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path)?);
        } else if !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"LOG"))
        {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn garbling_spares_what_was_synced_and_leaves_good_blocks_behind_bad_ones() {
        let written: Vec<u8> =
            (0..50_000_u32).map(|at| (at * 7 / 5).to_le_bytes()[0] | 1).collect();
        let ends = (0..20).map(|seed| {
            let mut content = written.clone();
            let wrong = garble(&mut content, 10_001, &mut Dice::seed_from_u64(seed));
            assert!(content[..10_001] == written[..10_001] && (wrong > 0) == (content != written));
            wrong > 0 && content[49_900..] == written[49_900..]
        });
        assert!(ends.filter(|has_hole| *has_hole).count() > 3);
    }
}

//! The receiving side.
//!
//! It builds table files in a folder of their own, where a crash leaves only litter. Renaming that folder to
//! `install` is the commit point: from then on the install is finished, by the next `open` if need be.

use std::{io, path::PathBuf, sync::Arc};

use super::Row;
use crate::{
    db::Db,
    engine::{Family, TableWriter},
    error::Result,
    files::{Files, SHARED},
    log::Log,
    state::State,
};

const STAGING_PREFIX: &str = "incoming-";
const INSTALL_FOLDER: &str = "install";
const META_FILE: &str = "meta";

/// A snapshot that is being written beside the store. A failure here does not fault the store.
pub struct Staging {
    tables: Box<dyn TableWriter>,
    staged: Staged,
}

impl Staging {
    pub(crate) fn begin(db: &Db) -> io::Result<Self> {
        let staged = Staged::named(db, &format!("{:x}", rand::random::<u64>()));
        db.files.create_dir(&staged.folder, SHARED)?;
        Ok(Self { tables: db.engine.table_writer(&staged.folder), staged })
    }

    /// Takes the next chunk of an [`Export`](super::Export).
    pub fn write(&mut self, mut chunk: &[u8]) -> io::Result<()> {
        while !chunk.is_empty() {
            let row: Row<'_>;
            (row, chunk) = postcard::take_from_bytes(chunk).map_err(io::Error::other)?;
            self.tables.put(row.family, row.key, row.value)?;
        }
        Ok(())
    }

    /// Ends the snapshot.
    pub fn finish(self) -> io::Result<Staged> {
        self.tables.finish()?;
        Ok(self.staged)
    }
}

/// A received snapshot, on disk and not yet installed. Dropping it deletes its files.
#[derive(Debug)]
pub struct Staged {
    files: Arc<dyn Files>,
    folder: PathBuf,
}

impl Staged {
    fn named(db: &Db, name: &str) -> Self {
        let folder = db.shard_dir.join(format!("{STAGING_PREFIX}{name}"));
        Self { files: Arc::clone(&db.files), folder }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        _ = self.files.remove_dir_all(&self.folder);
    }
}

pub(crate) fn install(state: &State, staged: Staged, meta: &[(&str, &[u8])]) -> Result<()> {
    let (db, _no_reader) = (&state.db, state.install_gate.write());
    state.sync()?;
    let meta = postcard::to_stdvec(meta).expect("names and bytes are plain data");
    db.check(db.files.replace(&staged.folder.join(META_FILE), &meta))?;
    db.check(db.files.rename_durably(&staged.folder, &db.shard_dir.join(INSTALL_FOLDER)))?;
    db.check(finish(db, &state.log))
}

/// Finishes an install that a crash interrupted, and clears away transfers that never got that far.
pub(crate) fn recover(db: &Db, log: &Log) -> Result<()> {
    let litter = db.files.starting_with(&db.shard_dir, STAGING_PREFIX)?;
    litter.iter().try_for_each(|folder| db.files.remove_dir_all(folder))?;
    if db.files.exists(&db.shard_dir.join(INSTALL_FOLDER)) { finish(db, log) } else { Ok(()) }
}

/// Safe to repeat from any point.
fn finish(db: &Db, log: &Log) -> Result<()> {
    let folder = db.shard_dir.join(INSTALL_FOLDER);
    log.write_queued()?;
    let mut turn = log.journal.turn();
    turn.write_state(|batch| {
        for family in [Family::State, Family::Expiring] {
            batch.delete_range(family, &[u8::MIN]..&[u8::MAX]);
        }
    })?;
    log.journal.sync()?;
    db.engine.ingest(&folder)?;
    drop(turn);
    let meta = db.files.read(&folder.join(META_FILE))?;
    let meta: Vec<(&str, &[u8])> = postcard::from_bytes(&meta)?;
    log.write_synced(|batch| {
        meta.iter().for_each(|(name, value)| batch.put(Family::Meta, name.as_bytes(), value));
    })?;
    log.forget_tail();
    Ok(db.files.rename_durably(&folder, &Staged::named(db, "spent").folder)?)
}

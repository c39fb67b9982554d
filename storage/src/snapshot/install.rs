//! The receiving side.
//!
//! It builds table files in a folder of their own, and body files that are not registered, so a crash leaves only
//! litter. Renaming that folder to
//! `install` is the commit point: from then on the install is finished, by the next `open` if need be.

use std::{collections::BTreeSet, io, path::PathBuf, sync::Arc};

use super::Row;
use crate::{
    bodies::{Bodies, Filling, register::Update},
    db::Db,
    engine::{Family, Scope, TableWriter},
    entry::{Content, LogRow},
    error::Result,
    files::{Files, SHARED},
    log::Log,
    state::State,
};

const STAGING_PREFIX: &str = "incoming-";
const INSTALL_FOLDER: &str = "install";
const META_FILE: &str = "meta";
/// These files each hold an update of the register, for so many bodies.
const UPDATE_PREFIX: &str = "places-";
const BODIES_IN_AN_UPDATE: usize = 4096;

/// A snapshot that is being written beside the store. A failure here does not fault the store.
pub struct Staging {
    tables: Box<dyn TableWriter>,
    scope: Scope,
    bodies: Filling,
    least_body: usize,
    updates: u64,
    staged: Staged,
}

impl Staging {
    pub(crate) fn begin(db: &Db, bodies: &Bodies) -> io::Result<Self> {
        db.present()?;
        let staged = Staged::named(db, &format!("{:x}", rand::random::<u64>()));
        db.files.create_dir(&staged.folder, SHARED)?;
        Ok(Self {
            tables: db.engine.table_writer(&staged.folder),
            scope: db.scope,
            bodies: bodies.filling().in_background(),
            least_body: bodies.sizes.least_body,
            updates: 0,
            staged,
        })
    }

    /// Takes the next chunk of an [`Export`](super::Export).
    pub fn write(&mut self, mut chunk: &[u8]) -> io::Result<()> {
        while !chunk.is_empty() {
            let row: Row<'_>;
            (row, chunk) = postcard::take_from_bytes(chunk).map_err(io::Error::other)?;
            match row.family {
                Family::Log => self.write_entry(LogRow::decode(row.key, row.value.into())?)?,
                Family::State | Family::Expiring => self.put(row.family, row.key, row.value)?,
                other => return Err(io::Error::other(format!("a snapshot has rows of {other:?}"))),
            }
        }
        Ok(())
    }

    fn put(&mut self, family: Family, key: &[u8], value: &[u8]) -> io::Result<()> {
        let (family, key) = self.scope.place(family, key);
        Ok(self.tables.put(family, &key, value)?)
    }

    fn write_entry(&mut self, entry: LogRow) -> io::Result<()> {
        if matches!(entry.content, Content::Stub(_)) {
            return Err(io::Error::other(format!("entry {} comes without its body", entry.index)));
        }
        let (row, mut value) =
            (entry.slimmed(self.least_body, self.scope, &mut self.bodies)?, Vec::new());
        self.staged.body_files.extend(self.bodies.latest_file());
        row.encode(&mut value);
        self.put(Family::Log, &row.index.to_be_bytes(), &value)?;
        if self.bodies.unsettled() >= BODIES_IN_AN_UPDATE { self.write_update() } else { Ok(()) }
    }

    fn write_update(&mut self) -> io::Result<()> {
        let update =
            postcard::to_stdvec(&self.bodies.settle(self.scope)?).expect("rows are plain data");
        self.updates += 1;
        let path = self.staged.folder.join(format!("{UPDATE_PREFIX}{:09}", self.updates));
        self.staged.files.write(&path, &update)
    }

    /// Ends the snapshot.
    pub fn finish(mut self) -> io::Result<Staged> {
        self.write_update()?;
        self.tables.finish()?;
        Ok(self.staged)
    }
}

/// A received snapshot, on disk and not yet installed. Dropping it deletes its files.
#[derive(Debug)]
pub struct Staged {
    files: Arc<dyn Files>,
    folder: PathBuf,
    body_files: BTreeSet<PathBuf>,
}

impl Staged {
    fn named(db: &Db, name: &str) -> Self {
        let folder = db.shard_dir.join(format!("{STAGING_PREFIX}{name}"));
        Self { files: Arc::clone(&db.files), folder, body_files: BTreeSet::new() }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        _ = self.files.remove_dir_all(&self.folder);
        self.body_files.iter().for_each(|file| _ = self.files.remove_file(file));
    }
}

pub(crate) fn install(state: &State, mut staged: Staged, meta: &[(&str, &[u8])]) -> Result<()> {
    let (db, _no_reader) = (&state.db, state.install_gate.write());
    db.present()?;
    // If what follows fails, the next start can tell whether they are litter.
    staged.body_files.clear();
    state.sync()?;
    let meta = postcard::to_stdvec(meta).expect("names and bytes are plain data");
    db.check(db.files.replace(&staged.folder.join(META_FILE), &meta))?;
    db.check(db.files.rename_durably(&staged.folder, &db.shard_dir.join(INSTALL_FOLDER)))?;
    db.check(finish(db, &state.log)).map(|()| state.forget())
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
    let _no_reader = log.shelf.rearrange();
    let journal = &log.spool.journal;
    let mut turn = journal.turn(&journal.db);
    turn.write_state(|batch| {
        for family in [Family::State, Family::Expiring] {
            db.scope.clear(family, batch);
        }
    })?;
    journal.sync()?;
    db.engine.ingest(db.scope, &folder)?;
    drop(turn);
    for path in db.files.starting_with(&folder, UPDATE_PREFIX)? {
        let update: Update = postcard::from_bytes(&db.files.read(&path)?)?;
        log.turn().write(0, |batch| update.fill(batch))?;
        log.shelf.bodies.note(db.scope, &update);
    }
    let meta = db.files.read(&folder.join(META_FILE))?;
    let meta: Vec<(&str, &[u8])> = postcard::from_bytes(&meta)?;
    log.write_synced(|batch| {
        meta.iter().for_each(|(name, value)| batch.put(Family::Meta, name.as_bytes(), value));
    })?;
    log.forget_tail();
    Ok(db.files.rename_durably(&folder, &Staged::named(db, "spent").folder)?)
}

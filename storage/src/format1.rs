//! All that this crate knows of format 1, which release 0.1 wrote.
//!
//! Its writes have no stamps. Instead those to the log count up a row, `serial`, and the sync mark holds that count.
//! A count is never above the sequence number that it stands for, so the mark stays true in format 2. Opening a
//! store empties its WALs into tables, and no other file needs rewriting.

use crate::{
    db::Db,
    engine::Family,
    error::{Error, Result},
    identity::{FORMAT_VERSION, Identity},
    wal::{Survey, verdict::Wal},
};

const SERIAL_KEY: &str = "serial";

/// The disk whose stamp every write in the WALs has, if they are stamped.
pub(crate) fn stamping_disk(identity: &Identity) -> Option<u64> {
    (identity.format > 1).then_some(identity.disk)
}

/// Without stamps, nothing tells whether a hole with later writes behind it was synced. It counts as damage, as
/// it did for the release that wrote it.
pub(crate) fn check_holes(identity: &Identity, survey: &Survey) -> Result<()> {
    let has_hole = |wal: &&Wal| {
        let (before, behind) =
            wal.writes.split_at(wal.writes.iter().take_while(|it| it.adjoins).count());
        let next = before.last().map_or(0, |last| last.next);
        behind.iter().any(|write| write.first > next)
    };
    match survey.wals.iter().filter(|_| identity.format == 1).find(has_hole) {
        Some(wal) => Err(Error::Damaged(format!("{:06}.log has a hole", wal.number))),
        None => Ok(()),
    }
}

/// Fails if the store, now that it is open, has lost writes that were synced.
pub(crate) fn check_end(identity: &Identity, db: &Db, marked: u64) -> Result<()> {
    if identity.format != 1 {
        return Ok(());
    }
    let serial =
        db.engine.get(Family::Meta, SERIAL_KEY.as_bytes())?.and_then(|bytes| bytes.try_into().ok());
    let serial = serial.map_or(0, u64::from_be_bytes);
    if serial < marked {
        return Err(Error::Damaged(format!(
            "the log ends at write {serial}, but was synced up to write {marked}"
        )));
    }
    Ok(())
}

/// Marks a folder of format 1 as this release's, by one rename. Must come before the first write to it, and no
/// sooner: until then release 0.1 can have it back.
pub(crate) fn upgrade(identity: &mut Identity, db: &Db) -> Result<()> {
    if identity.format == 1 {
        let upgraded = Identity { format: FORMAT_VERSION, ..*identity };
        upgraded.write(&*db.files, &db.shard_dir)?;
        *identity = upgraded;
        tracing::info!(
            format = FORMAT_VERSION,
            "upgraded the data directory: release 0.1 now refuses it"
        );
    }
    Ok(())
}

//! Weighs and rewrites body files.

use std::ops::RangeInclusive;

use crate::{
    bodies::register::{self, Update},
    error::{Error, Result},
    pins::Pins,
    reader::Reader,
    state::State,
    table::Read,
};

/// The entries whose bodies a file holds, each with its size if it is pinned.
fn contents(
    state: &State,
    file: u64,
    indexes: &RangeInclusive<u64>,
) -> Result<Vec<(u64, Option<u64>)>> {
    let (reader, places) = (Reader::new(state), register::places(&*state.db, indexes, usize::MAX)?);
    let own = places.into_iter().filter(|(_, place)| place.file == file);
    own.map(|(index, _)| Ok((index, reader.get::<Pins>(&index)?.map(|pin| pin.bytes)))).collect()
}

pub(super) fn pinned_bytes(state: &State, file: u64, indexes: &RangeInclusive<u64>) -> Result<u64> {
    Ok(contents(state, file, indexes)?.into_iter().filter_map(|(_, bytes)| bytes).sum())
}

/// Replaces its part of some files with a file that holds only their pinned bodies. It leaves a file that has grown beyond `purged`.
pub(super) fn rewrite(state: &State, files: &[u64], purged: u64) -> Result<()> {
    let State { db, log, .. } = state;
    let bodies = &log.shelf.bodies;
    let (mut filling, mut gone, mut spent) =
        (bodies.filling().in_background(), Vec::new(), Vec::new());
    for &file in files {
        log.spool.close_file(file);
        let Some(extent) = bodies.extent(db.scope, file).filter(|it| *it.indexes.end() <= purged)
        else {
            continue;
        };
        for (index, pinned) in contents(state, file, &extent.indexes)? {
            match pinned {
                Some(_) => {
                    let missing = || Error::Bug(format!("pinned entry {index} is missing"));
                    db.check(filling.add(
                        db.scope,
                        index,
                        &log.shelf.entry(index)?.ok_or_else(missing)?.payload,
                    ))?;
                }
                None => gone.push((index, None)),
            }
        }
        spent.push(file);
    }
    let mut update: Update = db.check(filling.settle(db.scope))?;
    update.places.extend(gone);
    update.extents.extend(spent.iter().map(|file| (*file, None)));
    // Behind the state, so that a crash brings back none that still pins what goes now.
    state.write()?;
    log.write_synced(|batch| update.fill(batch))?;
    bodies.note(db.scope, &update);
    // Whoever reads from here on finds the new places.
    drop(log.shelf.rearrange());
    db.check(spent.into_iter().try_for_each(|file| bodies.release(db.scope, file)))
}

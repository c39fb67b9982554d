//! Builds a new store from what is whole in a damaged one. Everything here blocks.
//!
//! The state, if it is whole, keeps every offset, and only the payloads of lost entries are missing. What it has
//! yet to apply is replayed, with a blank entry for each that is lost.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use holdfast_storage::{Copied, Result, Store, Wreck};
use openraft::{EntryPayload, LogIdOptionExt};

use super::log::{BATCH_BYTES, from_stored};
use super::offline::{append_synced, members, refound};
use super::{PURGED, Progress, encode, leap};
use crate::machine::Machine;
use crate::memory::last_applied;
use crate::types::{Command, Entry, LogId, Vote};

/// What a salvage could not keep.
#[derive(Debug, Default)]
pub struct Losses {
    /// Of what had been applied.
    pub applied: Copied,
    /// Entries that had yet to be applied.
    pub unapplied: Vec<u64>,
    /// Whole entries that may now have another effect than they first had, or none.
    pub doubtful: Range<u64>,
    /// Set if synced writes are lost after the last whole one.
    pub end: Option<LostEnd>,
}

/// What a log that ends early has lost.
#[derive(Clone, Copy, Debug)]
pub struct LostEnd {
    /// How many entries beyond its end had been applied. It may have lost more, and 0 says nothing.
    pub entries: u64,
    /// The log time of the last change that is kept. `None` if none is.
    pub kept_until_ms: Option<u64>,
}

/// Whether [`salvage`] can give a state: the stored one, or one replayed from the start of the log.
pub fn has_state(wreck: &Wreck) -> Result<bool> {
    let is_whole = wreck.state_is_whole();
    let next = if is_whole { Progress::load(wreck)?.applied.next_index() } else { 0 };
    // No replay leads from one history into the next.
    if wreck.end_of_log()?.saturating_sub(next) >= leap::least(next) / 2 {
        return Ok(false);
    }
    if is_whole {
        return Ok(true);
    }
    let maybe_reclaimed = match wreck.meta(PURGED) {
        Ok(purged) => purged.map(|it| postcard::from_bytes::<LogId>(&it)).transpose()?.next_index(),
        Err(_) => wreck.end_of_log()?,
    };
    Ok((0..maybe_reclaimed).all(|index| wreck.entry(index).is_some()))
}

/// Fills an empty store from a wreck that [`has_state`], and [`refound`]s the cluster on it.
pub fn salvage(wreck: &Wreck, store: &Arc<Store>, machine: impl Machine) -> Result<Losses> {
    let applied = if wreck.state_is_whole() { wreck.copy_state(store)? } else { Copied::default() };
    let progress = Progress::load(&store.read())?;
    if let Some(applied) = progress.applied {
        store.put_meta(PURGED, &encode(&applied))?;
    }
    let rest = progress.applied.next_index()..wreck.end_of_log()?;
    let mut mender = Mender { last: progress.applied, ..Mender::default() };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for index in rest.clone() {
        let stored = wreck.entry(index);
        bytes += stored.as_ref().map_or(0, |it| it.header.len() + it.payload.len());
        batch.push(mender.next(stored.and_then(|it| from_stored(it).ok())));
        if bytes >= BATCH_BYTES || index + 1 == rest.end {
            append_synced(store, std::mem::take(&mut batch))?;
            bytes = 0;
        }
    }
    let members = members(&store.read())?;
    refound(store, &members, machine)?;
    // Rows that make a repeat safe would make an entry that they have seen pass for one.
    let seen_before = (applied.newest_expiring_ms > progress.time_ms).then_some(rest.start);
    let doubtful = seen_before.or(mender.lost.first().copied()).unwrap_or(rest.end)..rest.end;
    let end = LostEnd {
        entries: last_applied(wreck).next_index().saturating_sub(rest.start.max(rest.end)),
        kept_until_ms: Some(Progress::load(&store.read())?.time_ms).filter(|ms| *ms > 0),
    };
    Ok(Losses { applied, unapplied: mender.lost, doubtful, end: wreck.ends_early().then_some(end) })
}

/// Makes a log without gaps out of entries of which some are lost.
#[derive(Default)]
struct Mender {
    last: Option<LogId>,
    lost: Vec<u64>,
    /// The nodes that have proposed since the last loss.
    resumed: BTreeSet<u32>,
}

impl Mender {
    fn next(&mut self, found: Option<Entry>) -> Entry {
        let index = self.last.next_index();
        // An entry that a later leader cut off the log shows again if the cut is lost.
        let mut entry = found.filter(|it| Some(it.log_id) > self.last).unwrap_or_else(|| {
            self.lost.push(index);
            self.resumed.clear();
            let first = || Vote::new(0, Default::default()).leader_id;
            let leader = self.last.map_or_else(first, |last| last.leader_id);
            Entry { log_id: LogId::new(leader, index), payload: EntryPayload::Blank }
        });
        // A proposal would otherwise wait for ever for the one before it.
        if let EntryPayload::Normal(Command::Run { proposal, .. }) = &mut entry.payload
            && !self.lost.is_empty()
            && self.resumed.insert(proposal.origin.node)
        {
            proposal.floor = proposal.seq;
        }
        self.last = Some(entry.log_id);
        entry
    }
}

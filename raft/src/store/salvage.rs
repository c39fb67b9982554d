//! Builds a new store from what is whole in a damaged one. Everything here blocks.
//!
//! The state, if it is whole, keeps every offset, and only the payloads of lost entries are missing. What it has
//! yet to apply is replayed, with a blank entry for each that is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use holdfast_model::ShardId;
use holdfast_storage::{Copied, Result, Store, Wreck};
use openraft::{EntryPayload, LogIdOptionExt};

use super::log::{BATCH_BYTES, from_stored};
use super::offline::{Position, members, take_over};
use super::refound::{append_synced, refound};
use super::{PURGED, Progress, encode, found, leap};
use crate::machine::Machine;
use crate::memory::last_applied;
use crate::types::{Command, Entry, LogId, MemberId, Vote};

/// What came of a salvage.
#[derive(Debug, Default)]
pub struct Salvaged {
    /// Of the root, which is `None`, and of each shard that was built from the wreck.
    pub losses: BTreeMap<Option<ShardId>, Losses>,
    /// The shards of which another node's replica was taken.
    pub taken_over: Vec<ShardId>,
    /// The shards that begin empty.
    pub emptied: Vec<ShardId>,
}

/// What a salvage could not keep of one group.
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
    let (is_whole, end) = (wreck.state_is_whole(), wreck.end_of_log()?);
    let applied = if is_whole { Progress::load(wreck)?.applied } else { None };
    // A shard's first index has no entry.
    let (first, start) =
        wreck.shard().map_or((0, 0), |it| (it.first_index(), it.first_index() + 1));
    let next = applied.next_index().max(start);
    // No replay leads from one history into the next.
    if end.saturating_sub(next) >= leap::least(next - first) / 2 {
        return Ok(false);
    }
    match wreck.shard() {
        None if is_whole => return Ok(true),
        Some(_) if applied.is_some() || end == 0 => return Ok(applied.is_some()),
        _ => {}
    }
    let maybe_reclaimed = match wreck.meta(PURGED) {
        Ok(purged) => purged.map(|it| postcard::from_bytes::<LogId>(&it)).transpose()?.next_index(),
        Err(_) => end,
    };
    Ok((start..maybe_reclaimed).all(|index| wreck.entry(index).is_some()))
}

/// Fills an empty store from a wreck that [`has_state`], and [`refound`]s the cluster on it. A shard comes from `others`,
/// which are other nodes' replicas, unless the wreck has more of its log.
pub fn salvage<M: Machine>(
    wreck: &Wreck,
    root: &Arc<Store>,
    others: &BTreeMap<ShardId, (Arc<Store>, Position)>,
    machine: impl Fn(&Arc<Store>) -> M,
) -> io::Result<Salvaged> {
    let mut losses = BTreeMap::from([(None, rebuild(wreck, root)?)]);
    for (shard, wreck) in wreck.shards() {
        let theirs = others.get(&shard).map(|(_, last)| last.index + 1);
        if has_state(&wreck)? && theirs < Some(wreck.end_of_log()?) {
            losses.insert(Some(shard), rebuild(&wreck, &*root.open_shard(shard, rand::random())?)?);
        }
    }
    let taken_over =
        Vec::from_iter(others.keys().copied().filter(|it| !losses.contains_key(&Some(*it))));
    taken_over.iter().try_for_each(|shard| take_over(root, &others[shard].0))?;
    let members = members(&root.read())?;
    let emptied = refound(root, &members, machine)?;

    let mut kept_until_ms = BTreeMap::from([(None, Progress::load(&root.read())?.time_ms)]);
    for (shard, store) in root.open_shards() {
        kept_until_ms.insert(Some(shard), Progress::load(&store.read())?.time_ms);
    }
    // The root speaks for the end of the whole store.
    kept_until_ms.insert(None, kept_until_ms.values().copied().max().unwrap_or(0));
    losses.retain(|group, _| kept_until_ms.contains_key(group));
    if let Some(end) = losses.get_mut(&None).and_then(|root| root.end.as_mut()) {
        // The record of their founding is lost, so nothing else speaks of them.
        let gone = wreck.shards().into_iter().filter(|it| !kept_until_ms.contains_key(&Some(it.0)));
        let entries = |(shard, wreck): (ShardId, Wreck)| {
            last_applied(&wreck).map_or(0, |last| last.index.saturating_sub(shard.first_index()))
        };
        end.entries += gone.map(entries).sum::<u64>();
    }
    for (group, end) in losses.iter_mut().filter_map(|(group, it)| Some((group, it.end.as_mut()?)))
    {
        end.kept_until_ms = Some(kept_until_ms[group]).filter(|ms| *ms > 0);
    }
    Ok(Salvaged { losses, taken_over, emptied })
}

/// Gives an empty store the state, and a log without gaps for the rest.
fn rebuild(wreck: &Wreck, store: &Store) -> Result<Losses> {
    let applied = if wreck.state_is_whole() { wreck.copy_state(store)? } else { Copied::default() };
    if let Some(shard) = wreck.shard() {
        found(store, shard.first_index(), [MemberId::NOBODY].into())?;
    }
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
    // Rows that make a repeat safe would make an entry that they have seen pass for one.
    let seen_before = (applied.newest_expiring_ms > progress.time_ms).then_some(rest.start);
    let doubtful = seen_before.or(mender.lost.first().copied()).unwrap_or(rest.end)..rest.end;
    let entries = last_applied(wreck).next_index().saturating_sub(rest.start.max(rest.end));
    // Where logs share the write-ahead log, one may lose its end in the middle of that.
    let ends_early = match wreck.shard() {
        None => wreck.ends_early() || entries > 0 && wreck.has_gap(),
        Some(_) => entries > 0,
    };
    let end = ends_early.then_some(LostEnd { entries, kept_until_ms: None });
    Ok(Losses { applied, unapplied: mender.lost, doubtful, end })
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

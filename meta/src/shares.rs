//! What each node will hold once the moves under way are done, and how busy they keep it.

use std::collections::BTreeMap;

use crate::{
    picture::{Picture, Shard},
    rows::Standing,
};

/// A shard below this size is copied in a moment.
const SMALL_BYTES: u64 = 16 << 20;
const SMALL_MOVES_AT_ONCE: usize = 4;

#[derive(Clone, Copy, Default)]
pub(crate) struct Share {
    pub(crate) replicas: usize,
    pub(crate) bytes: u64,
    small_moves: usize,
    large_moves: usize,
}

pub(crate) struct Shares(BTreeMap<u32, Share>);

impl Shares {
    pub(crate) fn new(picture: &Picture) -> Self {
        let mut shares = Self(BTreeMap::new());
        for shard in picture.shards.values() {
            let held = shard.row.staying().filter(|seat| picture.holder(seat).is_some());
            held.for_each(|seat| shares.add(seat.node, shard.bytes));
            // A move that waits for a leader copies nothing, and must not hold up other shards.
            if shard.leader.is_some() {
                shard.row.nodes(Standing::Joining).for_each(|node| shares.start_move(shard, node));
            }
        }
        shares
    }

    pub(crate) fn of(&self, node: u32) -> Share {
        self.0.get(&node).copied().unwrap_or_default()
    }

    pub(crate) fn add(&mut self, node: u32, bytes: u64) {
        let share = self.0.entry(node).or_default();
        share.replicas += 1;
        share.bytes += bytes;
    }

    pub(crate) fn remove(&mut self, node: u32, bytes: u64) {
        let share = self.0.entry(node).or_default();
        share.replicas -= 1;
        share.bytes -= bytes;
    }

    /// A move keeps two nodes busy: the leader, which sends the copy, and the one that takes it.
    pub(crate) fn may_move(&self, shard: &Shard, to: u32) -> bool {
        shard.leader.into_iter().chain([to]).map(|node| self.of(node)).all(|share| {
            match shard.bytes < SMALL_BYTES {
                true => share.small_moves < SMALL_MOVES_AT_ONCE,
                false => share.large_moves == 0,
            }
        })
    }

    pub(crate) fn start_move(&mut self, shard: &Shard, to: u32) {
        for node in shard.leader.into_iter().chain([to]) {
            let share = self.0.entry(node).or_default();
            match shard.bytes < SMALL_BYTES {
                true => share.small_moves += 1,
                false => share.large_moves += 1,
            }
        }
    }
}

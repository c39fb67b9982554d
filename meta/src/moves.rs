//! Which replicas move, and where to.
//!
//! A shard makes one move at a time, and a move only marks seats: see [`ShardRow::settled`]. A move that is not
//! forced lessens the crowding of a zone, or else leaves it as it is and evens out two nodes. So moves come to an end.

use std::{cmp::Reverse, collections::BTreeMap};

use holdfast_model::ShardId;

use crate::{
    picture::{Liveness, Node, Picture, Shard},
    rows::{Seat, ShardRow, Standing},
    shares::Shares,
};

/// The rows to store next, each with the version that it replaces.
pub fn moves(picture: &Picture, new_replica: impl FnMut() -> u64) -> Vec<(ShardId, ShardRow)> {
    let (shares, copies) = (Shares::new(picture), picture.copies());
    let mut round = Round { picture, copies, shares, new_replica, rows: BTreeMap::new() };
    for (id, shard) in &picture.shards {
        let row = called_off(picture, &shard.row).or_else(|| without_the_dead(picture, shard));
        round.rows.extend(row.map(|row| (*id, row)));
    }
    let mut movable: Vec<_> = picture
        .shards
        .iter()
        .filter(|(_, it)| it.leader.is_some() && it.row.is_settled())
        .collect();
    // The shards that are nearest to losing their majority get the nodes' time first.
    movable.sort_by_key(|(_, it)| it.row.seats.iter().filter(|seat| picture.is_up(seat)).count());
    movable.retain(|(id, shard)| {
        let is_sound = round.is_sound(shard);
        if !is_sound {
            round.repair(**id, shard);
        }
        // A replica that cannot catch up may hold a history of its own, which a move would delete.
        let serves = |node: &Node| node.is_up() && !node.behind.contains(id);
        is_sound && shard.row.seats.iter().all(|seat| picture.holder(seat).is_some_and(serves))
    });
    movable.retain(|(id, shard)| !round.spread(**id, shard));
    round.even_out(movable);
    round.rows.into_iter().collect()
}

/// The row with its move undone, if the joining replica cannot be filled.
fn called_off(picture: &Picture, row: &ShardRow) -> Option<ShardRow> {
    let can_fill =
        |node: &Node| node.liveness < Liveness::Down && !node.is_draining && !node.is_full;
    let joining = row.seats.iter().find(|seat| seat.standing == Standing::Joining)?;
    if picture.holder(joining).is_some_and(can_fill) {
        return None;
    }
    let seats = row.seats.iter().map(|seat| match seat.standing {
        Standing::Joining => Seat { standing: Standing::Leaving, ..*seat },
        // Its node still has the replica, with its vote, even if the shard has let it go already.
        Standing::Leaving if picture.holder(seat).is_some() => {
            Seat { standing: Standing::Member, ..*seat }
        }
        _ => *seat,
    });
    let undone = ShardRow { seats: seats.collect(), ..row.clone() };
    let has_voters = undone.staying().next().is_some();
    has_voters.then_some(undone)
}

/// The row of a move that was called off, without a member that is not coming back. The shard may have let that one go
/// before the move was undone, and would then wait for ever to give it its vote again.
fn without_the_dead(picture: &Picture, Shard { row, leader, .. }: &Shard) -> Option<ShardRow> {
    if leader.is_none() || !row.is_moving() || row.nodes(Standing::Joining).next().is_some() {
        return None;
    }
    let is_dead = |seat: &Seat| picture.holder(seat).is_none_or(|it| it.is_going() && !it.is_up());
    let seats = row.seats.iter().map(|seat| match is_dead(seat) {
        true => Seat { standing: Standing::Leaving, ..*seat },
        false => *seat,
    });
    let rest = ShardRow { seats: seats.collect(), ..row.clone() };
    let can_settle = rest.staying().any(|seat| picture.is_up(seat));
    (rest != *row && can_settle).then_some(rest)
}

struct Round<'a, F> {
    picture: &'a Picture,
    copies: usize,
    shares: Shares,
    new_replica: F,
    rows: BTreeMap<ShardId, ShardRow>,
}

impl<F: FnMut() -> u64> Round<'_, F> {
    fn is_sound(&self, shard: &Shard) -> bool {
        shard.row.seats.len() == self.copies && !shard.row.seats.iter().any(|it| self.must_go(it))
    }

    fn must_go(&self, seat: &Seat) -> bool {
        self.picture.holder(seat).is_none_or(Node::is_going)
    }

    /// Takes one step towards the wanted number of copies, all on nodes that stay.
    fn repair(&mut self, id: ShardId, shard: &Shard) {
        let seats = &shard.row.seats;
        if seats.len() > self.copies {
            let spare = self.most_dispensable(shard, seats.iter());
            let up = seats.iter().filter(|it| Some(*it) != spare && self.picture.is_up(it)).count();
            if 2 * up >= seats.len() {
                self.mark(id, shard, spare, None);
            }
            return;
        }
        let going = self.most_dispensable(shard, seats.iter().filter(|seat| self.must_go(seat)));
        let from =
            going.filter(|it| seats.len() == self.copies || self.picture.holder(it).is_none());
        if let Some(to) =
            self.best_target(shard, from).filter(|to| self.shares.may_move(shard, *to))
        {
            // Of a node's two seats, the former disk's must be leaving.
            let former = seats.iter().find(|seat| seat.node == to);
            self.mark(id, shard, former.or(from), Some(to));
        }
    }

    /// Moves a copy out of a crowded zone. Tells whether one should move, be it now or later.
    fn spread(&mut self, id: ShardId, shard: &Shard) -> bool {
        let Some(from) = self.most_dispensable(shard, shard.row.seats.iter()) else { return false };
        let crowd = self.neighbours(shard, from.node, None);
        let target = (crowd > 0).then(|| self.best_target(shard, Some(from))).flatten();
        let Some(to) = target.filter(|to| self.neighbours(shard, *to, Some(from)) < crowd) else {
            return false;
        };
        if self.shares.may_move(shard, to) {
            self.mark(id, shard, Some(from), Some(to));
        }
        true
    }

    /// Fills the emptiest nodes from the fullest, until they differ by one replica at most or are busy.
    fn even_out(&mut self, mut movable: Vec<(&ShardId, &Shard)>) {
        let mut targets: Vec<u32> = self.targets().collect();
        while let Some(to) = targets.iter().copied().min_by_key(|to| self.shares.of(*to).replicas) {
            match self.best_gift(&movable, to) {
                Some((at, from)) => {
                    let (id, shard) = movable.remove(at);
                    self.mark(*id, shard, Some(&from), Some(to));
                }
                None => targets.retain(|node| *node != to),
            }
        }
    }

    /// The seat that `to` should take over, and its shard's place in `movable`.
    fn best_gift(&self, movable: &[(&ShardId, &Shard)], to: u32) -> Option<(usize, Seat)> {
        let taker = self.shares.of(to);
        let seats = movable.iter().enumerate().flat_map(|(at, (_, shard))| {
            shard.row.seats.iter().map(move |seat| (at, *shard, seat))
        });
        let allowed = seats.filter(|(_, shard, from)| {
            self.shares.of(from.node).replicas > taker.replicas + 1
                && shard.row.seats.iter().all(|seat| seat.node != to)
                && self.shares.may_move(shard, to)
                && self.neighbours(shard, to, Some(from)) <= self.neighbours(shard, from.node, None)
        });
        let best = allowed.min_by_key(|(at, shard, from)| {
            let giver = self.shares.of(from.node);
            let gap = (giver.bytes - shard.bytes).abs_diff(taker.bytes + shard.bytes);
            let kin = |node: u32| self.adjacent(*movable[*at].0, node);
            let mixing = (kin(to), Reverse(kin(from.node)));
            (Reverse(giver.replicas), gap, mixing, shard.leader == Some(from.node))
        });
        best.map(|(at, _, seat)| (at, *seat))
    }

    /// How many of the shards numbered next to this one `node` will hold. A topic is mostly spread over such a run.
    fn adjacent(&self, id: ShardId, node: u32) -> usize {
        let near = ShardId(id.0.saturating_sub(1))..=ShardId(id.0 + 1);
        let others = self.picture.shards.range(near).filter(|(other, _)| **other != id);
        let rows = others.map(|(other, shard)| self.rows.get(other).unwrap_or(&shard.row));
        rows.filter(|row| row.staying().any(|seat| seat.node == node)).count()
    }

    fn targets(&self) -> impl Iterator<Item = u32> {
        self.picture.nodes.iter().filter(|(_, node)| node.takes_replicas()).map(|(id, _)| *id)
    }

    /// Where a new copy belongs. It waits for that node, since any other would have to pass it on.
    fn best_target(&self, shard: &Shard, from: Option<&Seat>) -> Option<u32> {
        let holds = |node: u32| {
            shard.row.seats.iter().any(|it| it.node == node && self.picture.holder(it).is_some())
        };
        self.targets().filter(|node| !holds(*node)).min_by_key(|node| {
            let (share, is_busy) = (self.shares.of(*node), !self.shares.may_move(shard, *node));
            (self.neighbours(shard, *node, from), share.replicas, is_busy, share.bytes)
        })
    }

    fn most_dispensable<'s>(
        &self,
        shard: &Shard,
        seats: impl Iterator<Item = &'s Seat>,
    ) -> Option<&'s Seat> {
        seats.max_by_key(|seat| {
            let (holder, share) = (self.picture.holder(seat), self.shares.of(seat.node));
            let state = (holder.is_none(), self.must_go(seat), holder.map(|node| node.liveness));
            let follows = shard.leader != Some(seat.node);
            (state, self.neighbours(shard, seat.node, None), share.replicas, follows, share.bytes)
        })
    }

    /// The shard's copies in the zone of `node`, besides its own and the one that is `leaving`.
    fn neighbours(&self, shard: &Shard, node: u32, leaving: Option<&Seat>) -> usize {
        let others = shard.row.seats.iter().filter(|seat| Some(*seat) != leaving);
        self.picture.neighbours(node, others.map(|seat| seat.node))
    }

    fn mark(&mut self, id: ShardId, shard: &Shard, from: Option<&Seat>, to: Option<u32>) {
        let mut row = shard.row.clone();
        if let Some(seat) = row.seats.iter_mut().find(|seat| Some(&**seat) == from) {
            seat.standing = Standing::Leaving;
            if self.picture.holder(seat).is_some() {
                self.shares.remove(seat.node, shard.bytes);
            }
        }
        if let Some(node) = to {
            let (disk, replica) = (self.picture.nodes[&node].disk, (self.new_replica)());
            row.seats.push(Seat { node, disk, replica, standing: Standing::Joining });
            self.shares.add(node, shard.bytes);
            self.shares.start_move(shard, node);
        }
        self.rows.insert(id, row);
    }
}

//! Which node leads which shard.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use holdfast_model::ShardId;

use crate::{
    picture::{Node, Picture, Shard, Willingness},
    rows::Standing,
};

/// Each transfer holds a shard's writes up for a moment, so a round has about this many, or one for each node.
const TRANSFERS_AT_ONCE: usize = 4;

/// A leadership that is to change hands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The shard.
    pub shard: ShardId,
    /// Its leader.
    pub from: u32,
    /// Its next one.
    pub to: u32,
}

/// One round of transfers: away from the nodes that are to lead nothing, and then towards equal numbers.
pub fn transfers(picture: &Picture) -> Vec<Transfer> {
    let mut leaderships = Leaderships::fixed(picture);
    let mut allowed = TRANSFERS_AT_ONCE.max(picture.nodes.len());
    for (id, shard) in picture.shards.iter().filter(|(_, shard)| shard.row.is_settled()) {
        let Some(leader) = shard.leader else { continue };
        let heirs = heirs(picture, shard, |node| attitude(node) == Willingness::Willing);
        let rests =
            picture.nodes.get(&leader).is_none_or(|it| attitude(it) == Willingness::Resting);
        if rests && allowed > 0 && !heirs.is_empty() {
            allowed -= 1;
            leaderships.assign(*id, heirs);
        } else {
            leaderships.heirs.insert(*id, heirs);
        }
    }
    leaderships.even_out(allowed);
    leaderships.changes(picture)
}

/// The transfers that leave `from` with nothing to lead, where another replica is up. `to` gets all that it holds.
pub fn evacuate(picture: &Picture, from: u32, to: Option<u32>) -> Vec<Transfer> {
    let mut leaderships = Leaderships::fixed(picture);
    for (id, shard) in picture.shards.iter().filter(|(_, shard)| shard.leader == Some(from)) {
        let mut heirs = heirs(picture, shard, |_| true);
        heirs.retain(|node| *node != from);
        let rank = |node: &u32| (Some(*node) != to, attitude(&picture.nodes[node]));
        let best = heirs.iter().map(rank).min();
        heirs.retain(|node| Some(rank(node)) == best);
        leaderships.assign(*id, heirs);
    }
    leaderships.changes(picture)
}

/// Who is to lead the metadata group after `from`. `None` leaves it to the voter that is furthest along.
pub fn root_heir(picture: &Picture, from: u32, to: Option<u32>) -> Option<u32> {
    let voters = picture.nodes.iter().filter(|(id, node)| **id != from && node.votes);
    let rests = |node: &Node| attitude(node) == Willingness::Resting;
    let willing = voters
        .clone()
        .find(|(_, node)| node.takes_replicas() && attitude(node) == Willingness::Willing);
    let chosen = voters.clone().find(|(id, _)| Some(**id) == to);
    chosen.or(willing.filter(|_| voters.clone().any(|(_, node)| rests(node)))).map(|(id, _)| *id)
}

fn attitude(node: &Node) -> Willingness {
    if node.is_draining { Willingness::Resting } else { node.willingness }
}

fn heirs(picture: &Picture, shard: &Shard, wanted: impl Fn(&Node) -> bool) -> Vec<u32> {
    let members = shard.row.seats.iter().filter(|seat| seat.standing == Standing::Member);
    let fit = members.filter(|it| picture.holder(it).is_some_and(|it| it.is_up() && wanted(it)));
    fit.map(|seat| seat.node).collect()
}

/// Who is to lead what.
pub(crate) struct Leaderships {
    leaders: BTreeMap<ShardId, u32>,
    /// Who may be given each of the shards that can change hands.
    heirs: BTreeMap<ShardId, Vec<u32>>,
}

impl Leaderships {
    /// The present leaders, none of which may change.
    pub(crate) fn fixed(picture: &Picture) -> Self {
        let leaders = picture.shards.iter().filter_map(|(id, shard)| Some((*id, shard.leader?)));
        Self { leaders: leaders.collect(), heirs: BTreeMap::new() }
    }

    pub(crate) fn leader(&self, shard: ShardId) -> Option<u32> {
        self.leaders.get(&shard).copied()
    }

    /// Gives a shard to the heir that leads the fewest.
    pub(crate) fn assign(&mut self, shard: ShardId, heirs: Vec<u32>) {
        let leads = |node: &&u32| self.leaders.values().filter(|leader| leader == node).count();
        self.leaders.extend(heirs.iter().min_by_key(leads).map(|node| (shard, *node)));
        self.heirs.insert(shard, heirs);
    }

    pub(crate) fn even_out(&mut self, mut allowed: usize) {
        while allowed > 0
            && let Some(chain) = self.relief()
        {
            allowed = allowed.saturating_sub(chain.len());
            self.leaders.extend(chain);
        }
    }

    /// A chain of transfers that takes a shard from a busy node, and gives one to a node that leads at least two fewer.
    /// One transfer is not always enough, since the two may have no shard in common.
    fn relief(&self) -> Option<Vec<(ShardId, u32)>> {
        let mut led = BTreeMap::<u32, Vec<ShardId>>::new();
        self.leaders.iter().for_each(|(shard, node)| led.entry(*node).or_default().push(*shard));
        let shards_of = |node: u32| led.get(&node).map_or(&[][..], Vec::as_slice);
        let mut busiest: Vec<u32> = led.keys().copied().collect();
        busiest.sort_by_key(|node| Reverse(shards_of(*node).len()));
        // What was no help to a busier node is none to the next, so no node is visited twice.
        let mut reached_by = BTreeMap::<u32, Option<ShardId>>::new();
        for start in busiest {
            if reached_by.contains_key(&start) {
                continue;
            }
            reached_by.insert(start, None);
            let mut queue = VecDeque::from([start]);
            while let Some(node) = queue.pop_front() {
                if shards_of(node).len() + 1 < shards_of(start).len() {
                    let step = |node: u32| Some((reached_by[&node]?, node));
                    let back = |(shard, _): &(ShardId, u32)| step(self.leaders[shard]);
                    return Some(std::iter::successors(step(node), back).collect());
                }
                for shard in shards_of(node) {
                    for heir in self.heirs.get(shard).into_iter().flatten() {
                        reached_by.entry(*heir).or_insert_with(|| {
                            queue.push_back(*heir);
                            Some(*shard)
                        });
                    }
                }
            }
        }
        None
    }

    fn changes(&self, picture: &Picture) -> Vec<Transfer> {
        let change = |(shard, to): (&ShardId, &u32)| {
            let from = picture.shards[shard].leader.filter(|from| from != to)?;
            Some(Transfer { shard: *shard, from, to: *to })
        };
        self.leaders.iter().filter_map(change).collect()
    }
}

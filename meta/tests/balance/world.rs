//! A cluster that does as it is told, and checks each order.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_meta::{
    Liveness, Node, Picture, Plan, ROOT_VOTERS, Shard, ShardRow, Standing, found, moves,
    root_voters, transfers,
};
use holdfast_model::ShardId;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

pub(crate) const LARGE: u64 = 1 << 30;

pub(crate) struct World {
    pub(crate) picture: Picture,
    pub(crate) random: SmallRng,
    /// The replicas that have been copied.
    pub(crate) copied: usize,
    zones: u32,
}

impl World {
    /// A cluster that has just founded its shards. Nodes take turns at the zones.
    pub(crate) fn new(
        seed: u64,
        nodes: u32,
        zones: u32,
        shards: u16,
        replicas: Option<u8>,
    ) -> Self {
        let plan = Plan { shards, replicas, has_own_topics: false };
        let picture = Picture { plan, nodes: BTreeMap::new(), shards: BTreeMap::new() };
        let mut world = Self { picture, random: SmallRng::seed_from_u64(seed), copied: 0, zones };
        world.grow(nodes);
        world.picture.nodes.values_mut().for_each(|node| node.votes = true);
        world.found();
        world
    }

    pub(crate) fn grow(&mut self, nodes: u32) {
        let last = self.picture.nodes.keys().last().copied().unwrap_or(0);
        for id in last + 1..=last + nodes {
            let votes = self.voters().len() < ROOT_VOTERS;
            let zone = (id % self.zones).to_string();
            self.picture.nodes.insert(id, Node { zone, votes, ..Node::default() });
        }
    }

    pub(crate) fn node(&mut self, id: u32) -> &mut Node {
        self.picture.nodes.get_mut(&id).unwrap()
    }

    pub(crate) fn voters(&self) -> BTreeSet<u32> {
        self.picture.nodes.iter().filter(|(_, node)| node.votes).map(|(id, _)| *id).collect()
    }

    pub(crate) fn replicas(&self, node: u32) -> usize {
        let seats = self.picture.shards.values().flat_map(|shard| &shard.row.seats);
        seats.filter(|seat| seat.node == node).count()
    }

    pub(crate) fn leads(&self, node: u32) -> usize {
        self.picture.shards.values().filter(|shard| shard.leader == Some(node)).count()
    }

    /// Between the nodes with the most and the fewest.
    pub(crate) fn gap(
        &self,
        count: fn(&Self, u32) -> usize,
        among: impl Fn(&Node) -> bool,
    ) -> usize {
        let nodes = self.picture.nodes.iter().filter(|(_, node)| among(node));
        let counts: Vec<_> = nodes.map(|(id, _)| count(self, *id)).collect();
        counts.iter().max().unwrap_or(&0) - counts.iter().min().unwrap_or(&0)
    }

    /// Runs until nothing is left to decide.
    pub(crate) fn settle(&mut self) {
        assert!((0..2_000).any(|_| !self.round(1.0)), "it never ends: {:#?}", self.picture);
    }

    /// One round of decisions, after which each move ends by `chance`. Tells whether anything happened.
    pub(crate) fn round(&mut self, chance: f64) -> bool {
        self.elect();
        let founded = self.found();
        let transfers = transfers(&self.picture);
        for transfer in &transfers {
            let heir = &self.picture.nodes[&transfer.to];
            assert!(heir.liveness == Liveness::Up && !heir.is_draining, "{transfer:?} to {heir:?}");
            assert_eq!(heir.willingness, holdfast_meta::Willingness::Willing);
            let shard = self.picture.shards.get_mut(&transfer.shard).unwrap();
            assert!(shard.row.nodes(Standing::Member).any(|node| node == transfer.to));
            assert_eq!(shard.leader.replace(transfer.to), Some(transfer.from));
        }
        let rows = moves(&self.picture, || self.random.random());
        let moved = !rows.is_empty();
        rows.into_iter().for_each(|(id, row)| self.store(id, row));
        let voted = self.change_voters();
        self.finish_moves(chance) || founded || moved || voted || !transfers.is_empty()
    }

    fn found(&mut self) -> bool {
        let rows = found(&self.picture, || self.random.random());
        let any = !rows.is_empty();
        for (id, row) in rows {
            assert_eq!(row.seats.len(), self.picture.copies());
            let shard = Shard { leader: Some(row.founders[0].node), row, bytes: 0 };
            assert!(self.picture.shards.insert(id, shard).is_none());
        }
        any
    }

    fn store(&mut self, id: ShardId, row: ShardRow) {
        let old = &self.picture.shards[&id].row;
        let has = |row: &ShardRow, replica| row.seats.iter().any(|seat| seat.replica == replica);
        assert!(
            old.seats.iter().all(|seat| has(&row, seat.replica)),
            "{old:?} lost a seat: {row:?}"
        );
        for seat in row.seats.iter().filter(|seat| !has(old, seat.replica)) {
            let node = self.picture.holder(seat).unwrap();
            assert!(
                node.liveness == Liveness::Up && !node.is_full && !node.is_draining,
                "{node:?}"
            );
            assert_eq!(seat.standing, Standing::Joining);
            self.copied += 1;
        }
        let disks: BTreeSet<_> = row.seats.iter().map(|seat| (seat.node, seat.disk)).collect();
        let nodes: BTreeSet<_> = row.staying().map(|seat| seat.node).collect();
        assert_eq!((disks.len(), nodes.len()), (row.seats.len(), row.staying().count()), "{row:?}");
        assert!(!nodes.is_empty());
        self.picture.shards.get_mut(&id).unwrap().row = row;
    }

    fn change_voters(&mut self) -> bool {
        let is_up = |id: &u32| self.picture.nodes[id].liveness == Liveness::Up;
        let leader = self.voters().into_iter().find(is_up);
        let Some(voters) = leader.and_then(|it| root_voters(&self.picture, it)) else {
            return false;
        };
        self.picture.nodes.iter_mut().for_each(|(id, node)| node.votes = voters.contains(id));
        true
    }

    fn finish_moves(&mut self, chance: f64) -> bool {
        let picture = self.picture.clone();
        let mut any = false;
        for shard in self.picture.shards.values_mut().filter(|it| !it.row.is_settled()) {
            let mut joining = shard.row.seats.iter().filter(|it| it.standing == Standing::Joining);
            if shard.leader.is_some()
                && joining.all(|seat| picture.is_up(seat))
                && self.random.random_bool(chance)
            {
                shard.row = shard.row.settled();
                any = true;
            }
        }
        any
    }

    fn elect(&mut self) {
        let picture = self.picture.clone();
        for shard in self.picture.shards.values_mut() {
            let voters = shard.row.seats.iter().filter(|seat| seat.standing != Standing::Joining);
            let up: Vec<u32> =
                voters.clone().filter(|it| picture.is_up(it)).map(|it| it.node).collect();
            if 2 * up.len() <= voters.count() {
                shard.leader = None;
            } else if shard.leader.is_none_or(|leader| !up.contains(&leader)) {
                shard.leader = Some(up[self.random.random_range(0..up.len())]);
            }
        }
    }
}

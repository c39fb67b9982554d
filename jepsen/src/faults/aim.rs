//! Turns the roles that a schedule names into nodes and links.

use rand::seq::SliceRandom;

use crate::history::NodeId;
use crate::schedule::{Dice, Shape, Target};
use crate::testbed::firewall::Drop;

/// The nodes in a seeded order, and the one that leads.
pub(super) struct Aim {
    order: Vec<NodeId>,
    leader: NodeId,
}

impl Aim {
    /// Without a leader, any node stands in for it.
    pub(super) fn new(nodes: &[NodeId], leader: Option<NodeId>, dice: &mut Dice) -> Self {
        let mut order = nodes.to_vec();
        order.shuffle(dice);
        Self { leader: leader.unwrap_or(order[0]), order }
    }

    pub(super) fn nodes(&self, target: Target) -> Vec<NodeId> {
        let mut nodes = match target {
            Target::Leader => vec![self.leader],
            Target::Follower => self.followers()[..1].to_vec(),
            Target::Minority => self.order[..(self.order.len() - 1) / 2].to_vec(),
            Target::Majority => self.order[..=self.order.len() / 2].to_vec(),
            Target::All => self.order.clone(),
        };
        nodes.sort_unstable();
        nodes
    }

    pub(super) fn cuts(&self, shape: Shape) -> Vec<Drop> {
        let (leader, followers) = ([self.leader], self.followers());
        let both_ways = |one: &[NodeId], other: &[NodeId]| {
            [drops(one, other, 100), drops(other, one, 100)].concat()
        };
        let (small, large) = self.order.split_at(self.order.len() / 2);
        match shape {
            Shape::LeaderAlone | Shape::Flapping => both_ways(&leader, &followers),
            Shape::Halves => both_ways(small, large),
            Shape::Bridge => both_ways(small, &large[1..]),
            Shape::LeaderDeaf => drops(&followers, &leader, 100),
            Shape::LeaderMute => drops(&leader, &followers, 100),
        }
    }

    fn followers(&self) -> Vec<NodeId> {
        self.order.iter().copied().filter(|&node| node != self.leader).collect()
    }
}

pub(super) fn drops(senders: &[NodeId], receivers: &[NodeId], percent: u8) -> Vec<Drop> {
    let pairs = senders
        .iter()
        .flat_map(|&from| receivers.iter().map(move |&to| Drop { from, to, percent }));
    pairs.filter(|drop| drop.from != drop.to).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_of_five_nodes() {
        let aim = Aim { order: vec![3, 1, 5, 2, 4], leader: 3 };
        for (target, want) in [
            (Target::Leader, &[3][..]),
            (Target::Follower, &[1]),
            (Target::Minority, &[1, 3]),
            (Target::Majority, &[1, 3, 5]),
            (Target::All, &[1, 2, 3, 4, 5]),
        ] {
            assert_eq!(aim.nodes(target), want, "{target:?}");
        }
    }

    #[test]
    fn partitions_of_three_nodes() {
        let aim = Aim { order: vec![1, 2, 3], leader: 2 };
        for (shape, want) in [
            (Shape::LeaderAlone, &[(2, 1), (2, 3), (1, 2), (3, 2)][..]),
            (Shape::Halves, &[(1, 2), (1, 3), (2, 1), (3, 1)]),
            (Shape::Bridge, &[(1, 3), (3, 1)]),
            (Shape::LeaderDeaf, &[(1, 2), (3, 2)]),
            (Shape::LeaderMute, &[(2, 1), (2, 3)]),
        ] {
            let cuts: Vec<_> = aim.cuts(shape).iter().map(|drop| (drop.from, drop.to)).collect();
            assert_eq!(cuts, want, "{shape:?}");
        }
    }
}

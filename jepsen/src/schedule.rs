//! Turns a seed into the faults of a run.
//!
//! Faults are dealt like cards: every kind comes up before any comes again, and so does every variant of a
//! kind. A schedule names roles, such as "the leader", which become nodes only when the fault is injected.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

/// A generator whose output is the same on every platform and in every release of `rand`.
pub(crate) type Dice = Xoshiro256PlusPlus;

const YEAR_SECONDS: i64 = 366 * 24 * 3_600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FaultKind {
    /// SIGKILL
    Kill,
    /// SIGSTOP
    Pause,
    /// SIGTERM, and a new start at once
    Restart,
    /// Drop all packets between some nodes
    Partition,
    /// Drop some packets between all nodes
    Loss,
    /// Delay and reorder packets between all nodes
    Delay,
    /// Move wall clocks by up to a year
    Clock,
    /// Kill, and discard all that was not fsynced
    Power,
    /// Power loss that leaves a part of the last, unsynced write
    TornTail,
    /// Power loss that leaves unsynced blocks zeroed, garbled and out of order
    GarbledTail,
    /// Make each fsync wait
    SlowFsync,
    /// Make each fsync fail, and then cut the power
    FailedFsync,
    /// Slow the leader's fsync, cut its power, and have it back before an election
    QuickReboot,
    /// Empty a node's disk
    Wipe,
    /// Flip bits in a node's files
    BitFlip,
    /// Cut one of a node's files short
    Truncate,
    /// Cut confirmed writes off a node's write-ahead log, and remove its own evidence of them
    CutWal,
    /// Put an older copy of a node's data back
    OldCopy,
    /// Start a copy of a running node at another address
    Clone,
    /// Leave no free space
    DiskFull,
    /// Keep a node down until the log that it needs is gone
    Snapshot,
    /// Remove a node from the cluster, and add it again
    Membership,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Whom a fault hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Leader,
    /// One node other than the leader.
    Follower,
    /// The largest minority, and the smallest majority, with or without the leader.
    Minority,
    Majority,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    LeaderAlone,
    Halves,
    /// Two halves that one node still joins.
    Bridge,
    /// The leader is heard, and hears nobody.
    LeaderDeaf,
    /// The leader hears, and is heard by nobody.
    LeaderMute,
    /// The leader alone and the whole network, in quick turns.
    Flapping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variant {
    On(Target),
    Cut(Shape),
    Jump { target: Target, seconds: i64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) variant: Variant,
    /// Seeds the choices that are left: which follower, which byte, how much delay.
    pub(crate) seed: u64,
}

/// One or two faults, injected in order and healed together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Round {
    pub(crate) faults: Vec<Fault>,
    pub(crate) hold: Duration,
    /// The calm after the cluster has recovered. Absent: the next round does not wait for that.
    pub(crate) rest: Option<Duration>,
}

impl FaultKind {
    fn variants(self) -> Vec<Variant> {
        use Target::{All, Follower, Leader, Majority, Minority};
        let on = |targets: &[Target]| targets.iter().copied().map(Variant::On).collect();
        match self {
            Self::Kill | Self::Pause => on(&[Leader, Minority, Majority, All]),
            Self::Restart | Self::DiskFull => on(&[Leader, Follower, All]),
            Self::Power
            | Self::TornTail
            | Self::GarbledTail
            | Self::SlowFsync
            | Self::FailedFsync => on(&[Leader, Majority, All]),
            Self::Loss | Self::Delay => on(&[All]),
            Self::QuickReboot => on(&[Leader]),
            Self::Snapshot | Self::CutWal => on(&[Follower]),
            Self::Wipe
            | Self::BitFlip
            | Self::Truncate
            | Self::Membership
            | Self::OldCopy
            | Self::Clone => on(&[Leader, Follower]),
            Self::Partition => {
                use Shape::{Bridge, Flapping, Halves, LeaderAlone, LeaderDeaf, LeaderMute};
                [LeaderAlone, Halves, Bridge, LeaderDeaf, LeaderMute, Flapping]
                    .map(Variant::Cut)
                    .to_vec()
            }
            // A majority that is ahead is the true time by definition, so only a minority jumps forward.
            Self::Clock => [
                (Leader, YEAR_SECONDS),
                (Minority, YEAR_SECONDS),
                (Leader, -3_600),
                (All, -30),
                (Leader, 5),
            ]
            .map(|(target, seconds)| Variant::Jump { target, seconds })
            .to_vec(),
        }
    }

    /// Whether it takes a replica away until the cluster has rebuilt it. Two such could cost the majority.
    pub(crate) fn costs_a_replica(self) -> bool {
        matches!(self, Self::Wipe | Self::BitFlip | Self::Truncate | Self::Membership)
            || self.forgets()
    }

    /// Whether it leaves a whole store that only the node's peers know to be old.
    fn forgets(self) -> bool {
        matches!(self, Self::CutWal | Self::OldCopy)
    }

    /// Whether it needs a working cluster, so that it cannot come second in a round.
    fn is_scripted(self) -> bool {
        matches!(self, Self::QuickReboot | Self::Snapshot | Self::Clone) || self.forgets()
    }

    fn may_follow(self, first: Self) -> bool {
        let no_room_to_tear =
            first == Self::DiskFull && matches!(self, Self::TornTail | Self::GarbledTail);
        let two_replicas = self.costs_a_replica() && first.costs_a_replica();
        self != first && !self.is_scripted() && !no_room_to_tear && !two_replicas
    }
}

/// Draws without putting back, and shuffles again when empty.
struct Deck<T> {
    cards: Vec<T>,
    left: Vec<T>,
}

impl<T: Copy> Deck<T> {
    fn new(cards: Vec<T>) -> Self {
        Self { cards, left: Vec::new() }
    }

    fn peek(&mut self, dice: &mut Dice) -> T {
        if self.left.is_empty() {
            self.left.clone_from(&self.cards);
            self.left.shuffle(dice);
        }
        self.left[self.left.len() - 1]
    }

    fn draw(&mut self, dice: &mut Dice) -> T {
        let card = self.peek(dice);
        self.left.pop();
        card
    }
}

/// Rounds whose holds and rests add up to `duration`, or just over.
pub(crate) fn plan(kinds: &[FaultKind], duration: Duration, seed: u64) -> Vec<Round> {
    let dice = &mut Dice::seed_from_u64(seed);
    let mut variants: Vec<_> = kinds.iter().map(|kind| Deck::new(kind.variants())).collect();
    let mut turns = Deck::new((0..kinds.len()).collect());
    let (mut rounds, mut planned) = (Vec::new(), Duration::ZERO);
    while planned < duration && !kinds.is_empty() {
        let mut picks = vec![turns.draw(dice)];
        if dice.random_bool(0.5) && kinds[turns.peek(dice)].may_follow(kinds[picks[0]]) {
            picks.push(turns.draw(dice));
        }
        let deal = |pick: usize| Fault {
            kind: kinds[pick],
            variant: variants[pick].draw(dice),
            seed: dice.random(),
        };
        let faults: Vec<Fault> = picks.into_iter().map(deal).collect();
        // Some holds end during the election, and some outlast every timeout of a node.
        let hold = Duration::from_millis(dice.random_range(300..4_500));
        let must_rest = faults.iter().any(|fault| fault.kind.costs_a_replica())
            || kinds[turns.peek(dice)].is_scripted();
        let rest = (must_rest || dice.random_bool(0.75))
            .then(|| Duration::from_millis(dice.random_range(500..2_500)));
        planned += hold + rest.unwrap_or_default();
        rounds.push(Round { faults, hold, rest });
    }
    rounds
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);

    #[test]
    fn the_seed_fixes_the_schedule() {
        let all = FaultKind::value_variants();
        assert_eq!(plan(all, HOUR, 7), plan(all, HOUR, 7));
        assert_ne!(plan(all, HOUR, 7), plan(all, HOUR, 8));
    }

    #[test]
    fn every_kind_comes_once_before_any_comes_twice() {
        let all = FaultKind::value_variants();
        let faults = plan(all, HOUR, 7).into_iter().flat_map(|round| round.faults);
        let mut first: Vec<_> = faults.take(all.len()).map(|fault| fault.kind).collect();
        first.sort();
        assert_eq!(first, all);
    }

    #[test]
    fn faults_mix_but_never_cost_two_replicas_at_once() {
        let rounds = plan(FaultKind::value_variants(), HOUR, 7);
        assert!(rounds.iter().any(|round| round.faults.len() == 2));
        for round in rounds {
            let costly = round.faults.iter().filter(|fault| fault.kind.costs_a_replica()).count();
            assert!(costly == 0 || (costly == 1 && round.rest.is_some()), "{round:?}");
        }
    }
}

//! Turns a seed into a cluster, and into what is done with it.
//!
//! Each seed leaves out a random part of the faults and workloads, since a run with few of them gets deeper into each.

use std::time::Duration;

use clap::ValueEnum;
use holdfast_jepsen::Workload;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use crate::system::{MILLISECOND, Micros};

/// One seed in this many lives through weeks.
const WEEKS_EVERY: u64 = 50;

/// `members` is left out: its 200 consumers would take most of a run's time.
const WORKLOADS: [Workload; 8] = [
    Workload::Offsets,
    Workload::Leases,
    Workload::Fifo,
    Workload::Delays,
    Workload::Transactions,
    Workload::Retention,
    Workload::Starts,
    Workload::Rocketmq,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Fault {
    Kill,
    PowerCut,
    TornWrites,
    MidWrite,
    Restart,
    Pause,
    Partition,
    OneWay,
    Delay,
    Reset,
    Clock,
    SlowDisk,
    FullDisk,
    FailingDisk,
    Transfer,
    Wipe,
    BitFlip,
    Membership,
    OldCopy,
}

impl Fault {
    /// Whether it takes a replica away until the others have rebuilt it.
    pub(crate) fn costs_a_replica(self) -> bool {
        matches!(self, Self::Wipe | Self::BitFlip | Self::Membership | Self::OldCopy)
    }

    fn suits(self, nodes: u32) -> bool {
        match self {
            Self::Transfer => nodes > 1,
            _ => nodes > 2 || !self.costs_a_replica(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub(crate) nodes: u32,
    /// For `holdfast serve`.
    pub(crate) flags: String,
    /// The longest that a packet and an fsync take, and that a timer is late, without a fault.
    pub(crate) latency: Micros,
    pub(crate) fsync: Micros,
    pub(crate) slack: Micros,
    pub(crate) mtu: u32,
    /// Small files make a node purge its log soon, so that others need snapshots.
    pub(crate) table_bytes: u64,
    /// The next machine after the nodes runs a cluster of its own.
    pub(crate) has_other_site: bool,
}

/// What the cluster is to a mirror.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Site {
    Source,
    Copy,
}

/// Busy clients, under one storm of faults after another.
#[derive(Clone, Debug)]
pub(crate) struct Storms {
    pub(crate) workloads: Vec<Workload>,
    pub(crate) filters: bool,
    pub(crate) check_backs: bool,
    pub(crate) key_batches: bool,
    pub(crate) priorities: bool,
    pub(crate) tenants: bool,
    pub(crate) push_consumers: bool,
    pub(crate) operator: bool,
    pub(crate) mirror: Option<Site>,
    /// Multiplies the clients' pace.
    pub(crate) rate: f64,
    pub(crate) faults: Vec<Fault>,
    /// How many faults there are at a time.
    pub(crate) overlap: u32,
    pub(crate) lengths: Vec<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) enum Story {
    Storms(Storms),
    /// Few messages, and weeks for them to age.
    Weeks,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) cluster: Cluster,
    pub(crate) story: Story,
}

struct Dice(Xoshiro256PlusPlus);

impl Dice {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        *among.choose(&mut self.0).expect("there is a choice")
    }

    fn some<T: Copy>(&mut self, among: &[T]) -> Vec<T> {
        let share = self.pick(&[0.15, 0.3, 0.6]);
        among.iter().copied().filter(|_| self.0.random_bool(share)).collect()
    }
}

impl Plan {
    pub(crate) fn of(seed: u64) -> Self {
        let mut dice = Dice(Xoshiro256PlusPlus::seed_from_u64(seed));
        let is_weeks = seed % WEEKS_EVERY == WEEKS_EVERY - 1;
        let nodes = dice.pick(if is_weeks { &[1, 3] } else { &[1, 2, 3, 3, 3, 3, 3, 4, 5, 5] });
        let flags = format!(
            "--heartbeat {} --memory {} --snapshot-rate {} --drain {} {}",
            dice.pick(if is_weeks { &["60s"] } else { &["30ms", "50ms", "50ms", "100ms"] }),
            dice.pick(&["32MiB", "256MiB"]),
            dice.pick(&["256KiB", "128MiB"]),
            dice.pick(&["0s", "3s"]),
            dice.pick(&["", "", "", "--max-held-pulls 4"]),
        );
        let mut cluster = Cluster {
            nodes,
            flags,
            latency: dice.pick(&[100, 500, 4 * MILLISECOND]),
            fsync: dice.pick(&[200, 2 * MILLISECOND, 15 * MILLISECOND]),
            slack: dice.pick(&[4, 10, 10]) * MILLISECOND,
            mtu: dice.pick(&[1500, 9000, 65_000]),
            table_bytes: dice.pick(&[1 << 9, 4 << 10, 64 << 10, 16 << 20]),
            has_other_site: false,
        };
        let story =
            if is_weeks { Story::Weeks } else { Story::Storms(Storms::roll(&mut dice, nodes)) };
        cluster.has_other_site = matches!(story, Story::Storms(Storms { mirror: Some(_), .. }));
        Self { cluster, story }
    }
}

impl Storms {
    fn roll(dice: &mut Dice, nodes: u32) -> Self {
        let suitable: Vec<_> =
            Fault::value_variants().iter().copied().filter(|it| it.suits(nodes)).collect();
        let mut faults = dice.some(&suitable);
        faults.push(dice.pick(&suitable));
        let storms = dice.pick(&[1, 1, 2, 3]);
        Self {
            workloads: [vec![Workload::Log], dice.some(&WORKLOADS)].concat(),
            filters: dice.0.random_bool(0.3),
            check_backs: dice.0.random_bool(0.2),
            rate: dice.pick(&[0.5, 1.0, 1.0, 3.0]),
            faults,
            overlap: dice.pick(&[1, 2, 2, 3]),
            lengths: (0..storms).map(|_| Duration::from_secs(dice.pick(&[4, 8, 12]))).collect(),
            key_batches: dice.0.random_bool(0.15),
            priorities: dice.0.random_bool(0.1),
            tenants: dice.0.random_bool(0.1),
            push_consumers: dice.0.random_bool(0.1),
            operator: dice.0.random_bool(0.15),
            mirror: dice.0.random_bool(0.12).then(|| dice.pick(&[Site::Source, Site::Copy])),
        }
    }
}

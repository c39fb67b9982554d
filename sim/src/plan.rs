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
const MOST_NODES: u32 = 9;
const METADATA_VOTERS: u32 = 5;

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
    Failover,
    Grow,
    Amend,
    Replace,
    Wipe,
    BitFlip,
    Membership,
    Drain,
    OldCopy,
}

impl Fault {
    fn suits(self, cluster: &Cluster) -> bool {
        let Cluster { founders, layout, amended, .. } = cluster;
        match self {
            Self::Transfer | Self::Failover => *founders > 1,
            Self::Grow => (2..MOST_NODES).contains(founders),
            Self::Amend => layout != amended,
            Self::Replace => layout.shards > 0 && *founders > layout.copies(*founders),
            Self::Membership => *founders > 2,
            Self::Drain => *founders > 2 && layout.shards > 0,
            Self::Wipe | Self::BitFlip | Self::OldCopy => cluster.fewest_copies() > 2,
            _ => true,
        }
    }
}

/// What `--shards` and `--replicas` say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// With none, the metadata group stores the topics, as after an upgrade from release 0.1.
    pub(crate) shards: u32,
    pub(crate) replicas: Option<u32>,
}

impl Layout {
    /// How many replicas each shard should have among so many nodes.
    pub(crate) fn copies(self, nodes: u32) -> u32 {
        self.replicas.unwrap_or(if nodes < 5 { 3 } else { 5 }).min(nodes)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub(crate) nodes: u32,
    /// The first nodes, to which the clients talk. The others wait to be added.
    pub(crate) founders: u32,
    /// As the cluster is founded, and as it is once the first storm is over.
    pub(crate) layout: Layout,
    pub(crate) amended: Layout,
    /// The nodes are dealt into them in turn. With none, no node names one.
    pub(crate) zones: u32,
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

impl Cluster {
    /// The size of the smallest group that it ever has, unless a node is removed.
    pub(crate) fn fewest_copies(&self) -> u32 {
        let sharded = [self.layout, self.amended].into_iter().filter(|it| it.shards > 0);
        let copies = sharded.map(|it| it.copies(self.founders).min(METADATA_VOTERS));
        copies.fold(self.founders, u32::min)
    }

    /// Leaves out the nodes and the changes that no fault would bring about.
    fn fit_to(&mut self, faults: &[Fault]) {
        if !faults.contains(&Fault::Grow) {
            self.nodes = self.founders;
        }
        if !faults.contains(&Fault::Amend) {
            self.amended = self.layout;
        }
        if faults.contains(&Fault::Replace) {
            self.flags += " --replace-after 3s";
        }
    }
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
    pub(crate) letters: bool,
    /// Over how many shards the topics with several queues are spread.
    pub(crate) spread: u32,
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
        let sizes = [1, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, MOST_NODES];
        let founders = dice.pick(if is_weeks { &[1, 3] } else { &sizes });
        let layout = Layout {
            shards: dice.pick(if is_weeks { &[0, 2] } else { &[0, 0, 1, 2, 2, 3, 3, 4, 4, 6, 12] }),
            replicas: dice.pick(&[
                None,
                None,
                Some(1),
                Some(2),
                Some(3),
                Some(3),
                Some(3),
                Some(3),
            ]),
        };
        let amended = Layout {
            shards: layout.shards + dice.pick(if layout.shards == 0 { &[3] } else { &[0, 2] }),
            replicas: Some(dice.pick(&[3, 3, 4, 5])),
        };
        let flags = format!(
            "--heartbeat {} --memory {} --drain {} {}",
            dice.pick(if is_weeks { &["60s"] } else { &["30ms", "50ms", "50ms", "100ms"] }),
            dice.pick(&["32MiB", "256MiB"]),
            dice.pick(&["0s", "3s"]),
            dice.pick(&["", "", "", "--max-held-pulls 4"]),
        );
        let mut cluster = Cluster {
            nodes: MOST_NODES.min(founders + dice.pick(&[1, 1, 2, 3])),
            founders,
            layout,
            amended,
            zones: dice.pick(&[0, 0, 2, 3]),
            flags,
            latency: dice.pick(&[100, 500, 4 * MILLISECOND]),
            fsync: dice.pick(&[200, 2 * MILLISECOND, 15 * MILLISECOND]),
            slack: dice.pick(&[4, 10, 10]) * MILLISECOND,
            mtu: dice.pick(&[1500, 9000, 65_000]),
            table_bytes: dice.pick(&[1 << 9, 4 << 10, 64 << 10, 16 << 20]),
            has_other_site: false,
        };
        if is_weeks {
            cluster.fit_to(&[]);
            return Self { cluster, story: Story::Weeks };
        }
        let storms = Storms::roll(&mut dice, &cluster);
        cluster.fit_to(&storms.faults);
        // A move gets a quarter of it, and must end within the checks' patience.
        let is_small = storms.lengths.iter().sum::<Duration>().as_secs_f64() * storms.rate <= 8.0;
        let slow = if is_small { "256KiB" } else { "1MiB" };
        cluster.flags += &format!(" --snapshot-rate {}", dice.pick(&[slow, "128MiB"]));
        cluster.has_other_site = storms.mirror.is_some();
        Self { cluster, story: Story::Storms(storms) }
    }
}

impl Storms {
    fn roll(dice: &mut Dice, cluster: &Cluster) -> Self {
        let suitable: Vec<_> =
            Fault::value_variants().iter().copied().filter(|it| it.suits(cluster)).collect();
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
            letters: dice.0.random_bool(0.35),
            spread: dice.pick(&[1, 1, 2, 3]).min(cluster.layout.shards.max(1)),
        }
    }
}

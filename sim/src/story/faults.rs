//! Injects faults, several at a time, and heals them.
//!
//! Each fault adds to a count or a sum that it later takes from, so that any two can overlap.

use std::{cell::Cell, path::Path, time::Duration};

use futures::future::join_all;
use holdfast_jepsen::Audit;
use holdfast_storage::MemoryFiles;
use rand::seq::{IndexedRandom, SliceRandom};
use tokio::time::{Instant, sleep, timeout};

use super::{dawdle, moves::Moves, placement};
use crate::{
    plan::{Cluster, Fault, Storms},
    system::{MILLISECOND, SECOND},
    trace,
    world::{CLIENTS, Control, DATA_DIR, Death, Machine},
};

/// Long enough for every node to hear how far the others have come.
const GOSSIP: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(60);
const DEATHS: [Death; 3] = [Death::Kill, Death::PowerCut, Death::TornWrites];

fn pick<T: Copy>(among: &[T]) -> T {
    *among.choose(&mut rand::rng()).expect("there is a choice")
}

/// Some faults end before an election, and some outlast every timeout.
async fn hold() {
    dawdle(pick(&[30, 300, 1500, 1500, 6000])).await;
}

/// Makes one storm.
pub(super) struct Nemesis<'a> {
    control: &'a Control,
    audit: &'a Audit,
    cluster: &'a Cluster,
    moves: Moves<'a>,
    nodes: Vec<u32>,
    /// The one node whose replicas are harmed. Nothing promises to survive the loss of two.
    fragile: u32,
    clocks_are_wrong: Cell<bool>,
}

impl<'a> Nemesis<'a> {
    pub(super) async fn new(control: &'a Control, audit: &'a Audit, cluster: &'a Cluster) -> Self {
        let mut fragile = rand::random_range(1..=cluster.founders);
        for node in 1..=cluster.founders {
            if control.machine(node, |it| it.has_harmed_body).await {
                fragile = node;
            }
        }
        Self {
            control,
            audit,
            cluster,
            moves: Moves { client: audit.client(), cluster },
            nodes: (1..=cluster.nodes).collect(),
            fragile,
            clocks_are_wrong: Cell::new(false),
        }
    }

    /// Returns whether the cluster has recovered.
    pub(super) async fn storm(&self, plan: &Storms, length: Duration) -> bool {
        // Its peers can tell on an old copy only if they are there, so this overlaps with nothing until they have.
        if plan.faults.contains(&Fault::OldCopy) {
            self.inject(Fault::OldCopy).await;
        }
        let faults: Vec<_> = plan.faults.iter().filter(|it| **it != Fault::OldCopy).collect();
        let end = Instant::now() + length;
        let lane = async |_| {
            while Instant::now() < end && !faults.is_empty() {
                self.inject(*pick(&faults)).await;
                dawdle(pick(&[50, 500, 2000])).await;
            }
        };
        join_all((0..plan.overlap).map(lane)).await;
        trace::say("HEALED");
        let recover = async {
            self.audit.recover().await
                && placement::converge(self.control, self.audit.client(), self.cluster).await
        };
        let has_recovered = tokio::select! {
            has_recovered = recover => has_recovered,
            never = self.moves.keep_completing() => match never {},
        };
        self.control.machine(self.fragile, |it| it.is_harmed = false).await;
        has_recovered
    }

    async fn inject(&self, fault: Fault) {
        let nodes = self.aim(fault).await;
        trace::say(format_args!("FAULT {fault:?} at {nodes:?}"));
        trace::count(&format!("fault {fault:?}"), 1);
        match fault {
            Fault::Kill => self.keep_down(&nodes, Death::Kill, hold()).await,
            Fault::PowerCut => self.keep_down(&nodes, Death::PowerCut, hold()).await,
            Fault::TornWrites => self.keep_down(&nodes, Death::TornWrites, hold()).await,
            Fault::MidWrite => self.fail_disks(&nodes, Some(pick(&DEATHS))).await,
            Fault::FailingDisk => self.fail_disks(&nodes, None).await,
            Fault::Restart => self.restart(&nodes).await,
            Fault::Pause => self.meanwhile(&nodes, |it| it.paused += 1, |it| it.paused -= 1).await,
            Fault::Partition | Fault::OneWay => self.cut(&nodes, fault == Fault::OneWay).await,
            Fault::Delay => self.delay(&nodes).await,
            Fault::Reset => {
                let (node, share) = (nodes[0], pick(&[0.1, 0.5, 1.0]));
                self.control.world(move |world| world.reset_connections(node, share)).await;
            }
            Fault::Clock => self.jump_clocks(&nodes).await,
            Fault::SlowDisk => {
                let by = pick(&[30, 300, 1500]) * MILLISECOND;
                self.meanwhile(&nodes, move |it| it.fsync += by, move |it| it.fsync -= by).await;
            }
            Fault::FullDisk => self.fill_disks(&nodes).await,
            Fault::Transfer => self.moves.transfer(nodes[0]).await,
            Fault::Failover => self.fail_over(&nodes).await,
            Fault::Grow => self.moves.add(nodes[0]).await,
            Fault::Amend => self.moves.amend_some().await,
            Fault::Replace => {
                self.keep_down(&nodes, pick(&DEATHS), self.moves.await_replacement(nodes[0])).await;
            }
            Fault::Wipe => {
                self.harm(|it| (it.files, it.has_harmed_body) = Default::default()).await
            }
            Fault::BitFlip => self.harm(flip_a_bit).await,
            Fault::Membership | Fault::Drain => {
                self.moves.remove(self.fragile, fault == Fault::Drain).await;
                hold().await;
                self.moves.add(self.fragile).await;
            }
            Fault::OldCopy => self.put_back_old_copy().await,
        }
        trace::say(format_args!("OVER {fault:?} at {nodes:?}"));
    }

    /// Some nodes, of which the first often leads the metadata group or a shard.
    async fn aim(&self, fault: Fault) -> Vec<u32> {
        let mut nodes = self.nodes.clone();
        nodes.shuffle(&mut rand::rng());
        let (at_leader, count) = match fault {
            Fault::Wipe | Fault::BitFlip | Fault::Membership | Fault::Drain | Fault::OldCopy => {
                return vec![self.fragile];
            }
            Fault::Grow => {
                return vec![rand::random_range(self.cluster.founders..self.cluster.nodes) + 1];
            }
            Fault::Amend => return Vec::new(),
            Fault::Transfer => (false, 1),
            Fault::Failover => (true, 1),
            Fault::Replace => (rand::random(), 1),
            _ => (rand::random(), pick(&[1, 1, rand::random_range(1..=nodes.len())])),
        };
        if at_leader && let Some(leaders) = self.audit.leaders().await {
            let leader = leaders.pick(&mut rand::rng());
            nodes.sort_by_key(|node| *node != leader);
            trace::count("faults at the metadata's leader", (leader == leaders.metadata).into());
            trace::count("faults at a shard's leader", leaders.shards.contains(&leader).into());
        }
        nodes.truncate(count);
        nodes
    }

    /// Ends a leader, and soon one of those that lead without it.
    async fn fail_over(&self, first: &[u32]) {
        let next = async {
            dawdle(1500).await;
            self.keep_down(&self.aim(Fault::Failover).await, pick(&DEATHS), dawdle(300)).await;
        };
        self.keep_down(first, pick(&DEATHS), next).await;
    }

    async fn each(&self, nodes: &[u32], act: impl Fn(&mut Machine) + 'static) {
        let nodes = nodes.to_vec();
        self.control.world(move |world| nodes.iter().for_each(|it| act(world.machine(*it)))).await;
    }

    async fn meanwhile(
        &self,
        nodes: &[u32],
        harm: impl Fn(&mut Machine) + 'static,
        heal: impl Fn(&mut Machine) + 'static,
    ) {
        self.each(nodes, harm).await;
        hold().await;
        self.each(nodes, heal).await;
    }

    async fn keep_down(&self, nodes: &[u32], death: Death, meanwhile: impl Future<Output = ()>) {
        let victims = nodes.to_vec();
        let end = move |world: &mut crate::world::World| {
            for node in victims {
                world.machine(node).held_down += 1;
                world.end(node, death);
            }
        };
        self.control.world(end).await;
        meanwhile.await;
        self.each(nodes, |it| it.held_down -= 1).await;
    }

    /// Soon every write and sync fails. With a `doom`, the node dies of that at once: in the middle of whatever it
    /// was writing, which may be its start.
    async fn fail_disks(&self, nodes: &[u32], doom: Option<Death>) {
        let arm = move |it: &mut Machine| {
            (it.sick_disk, it.doom) = (it.sick_disk + 1, doom);
            it.files.fail_after(rand::random_range(0..pick(&[10, 50, 400])));
        };
        self.each(nodes, arm).await;
        hold().await;
        self.keep_down(nodes, pick(&DEATHS), self.each(nodes, |it| it.sick_disk -= 1)).await;
    }

    async fn fill_disks(&self, nodes: &[u32]) {
        let free = pick(&[0, 2000, 32 << 20, 512 << 20]);
        let fill = move |it: &mut Machine| {
            it.sick_disk += 1;
            it.files.set_free(Some(free));
        };
        let empty = |it: &mut Machine| {
            it.sick_disk -= 1;
            it.files.set_free(None);
        };
        self.meanwhile(nodes, fill, empty).await;
    }

    async fn restart(&self, nodes: &[u32]) {
        for &node in nodes {
            let stop = |it: &mut Machine| {
                it.ask_to_stop();
                it.is_up().then_some(it.starts)
            };
            let Some(starts) = self.control.machine(node, stop).await else { continue };
            if !self.comes_to(node, move |it| it.starts > starts).await {
                trace::fail("crashed", format_args!("node {node} hung instead of stopping"));
            }
        }
    }

    async fn comes_to(&self, node: u32, state: impl Fn(&Machine) -> bool + Copy + 'static) -> bool {
        let reached = async {
            while !self.control.machine(node, move |it| state(it)).await {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(PATIENCE, reached).await.is_ok()
    }

    /// The links from `nodes` to some or all of the other machines.
    fn links_from(&self, nodes: &[u32]) -> Vec<(u32, u32)> {
        let mut others: Vec<_> =
            self.nodes.iter().copied().filter(|it| !nodes.contains(it)).collect();
        others.shuffle(&mut rand::rng());
        // One that is left out is a bridge.
        others.truncate(others.len() - usize::from(others.len() > 1 && rand::random_bool(0.3)));
        others.extend((others.is_empty() || rand::random_bool(0.3)).then_some(CLIENTS));
        nodes.iter().flat_map(|from| others.iter().map(|to| (*from, *to))).collect()
    }

    async fn change_links(&self, links: Vec<(u32, u32)>, (cuts, delay): (u32, u64)) {
        for &link in &links {
            self.control
                .world(move |world| {
                    world.network.change(link, |it| {
                        (it.cuts, it.delay) = (it.cuts + cuts, it.delay + delay)
                    });
                })
                .await;
        }
        hold().await;
        for link in links {
            self.control
                .world(move |world| {
                    world.network.change(link, |it| {
                        (it.cuts, it.delay) = (it.cuts - cuts, it.delay - delay)
                    });
                })
                .await;
        }
    }

    fn links_of(&self, nodes: &[u32], is_one_way: bool) -> Vec<(u32, u32)> {
        let out = self.links_from(nodes);
        let back: Vec<_> = out.iter().map(|(from, to)| (*to, *from)).collect();
        match is_one_way {
            true if rand::random() => out,
            true => back,
            false => [out, back].concat(),
        }
    }

    async fn cut(&self, nodes: &[u32], is_one_way: bool) {
        let links = self.links_of(nodes, is_one_way);
        trace::say(format_args!("cuts {links:?}, where {CLIENTS} is the clients"));
        self.change_links(links, (1, 0)).await;
    }

    async fn delay(&self, nodes: &[u32]) {
        let (links, by) = (self.links_of(nodes, rand::random()), pick(&[20, 100, 400]));
        trace::say(format_args!("delays {links:?} by up to {by} ms"));
        self.change_links(links, (0, by * MILLISECOND)).await;
    }

    /// A majority that is ahead has the true time by definition, so only a minority of each group jumps forward.
    async fn jump_clocks(&self, nodes: &[u32]) {
        if self.clocks_are_wrong.replace(true) {
            return;
        }
        let seconds = pick(&[-3600, -30, -1, 1, 5, 366 * 24 * 3600]);
        let most =
            if seconds > 0 { (self.cluster.fewest_copies() as usize - 1) / 2 } else { usize::MAX };
        let (nodes, error) = (&nodes[..nodes.len().min(most)], seconds * SECOND.cast_signed());
        trace::say(format_args!("moves the clocks of {nodes:?} by {seconds:+} s"));
        let start = self.audit.now();
        self.meanwhile(nodes, move |it| it.clock_error = error, |it| it.clock_error = 0).await;
        self.audit.clocks_were_wrong(start);
        // A leader goes by a reading for a while, and two jumps must not add up to a majority.
        sleep(Duration::from_secs(3)).await;
        self.clocks_are_wrong.set(false);
    }

    async fn harm(&self, harm: impl FnOnce(&mut Machine) + 'static) {
        let harm = self.control.machine(self.fragile, |it| {
            it.is_harmed = true;
            harm(it);
        });
        self.keep_down(&[self.fragile], Death::Kill, harm).await;
        hold().await;
    }

    async fn put_back_old_copy(&self) {
        let copy = self.control.machine(self.fragile, |it| (it.files.copy(), it.stores_given_up));
        let (copy, at_copy) = copy.await;
        self.audit.write_to_all().await;
        self.audit.recover().await;
        sleep(GOSSIP).await;
        let before = self.control.machine(self.fragile, |it| it.stores_given_up).await;
        self.harm(|it| it.files = copy).await;
        // The copy of a store that was given up meanwhile is no member's, and joins as any new disk does.
        if before == at_copy
            && !self.comes_to(self.fragile, move |it| it.stores_given_up > before).await
        {
            trace::fail("copy-accepted", format_args!("node {} runs on an old copy", self.fragile));
        }
    }
}

/// Early in the log, since harm to its last write cannot be told from a tear.
fn flip_a_bit(machine: &mut Machine) {
    let folder = Path::new(DATA_DIR).join("shard-0/bodies");
    let bodies = machine.files.names(&folder).unwrap_or_default();
    if let Some(name) = bodies.choose(&mut rand::rng()).filter(|_| rand::random()) {
        machine.has_harmed_body = true;
        return harm_bodies(&machine.files, &folder.join(name));
    }
    let log = Path::new(DATA_DIR).join("shard-0/db/000001.log");
    // A node that was just wiped has none.
    _ = machine.files.damage(&log, |bytes| {
        let at = rand::random_range(0..=bytes.len() / 2);
        bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << rand::random_range(0..8));
    });
}

/// Any part of a body file that a row tells of is synced.
fn harm_bodies(files: &MemoryFiles, path: &Path) {
    _ = match rand::random_range(0..3) {
        0 => files.lose(path),
        harm => files.damage(path, |bytes| {
            let at = rand::random_range(0..=bytes.len());
            match harm {
                1 => bytes.truncate(at),
                _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1),
            }
        }),
    };
}

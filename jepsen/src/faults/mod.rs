//! Injects the faults of a schedule, heals them, and demands recovery.
//!
//! Each fault is one function that does its harm, awaits `meanwhile`, undoes the harm, and returns the
//! evidence that it took effect. In a round of two faults, the second is the first one's `meanwhile`.

mod aim;
mod copies;
mod network;
mod power;
mod process;
mod replica;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rand::SeedableRng;
use tokio::time::sleep;

use self::aim::Aim;
use crate::history::{Event, FaultWindow, Mishap, NodeId, seconds};
use crate::schedule::{Dice, Fault, FaultKind, Round, Target, Variant};
use crate::testbed::Testbed;
use crate::workload::Clients;

const LOG_LINES_QUOTED: usize = 3;
/// What a node logs when it stops trusting its store, and what a leader logs when it lacks a committed entry.
const GIVES_UP: [&str; 2] = ["the store is damaged", "this node has forgotten"];
const PARTED: &str = "histories have parted";
const TEND_EVERY: Duration = Duration::from_millis(500);

type Meanwhile<'a> = LocalBoxFuture<'a, Result<()>>;
type Evidence = Result<Option<String>>;

pub(crate) struct Nemesis<'a> {
    testbed: &'a dyn Testbed,
    clients: &'a Clients,
    nodes: Vec<NodeId>,
    /// The nodes that are known not to run.
    down: RefCell<BTreeSet<NodeId>>,
    /// The nodes that a fault has given a reason to exit, until the next recovery.
    excused: RefCell<BTreeSet<NodeId>>,
    /// The one node whose replica is ever harmed. Damage can lie unnoticed for long, so harming a second
    /// node later might destroy a majority, which nothing promises to survive.
    fragile: Cell<Option<NodeId>>,
}

impl<'a> Nemesis<'a> {
    pub(crate) fn new(testbed: &'a dyn Testbed, clients: &'a Clients) -> Self {
        let nodes = clients.nodes.iter().map(|node| node.id).collect();
        Self {
            testbed,
            clients,
            nodes,
            down: RefCell::default(),
            excused: RefCell::default(),
            fragile: Cell::default(),
        }
    }

    /// Waits for every node to be ready, and gives up at once if one exits instead.
    pub(crate) async fn await_cluster(&self) -> Result<()> {
        let exit = async {
            loop {
                sleep(TEND_EVERY).await;
                for &node in &self.nodes {
                    ensure!(
                        self.testbed.is_running(node)?,
                        "node {node} exited: {}",
                        self.last_words(node)?
                    );
                }
            }
        };
        tokio::select! {
            ready = self.clients.await_ready() => ready,
            exited = exit => exited,
        }
    }

    /// Stops early if the cluster fails to recover. Returns whether it works at the end.
    pub(crate) async fn play(&self, rounds: &[Round]) -> Result<bool> {
        for round in rounds {
            let mut work = sleep(round.hold).map(Ok).boxed_local();
            for &fault in round.faults.iter().rev() {
                work = self.inject(fault, work).boxed_local();
            }
            work.await?;
            self.start(&self.nodes)?;
            if let Some(rest) = round.rest {
                if !self.recover().await? {
                    return Ok(false);
                }
                sleep(rest).await;
            }
        }
        self.recover().await
    }

    async fn inject(&self, fault: Fault, meanwhile: Meanwhile<'_>) -> Result<()> {
        let dice = &mut Dice::seed_from_u64(fault.seed);
        let aim = Aim::new(&self.nodes, self.leader_for(fault).await, dice);
        let (nodes, detail) = match fault.variant {
            Variant::On(target) if fault.kind.costs_a_replica() => {
                let node = self.fragile_node(&aim, target).await;
                (vec![node], format!("node {node}"))
            }
            Variant::On(target) => {
                (aim.nodes(target), format!("{target:?} {:?}", aim.nodes(target)))
            }
            Variant::Cut(shape) => {
                (vec![], format!("{shape:?}, with leader {:?}", aim.nodes(Target::Leader)))
            }
            Variant::Jump { target, seconds } => {
                (aim.nodes(target), format!("{target:?} {:?} by {seconds:+} s", aim.nodes(target)))
            }
        };
        let start = self.clients.recorder.now();
        eprintln!("{:7.1} s  {}: {detail}", seconds(start), fault.kind);

        let evidence = match (fault.kind, fault.variant) {
            (_, Variant::Cut(shape)) => {
                self.partition(shape, &aim.cuts(shape), dice, meanwhile).await
            }
            (_, Variant::Jump { seconds, .. }) => {
                self.jump_clocks(&nodes, seconds, meanwhile).await
            }
            (FaultKind::Partition | FaultKind::Clock, _) => {
                unreachable!("these have variants of their own")
            }
            (FaultKind::Kill, _) => self.kill_for(&nodes, meanwhile).await,
            (FaultKind::Pause, _) => self.pause(&nodes, meanwhile).await,
            (FaultKind::Restart, _) => self.restart(&nodes, meanwhile).await,
            (FaultKind::Loss, _) => self.lose_packets(dice, meanwhile).await,
            (FaultKind::Delay, _) => self.delay_packets(dice, meanwhile).await,
            (FaultKind::Power, _) => self.power_loss(&nodes, meanwhile).await,
            (FaultKind::TornTail, _) => self.torn_tail(&nodes, dice, meanwhile).await,
            (FaultKind::GarbledTail, _) => self.garbled_tail(&nodes, dice, meanwhile).await,
            (FaultKind::CutWal, _) => self.cut_wal(nodes[0], dice, meanwhile).await,
            (FaultKind::OldCopy, _) => self.old_copy(nodes[0], dice, meanwhile).await,
            (FaultKind::Clone, _) => self.run_clone(nodes[0], meanwhile).await,
            (FaultKind::SlowFsync, _) => self.slow_fsync(&nodes, dice, meanwhile).await,
            (FaultKind::FailedFsync, _) => self.failed_fsync(&nodes, meanwhile).await,
            (FaultKind::QuickReboot, _) => self.quick_reboot(nodes[0], meanwhile).await,
            (FaultKind::DiskFull, _) => self.fill_disks(&nodes, dice, meanwhile).await,
            (FaultKind::Wipe, _) => self.wipe(nodes[0], meanwhile).await,
            (FaultKind::BitFlip, _) => {
                self.damage(nodes[0], replica::flip_bits, dice, meanwhile).await
            }
            (FaultKind::Truncate, _) => {
                self.damage(nodes[0], replica::truncate, dice, meanwhile).await
            }
            (FaultKind::Snapshot, _) => self.force_snapshot(nodes[0], meanwhile).await,
            (FaultKind::Membership, _) => self.remove_and_add(nodes[0], meanwhile).await,
        }?;
        let end = self.clients.recorder.now();
        self.clients.recorder.record(Event::Fault(FaultWindow {
            kind: fault.kind,
            detail,
            start,
            end,
            evidence,
        }));
        Ok(())
    }

    /// "The leader" is the metadata group's or a shard's. It has dice of its own, so that it changes no other choice.
    async fn leader_for(&self, fault: Fault) -> Option<NodeId> {
        let leaders = self.clients.leaders_under(self.clients.await_leader().await?).await;
        Some(match fault.kind {
            FaultKind::QuickReboot => leaders.log,
            _ => leaders.pick(&mut Dice::seed_from_u64(!fault.seed)),
        })
    }

    /// Waits for every node to serve. Meanwhile it does what a supervisor and an operator would: it starts
    /// nodes that exited for a reason, and adds back one that a fault removed.
    async fn recover(&self) -> Result<bool> {
        let tend = async {
            loop {
                self.notice_exits()?;
                let excused: Vec<NodeId> =
                    self.nodes.iter().copied().filter(|&node| self.is_excused(node)).collect();
                self.start(&excused)?;
                self.readmit().await?;
                sleep(TEND_EVERY).await;
            }
        };
        let recovered = tokio::select! {
            recovered = self.clients.recover() => recovered,
            broken = tend => return broken,
        };
        self.excused.borrow_mut().clear();
        Ok(recovered)
    }

    fn kill(&self, nodes: &[NodeId]) -> Result<Vec<NodeId>> {
        let running = self.running(nodes)?;
        self.testbed.kill(&running)?;
        self.down.borrow_mut().extend(&running);
        Ok(running)
    }

    /// Starts those that do not run.
    fn start(&self, nodes: &[NodeId]) -> Result<()> {
        self.notice_exits()?;
        nodes
            .iter()
            .filter(|node| self.down.borrow_mut().remove(node))
            .try_for_each(|&node| self.testbed.start(node))
    }

    fn running(&self, nodes: &[NodeId]) -> Result<Vec<NodeId>> {
        self.notice_exits()?;
        Ok(nodes.iter().copied().filter(|node| !self.down.borrow().contains(node)).collect())
    }

    fn is_excused(&self, node: NodeId) -> bool {
        self.excused.borrow().contains(&node) || self.fragile.get() == Some(node)
    }

    fn notice_exits(&self) -> Result<()> {
        for &node in &self.nodes {
            if !self.testbed.is_running(node)?
                && self.down.borrow_mut().insert(node)
                && !self.is_excused(node)
            {
                self.clients
                    .recorder
                    .incident(node, Mishap::Exited { log: self.last_words(node)? });
            }
        }
        Ok(())
    }

    /// How a node ended, and the end of its log.
    fn last_words(&self, node: NodeId) -> Result<String> {
        let log = self.testbed.log(node)?;
        let lines: Vec<&str> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_QUOTED)..].join("\n");
        Ok(format!("{}\n{tail}", self.testbed.exit_status(node)?))
    }

    /// Records the exits that have gone unnoticed, every panic, and every false alarm: no fault excuses one.
    pub(crate) fn look_for_crashes(&self) -> Result<()> {
        self.notice_exits()?;
        for &node in &self.nodes {
            let log = self.testbed.log(node)?;
            let panic = log.lines().skip_while(|line| !line.contains("panicked at"));
            let log = panic.take(LOG_LINES_QUOTED).collect::<Vec<_>>().join("\n");
            if !log.is_empty() {
                self.clients.recorder.incident(node, Mishap::Exited { log });
            }
            let log = self.testbed.log(node)?;
            let is_harmed = self.fragile.get() == Some(node);
            let is_alarm = |line: &&str| {
                line.contains(PARTED) || (!is_harmed && GIVES_UP.iter().any(|it| line.contains(it)))
            };
            if let Some(log) = log.lines().find(is_alarm) {
                self.clients.recorder.incident(node, Mishap::FalseAlarm { log: log.into() });
            }
        }
        Ok(())
    }
}

/// Evidence in the form "12 packets dropped", unless the count is zero.
fn counted(count: impl TryInto<u64>, what: &str) -> Option<String> {
    count.try_into().ok().filter(|&count| count > 0).map(|count| format!("{count} {what}"))
}

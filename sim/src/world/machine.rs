//! A node's machine: its disk, its clock, and a supervisor that starts the node whenever nothing holds it down.

use std::sync::Arc;

use anyhow::Result;
use holdfast_node::{End, config::Settings};
use holdfast_storage::{MemoryFiles, Store};

use super::{network::Network, node::Node};
use crate::{
    system::{self, MILLISECOND, Micros},
    trace,
};

const RESTART_AFTER_FAILURE: Micros = 500 * MILLISECOND;

/// What a node logs when it stops trusting its store, and what a leader logs when it lacks a committed entry.
const GIVES_UP: [&str; 2] = ["the store is damaged", "this node has forgotten"];
const PARTED: &str = "histories have parted";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Death {
    /// The kernel keeps what was written, and closes the sockets.
    Kill,
    /// What was not synced is gone, and nobody is told.
    PowerCut,
    /// The same, but what was not synced is left in any state.
    TornWrites,
}

pub(crate) struct Machine {
    pub(crate) id: u32,
    pub(crate) files: MemoryFiles,
    /// How many faults keep the node from being started, and how many keep it from running.
    pub(crate) held_down: u32,
    pub(crate) paused: u32,
    /// How many give it a reason to exit, and whether one has done so since it was started.
    pub(crate) sick_disk: u32,
    may_exit: bool,
    /// Whether a fault has harmed its store, and how often it has given a store up.
    pub(crate) is_harmed: bool,
    pub(crate) stores_given_up: u32,
    /// Harm to a body shows only when that is read, which may be after the storm.
    pub(crate) has_harmed_body: bool,
    pub(crate) clock_error: i64,
    /// The longest that an fsync takes.
    pub(crate) fsync: Micros,
    /// How it ends as soon as its disk fails.
    pub(crate) doom: Option<Death>,
    pub(crate) starts: u32,
    pub(super) node: Option<Node>,
    settings: Settings,
    table_bytes: u64,
    is_dark: bool,
    start_at: Micros,
}

impl Machine {
    pub(super) fn new(id: u32, settings: Settings, fsync: Micros, table_bytes: u64) -> Self {
        Self {
            id,
            files: MemoryFiles::default(),
            held_down: 0,
            paused: 0,
            sick_disk: 0,
            may_exit: false,
            is_harmed: false,
            stores_given_up: 0,
            has_harmed_body: false,
            clock_error: 0,
            fsync,
            doom: None,
            starts: 0,
            node: None,
            settings,
            table_bytes,
            is_dark: false,
            start_at: rand::random_range(0..300 * MILLISECOND),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.node.is_some()
    }

    /// Whether its store is all that the node has made it, and nothing else.
    pub(super) fn is_sound(&self) -> bool {
        !self.is_harmed && !self.may_exit && self.sick_disk == 0
    }

    /// Enters it, and returns the store of a node that runs.
    pub(super) fn store(&mut self, network: &Network) -> Option<Arc<Store>> {
        self.enter(network);
        self.node.as_mut().filter(|_| self.paused == 0)?.store()
    }

    /// As SIGTERM.
    pub(crate) fn ask_to_stop(&mut self) {
        self.node.iter().for_each(|node| node.stop.cancel());
    }

    pub(super) fn due(&self) -> Micros {
        match &self.node {
            None if self.held_down == 0 => self.start_at,
            Some(node) if self.paused == 0 => node.due(),
            _ => Micros::MAX,
        }
    }

    /// Makes it the machine that code runs on.
    pub(super) fn enter(&self, network: &Network) {
        network.enter(self.id);
        system::set_clock_error(self.clock_error);
        trace::set_speaker(Some(self.id));
    }

    pub(super) fn step(&mut self, network: &mut Network, slack: Micros) {
        self.enter(network);
        if self.node.is_none() {
            if std::mem::take(&mut self.is_dark) {
                network.set_dark(self.id, false);
            }
            (self.starts, self.may_exit) = (self.starts + 1, false);
        }
        let start = || Node::start(self.settings.clone(), self.files.clone(), self.table_bytes);
        let ended = self.node.get_or_insert_with(start).step(slack, self.fsync);
        self.may_exit |= self.sick_disk > 0;
        self.read_log();
        if let Some(death) = self.doom.filter(|_| self.files.is_failing()) {
            trace::count("crashes between two writes", 1);
            self.die(network, death);
        } else if let Some(end) = ended {
            self.exit(end);
        }
    }

    pub(super) fn die(&mut self, network: &mut Network, death: Death) {
        self.enter(network);
        trace::say(format_args!("dies: {death:?}"));
        match death {
            Death::Kill => self.files.kill(),
            Death::PowerCut => self.files.cut_power(),
            Death::TornWrites => self.files.garble(&mut rand::rng()),
        }
        if death != Death::Kill && !std::mem::replace(&mut self.is_dark, true) {
            network.set_dark(self.id, true);
            let connections = self.node.iter().flat_map(|node| node.process.host.connections());
            connections.for_each(|connection| network.forget(connection));
        }
        self.doom = None;
        self.node.take().into_iter().for_each(|node| node.process.end());
        // What its code says while it is dropped, a dead process would not have said.
        trace::take_log(self.id);
    }

    fn exit(&mut self, end: Result<End>) {
        trace::say(format_args!("exits: {:?}", end.as_ref().map_err(|error| format!("{error:#}"))));
        self.node.take().into_iter().for_each(|node| node.process.end());
        self.files.kill();
        self.doom = None;
        if let Err(error) = end {
            self.start_at = system::now() + RESTART_AFTER_FAILURE;
            if !self.may_exit {
                trace::fail("crashed", format_args!("node {} exited: {error:#}", self.id));
            }
        }
    }

    fn read_log(&mut self) {
        for line in trace::take_log(self.id) {
            let gives_up = GIVES_UP.iter().any(|sign| line.contains(sign));
            self.stores_given_up += u32::from(gives_up);
            let finds_body =
                gives_up && std::mem::take(&mut self.has_harmed_body) && line.contains("body");
            if line.contains(PARTED) || gives_up && !self.is_harmed && !finds_body {
                trace::fail("store-given-up", format_args!("node {}: {line}", self.id));
            }
        }
    }
}

//! The machines and the network of a run, and the loop that takes them from one event to the next.
//!
//! Time stands still while code runs. It then leaps to the next packet, job, end of an fsync, or look at the timers.

mod host;
mod machine;
mod network;
mod node;
mod process;
mod replicas;

use std::{
    net::SocketAddr,
    sync::{Arc, mpsc},
};

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};
use futures::FutureExt;
use holdfast_host::Host;
use holdfast_node::config::Settings;
use tokio::sync::oneshot;

pub(crate) use self::{
    machine::{Death, Machine},
    network::CLIENTS,
    replicas::{Applied, Group},
};
use self::{
    network::Network,
    process::Process,
    replicas::{Lives, States},
};
use crate::{
    plan::Cluster,
    system::{self, Micros},
    trace,
};

pub(crate) const DATA_DIR: &str = "/simulated";

pub(crate) fn client_address(node: u32) -> SocketAddr {
    (network::ip(node), 9876).into()
}

pub(crate) fn peer_address(node: u32) -> SocketAddr {
    (network::ip(node), 9877).into()
}

fn settings(cluster: &Cluster, id: u32) -> Result<Settings> {
    let mut words = format!(
        "--id {id} --data-dir {DATA_DIR} --listen {} --allow-anonymous --insecure-peers {}",
        client_address(id),
        cluster.flags
    );
    words += &format!(" --shards {}", cluster.layout.shards);
    words.extend(cluster.layout.replicas.map(|copies| format!(" --replicas {copies}")));
    words.extend(id.checked_rem(cluster.zones).map(|zone| format!(" --zone zone-{zone}")));
    if cluster.nodes > 1 && id <= cluster.nodes {
        let peers = (1..=cluster.founders).chain((id > cluster.founders).then_some(id));
        words.extend(peers.map(|peer| format!(" --peers {peer}={}", peer_address(peer))));
    }
    let command = Settings::augment_args(Command::new("serve").no_binary_name(true));
    Ok(Settings::from_arg_matches(&command.try_get_matches_from(words.split_whitespace())?)?)
}

pub(crate) struct World {
    pub(crate) network: Network,
    /// How late a timer may fire.
    pub(crate) slack: Micros,
    machines: Vec<Machine>,
    /// How many of the machines are the cluster's.
    nodes: usize,
    states: States,
    lives: Lives,
}

type Order = Box<dyn FnOnce(&mut World)>;

/// The world, as the story reaches it from the clients' machine.
#[derive(Clone)]
pub(crate) struct Control {
    pub(crate) host: Arc<dyn Host>,
    orders: mpsc::Sender<Order>,
}

impl Control {
    /// Acts between two steps, when no process runs.
    pub(crate) async fn world<T: 'static>(&self, act: impl FnOnce(&mut World) -> T + 'static) -> T {
        let (done, result) = oneshot::channel();
        _ = self.orders.send(Box::new(|world| _ = done.send(act(world))));
        result.await.expect("the world outlives the story")
    }

    pub(crate) async fn machine<T: 'static>(
        &self,
        node: u32,
        act: impl FnOnce(&mut Machine) -> T + 'static,
    ) -> T {
        self.world(move |world| act(world.machine(node))).await
    }
}

impl World {
    /// Starts the cluster, and runs until the story has ended.
    pub(crate) fn run(
        cluster: &Cluster,
        story: impl AsyncFnOnce(Control) -> Result<()> + 'static,
    ) -> Result<()> {
        let machine =
            |id| Ok(Machine::new(id, settings(cluster, id)?, cluster.fsync, cluster.table_bytes));
        let machines = cluster.nodes + u32::from(cluster.has_other_site);
        let mut world = Self {
            network: Network::new(machines, cluster.latency, cluster.mtu),
            slack: cluster.slack,
            machines: (1..=machines).map(machine).collect::<Result<_>>()?,
            nodes: cluster.nodes as usize,
            states: States::default(),
            lives: Lives::default(),
        };
        let (mut clients, (orders, ordered)) = (Process::new(), mpsc::channel::<Order>());
        let control = Control { host: Arc::new(clients.host.clone()), orders };
        let story = clients.runtime.spawn_local(story(control));
        while !story.is_finished() {
            world.step(&mut clients, &ordered);
        }
        // The process is about to exit, and sockets may be dropped only on their own machines.
        std::mem::forget((world, clients));
        story.now_or_never().expect("it has finished")?
    }

    fn step(&mut self, clients: &mut Process, ordered: &mpsc::Receiver<Order>) {
        let dues = self.machines.iter().map(Machine::due).chain([self.network.due()]);
        system::advance_to(dues.fold(clients.due(), Micros::min));
        self.network.deliver(|machine| match machine.checked_sub(1) {
            None => clients.wake(),
            Some(at) => self.machines[at as usize].node.iter_mut().for_each(|it| it.process.wake()),
        });
        for machine in self.machines.iter_mut().filter(|it| it.due() <= system::now()) {
            machine.step(&mut self.network, self.slack);
        }
        if clients.due() <= system::now() {
            self.network.enter(CLIENTS);
            system::set_clock_error(0);
            trace::set_speaker(None);
            clients.step(self.slack, || 0);
            for order in ordered.try_iter() {
                order(self);
                clients.wake();
            }
        }
        self.network.collect();
    }

    pub(crate) fn machine(&mut self, node: u32) -> &mut Machine {
        &mut self.machines[node as usize - 1]
    }

    pub(crate) fn end(&mut self, node: u32, death: Death) {
        self.machines[node as usize - 1].die(&mut self.network, death);
    }

    /// Resets about this share of a node's connections, as a firewall does that has lost its state.
    pub(crate) fn reset_connections(&mut self, node: u32, share: f64) {
        let open = self.machine(node).node.as_ref().map(|it| it.process.host.connections());
        for ends in open.into_iter().flatten().filter(|_| rand::random_bool(share)) {
            self.network.forget(ends);
        }
    }

    /// Checks the state of each replica on each node that runs.
    pub(crate) fn compare_states(&mut self) -> Applied {
        let mut applied = Applied::new();
        for machine in &mut self.machines[..self.nodes] {
            for (group, store) in machine.store(&self.network).into_iter().flat_map(replicas::of) {
                let index = self.states.look_at(machine.id, group, &store);
                applied.entry(group).or_default().insert(machine.id, index);
            }
        }
        applied
    }

    /// Checks that no replica has come back after it was deleted.
    pub(crate) fn count_heads(&mut self) {
        for machine in self.machines[..self.nodes].iter_mut().filter(|it| it.is_sound()) {
            if let Some(store) = machine.store(&self.network) {
                self.lives.look_at(machine.id, &store);
            }
        }
    }
}

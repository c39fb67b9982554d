//! Starts and restarts the processes of a peer.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Process, eventually_within};

use super::{kafka, nats, rabbitmq, rocketmq};
use crate::system::{Peer, System};

const START_LIMIT: Duration = Duration::from_secs(120);

/// How to run one process.
pub(super) struct Server {
    /// For clients, on loopback.
    pub(super) port: u16,
    pub(super) command: Box<dyn Fn() -> Command + Send + Sync>,
    /// What it prints once it is ready.
    pub(super) ready: &'static str,
}

/// How to run a peer.
pub(super) struct Layout {
    /// Started before the nodes, and never failed.
    pub(super) helper: Option<Server>,
    pub(super) nodes: Vec<Server>,
    /// Started after the nodes, and never failed.
    pub(super) front: Option<Server>,
    /// The ports that a client is given.
    pub(super) entries: Vec<u16>,
}

pub(crate) struct PeerCluster {
    helpers: Vec<Running>,
    nodes: Vec<Running>,
    entries: Vec<u16>,
}

impl PeerCluster {
    pub(crate) async fn start(peer: Peer, system: System, dir: &Path) -> Result<Self> {
        let fsync = system.fsyncs();
        fs::create_dir_all(dir)?;
        let layout = match peer {
            Peer::Kafka => kafka::lay_out(dir, fsync).await?,
            Peer::Nats => nats::lay_out(dir, fsync)?,
            Peer::Rabbitmq => rabbitmq::lay_out(dir)?,
            Peer::Rocketmq => rocketmq::lay_out(dir, system == System::RocketmqProxy)?,
        };
        Self::start_as(layout, dir).await
    }

    /// A RocketMQ of one broker, in a folder that exists.
    pub(crate) async fn lone_rocketmq(dir: &Path) -> Result<Self> {
        Self::start_as(rocketmq::lay_out_alone(dir)?, dir).await
    }

    async fn start_as(
        Layout { helper, nodes, front, entries }: Layout,
        dir: &Path,
    ) -> Result<Self> {
        let mut helpers = start_all(helper, dir).await?;
        let nodes = start_all(nodes, dir).await?;
        helpers.extend(start_all(front, dir).await?);
        Ok(Self { helpers, nodes, entries })
    }

    pub(crate) fn servers(&self) -> String {
        self.entries.iter().copied().map(loopback).collect::<Vec<_>>().join(",")
    }

    pub(crate) fn first_node(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.nodes[0].server.port).into()
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        self.nodes.iter().chain(&self.helpers).map(|running| running.process.id()).collect()
    }

    pub(crate) fn process_at(&self, address: &str) -> Option<&Process> {
        self.index_of(address).map(|index| &self.nodes[index].process)
    }

    pub(crate) async fn restart(&mut self, address: &str) -> Result<()> {
        let index = self.index_of(address).context("no such node")?;
        let node = &mut self.nodes[index];
        node.process.kill();
        // So that the line that says "ready" is a new one.
        fs::remove_file(&node.log)?;
        node.process = Process::spawn_logged((node.server.command)(), &node.log)?;
        node.ready().await
    }

    fn index_of(&self, address: &str) -> Option<usize> {
        self.nodes.iter().position(|node| loopback(node.server.port) == address)
    }
}

async fn start_all(servers: impl IntoIterator<Item = Server>, dir: &Path) -> Result<Vec<Running>> {
    let started = servers.into_iter().map(|server| Running::start(server, dir));
    let started = started.collect::<Result<Vec<_>>>()?;
    for server in &started {
        server.ready().await?;
    }
    Ok(started)
}

fn loopback(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

struct Running {
    server: Server,
    log: PathBuf,
    process: Process,
}

impl Running {
    fn start(server: Server, dir: &Path) -> Result<Self> {
        let log = dir.join(format!("{}.log", server.port));
        let process = Process::spawn_logged((server.command)(), &log)?;
        Ok(Self { server, log, process })
    }

    async fn ready(&self) -> Result<()> {
        let port = self.server.port;
        let what = format!("the server on port {port} is ready");
        let exit = eventually_within(START_LIMIT, &what, || async {
            let exit = self.process.exit_status();
            let said = String::from_utf8_lossy(&fs::read(&self.log)?).contains(self.server.ready);
            ensure!(said || exit.is_some(), "it has not said so");
            Ok(exit)
        });
        let exit = exit.await?;
        ensure!(exit.is_none(), "the server on port {port} ended at once: see its log");
        Ok(())
    }
}

//! Nodes as local processes, each with the network, disk and clock of its own that the faults call for.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use holdfast_tests::{Cluster, Node, NodeSpec, User};
use rustix::process::Signal;

use super::clock::Clock;
use super::disk::Disk;
use super::facility::Facility;
use super::{Network, Testbed, command, feed, run};
use crate::access::Access;
use crate::bugs;
use crate::history::NodeId;
use crate::options::RunOptions;
use crate::schedule::FaultKind;

const CLIENT_PORT: u16 = 9876;
const PEER_PORT: u16 = 9877;

pub(crate) struct Local {
    cluster: Cluster,
    machines: Vec<Machine>,
    scratch: PathBuf,
    access: Option<Access>,
}

/// What stands in for one node's hardware.
#[derive(Clone)]
struct Machine {
    network: Option<Network>,
    disk: Option<Disk>,
    clock: Option<Clock>,
    data_dir: PathBuf,
}

impl Local {
    /// Starts the nodes, with their logs in `out` and their data in `scratch`.
    pub(crate) fn start(
        options: &RunOptions,
        faults: &[FaultKind],
        out: &Path,
        scratch: &Path,
    ) -> Result<Self> {
        let needs: Vec<Facility> =
            faults.iter().flat_map(|&kind| Facility::needed_by(kind)).copied().collect();
        let machines: Vec<_> = (1..=options.nodes)
            .map(|id| Machine::new(id, &needs, scratch))
            .collect::<Result<_>>()?;

        let mut builder = Cluster::builder(options.nodes.into()).dir(out).binary(options.binary()?);
        if let Some(heartbeat) = options.heartbeat {
            builder = builder.args(["--heartbeat".to_owned(), heartbeat.to_string()]);
        }
        if let Some(shards) = options.shards {
            builder = builder.args(["--shards".to_owned(), shards.to_string()]);
        }
        if let Some(replicas) = options.replicas {
            builder = builder.args(["--replicas".to_owned(), replicas.to_string()]);
        }
        if let Some(bug) = options.plant {
            builder = builder.env(bugs::VARIABLE, bug.to_string());
        }
        // Peer ports beyond loopback need a key.
        let networked = machines[0].network.is_some();
        if networked || options.secure {
            let key = private_file(scratch, "cluster.key", &random_secret())?;
            builder = builder.args(["--cluster-key-file".into(), key]);
        }
        let mut access = None;
        if options.secure {
            let (flags, given) = secure(&machines, scratch)?;
            (builder, access) = (builder.args(flags), Some(given));
        } else if networked {
            builder = builder.args(["--allow-anonymous"]);
        }
        let layout = machines.clone();
        let cluster = builder.each(move |id, spec| layout[id as usize - 1].house(spec)).build()?;
        cluster.nodes().iter().try_for_each(Node::start)?;
        Ok(Self { cluster, machines, scratch: scratch.to_owned(), access })
    }

    pub(crate) fn node(&self, node: NodeId) -> &Node {
        self.cluster.node(node)
    }

    pub(crate) fn disk(&self, node: NodeId) -> Result<&Disk> {
        self.machine(node).disk.as_ref().context("the node has no disk of its own")
    }

    pub(crate) fn clock(&self, node: NodeId) -> Result<&Clock> {
        self.machine(node).clock.as_ref().context("the node has no clock of its own")
    }

    pub(crate) fn scratch(&self) -> &Path {
        &self.scratch
    }

    fn machine(&self, node: NodeId) -> &Machine {
        &self.machines[node as usize - 1]
    }
}

impl Machine {
    fn new(id: u8, needs: &[Facility], scratch: &Path) -> Result<Self> {
        let home = scratch.join(format!("node-{id}"));
        fs::create_dir_all(&home)?;
        let networked = needs.contains(&Facility::Firewall) || needs.contains(&Facility::DelayLine);
        let network = networked.then(|| connect(id, &home)).transpose()?;
        let disk = needs.contains(&Facility::Disks).then(|| Disk::create(&home)).transpose()?;
        let clock = needs.contains(&Facility::Clocks).then(|| Clock::create(&home)).transpose()?;
        let data_dir = disk.as_ref().map_or(home.as_path(), Disk::mount_point).join("data");
        Ok(Self { network, disk, clock, data_dir })
    }

    fn house(&self, spec: &mut NodeSpec) {
        spec.data_dir.clone_from(&self.data_dir);
        if let Some(network) = &self.network {
            spec.prefix.extend(network.enter().map(OsString::from));
            spec.listen = SocketAddr::new(network.ip, CLIENT_PORT);
            spec.peer = SocketAddr::new(network.ip, PEER_PORT);
        }
        if let Some(clock) = &self.clock {
            spec.prefix.extend(clock.prefix());
        }
    }
}

/// The flags of nodes that require TLS and a user, and what their clients need.
fn secure(machines: &[Machine], scratch: &Path) -> Result<(Vec<PathBuf>, Access)> {
    let own = machines.iter().filter_map(|machine| Some(machine.network.as_ref()?.ip));
    let names: Vec<_> = own.chain([Ipv4Addr::LOCALHOST.into()]).map(|ip| ip.to_string()).collect();
    let issued = rcgen::generate_simple_self_signed(names)?;
    let (user, certificate) = (User::new("admin", &random_secret()), issued.cert.pem());
    let flags = vec![
        "--require-tls".into(),
        "--tls-cert".into(),
        private_file(scratch, "cert.pem", &certificate)?,
        "--tls-key".into(),
        private_file(scratch, "key.pem", &issued.signing_key.serialize_pem())?,
        "--admin-secret-file".into(),
        private_file(scratch, "admin.secret", &user.secret)?,
    ];
    Ok((flags, Access { user, certificate: Some(certificate) }))
}

fn random_secret() -> String {
    format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

fn private_file(folder: &Path, name: &str, text: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    writeln!(file, "{text}")?;
    Ok(path)
}

/// The sandbox's end of the link to a node.
pub(super) fn link_name(node: NodeId) -> String {
    format!("node{node}")
}

/// Gives node N a namespace with the address 10.0.N.2, routed through the sandbox at 10.0.N.1.
fn connect(id: u8, home: &Path) -> Result<Network> {
    let network =
        Network { namespace: home.join("network"), ip: IpAddr::V4(Ipv4Addr::new(10, 0, id, 2)) };
    let (link, ip, gateway) = (link_name(id.into()), network.ip, Ipv4Addr::new(10, 0, id, 1));
    let namespace = network.namespace.display();
    File::create(&network.namespace)?;
    run(&mut command(["unshare", &format!("--net={namespace}"), "true"]))?;
    let outside = format!(
        "link add {link} type veth peer name eth0 netns {namespace}
         address add {gateway}/24 dev {link}
         link set {link} up\n"
    );
    feed(&mut command(["ip", "-batch", "-"]), &outside)?;
    let inside = format!(
        "link set lo up
         address add {ip}/24 dev eth0
         link set eth0 up
         route add default via {gateway}\n"
    );
    feed(&mut network.command("ip -batch -"), &inside)?;
    Ok(network)
}

impl Testbed for Local {
    fn addresses(&self) -> Vec<SocketAddr> {
        self.cluster.nodes().iter().map(Node::address).collect()
    }

    fn access(&self) -> Option<Access> {
        self.access.clone()
    }

    fn is_running(&self, node: NodeId) -> Result<bool> {
        Ok(self.node(node).is_running())
    }

    fn exit_status(&self, node: NodeId) -> Result<String> {
        Ok(self.node(node).exit_status().map_or_else(|| "stopped".into(), |it| it.to_string()))
    }

    fn start(&self, node: NodeId) -> Result<()> {
        self.node(node).start()
    }

    fn kill(&self, nodes: &[NodeId]) -> Result<()> {
        nodes.iter().for_each(|&node| self.node(node).signal(Signal::KILL));
        nodes.iter().for_each(|&node| self.node(node).kill());
        Ok(())
    }

    fn set_paused(&self, node: NodeId, paused: bool) -> Result<()> {
        if paused {
            self.node(node).pause()
        } else {
            self.node(node).resume()
        }
        Ok(())
    }

    fn log(&self, node: NodeId) -> Result<String> {
        Ok(self.node(node).log())
    }

    fn network(&self, node: NodeId) -> Result<Option<Network>> {
        Ok(self.machine(node).network.clone())
    }

    fn local(&self) -> Result<&Local> {
        Ok(self)
    }
}

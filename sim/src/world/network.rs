//! The wires between machines. Each machine's TCP is `turmoil-net`'s.
//!
//! No packet is dropped. One that meets a cut waits until some time after the cut has healed, which is what loss and
//! retransmission come to. Packets of one connection keep their order, and those of different ones do not.

use std::{
    collections::{BTreeMap, VecDeque},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use turmoil_net::{EnterGuard, HostId, KernelConfig, Net, Packet, TcpFlags, TcpSegment, Transport};

use crate::{
    system::{self, MILLISECOND, Micros},
    trace,
};

/// The clients' machine. A node's has the node's id.
pub(crate) const CLIENTS: u32 = 0;
const LONGEST_RETRANSMISSION: Micros = 400 * MILLISECOND;
/// Packets arrive in batches this far apart, which saves steps.
const GRAIN: Micros = 100;
const DELAYED_ACK: Micros = 5 * MILLISECOND;

static SOCKETS_WERE_USED: AtomicBool = AtomicBool::new(false);

/// Tells the network that a kernel may have something to send.
pub(super) fn note_use() {
    SOCKETS_WERE_USED.store(true, Relaxed);
}

pub(crate) fn ip(machine: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(192, 0, 2, 100).to_bits() + machine).into()
}

fn machine_at(address: IpAddr) -> u32 {
    let IpAddr::V4(address) = address else { unreachable!("the network has IPv4 alone") };
    u32::from(address.octets()[3] - 100)
}

/// One direction between two machines.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    /// How many faults cut it.
    pub(crate) cuts: u32,
    /// The most that a packet takes beyond the usual.
    pub(crate) delay: Micros,
}

/// One direction of a connection.
type Flow = (SocketAddr, SocketAddr);

fn reset((from, to): Flow) -> Packet {
    let segment = TcpSegment {
        src_port: from.port(),
        dst_port: to.port(),
        seq: 0,
        ack: 0,
        flags: TcpFlags { rst: true, ..TcpFlags::default() },
        window: 0,
        payload: Default::default(),
    };
    let payload = Transport::Tcp(segment);
    Packet { src: from.ip(), dst: to.ip(), ttl: 64, payload }
}

pub(crate) struct Network {
    kernels: EnterGuard,
    hosts: Vec<HostId>,
    latency: Micros,
    links: Vec<Vec<Link>>,
    /// Only those with packets under way, each with the earliest time of its arrival.
    flows: BTreeMap<Flow, VecDeque<(Micros, Packet)>>,
    /// The flows whose first packet is on the wire, by its arrival. The others are `stalled`.
    arrivals: BTreeMap<Micros, Vec<Flow>>,
    stalled: Vec<Flow>,
    collect_by: Micros,
}

impl Network {
    pub(super) fn new(nodes: u32, latency: Micros, mtu: u32) -> Self {
        // These kernels never probe a closed window, so their receive buffers must not fill.
        let config =
            KernelConfig::default().mtu(mtu).recv_buf_cap(1 << 30).retx_threshold(u32::MAX);
        let mut net = Net::with_config(config);
        let hosts: Vec<_> = (0..=nodes).map(|machine| net.add_host(ip(machine))).collect();
        let links = vec![vec![Link::default(); hosts.len()]; hosts.len()];
        let (flows, arrivals, stalled, collect_by) = Default::default();
        Self { kernels: net.enter(), hosts, latency, links, flows, arrivals, stalled, collect_by }
    }

    /// Has all use of sockets go to this machine's kernel.
    pub(super) fn enter(&self, machine: u32) {
        self.kernels.set_current(self.hosts[machine as usize]);
    }

    pub(crate) fn change(&mut self, (from, to): (u32, u32), change: impl FnOnce(&mut Link)) {
        change(&mut self.links[from as usize][to as usize]);
        for flow in std::mem::take(&mut self.stalled) {
            if self.link(flow).cuts > 0 {
                self.stalled.push(flow);
            } else {
                self.schedule(flow, system::now() + rand::random_range(0..LONGEST_RETRANSMISSION));
            }
        }
    }

    /// Cuts or heals all links of a machine.
    pub(super) fn set_dark(&mut self, machine: u32, is_dark: bool) {
        for other in (0..).take(self.hosts.len()) {
            for link in [(machine, other), (other, machine)] {
                self.change(link, |it| it.cuts = if is_dark { it.cuts + 1 } else { it.cuts - 1 });
            }
        }
    }

    /// Has the kernel at `local` forget a connection. Its other end finds out when it next sends.
    pub(super) fn forget(&mut self, (local, peer): Flow) {
        self.kernels.deliver(reset((peer, local)));
        // The checks would take a client's pull on a dead connection for one that the node holds.
        if machine_at(peer.ip()) == CLIENTS {
            self.send(reset((local, peer)));
        }
    }

    pub(super) fn due(&self) -> Micros {
        self.arrivals.keys().next().map_or(self.collect_by, |due| self.collect_by.min(*due))
    }

    /// Puts on the wire what the kernels have to send. Asking them is slow, so mere acknowledgements wait a little.
    pub(super) fn collect(&mut self) {
        if SOCKETS_WERE_USED.swap(false, Relaxed) || self.collect_by <= system::now() {
            let mut packets = Vec::new();
            self.kernels.egress_all(&mut packets);
            packets.into_iter().for_each(|packet| self.send(packet));
            self.collect_by = Micros::MAX;
        }
    }

    fn send(&mut self, packet: Packet) {
        let Transport::Tcp(segment) = &packet.payload else { return };
        let flow = ((packet.src, segment.src_port).into(), (packet.dst, segment.dst_port).into());
        let longest = self.latency + self.link(flow).delay;
        let due = system::now() + rand::random_range(self.latency / 2..=longest);
        let queue = self.flows.entry(flow).or_default();
        queue.push_back((due, packet));
        if queue.len() == 1 {
            self.schedule(flow, due);
        }
    }

    /// Hands over what has arrived, and names each machine that has got more than an acknowledgement.
    pub(super) fn deliver(&mut self, mut wake: impl FnMut(u32)) {
        let now = system::now();
        while let Some(arrived) = self.arrivals.first_entry().filter(|it| *it.key() <= now) {
            for flow in arrived.remove() {
                if self.link(flow).cuts > 0 {
                    self.stalled.push(flow);
                    continue;
                }
                let mut queue = self.flows.remove(&flow).expect("a scheduled flow has packets");
                while let Some((_, packet)) = queue.pop_front_if(|(due, _)| *due <= now) {
                    if let Transport::Tcp(TcpSegment { flags, payload, .. }) = &packet.payload
                        && (flags.syn || flags.fin || flags.rst || !payload.is_empty())
                    {
                        SOCKETS_WERE_USED.fetch_or(flags.syn, Relaxed);
                        trace::absorb(payload);
                        wake(machine_at(packet.dst));
                    }
                    self.kernels.deliver(packet);
                    self.collect_by = self.collect_by.min(now + DELAYED_ACK);
                }
                if let Some((due, _)) = queue.front() {
                    self.schedule(flow, *due);
                    self.flows.insert(flow, queue);
                }
            }
        }
    }

    fn link(&self, (from, to): Flow) -> Link {
        self.links[machine_at(from.ip()) as usize][machine_at(to.ip()) as usize]
    }

    fn schedule(&mut self, flow: Flow, due: Micros) {
        self.arrivals.entry(due.next_multiple_of(GRAIN)).or_default().push(flow);
    }
}

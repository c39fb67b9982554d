//! Which node a client is sent to.
//!
//! Every node serves every queue, whatever broker name a request gives. So routes are shaped for failover alone:
//!
//! - Consumers see one broker name that never changes, so the loss of a node causes no rebalance. Its master,
//!   id 0, is the node after the one that answered. That spreads held pulls over the nodes, and no one node's
//!   silence takes both the pulls and the routes, without which a client would never leave it.
//! - Producers also see a name for each other node, since they retry under another *name*. See
//!   [`blocks`](super::blocks).
//! - Each node is listed under its own id too. A pull's reply suggests the id for the next pull, which is the
//!   only way to move a consumer between two of its route refreshes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use holdfast_broker::Broker;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Every pull looks at the topology, and describing the cluster is too slow for that.
const MAX_AGE: Duration = Duration::from_millis(100);

/// The id of a broker name's master.
pub(super) const MASTER: u32 = 0;

pub(super) struct Topologies {
    broker: Broker,
    latest: Mutex<Option<(Instant, Arc<Topology>)>>,
}

impl Topologies {
    pub(super) fn new(broker: Broker) -> Self {
        Self { broker, latest: Mutex::new(None) }
    }

    pub(super) fn current(&self) -> Arc<Topology> {
        let mut latest = self.latest.lock();
        latest.take_if(|(made, _)| made.elapsed() > MAX_AGE);
        let fresh = || (Instant::now(), Arc::new(Topology::from(&self.broker)));
        Arc::clone(&latest.get_or_insert_with(fresh).1)
    }
}

pub(super) struct Topology {
    own_id: u32,
    /// By id.
    nodes: Vec<Peer>,
}

pub(super) struct Peer {
    pub(super) id: u32,
    addresses: Vec<String>,
    takes_clients: bool,
}

impl Peer {
    /// A node with fewer listeners than this one is reached at its first.
    pub(super) fn address(&self, listener: usize) -> Option<&str> {
        self.addresses.get(listener).or(self.addresses.first()).map(String::as_str)
    }
}

impl From<&Broker> for Topology {
    fn from(broker: &Broker) -> Self {
        let nodes = broker.nodes().into_iter().map(|node| Peer {
            id: node.id,
            takes_clients: node.takes_clients && !node.client_addresses.is_empty(),
            addresses: node.client_addresses,
        });
        Self { own_id: broker.config().raft.node, nodes: nodes.collect() }
    }
}

impl Topology {
    pub(super) fn own_address(&self, listener: usize) -> Option<&str> {
        self.nodes.iter().find(|node| node.id == self.own_id)?.address(listener)
    }

    /// How many nodes there are, live or not.
    pub(super) fn size(&self) -> usize {
        self.nodes.len()
    }

    /// The nodes that routes name, by id. If none takes clients, this one still beats nothing.
    pub(super) fn listed(&self) -> Vec<&Peer> {
        let none = !self.nodes.iter().any(|node| node.takes_clients);
        self.nodes
            .iter()
            .filter(|node| node.takes_clients || none && node.id == self.own_id)
            .collect()
    }

    pub(super) fn own_id(&self) -> u32 {
        self.own_id
    }

    /// The id under which routes list a node: its own, unless that could be taken for the master's.
    pub(super) fn broker_id(&self, node: u32) -> u32 {
        node.saturating_add(self.nodes.iter().any(|it| it.id == MASTER).into())
    }

    /// How many listed nodes come before this one.
    pub(super) fn own_place(&self) -> usize {
        self.listed().partition_point(|node| node.id < self.own_id)
    }

    /// The listed nodes from the next on, round the ring. The first is the master that consumers use.
    pub(super) fn listed_from_next(&self) -> Vec<&Peer> {
        let mut listed = self.listed();
        let next = listed.partition_point(|node| node.id <= self.own_id);
        listed.rotate_left(next);
        listed
    }

    /// Where to send a consumer that must leave. Nodes take turns, since its route may lack some of them. A
    /// node that is cut off knows of none that takes clients, and guesses.
    pub(super) fn another_node(&self) -> Option<u32> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let mut others: Vec<_> = self.nodes.iter().filter(|node| node.id != self.own_id).collect();
        if others.iter().any(|node| node.takes_clients) {
            others.retain(|node| node.takes_clients);
        }
        let turn = TURN.fetch_add(1, Ordering::Relaxed).checked_rem(others.len())?;
        Some(self.broker_id(others[turn].id))
    }

    /// Where a consumer that has pulled here should pull next. Clients attach commits only to pulls from the
    /// master, so that is best; but while a node is away, it may be the master in this consumer's route.
    pub(super) fn next_pull(&self) -> u32 {
        if self.nodes.iter().all(|node| node.takes_clients) {
            MASTER
        } else {
            self.broker_id(self.own_id)
        }
    }

    /// Where a queue's pulls are quickest, if some nodes lack a replica: at one of its `holders`, be it this node.
    pub(super) fn nearest(&self, holders: &[u32], queue: u32) -> Option<u32> {
        let listed = self.listed();
        let fit: Vec<_> =
            listed.iter().map(|node| node.id).filter(|id| holders.contains(id)).collect();
        let chosen = if fit.contains(&self.own_id) {
            self.own_id
        } else {
            fit[(queue as usize).checked_rem(fit.len())?]
        };
        (fit.len() < listed.len()).then(|| self.broker_id(chosen))
    }

    /// Clients put a query to every listed node and add up the results, so each node answers for a share.
    pub(super) fn has_share(&self, number: usize) -> bool {
        let listed = self.listed();
        number.checked_rem(listed.len()).is_some_and(|place| listed[place].id == self.own_id)
    }

    /// Nodes from 1, with `+` for one that takes clients.
    #[cfg(test)]
    pub(super) fn sketch(own_id: u32, nodes: &str) -> Self {
        let nodes = (1..).zip(nodes.chars()).map(|(id, state)| Peer {
            id,
            addresses: vec![format!("n{id}:1"), format!("host:{id}")],
            takes_clients: state == '+',
        });
        Self { own_id, nodes: nodes.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_node_2_sends_clients() {
        for (case, nodes, routed, next_pull, leavers) in [
            ("all is well", "+++", &[3, 1, 2][..], MASTER, &[1, 3][..]),
            ("another is away", "++-", &[1, 2], 2, &[1]),
            ("it drains", "+-+", &[3, 1], 2, &[1, 3]),
            ("it is cut off", "---", &[2], 2, &[1, 3]),
        ] {
            let topology = Topology::sketch(2, nodes);
            let listed: Vec<_> = topology.listed_from_next().iter().map(|node| node.id).collect();
            let mut others: Vec<_> = (0..2).filter_map(|_| topology.another_node()).collect();
            others.sort_unstable();
            others.dedup();
            assert_eq!(
                (&listed[..], topology.next_pull(), &others[..]),
                (routed, next_pull, leavers),
                "{case}"
            );
        }
        assert_eq!(Topology::sketch(1, "+").another_node(), None);
    }

    #[test]
    fn node_0_is_not_taken_for_the_master() {
        let mut topology = Topology::sketch(0, "++-");
        topology.nodes.iter_mut().for_each(|node| node.id -= 1);
        assert_eq!((topology.next_pull(), topology.another_node()), (1, Some(2)));
    }

    #[test]
    fn every_result_is_in_the_share_of_one_listed_node() {
        for number in 0..6 {
            let sharers: Vec<_> =
                (1..=3).filter(|id| Topology::sketch(*id, "+-+").has_share(number)).collect();
            assert!(sharers == [1] || sharers == [3], "{number}: {sharers:?}");
        }
    }
}

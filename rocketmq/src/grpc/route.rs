//! Routes: one broker for each node, and each broker with every node's address, its own first.
//!
//! ```text
//! node-1: [1, 2, 3]    node-2: [2, 3, 1]    node-3: [3, 1, 2]
//! ```
//!
//! A retry goes to another broker, which gets round a frozen node. FIFO sends and acks never change broker,
//! but a connection that closes is made again to the next address, which gets round a dead one.

use std::net::{IpAddr, SocketAddr};

use futures::future::join_all;
use holdfast_broker::{Need, Node};
use holdfast_proto::rocketmq::{
    Address, AddressScheme, Assignment, Broker, Code, Endpoints, MessageQueue, MessageType,
    Permission, QueryAssignmentRequest, QueryRouteRequest, Resource,
};

use super::{
    addresses::{Host, Resolver},
    call::Call,
    status::{Result, require},
};

const MESSAGE_TYPES: [MessageType; 5] = [
    MessageType::Normal,
    MessageType::Fifo,
    MessageType::Delay,
    MessageType::Transaction,
    MessageType::Priority,
];

pub(super) struct Routes {
    broker: holdfast_broker::Broker,
    resolver: Resolver,
}

/// A node, as one listener's clients reach it.
struct Door {
    node: u32,
    host: Host,
    port: u16,
    open: bool,
}

impl Routes {
    pub(super) fn new(broker: holdfast_broker::Broker) -> Self {
        Self { broker, resolver: Resolver::default() }
    }

    /// Leaves out the addresses of nodes that are down, which frees clients from one that is silent.
    pub(super) async fn route(
        &self,
        call: &Call,
        request: QueryRouteRequest,
    ) -> Result<Vec<MessageQueue>> {
        let topic = call.topic(request.topic.as_ref())?;
        call.session.ensure_topic(&topic).await?;
        let mut queues = self.queues(call, request.topic, |node| node.takes_clients).await?;
        // Only those with a replica, as long as that leaves a retry another broker to go to.
        let holders: Vec<_> =
            self.broker.holders(&topic, None).into_iter().map(broker_name).collect();
        let holds = |queue: &MessageQueue| {
            queue.broker.as_ref().is_some_and(|it| holders.contains(&it.name))
        };
        let lacks = self
            .broker
            .nodes()
            .iter()
            .any(|it| it.takes_clients && !holders.contains(&broker_name(it.id)));
        if lacks && queues.iter().filter(|it| holds(it)).count() > 1 {
            queues.retain(holds);
        }
        Ok(queues)
    }

    /// The same whichever nodes are down, because a consumer starts afresh on each entry that changes.
    pub(super) async fn assignments(
        &self,
        call: &Call,
        request: QueryAssignmentRequest,
    ) -> Result<Vec<Assignment>> {
        let (group, topic) = (request.group.as_ref(), request.topic.as_ref());
        let allowed = async {
            let (topic, group) = (call.topic(topic)?, call.group(group)?);
            call.session.authorize(Need::CONSUME.on(&topic).within(&group)).await?;
            Ok(call.session.ensure_topic(&topic).await.map(drop)?)
        };
        let allowed: Result<_> = allowed.await;
        call.report(group, topic, &allowed);
        allowed?;
        let queues = self.queues(call, request.topic, |_| true).await?;
        Ok(queues.into_iter().map(|queue| Assignment { message_queue: Some(queue) }).collect())
    }

    async fn queues(
        &self,
        call: &Call,
        topic: Option<Resource>,
        is_open: fn(&Node) -> bool,
    ) -> Result<Vec<MessageQueue>> {
        let (nodes, listener) = (self.broker.nodes(), call.connection.listener);
        let advertised = |node: &Node| node.client_addresses.get(listener).cloned();
        let all: Vec<_> = nodes.iter().filter_map(advertised).collect();
        let own = nodes
            .iter()
            .find(|node| node.id == self.broker.config().raft.node)
            .and_then(advertised);
        let resolves_dotted = match own.filter(|_| !call.quirks.needs_names(call.connection.tls)) {
            Some(own) => self.resolver.suits(call.connection.peer.ip(), &own, &all).await,
            None => false,
        };
        let doors = join_all(nodes.iter().map(|node| async move {
            let (host, port) = self
                .resolver
                .address(node.client_addresses.get(listener)?, resolves_dotted)
                .await?;
            Some(Door { node: node.id, host, port, open: is_open(node) })
        }));
        let doors: Vec<_> = doors.await.into_iter().flatten().collect();
        require(
            !doors.is_empty(),
            Code::HaNotAvailable,
            "no node advertises an address for this listener",
        )?;
        // A stopped container does not refuse connections, and its name is how containers are known.
        let are_hosts = all.iter().all(|address| address.parse::<SocketAddr>().is_ok());
        let addresses = |first| {
            let endpoints = call.quirks.spell(endpoints(&doors, first), call.connection.tls);
            if are_hosts { call.quirks.weigh(endpoints) } else { endpoints }
        };
        let is_known =
            |kind: &MessageType| *kind != MessageType::Priority || call.quirks.knows_priorities();
        let queues = doors.iter().enumerate().map(|(first, door)| MessageQueue {
            topic: topic.clone(),
            // Clients pass over a queue or a broker with any other id.
            id: 0,
            broker: Some(Broker {
                id: 0,
                name: broker_name(door.node),
                endpoints: Some(addresses(first)),
            }),
            permission: Permission::ReadWrite.into(),
            accept_message_types: MESSAGE_TYPES
                .into_iter()
                .filter(is_known)
                .map(i32::from)
                .collect(),
        });
        Ok(queues.collect())
    }
}

fn broker_name(node: u32) -> String {
    format!("node-{node}")
}

/// The open doors in turn from `first`, as far as they can share a list.
fn endpoints(doors: &[Door], first: usize) -> Endpoints {
    // A node that serves has a majority. If it sees none, it has not heard from the others yet.
    let is_informed = 2 * doors.iter().filter(|door| door.open).count() > doors.len();
    let in_turn =
        doors[first..].iter().chain(&doors[..first]).filter(|door| door.open || !is_informed);
    let mut listed: Vec<_> = in_turn.map(Door::address).collect();
    let scheme = listed[0].0;
    listed.retain(|(other, _)| *other == scheme);
    if scheme == AddressScheme::DomainName {
        listed.truncate(1);
    }
    Endpoints {
        scheme: scheme.into(),
        addresses: listed.into_iter().map(|(_, address)| address).collect(),
    }
}

impl Door {
    fn address(&self) -> (AddressScheme, Address) {
        let (scheme, host) = match &self.host {
            Host::Ip(IpAddr::V4(ip)) => (AddressScheme::IPv4, ip.to_string()),
            Host::Ip(IpAddr::V6(ip)) => (AddressScheme::IPv6, ip.to_string()),
            Host::Name(name) => (AddressScheme::DomainName, name.clone()),
        };
        (scheme, Address { host, port: self.port.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_broker_lists_the_nodes_that_it_can() {
        for (case, hosts, down, want) in [
            ("all up", "444", &[][..], "123 231 312"),
            ("one down", "444", &[2], "13 31 31"),
            ("not yet informed", "444", &[2, 3], "123 231 312"),
            ("alone", "4", &[], "1"),
            ("names stand alone", "nnn", &[], "1 2 3"),
            ("another name stands in", "nnn", &[3], "1 2 1"),
            ("families do not mix", "464", &[], "13 2 31"),
        ] {
            let doors = (1..).zip(hosts.chars()).map(|(port, kind)| {
                let host = match kind {
                    '4' => Host::Ip([10, 0, 0, 1].into()),
                    '6' => Host::Ip([1u16; 8].into()),
                    _ => Host::Name("mq.example.com".into()),
                };
                Door { node: port.into(), host, port, open: !down.contains(&port) }
            });
            let doors: Vec<_> = doors.collect();
            let ports = |first| {
                endpoints(&doors, first).addresses.iter().map(|it| it.port.to_string()).collect()
            };
            assert_eq!(
                (0..doors.len()).map(ports).collect::<Vec<String>>().join(" "),
                want,
                "{case}"
            );
        }
    }
}

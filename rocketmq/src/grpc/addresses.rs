//! Turns the addresses that nodes advertise into those that go in a route.
//!
//! Only IP addresses can share a list, and the list is what lets a client fail over. So names are resolved here,
//! where they mean the same to the client:
//!
//! - One without a dot, such as a Compose service's, does to all who can use it.
//! - Those with a dot do if they lead straight to the nodes, not to a proxy, and into a network that the client is on.
//!   Kubernetes' own names always do.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use dashmap::DashMap;
use futures::future::join_all;
use tokio::{
    net::lookup_host,
    time::{Instant, timeout},
};

const FRESH_FOR: Duration = Duration::from_secs(5);
/// A name that has never resolved may be about to.
const UNKNOWN_FOR: Duration = Duration::from_millis(500);
/// Well within a call's deadline.
const LOOKUP_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Host {
    Ip(IpAddr),
    Name(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Network {
    Loopback,
    /// One of the private ranges, by its first byte.
    Private(u8),
    Public,
}

impl Network {
    fn of(ip: IpAddr) -> Self {
        match ip {
            _ if ip.is_loopback() => Self::Loopback,
            // Clouds also use the range that is shared among carriers.
            IpAddr::V4(ip) if ip.is_private() || matches!(ip.octets(), [100, 64..128, ..]) => {
                Self::Private(ip.octets()[0])
            }
            IpAddr::V6(ip) if ip.is_unique_local() => Self::Private(ip.octets()[0]),
            _ => Self::Public,
        }
    }
}

/// A hosts file often maps a machine's own name to an address that only it can use. The other nodes' names then lead
/// into another network.
fn reaches_all(client: IpAddr, nodes: &[IpAddr]) -> bool {
    let are_all_on = |network| nodes.iter().all(|ip| Network::of(*ip) == network);
    nodes.len() > 1 && (are_all_on(Network::of(client)) || are_all_on(Network::Public))
}

/// Holds an entry for each name that a node has advertised, with when it is to be looked up again.
#[derive(Default)]
pub(super) struct Resolver(DashMap<String, (Instant, Option<IpAddr>)>);

impl Resolver {
    /// Whether addresses can stand in for names with a dot. `own` is one of `all` that nodes advertise.
    pub(super) async fn suits(&self, client: IpAddr, own: &str, all: &[String]) -> bool {
        let Some(own) = dotted_name(own) else { return false };
        if !self.resolve(own).await.is_some_and(is_own) {
            return false;
        }
        let found = join_all(all.iter().filter_map(|it| Some(self.resolve(dotted_name(it)?))));
        own.split('.').skip(1).any(|label| label == "svc")
            || reaches_all(client, &found.await.into_iter().flatten().collect::<Vec<_>>())
    }

    /// `None` if `advertised` is not `HOST:PORT`, or is a name without a dot that has never resolved.
    pub(super) async fn address(
        &self,
        advertised: &str,
        resolves_dotted: bool,
    ) -> Option<(Host, u16)> {
        let (host, port) = advertised.rsplit_once(':')?;
        let name = || Host::Name(host.to_owned());
        let host = match host.trim_matches(['[', ']']).parse() {
            Ok(ip) => Host::Ip(ip),
            Err(_) if !host.contains('.') => Host::Ip(self.resolve(host).await?),
            Err(_) if resolves_dotted => self.resolve(host).await.map_or_else(name, Host::Ip),
            Err(_) => name(),
        };
        Some((host, port.parse().ok()?))
    }

    /// A stopped container's name stops resolving. It keeps its last address, so that routes stay the same.
    #[expect(clippy::disallowed_methods, reason = "simulated nodes have no names")]
    async fn resolve(&self, name: &str) -> Option<IpAddr> {
        let known = self.0.get(name).map(|entry| *entry);
        if let Some((_, ip)) = known.filter(|(stale_at, _)| Instant::now() < *stale_at) {
            return ip;
        }
        let found = timeout(LOOKUP_TIME, lookup_host((name, 0))).await.ok().and_then(Result::ok);
        let lowest = found.into_iter().flatten().map(|address| address.ip()).min();
        let ip = lowest.or(known.and_then(|(_, ip)| ip));
        let stale_at = Instant::now() + ip.map_or(UNKNOWN_FOR, |_| FRESH_FOR);
        self.0.insert(name.to_owned(), (stale_at, ip));
        ip
    }
}

fn dotted_name(advertised: &str) -> Option<&str> {
    let (host, _) = advertised.rsplit_once(':')?;
    (host.contains('.') && advertised.parse::<SocketAddr>().is_err()).then_some(host)
}

/// Only an address of this machine can be bound.
fn is_own(ip: IpAddr) -> bool {
    std::net::UdpSocket::bind((ip, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(names: &[(&str, Option<&str>)]) -> Resolver {
        let stale_at = Instant::now() + FRESH_FOR;
        let entry = |(name, ip): &(&str, Option<&str>)| {
            (name.to_string(), (stale_at, ip.map(|ip| ip.parse().unwrap())))
        };
        Resolver(names.iter().map(entry).collect())
    }

    #[tokio::test]
    async fn a_name_with_a_dot_is_not_resolved_unasked() {
        let ip = |text: &str| Some((Host::Ip(text.parse().unwrap()), 1));
        for (advertised, want) in [
            ("10.0.0.1:1", ip("10.0.0.1")),
            ("localhost:1", ip("127.0.0.1")),
            ("mq.example.com:1", Some((Host::Name("mq.example.com".into()), 1))),
        ] {
            assert_eq!(Resolver::default().address(advertised, false).await, want, "{advertised}");
        }
    }

    #[test]
    fn a_client_reaches_nodes_on_its_own_network_or_the_public_one() {
        for (case, client, nodes, want) in [
            ("one network", "10.9.0.1", "10.0.0.1 10.0.0.2", true),
            ("public nodes", "10.9.0.1", "192.0.2.1 192.0.2.2", true),
            ("a client from outside", "192.0.2.9", "10.0.0.1 10.0.0.2", false),
            (
                "a client from another private network",
                "192.168.0.9",
                "172.17.0.2 172.17.0.3",
                false,
            ),
            ("a container named as its host", "172.17.0.1", "172.17.0.2 192.168.0.2", false),
            ("a hosts file's own entry", "127.0.0.1", "127.0.1.1 10.0.0.2", false),
            ("nothing to compare with", "127.0.0.1", "127.0.1.1", false),
        ] {
            let nodes: Vec<_> = nodes.split(' ').map(|ip| ip.parse().unwrap()).collect();
            assert_eq!(reaches_all(client.parse().unwrap(), &nodes), want, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_is_resolved_where_it_means_the_same_to_the_client() {
        let resolver = knowing(&[
            ("service", Some("10.0.0.3")),
            ("own.test", Some("127.0.0.1")),
            ("own.mq.svc", Some("127.0.0.1")),
            ("other.test", Some("127.0.0.2")),
            ("proxy.test", Some("192.0.2.1")),
            ("late.test", None),
        ]);
        for (case, own, client, other, want) in [
            ("an address", "own.test", "192.0.2.9", "[::1]", Some("::1")),
            ("no dot", "own.test", "192.0.2.9", "service", Some("10.0.0.3")),
            ("one network", "own.test", "127.0.0.9", "other.test", Some("127.0.0.2")),
            ("another network", "own.test", "10.0.0.9", "other.test", None),
            ("a pod", "own.mq.svc", "10.0.0.9", "other.test", Some("127.0.0.2")),
            ("a pod that is not known yet", "own.mq.svc", "10.0.0.9", "late.test", None),
            ("behind a proxy", "proxy.test", "192.0.2.9", "proxy.test", None),
        ] {
            let all = [own, other].map(|host| format!("{host}:1"));
            let suits = resolver.suits(client.parse().unwrap(), &all[0], &all).await;
            let want = want.map_or(Host::Name(other.into()), |ip| Host::Ip(ip.parse().unwrap()));
            assert_eq!(resolver.address(&all[1], suits).await, Some((want, 1)), "{case}");
        }
        assert_eq!(resolver.address("10.0.0.1", true).await, None);
    }
}

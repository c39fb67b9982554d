//! Turns the addresses that nodes advertise into those that go in a route.
//!
//! Only IP addresses can share a list, and the list is what lets a client fail over. So names are resolved here,
//! where they mean the same to the client:
//!
//! - One without a dot, such as a Compose service's, does to all who can use it.
//! - One with a dot does if this node's own leads straight to it, as a pod's does, and not to a proxy or a gateway.
//!   Even then a private address is kept from a client that comes from beyond the private network.

use std::{net::IpAddr, time::Duration};

use dashmap::DashMap;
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

/// From how far away an address can be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Machine,
    Private,
    Public,
}

impl Scope {
    fn of(ip: IpAddr) -> Self {
        let is_private = match ip {
            // Clouds give their pods addresses of the range that is shared among carriers.
            IpAddr::V4(ip) => {
                ip.is_private() || ip.is_link_local() || matches!(ip.octets(), [100, 64..128, ..])
            }
            IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
        };
        match () {
            () if ip.is_loopback() => Self::Machine,
            () if is_private => Self::Private,
            () => Self::Public,
        }
    }
}

/// Holds an entry for each name that a node has advertised, with when it is to be looked up again.
#[derive(Default)]
pub(super) struct Resolver(DashMap<String, (Instant, Option<IpAddr>)>);

impl Resolver {
    /// The scope that an address needs to stand in for a name with a dot. `None` if none can.
    pub(super) async fn scope_for(&self, client: IpAddr, own: &str) -> Option<Scope> {
        let (name, _) = own.rsplit_once(':').filter(|(host, _)| is_dotted_name(host))?;
        self.resolve(name).await.filter(|ip| is_own(*ip)).map(|_| Scope::of(client))
    }

    /// `None` if `advertised` is not `HOST:PORT`, or is a name without a dot that has never resolved.
    pub(super) async fn address(
        &self,
        advertised: &str,
        scope: Option<Scope>,
    ) -> Option<(Host, u16)> {
        let (host, port) = advertised.rsplit_once(':')?;
        let name = || Host::Name(host.to_owned());
        let host = match (host.trim_matches(['[', ']']).parse(), scope) {
            (Ok(ip), _) => Host::Ip(ip),
            _ if !is_dotted_name(host) => Host::Ip(self.resolve(host).await?),
            (_, None) => name(),
            (_, Some(scope)) => self
                .resolve(host)
                .await
                .filter(|ip| Scope::of(*ip) >= scope)
                .map_or_else(name, Host::Ip),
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

fn is_dotted_name(host: &str) -> bool {
    host.contains('.') && host.trim_matches(['[', ']']).parse::<IpAddr>().is_err()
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

    #[tokio::test(start_paused = true)]
    async fn a_name_is_resolved_where_it_means_the_same_to_the_client() {
        let resolver = knowing(&[
            ("service", Some("10.0.0.3")),
            ("own.test", Some("127.0.1.1")),
            ("gateway.test", Some("192.0.2.1")),
            ("pod.test", Some("10.0.0.2")),
            ("public.test", Some("192.0.2.2")),
            ("late.test", None),
        ]);
        for (case, own, client, advertised, want) in [
            ("an address", "own.test", "192.0.2.9", "[::1]", Some("::1")),
            ("no dot", "gateway.test", "192.0.2.9", "service", Some("10.0.0.3")),
            ("one network", "own.test", "100.64.0.9", "pod.test", Some("10.0.0.2")),
            ("a client from outside", "own.test", "192.0.2.9", "pod.test", None),
            ("a public address", "own.test", "192.0.2.9", "public.test", Some("192.0.2.2")),
            ("a hosts file's own entry", "own.test", "10.0.0.9", "own.test", None),
            ("behind a gateway", "gateway.test", "10.0.0.9", "pod.test", None),
            ("not known yet", "own.test", "10.0.0.9", "late.test", None),
        ] {
            let scope = resolver.scope_for(client.parse().unwrap(), &format!("{own}:1")).await;
            let want =
                want.map_or(Host::Name(advertised.into()), |ip| Host::Ip(ip.parse().unwrap()));
            let got = resolver.address(&format!("{advertised}:1"), scope).await;
            assert_eq!(got, Some((want, 1)), "{case}");
        }
        assert_eq!(resolver.address("10.0.0.1", None).await, None);
    }
}

//! Turns the addresses that nodes advertise into those that go in a route.
//!
//! Only IP addresses can share a list, and the list is what lets a client fail over. So a name without a dot,
//! such as a Compose service's, is resolved here: it means the same to all who can use it. Any other name stays,
//! since it may be on a certificate, or resolve differently where the client is.

use std::{net::IpAddr, time::Duration};

use dashmap::DashMap;
use tokio::{
    net::lookup_host,
    time::{Instant, timeout},
};

const FRESH_FOR: Duration = Duration::from_secs(5);
/// Well within a call's deadline.
const LOOKUP_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Host {
    Ip(IpAddr),
    Name(String),
}

/// Holds an entry for each name that a node has advertised.
#[derive(Default)]
pub(super) struct Resolver(DashMap<String, (Instant, IpAddr)>);

impl Resolver {
    /// `None` if `advertised` is not `HOST:PORT`, or is a name without a dot that has never resolved.
    pub(super) async fn address(&self, advertised: &str) -> Option<(Host, u16)> {
        let (host, port) = advertised.rsplit_once(':')?;
        let host = match host.trim_matches(['[', ']']).parse() {
            Ok(ip) => Host::Ip(ip),
            Err(_) if host.contains('.') => Host::Name(host.to_owned()),
            Err(_) => Host::Ip(self.resolve(host).await?),
        };
        Some((host, port.parse().ok()?))
    }

    /// A stopped container's name stops resolving. It keeps its last address, so that routes stay the same.
    #[expect(clippy::disallowed_methods, reason = "simulated nodes have no names")]
    async fn resolve(&self, name: &str) -> Option<IpAddr> {
        let known = self.0.get(name).map(|entry| *entry);
        if let Some((_, ip)) = known.filter(|(asked, _)| asked.elapsed() < FRESH_FOR) {
            return Some(ip);
        }
        let found = timeout(LOOKUP_TIME, lookup_host((name, 0))).await.ok().and_then(Result::ok);
        let lowest = found.into_iter().flatten().map(|address| address.ip()).min();
        let ip = lowest.or(known.map(|(_, ip)| ip))?;
        self.0.insert(name.to_owned(), (Instant::now(), ip));
        Some(ip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_name_without_a_dot_is_resolved() {
        let ip = |text: &str| Some((Host::Ip(text.parse().unwrap()), 1));
        for (advertised, want) in [
            ("10.0.0.1:1", ip("10.0.0.1")),
            ("[::1]:1", ip("::1")),
            ("localhost:1", ip("127.0.0.1")),
            ("mq.example.com:1", Some((Host::Name("mq.example.com".into()), 1))),
            ("10.0.0.1", None),
        ] {
            assert_eq!(Resolver::default().address(advertised).await, want, "{advertised}");
        }
    }
}

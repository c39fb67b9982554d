//! The addresses at which clients are told to reach this node.

use std::net::SocketAddr;

use crate::config::{Settings, host_of, is_wildcard};

/// One address for each listener, given the addresses that they were bound to.
pub(crate) fn addresses(settings: &Settings, bound: &[SocketAddr]) -> Vec<String> {
    let given = settings.advertise();
    if !given.is_empty() {
        return given;
    }
    let own_entry = settings.peers().remove(&settings.id);
    let guess = |(listen, bound): (&String, &SocketAddr)| {
        let address = address_of(listen, *bound, own_entry.as_deref());
        if bound.ip().is_unspecified() {
            tracing::warn!(
                listen,
                address,
                "RocketMQ clients are sent to a guessed address; set --advertise"
            );
        }
        address
    };
    settings.listen().iter().zip(bound).map(guess).collect()
}

/// No client can dial a wildcard. The host at which peers reach us is then the best guess.
fn address_of(listen: &str, bound: SocketAddr, own_entry: Option<&str>) -> String {
    let host = if bound.ip().is_unspecified() {
        own_entry.map(host_of).filter(|host| !is_wildcard(host)).unwrap_or("127.0.0.1")
    } else {
        host_of(listen)
    };
    let port = bound.port();
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_is_never_advertised() {
        for (listen, bound, own_entry, want) in [
            ("localhost:0", "127.0.0.1:7", Some("n1:8"), "localhost:7"),
            ("0.0.0.0:7", "0.0.0.0:7", Some("n1:8"), "n1:7"),
            ("[::]:7", "[::]:7", Some("[::1]:8"), "[::1]:7"),
            ("0.0.0.0:7", "0.0.0.0:7", None, "127.0.0.1:7"),
            ("0.0.0.0:7", "0.0.0.0:7", Some("0.0.0.0:8"), "127.0.0.1:7"),
        ] {
            assert_eq!(address_of(listen, bound.parse().unwrap(), own_entry), want);
        }
    }
}

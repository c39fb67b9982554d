//! The addresses at which clients are told to reach this node.

use std::net::SocketAddr;

use super::config::{Settings, host_of};

/// One address for each listener, given the addresses that they were bound to.
pub(super) fn addresses(settings: &Settings, bound: &[SocketAddr]) -> Vec<String> {
    let given = settings.advertise();
    if !given.is_empty() {
        return given;
    }
    let own_entry = settings.peers().remove(&settings.id);
    let guess = |(listen, bound): (&String, &SocketAddr)| {
        let wildcard = bound.ip().is_unspecified();
        // No client can dial a wildcard. The host at which peers reach us is the best guess.
        let host = if wildcard {
            own_entry.as_deref().map_or("127.0.0.1", host_of)
        } else {
            host_of(listen)
        };
        let address = if host.contains(':') {
            format!("[{host}]:{}", bound.port())
        } else {
            format!("{host}:{}", bound.port())
        };
        if wildcard {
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

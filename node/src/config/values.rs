//! The values that only a node's settings take.

use std::net::IpAddr;

use crate::parse;

// Aliases, so that clap takes each list for one value of a flag that may be repeated.
pub(super) type Addresses = Vec<String>;
pub(super) type Hosts = Vec<String>;
/// Each node's id and peer address.
pub type Peers = Vec<(u32, String)>;

/// Reads a node's id.
pub fn node_id(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a node id: a whole number from 0"))
}

/// Reads `1=host:port,2=host:port`.
pub fn peers(text: &str) -> Result<Peers, String> {
    let entry = |entry: &str| match entry.split_once('=') {
        Some((id, address)) => Ok((node_id(id)?, parse::address(address)?)),
        None => Err(format!("{entry:?} is not id=host:port, such as 1=10.0.0.1:9877")),
    };
    let peers: Peers = parse::list(text).map(entry).collect::<Result<_, _>>()?;
    if peers.is_empty() { Err("no peer is given".into()) } else { Ok(peers) }
}

/// Fails if an id or an address is given twice, or this node's is missing.
pub fn check_peers(peers: &[(u32, String)], own_id: u32) -> Result<(), String> {
    for (position, (id, address)) in peers.iter().enumerate() {
        for (earlier_id, earlier_address) in &peers[..position] {
            if id == earlier_id {
                return Err(format!("--peers lists node {id} twice"));
            }
            if address == earlier_address {
                return Err(format!(
                    "--peers gives {address} to both node {earlier_id} and node {id}"
                ));
            }
        }
    }
    if !peers.is_empty() && peers.iter().all(|(id, _)| *id != own_id) {
        return Err(format!("--peers must include this node, whose --id is {own_id}"));
    }
    Ok(())
}

pub(super) fn hosts(text: &str) -> Result<Hosts, String> {
    let host = |name: &str| {
        if name == "*" || name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            Ok(name.to_lowercase())
        } else {
            Err(format!(
                "{name:?} is not a DNS name such as mq.example.com (without a port), nor `*`"
            ))
        }
    };
    parse::list(text).map(host).collect()
}

/// Whether a host stands for all interfaces, as `0.0.0.0` does. No client can dial that.
pub(crate) fn is_wildcard(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
}

/// The host of `host:port` or of a bare host, without the brackets of an IPv6 address.
pub(crate) fn host_of(address: &str) -> &str {
    match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next().unwrap_or_default(),
        None => address.split(':').next().unwrap_or_default(),
    }
}

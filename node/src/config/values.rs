//! The values that only a node's settings take.

use std::{net::IpAddr, time::Duration};

use holdfast_broker::{MAX_REPLICAS, ShardId};
use holdfast_raft::MAX_NODES_WITH_SHARDS;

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

/// Fails if there are too many, an id or an address is given twice, or this node's is missing.
pub fn check_peers(peers: &[(u32, String)], own_id: u32) -> Result<(), String> {
    if peers.len() > MAX_NODES_WITH_SHARDS {
        return Err(format!("--peers may list at most {MAX_NODES_WITH_SHARDS} nodes"));
    }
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

pub(super) fn shards(text: &str) -> Result<u16, String> {
    let shards = text.trim().parse().ok().filter(|shards| *shards <= ShardId::LIMIT);
    shards.ok_or_else(|| format!("{text:?} is not a number of shards: 0 to {}", ShardId::LIMIT))
}

/// Reads the number of a shard's copies.
pub fn replicas(text: &str) -> Result<u8, String> {
    let copies = text.trim().parse().ok().filter(|copies| (1..=MAX_REPLICAS).contains(copies));
    copies.ok_or_else(|| format!("{text:?} is not a number of copies: 1 to {MAX_REPLICAS}"))
}

/// An empty one names no zone, as a variable that is filled from a missing label does.
pub(super) fn zone(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.len() <= 63 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        Ok(name.to_owned())
    } else {
        Err(format!("{text:?} is not a zone: up to 63 of A-Z a-z 0-9 - _ ."))
    }
}

pub(super) fn replace_after(text: &str) -> Result<Duration, String> {
    match parse::duration(text)? {
        wait if wait < Duration::from_secs(1) => {
            Err(format!("{text:?} would replace a node that is merely busy: give 1s or more"))
        }
        wait => Ok(wait),
    }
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

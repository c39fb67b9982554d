//! Drops packets between nodes, with nftables in each node's own namespace. Clients are never cut off.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;

use super::{Testbed, feed, run};
use crate::history::NodeId;

/// Drops this share of the packets that `from` sends to `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Drop {
    pub(crate) from: NodeId,
    pub(crate) to: NodeId,
    pub(crate) percent: u8,
}

/// One nftables table in each receiver. Faults that overlap each have their own.
pub(crate) struct Rules {
    table: String,
    receivers: Vec<NodeId>,
}

impl Rules {
    pub(crate) fn install(testbed: &dyn Testbed, name: &str, drops: &[Drop]) -> Result<Self> {
        let mut chains: BTreeMap<NodeId, String> = BTreeMap::new();
        for &Drop { from, to, percent } in drops {
            if let Some(sender) = testbed.network(from)? {
                let rule = format!(
                    "ip saddr {} numgen random mod 100 <= {} counter drop",
                    sender.ip,
                    percent - 1
                );
                writeln!(chains.entry(to).or_default(), "{rule}")?;
            }
        }
        let mut rules =
            Self { table: format!("ip jepsen_{}", name.replace('-', "_")), receivers: Vec::new() };
        for (node, chain) in chains {
            if let Some(network) = testbed.network(node)? {
                let hook = "type filter hook input priority 0;";
                let script =
                    format!("table {} {{\nchain input {{\n{hook}\n{chain}}}\n}}\n", rules.table);
                feed(&mut network.command("nft -f -"), &script)?;
                rules.receivers.push(node);
            }
        }
        Ok(rules)
    }

    /// Returns how many packets they dropped.
    pub(crate) fn remove(self, testbed: &dyn Testbed) -> Result<u64> {
        let (table, mut dropped) = (&self.table, 0);
        for node in self.receivers {
            // A container that was restarted has a new namespace, without the table: hence the `add`.
            if let Some(network) = testbed.network(node)? {
                run(network.command("nft").arg(format!("add table {table}")))?;
                dropped +=
                    packets(&run(network.command("nft").arg(format!("list table {table}")))?);
                run(network.command("nft").arg(format!("delete table {table}")))?;
            }
        }
        Ok(dropped)
    }
}

fn packets(listing: &str) -> u64 {
    let counters = listing.split("counter packets ").skip(1);
    counters.filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok()).sum()
}

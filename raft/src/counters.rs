//! What a replica counts.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub(crate) struct Counters {
    pub(crate) elections: Counter,
    shard_elections: Counter,
    pub(crate) snapshots_sent: Counter,
    pub(crate) snapshots_installed: Counter,
    pub(crate) snapshot_bytes_received: Counter,
    pub(crate) scrubs: Counter,
    shard_scrubs: Counter,
}

impl Counters {
    /// Those of a shard's replica, which add to the node's.
    pub(crate) fn for_shard(&self) -> Self {
        Self {
            elections: self.shard_elections.clone(),
            scrubs: self.shard_scrubs.clone(),
            ..self.clone()
        }
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        let Counters {
            elections,
            shard_elections,
            snapshots_sent,
            snapshots_installed,
            snapshot_bytes_received,
            scrubs,
            shard_scrubs,
        } = self;
        for (name, help, counter) in [
            ("raft_elections", "Leaders that this node has seen elected", elections),
            (
                "raft_shard_elections",
                "Leaders that its replicas of shards have seen elected",
                shard_elections,
            ),
            ("raft_snapshots_sent", "Snapshots sent to the end", snapshots_sent),
            ("raft_snapshots_installed", "Snapshots received and installed", snapshots_installed),
            (
                "raft_snapshot_received_bytes",
                "Bytes of snapshots received",
                snapshot_bytes_received,
            ),
            ("scrubs", "Complete passes of the background check for damage", scrubs),
            ("shard_scrubs", "Passes of that check over a replica of a shard", shard_scrubs),
        ] {
            registry.register(name, help, counter.clone());
        }
    }
}

//! What a replica counts.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub(crate) struct Counters {
    pub(crate) elections: Counter,
    pub(crate) snapshots_sent: Counter,
    pub(crate) snapshots_installed: Counter,
    pub(crate) snapshot_bytes_received: Counter,
    pub(crate) scrubs: Counter,
}

impl Counters {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let Counters {
            elections,
            snapshots_sent,
            snapshots_installed,
            snapshot_bytes_received,
            scrubs,
        } = self;
        for (name, help, counter) in [
            ("raft_elections", "Leaders that this node has seen elected", elections),
            ("raft_snapshots_sent", "Snapshots sent to the end", snapshots_sent),
            ("raft_snapshots_installed", "Snapshots received and installed", snapshots_installed),
            (
                "raft_snapshot_received_bytes",
                "Bytes of snapshots received",
                snapshot_bytes_received,
            ),
            ("scrubs", "Complete passes of the background check for damage", scrubs),
        ] {
            registry.register(name, help, counter.clone());
        }
    }
}

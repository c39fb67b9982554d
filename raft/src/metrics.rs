//! The replica's Prometheus metrics.

use std::fmt;
use std::sync::{Arc, Weak};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::consensus::Core;

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) elections: Counter,
    pub(crate) snapshots_sent: Counter,
    pub(crate) snapshots_installed: Counter,
    pub(crate) snapshot_bytes_received: Counter,
    pub(crate) scrubs: Counter,
}

pub(crate) fn register(core: &Arc<Core>, registry: &mut Registry) {
    let Counters {
        elections,
        snapshots_sent,
        snapshots_installed,
        snapshot_bytes_received,
        scrubs,
    } = &core.counters;
    for (name, help, counter) in [
        ("raft_elections", "Leaders that this node has seen elected", elections),
        ("raft_snapshots_sent", "Snapshots sent to the end", snapshots_sent),
        ("raft_snapshots_installed", "Snapshots received and installed", snapshots_installed),
        ("raft_snapshot_received_bytes", "Bytes of snapshots received", snapshot_bytes_received),
        ("scrubs", "Complete passes of the background check for damage", scrubs),
    ] {
        registry.register(name, help, counter.clone());
    }
    registry.register_collector(Box::new(Gauges(Arc::downgrade(core))));
}

/// Weak, so that a registry keeps no store open.
#[derive(Debug)]
struct Gauges(Weak<Core>);

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(core) = self.0.upgrade() else { return Ok(()) };
        let raft = core.inspect(Clone::clone);
        let index = |id: Option<crate::types::LogId>| id.map_or(0, |id| id.index);
        for (name, help, value) in [
            ("raft_is_leader", "Whether this node leads.", core.is_leader().into()),
            (
                "raft_has_leader",
                "Whether this node is in contact with a leader.",
                core.in_contact().into(),
            ),
            ("raft_term", "The current term.", raft.current_term),
            (
                "raft_last_index",
                "The last entry in this node's log.",
                raft.last_log_index.unwrap_or(0),
            ),
            (
                "raft_commit_index",
                "The last entry known to be committed.",
                index(raft.cluster_committed),
            ),
            ("raft_applied_index", "The last entry applied.", index(raft.last_applied)),
            (
                "raft_purged_index",
                "The last entry that only a snapshot can replace.",
                index(raft.purged),
            ),
            (
                "raft_proposed_bytes",
                "Bytes proposed here and not yet applied.",
                core.outbox.bytes() as u64,
            ),
            (
                "cluster_format",
                "The format that the cluster writes.",
                core.applied.borrow().format.into(),
            ),
            (
                "raft_store_outdated",
                "Whether this node has forgotten what it confirmed, and waits to be refilled.",
                core.memory.forgotten().is_some().into(),
            ),
            (
                "raft_parted_nodes",
                "Members that hold committed entries which this node lacked as their leader.",
                core.memory.parted().iter().filter(|id| core.view().is_current(id)).count() as u64,
            ),
            ("disk_free_bytes", "Free space where the data directory is.", core.disk.free()),
            (
                "disk_full",
                "Whether sends are refused for lack of disk space.",
                core.disk.cluster_full().into(),
            ),
        ] {
            let gauge = ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX));
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        let Some(cluster) = core.formed_cluster() else { return Ok(()) };
        let info = Info::new([("cluster_id", format!("{cluster:016x}"))]);
        info.encode(encoder.encode_descriptor(
            "cluster",
            "This node's cluster.",
            None,
            info.metric_type(),
        )?)
    }
}

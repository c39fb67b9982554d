//! The replica's gauges.

use std::fmt;
use std::sync::{Arc, Weak};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;

use crate::consensus::Consensus;
use crate::disk::{Disk, Disks};
use crate::propose::Outbox;
use crate::shards::{Held, Shards};
use crate::types::LogId;

pub(crate) struct Gauges {
    /// Weak, so that a registry keeps no store open.
    pub(crate) consensus: Weak<Consensus>,
    pub(crate) shards: Weak<Shards>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) disk: Arc<Disk>,
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gauges").finish_non_exhaustive()
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(consensus) = self.consensus.upgrade() else { return Ok(()) };
        let raft = consensus.inspect(Clone::clone);
        let held = self.shards.upgrade().map(|shards| shards.all()).unwrap_or_default();
        let mut disks = held.iter().map(|it| &it.quiet.monitor.disk).chain([&self.disk]);

        for (name, help, value) in [
            ("raft_is_leader", "Whether this node leads.", consensus.is_leader().into()),
            (
                "raft_has_leader",
                "Whether this node is in contact with a leader.",
                consensus.in_contact().into(),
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
                self.outbox.bytes() as u64,
            ),
            (
                "cluster_format",
                "The format that the cluster writes.",
                consensus.applied.borrow().format.into(),
            ),
            (
                "raft_store_outdated",
                "Whether this node has forgotten what it confirmed, and waits to be refilled.",
                consensus.memory.forgotten().is_some().into(),
            ),
            (
                "raft_parted_nodes",
                "Members that hold committed entries which this node lacked as their leader.",
                consensus
                    .memory
                    .parted()
                    .iter()
                    .filter(|id| consensus.view().is_current(id))
                    .count() as u64,
            ),
            ("disk_free_bytes", "Free space where the data directory is.", self.disk.free()),
            (
                "disk_full",
                "Whether a group that this node is in refuses sends for lack of disk space.",
                disks.any(|disk| disk.verdict() == Disks::Full).into(),
            ),
        ] {
            let gauge = ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX));
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        encode_logs(&held, &mut encoder)?;
        let Some(cluster) = consensus.formed_cluster() else { return Ok(()) };
        let info = Info::new([("cluster_id", format!("{cluster:016x}"))]);
        info.encode(encoder.encode_descriptor(
            "cluster",
            "This node's cluster.",
            None,
            info.metric_type(),
        )?)
    }
}

fn index(id: Option<LogId>) -> u64 {
    id.map_or(0, |id| id.index)
}

/// How far this node's log of each shard goes, counted from the shard's first entry.
fn encode_logs(held: &[Held], encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let places = |Held { quiet, .. }: &Held| {
        let consensus = &quiet.monitor.consensus;
        (quiet.shard, consensus.inspect(|raft| [index(raft.last_applied), index(raft.purged)]))
    };
    let logs: Vec<_> = held.iter().map(places).collect();
    let series = [
        ("shard_applied_index", "The last entry of the shard that this node has applied."),
        ("shard_purged_index", "The last entry of the shard that only a snapshot can replace."),
    ];
    for (at, (name, help)) in series.into_iter().enumerate() {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (shard, places) in &logs {
            let place = places[at].saturating_sub(shard.first_index());
            let gauge = ConstGauge::new(i64::try_from(place).unwrap_or(i64::MAX));
            gauge.encode(family.encode_family(&[("shard", shard.to_string())])?)?;
        }
    }
    Ok(())
}

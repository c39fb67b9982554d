//! What release 0.1 wrote, and how it is read today.
//!
//! Its rows need no rewriting: each is a prefix of today's, and [`Table`](holdfast_storage::Table) fills in the
//! rest. Its entries may still be waiting to be applied, on a node that crashed or was far behind, and must give
//! what they gave on the nodes that applied them then. So an entry names its format, and is applied by that
//! format's [`Rules`]. The first entry of format 2 builds the tables that are new: see `apply::upgrade`.

use holdfast_model::{
    Existence, GroupChange, GroupName, Retention, TopicChange, TopicName, limits,
};
use serde::{Deserialize, Serialize};

use crate::rules::{Rules, SharedLimits};

pub(crate) const RULES: Rules = Rules {
    binds_producers: false,
    indexes_each_copy: false,
    tracks_groups: false,
    tracks_letters: false,
    counts_pending: false,
    keeps_asking: false,
    counts_running_time: false,
    seeks_clear_their_queues: false,
    keeps_offsets_in_queues: false,
    names_deliveries_by_entry: false,
    traces: false,
    shared_limits: Some(SharedLimits { leases: 500_000, halves: 100_000 }),
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutTopic {
    topic: TopicName,
    queues: Option<u32>,
    retention_ms: Option<u64>,
    retention_bytes: Option<u64>,
    dedup_window_ms: Option<u64>,
    must_exist: bool,
}

impl From<PutTopic> for (TopicName, TopicChange) {
    fn from(old: PutTopic) -> Self {
        let retention = old.retention_ms.map(|ms| match ms {
            limits::DEFAULT_RETENTION_MS => Retention::Default,
            _ => Retention::Millis(ms),
        });
        let change = TopicChange {
            queues: old.queues,
            retention,
            retention_bytes: old.retention_bytes,
            dedup_window_ms: old.dedup_window_ms,
            existence: if old.must_exist { Existence::Present } else { Existence::Either },
            ..TopicChange::default()
        };
        (old.topic, change)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutGroup {
    group: GroupName,
    fifo: Option<bool>,
    max_attempts: Option<u32>,
    retry_delays_ms: Option<Vec<u64>>,
}

impl From<PutGroup> for (GroupName, GroupChange) {
    fn from(PutGroup { group, fifo, max_attempts, retry_delays_ms }: PutGroup) -> Self {
        let change = GroupChange { fifo, max_attempts, retry_delays_ms, ..GroupChange::default() };
        (group, change)
    }
}

//! The store's sizes, for Prometheus.

use std::{fmt, sync::Weak};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::gauge::ConstGauge,
};

use crate::{engine::DiskStats, log::Log};

/// Weak, so that a registry keeps no store open.
#[derive(Debug)]
pub(crate) struct Gauges(pub(crate) Weak<Log>);

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(log) = self.0.upgrade() else { return Ok(()) };
        let DiskStats { table_bytes, body_bytes, memtable_bytes, stalled } = log.stats();
        for (name, help, value) in [
            ("store_table_bytes", "The size of RocksDB's table files.", table_bytes),
            ("store_body_bytes", "The size of the body files.", body_bytes),
            (
                "store_memtable_bytes",
                "Memory held by writes not yet in a table file.",
                memtable_bytes,
            ),
            (
                "store_stalled",
                "Whether RocksDB is slowing writes until compaction catches up.",
                stalled.into(),
            ),
        ] {
            let gauge = ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX));
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}

//! The store's Prometheus metrics.

use std::{fmt, sync::Weak, time::Instant};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{gauge::ConstGauge, histogram::Histogram},
    registry::{Registry, Unit},
};

use crate::{db::Db, engine::DiskStats};

/// A histogram of durations. All have the same buckets, so that they can be compared.
#[derive(Clone, Debug)]
pub struct Latency(Histogram);

impl Default for Latency {
    fn default() -> Self {
        let millis = [
            0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1000.0,
            5000.0,
        ];
        Self(Histogram::new(millis.map(|millis| millis / 1000.0)))
    }
}

impl Latency {
    /// Counts something that began at `start` and has just ended.
    pub fn observe_since(&self, start: Instant) {
        self.0.observe(start.elapsed().as_secs_f64());
    }

    /// Adds it as `NAME_seconds`.
    pub fn register(&self, registry: &mut Registry, name: &str, help: &str) {
        registry.register_with_unit(name, help, Unit::Seconds, self.0.clone());
    }
}

/// Weak, so that a registry keeps no store open.
#[derive(Debug)]
pub(crate) struct Gauges(pub(crate) Weak<Db>);

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(db) = self.0.upgrade() else { return Ok(()) };
        let DiskStats { table_bytes, memtable_bytes, stalled } = db.engine.stats();
        for (name, help, value) in [
            ("store_table_bytes", "The size of RocksDB's table files.", table_bytes),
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

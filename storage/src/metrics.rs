//! A histogram for Prometheus.

use std::time::Instant;

use prometheus_client::{
    metrics::histogram::Histogram,
    registry::{Registry, Unit},
};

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

//! What the broker counts. It counts stored messages as it applies the log, so every replica counts them.

use std::fmt;

use holdfast_queue::view::reached::{KINDS, Reached};
use holdfast_storage::Latency;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{Budget, Lane};

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub(crate) stored_messages: Counter,
    pub(crate) stored_bytes: Counter,
    pub(crate) dead_letters: Counter,
    pub(crate) sends: Latency,
    pub(crate) failed_logins: Counter,
    pub(crate) slowed_sends: Counter,
    pub(crate) slowed_deliveries: Counter,
    quota_refusals: Family<[(&'static str, &'static str); 1], Counter>,
    delivered_messages: Counter,
    delivered_bytes: Counter,
}

impl Metrics {
    pub(crate) fn count_delivered(&self, messages: usize, bytes: u64) {
        self.delivered_messages.inc_by(messages as u64);
        self.delivered_bytes.inc_by(bytes);
    }

    pub(crate) fn count_refusal(&self, quota: &'static str) {
        self.quota_refusals.get_or_create(&[("quota", quota)]).inc();
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("stored_messages", "Messages that took an offset", &self.stored_messages),
            ("stored_bytes", "Bytes of the messages that took an offset", &self.stored_bytes),
            (
                "delivered_messages",
                "Messages that this node gave to pulls and receives",
                &self.delivered_messages,
            ),
            (
                "delivered_bytes",
                "Bytes of the messages that this node gave out",
                &self.delivered_bytes,
            ),
            ("dead_letters", "Messages that leased delivery gave up on", &self.dead_letters),
            ("failed_logins", "Requests with a wrong access key or secret", &self.failed_logins),
            ("slowed_sends", "Sends whose ack waited for their user's rate", &self.slowed_sends),
            (
                "slowed_deliveries",
                "Times that a pull or receive waited for its group's rate",
                &self.slowed_deliveries,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        for quota in ["rate", "stored_bytes", "connections"] {
            self.quota_refusals.get_or_create(&[("quota", quota)]).inc_by(0);
        }
        registry.register(
            "quota_refusals",
            "Requests refused by a user's quota",
            self.quota_refusals.clone(),
        );
        self.sends.register(registry, "send", "From a send's arrival at this node to its ack");
    }
}

/// Read at each scrape, so that taking room counts nothing twice.
pub(crate) struct BudgetMetrics(pub(crate) Budget);

impl fmt::Debug for BudgetMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BudgetMetrics")
    }
}

impl Collector for BudgetMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let [limit, used] = [(); 2].map(|()| Family::<_, Gauge>::default());
        let [waits, refusals] = [(); 2].map(|()| Family::<_, Counter>::default());
        for lane in Lane::ALL {
            let (usage, label) = (self.0.usage(lane), [("lane", lane.as_str())]);
            limit.get_or_create(&label).set(usage.limit.try_into().unwrap_or(i64::MAX));
            used.get_or_create(&label).set(usage.used.try_into().unwrap_or(i64::MAX));
            waits.get_or_create(&label).inc_by(usage.waits);
            refusals.get_or_create(&label).inc_by(usage.refusals);
        }
        for (name, help, family) in [
            (
                "memory_limit_bytes",
                "The size of each lane of the budget",
                &limit as &dyn EncodeMetric,
            ),
            ("memory_used_bytes", "What clients have taken of each lane", &used),
            ("memory_waits", "Times that a request had to wait for memory", &waits),
            ("memory_refusals", "Requests that were refused for lack of memory", &refusals),
        ] {
            family.encode(encoder.encode_descriptor(name, help, None, family.metric_type())?)?;
        }
        Ok(())
    }
}

/// Tells the limits that are reached, and the number of leases in memory.
pub(crate) struct LimitMetrics(pub(crate) Box<dyn Fn() -> (Vec<Reached>, usize) + Send + Sync>);

impl fmt::Debug for LimitMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LimitMetrics")
    }
}

impl Collector for LimitMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (reached, leases) = (Family::<_, Gauge>::default(), <Gauge>::default());

        let (limits, cached) = self.0();
        for kind in KINDS {
            let count = limits.iter().filter(|it| it.kind == kind).count();
            reached.get_or_create(&[("limit", kind)]).set(count.try_into().unwrap_or(i64::MAX));
        }
        leases.set(cached.try_into().unwrap_or(i64::MAX));
        for (name, help, metric) in [
            (
                "limits_reached",
                "Topics, groups or users that are at a limit",
                &reached as &dyn EncodeMetric,
            ),
            ("cached_leases", "Open leases that this node has in memory", &leases),
        ] {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)?;
        }
        Ok(())
    }
}

//! The metrics of the client ports.

use holdfast_proto::v1::ERROR_CODE_KEY;
use http::Response;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, info::Info},
    registry::Registry,
};

pub(super) struct Metrics {
    pub(super) connections: Gauge,
    /// By code, of which there are few.
    failures: Family<[(&'static str, String); 1], Counter>,
}

impl Metrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let metrics = Self { connections: Gauge::default(), failures: Family::default() };
        registry.register(
            "build",
            "This node's release",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        registry.register("connections", "Open client connections", metrics.connections.clone());
        registry.register(
            "failed_requests",
            "HTTP and unary gRPC requests that failed",
            metrics.failures.clone(),
        );
        metrics
    }

    pub(super) fn count_failure<B>(&self, response: &Response<B>) {
        if let Some(code) =
            response.headers().get(ERROR_CODE_KEY).and_then(|code| code.to_str().ok())
        {
            self.failures.get_or_create(&[("code", code.to_owned())]).inc();
        }
    }
}

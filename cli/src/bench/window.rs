//! The timing of a run: a warm-up, then the part that is measured.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::Args;
use holdfast_node::parse;
use tokio::time::sleep_until;

use super::Stage;

/// Far enough to mean "never", and near enough to add to any instant.
pub(super) const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Debug, Args)]
pub(super) struct Timing {
    /// How long to send before measuring
    #[arg(long, default_value = "1s", value_parser = parse::duration)]
    warmup: Duration,
    /// How long to measure
    #[arg(long, default_value = "10s", value_parser = parse::duration)]
    duration: Duration,
}

pub(super) struct Window {
    pub(super) began: Instant,
    pub(super) opens: Instant,
    planned_close: Instant,
    early_close: OnceLock<Instant>,
}

impl Window {
    pub(super) fn start(timing: &Timing) -> Self {
        Self::of(timing.warmup, timing.duration)
    }

    pub(super) fn of(warmup: Duration, duration: Duration) -> Self {
        let began = Instant::now();
        let opens = began + warmup.min(FOREVER);
        let planned_close = opens + duration.min(FOREVER);
        Self { began, opens, planned_close, early_close: OnceLock::new() }
    }

    /// Announces the phases around `sending`. Ctrl-C closes the window.
    pub(super) async fn around<T>(
        &self,
        stage: &Stage,
        leader: &str,
        sending: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let announce = async {
            sleep_until(self.opens.into()).await;
            stage.measuring(leader);
            std::future::pending().await
        };
        let sent = tokio::select! {
            biased;
            ended = announce => ended,
            sent = stage.interrupt.during(sending, || self.close()) => sent,
        };
        self.close();
        stage.draining();
        sent
    }

    pub(super) fn close(&self) {
        self.early_close.get_or_init(|| Instant::now().min(self.planned_close));
    }

    fn closes(&self) -> Instant {
        self.early_close.get().copied().unwrap_or(self.planned_close)
    }

    pub(super) fn is_sending(&self) -> bool {
        Instant::now() < self.closes()
    }

    pub(super) fn contains(&self, time: Instant) -> bool {
        (self.opens..self.closes()).contains(&time)
    }

    pub(super) fn length(&self) -> Duration {
        self.closes().saturating_duration_since(self.opens)
    }
}

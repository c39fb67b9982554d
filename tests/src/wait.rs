//! Waiting on conditions, with deadlines that a busy machine still meets.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// How long anything may take before a test calls it stuck.
pub const PATIENCE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Repeats `probe` until it succeeds. After [`PATIENCE`], fails with `what` and the probe's last error.
pub async fn eventually<T, F: Future<Output = Result<T>>>(
    what: &str,
    probe: impl FnMut() -> F,
) -> Result<T> {
    eventually_within(PATIENCE, what, probe).await
}

/// [`eventually`], with a limit of one's own.
pub async fn eventually_within<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> F,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut last_error = anyhow!("the first try never ended");
    let mut pause = FIRST_PAUSE;
    while Instant::now() < deadline {
        match timeout_at(deadline, probe()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last_error = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Err(last_error.context(format!("waited {limit:?} until {what}")))
}

/// Awaits `future`, and fails with `what` if that takes longer than [`PATIENCE`].
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(PATIENCE, future).await.with_context(|| format!("waited {PATIENCE:?} until {what}"))
}

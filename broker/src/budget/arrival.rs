//! How fast a client must be while the node keeps memory for it.

use std::{fmt, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::Tab;

/// While others wait for its room, a client must send or read [`STEP_BYTES`] within each such time.
pub const STEP_TIME: Duration = Duration::from_secs(2);
/// See [`STEP_TIME`].
pub const STEP_BYTES: usize = 64 << 10;
/// How long a body may take to arrive, once there is room for it.
const BODY_TIME: Duration = Duration::from_secs(60);

/// Why a body was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TooSlow {
    /// Others were waiting for its room.
    InTheWay,
    /// Its time ran out.
    Late,
}

impl fmt::Display for TooSlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InTheWay => {
                f.write_str("the body arrived too slowly while others waited for memory")
            }
            Self::Late => write!(f, "the body did not arrive within {BODY_TIME:?}"),
        }
    }
}

impl std::error::Error for TooSlow {}

/// The progress of one body.
pub struct Arrival<'a> {
    tab: &'a Tab,
    began: Instant,
    step_began: Instant,
    step_bytes: usize,
}

impl<'a> Arrival<'a> {
    /// Starts the clock.
    pub fn begin(tab: &'a Tab) -> Self {
        let began = Instant::now();
        Self { tab, began, step_began: began, step_bytes: 0 }
    }

    /// Waits for `read`. It sets no timer if that is ready.
    pub async fn next<T>(&self, read: impl Future<Output = T>) -> Result<T, TooSlow> {
        let too_slow = async {
            sleep_until(self.step_began + STEP_TIME).await;
            while !self.tab.is_in_the_way() {
                sleep(STEP_TIME / 8).await;
            }
        };
        tokio::select! {
            biased;
            read = read => Ok(read),
            () = too_slow => Err(TooSlow::InTheWay),
            () = async { sleep_until(self.began + BODY_TIME).await } => Err(TooSlow::Late),
        }
    }

    /// Notes what [`next`](Self::next) has brought.
    pub fn count(&mut self, bytes: usize) {
        self.step_bytes += bytes;
        if self.step_bytes >= STEP_BYTES {
            (self.step_began, self.step_bytes) = (Instant::now(), 0);
        }
    }
}

//! Ctrl-C ends the sending early and leaves the run to report. At any other time it ends the run.

use std::cell::Cell;

use anyhow::{Result, ensure};
use tokio::{signal::ctrl_c, sync::Notify};

#[derive(Default)]
pub(super) struct Interrupt {
    sending: Cell<bool>,
    pressed: Notify,
}

impl Interrupt {
    /// Listens for the whole run, and returns only to end it.
    pub(super) async fn listen<T>(&self) -> Result<T> {
        loop {
            ctrl_c().await?;
            ensure!(self.sending.replace(false), "interrupted");
            self.pressed.notify_one();
        }
    }

    /// Awaits `sending`, and calls `stop` if Ctrl-C is pressed meanwhile.
    pub(super) async fn during<T>(&self, sending: impl Future<Output = T>, stop: impl Fn()) -> T {
        self.sending.set(true);
        tokio::pin!(sending);
        loop {
            tokio::select! {
                () = self.pressed.notified() => stop(),
                sent = &mut sending => {
                    self.sending.set(false);
                    return sent;
                }
            }
        }
    }
}

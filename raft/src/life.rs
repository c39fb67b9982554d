//! The tasks of a replica, and their end.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(crate) struct Life {
    pub(crate) stop: CancellationToken,
    pub(crate) tasks: TaskTracker,
    /// Why the replica has stopped by itself, once it has.
    pub(crate) failure: watch::Sender<Option<String>>,
}

impl Life {
    /// Runs a task until it ends or the replica stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Stops taking part, for good. The first reason given is kept.
    pub(crate) fn fail(&self, reason: impl ToString) {
        if self.failure.borrow().is_none() && !self.stop.is_cancelled() {
            let reason = reason.to_string();
            tracing::error!(%reason, "this node has stopped replicating");
            self.failure.send_replace(Some(reason));
        }
    }
}

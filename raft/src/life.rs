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

    /// [`spawn`](Self::spawn), within the caller's task.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.tasks.track_future(self.stop.run_until_cancelled(work)).await
    }

    /// The life of a shard's replica. It ends with this one, and either's failure is that of both.
    pub(crate) fn child(&self) -> Self {
        let (stop, failure) = (self.stop.child_token(), self.failure.clone());
        Self { stop, tasks: TaskTracker::new(), failure }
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

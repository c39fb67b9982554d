//! A process: a tokio runtime of its own that runs only when it is stepped, and takes no time to do so.

use std::sync::Arc;

use tokio::{
    runtime::{Builder, LocalRuntime},
    sync::Notify,
    task::yield_now,
};

use super::host::SimHost;
use crate::system::{self, Micros};

pub(super) struct Process {
    pub(super) runtime: LocalRuntime,
    pub(super) host: SimHost,
    idle: Arc<Notify>,
    /// When it is next stepped, unless a packet or a job comes first.
    next_look: Micros,
}

impl Process {
    pub(super) fn new() -> Self {
        let (idle, mut builder) = (Arc::new(Notify::new()), Builder::new_current_thread());
        let about_to_sleep = idle.clone();
        builder.enable_time().on_thread_park(move || about_to_sleep.notify_one());
        let runtime = builder.build_local(Default::default()).expect("it needs no resources");
        Self { runtime, host: SimHost::default(), idle, next_look: 0 }
    }

    pub(super) fn wake(&mut self) {
        self.next_look = 0;
    }

    pub(super) fn due(&self) -> Micros {
        self.host.next_job().map_or(self.next_look, |due| due.min(self.next_look))
    }

    /// Runs until no task and no job can. `took` tells how long the job that has just run would have taken.
    ///
    /// tokio does not tell when its next timer is due, so that is looked for again within `slack`.
    pub(super) fn step(&mut self, slack: Micros, mut took: impl FnMut() -> Micros) {
        self.runtime.block_on(async {
            // This fires the timers.
            yield_now().await;
            loop {
                self.idle.notified().await;
                let Some(mut job) = self.host.due_job() else { return };
                took();
                job.work.take().into_iter().for_each(|work| work());
                match took() {
                    0 => _ = job.done.send(()),
                    time => self.host.put_off(job, time),
                }
            }
        });
        self.next_look = system::now() + rand::random_range(slack / 2..=slack);
    }

    pub(super) fn end(self) {
        let (handle, Self { runtime, host, .. }) = (self.runtime.handle().clone(), self);
        drop(runtime);
        let _for_what_is_dropped = handle.enter();
        host.close_all();
    }
}

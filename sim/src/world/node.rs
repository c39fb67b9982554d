//! One run of `holdfast serve`: its process, and the thread that flushes its store.

use std::sync::{Arc, Weak, mpsc};

use anyhow::Result;
use futures::FutureExt;
use holdfast_node::{End, Surroundings, config::Settings};
use holdfast_storage::{Disk, Flusher, MemoryFiles, Store};
use tokio::{sync::oneshot, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::process::Process;
use crate::system::{self, Micros};

pub(super) struct Node {
    pub(super) process: Process,
    pub(super) stop: CancellationToken,
    files: MemoryFiles,
    serving: JoinHandle<Result<End>>,
    opening: oneshot::Receiver<Weak<Store>>,
    store: Weak<Store>,
    new_flushers: mpsc::Receiver<Flusher>,
    flusher: Option<Flusher>,
    /// When the flusher's fsync returns, if it is in one.
    syncing_until: Option<Micros>,
}

impl Node {
    pub(super) fn start(settings: Settings, files: MemoryFiles, table_bytes: u64) -> Self {
        let (process, stop) = (Process::new(), CancellationToken::new());
        let ((opened, opening), (hand_over, new_flushers)) = (oneshot::channel(), mpsc::channel());
        let surroundings = Surroundings {
            host: Arc::new(process.host.clone()),
            disk: Disk::in_memory(files.clone(), table_bytes, move |it| _ = hand_over.send(it)),
            raft_runtime: process.runtime.handle().clone(),
            opened,
        };
        let signalled = stop.clone();
        let serve = async move { holdfast_node::serve(&settings, surroundings, signalled).await };
        let serving = process.runtime.spawn_local(serve);
        let (store, flusher, syncing_until) = Default::default();
        Self { process, stop, files, serving, opening, store, new_flushers, flusher, syncing_until }
    }

    pub(super) fn store(&mut self) -> Option<Arc<Store>> {
        if let Ok(store) = self.opening.try_recv() {
            self.store = store;
        }
        self.store.upgrade()
    }

    pub(super) fn due(&self) -> Micros {
        self.process.due().min(self.syncing_until.unwrap_or(Micros::MAX))
    }

    /// An fsync takes up to `fsync`. Returns how the node has ended, if it has.
    pub(super) fn step(&mut self, slack: Micros, fsync: Micros) -> Option<Result<End>> {
        let fsync = || rand::random_range(fsync / 4..=fsync);
        if self.syncing_until.take_if(|until| *until <= system::now()).is_some() {
            self.flusher.iter_mut().for_each(Flusher::finish);
        }
        let mut syncs = 0;
        self.process.step(slack, || {
            let before = std::mem::replace(&mut syncs, self.files.syncs());
            if syncs > before { fsync() } else { 0 }
        });
        if let Ok(flusher) = self.new_flushers.try_recv() {
            self.flusher = Some(flusher);
        }
        if let Some(flusher) = self.flusher.as_mut().filter(|_| self.syncing_until.is_none()) {
            if flusher.begin() {
                self.syncing_until = Some(system::now() + fsync());
            } else {
                flusher.finish();
            }
        }
        let has_ended = self.serving.is_finished();
        has_ended.then(|| (&mut self.serving).now_or_never().expect("it has finished")?)
    }
}

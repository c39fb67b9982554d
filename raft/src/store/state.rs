//! Applies committed entries to the machine.
//!
//! The store *is* the snapshot: the state is durable by itself, so building one copies nothing, and sending
//! one exports whatever the state is by then.

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use holdfast_storage::{Error, Result, Staged, Txn};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

use super::applying::{Applying, Effect};
use super::log::BATCH_BYTES;
use super::{PURGED, Progress, StoreHandle, encode, snapshot_meta};
use crate::error::TooOld;
use crate::life::Life;
use crate::machine::{AnyMachine, AnyReply};
use crate::memory::{Memory, Tip};
use crate::propose::Outbox;
use crate::types::{Command, Entry, LogId, Proposal, StoredMembership, Types};

/// Keeps one transaction, and the wait of the first reply in it, short.
const BATCH_ENTRIES: usize = 1024;

/// The files of a snapshot that was received. This node's own has none.
pub(crate) type SnapshotData = Option<Staged>;
pub(crate) type Snapshot = SnapshotOf<Types, SnapshotData>;
pub(crate) type SnapshotMeta = SnapshotMetaOf<Types>;

/// How far the machine has published.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Applied {
    pub(crate) index: Option<u64>,
    pub(crate) time_ms: u64,
    pub(crate) format: u32,
}

/// Those who are told what has been applied.
pub(crate) struct Audience {
    pub(crate) applied: watch::Sender<Applied>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) snapshots: Counter,
    /// Is failed by a format that is too new.
    pub(crate) life: Life,
}

pub(crate) struct StateMachine {
    store: StoreHandle,
    applier: Arc<Mutex<Applier>>,
}

struct Applier {
    store: StoreHandle,
    audience: Audience,
    state: Applying,
    /// Replies to this node's own proposals, held until their batch is published.
    replies: Vec<(u64, AnyReply)>,
}

impl StateMachine {
    pub(crate) fn open(
        store: StoreHandle,
        machine: AnyMachine,
        newest_format: u32,
        audience: Audience,
    ) -> Result<Self> {
        let state = Applying::new(&store, machine, newest_format)?;
        let mut applier = Applier { store: store.clone(), audience, state, replies: Vec::new() };
        applier.release();
        Ok(Self { store, applier: Arc::new(Mutex::new(applier)) })
    }

    /// Runs `work` on a thread that may block. Its failure faults the store.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Applier) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let applier = self.applier.clone();
        Ok(self
            .store
            .run(move |store| work(&mut applier.lock()).map_err(|error| store.fail(error)))
            .await?)
    }

    async fn meta(&self) -> io::Result<SnapshotMeta> {
        self.with(|applier| snapshot_meta(&applier.store.read())).await
    }

    async fn apply_batch(&self, batch: Vec<EntryResponder<Types>>) -> io::Result<()> {
        let (entries, responders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        self.with(|applier| applier.apply(entries)).await?.map_err(io::Error::other)?;
        responders.into_iter().flatten().for_each(|responder| responder.send(()));
        Ok(())
    }
}

impl Applier {
    fn apply(&mut self, entries: Vec<Entry>) -> Result<Result<(), TooOld>> {
        let (store, outbox) = (self.store.clone(), self.audience.outbox.clone());
        let is_ours = |it: &Proposal| (it.origin, it.boot) == (outbox.origin, outbox.boot);
        let (mut txn, mut bytes) = (store.txn(), 0);
        for mut entry in entries {
            if bytes >= BATCH_BYTES {
                self.commit(std::mem::replace(&mut txn, store.txn()))?;
                bytes = 0;
            }
            if let EntryPayload::Normal(Command::Run { proposal, .. }) = &mut entry.payload {
                let missing = || Error::Bug(format!("log entry {} is missing", entry.log_id.index));
                proposal.payload = store.payload(entry.log_id.index)?.ok_or_else(missing)?;
                bytes += proposal.payload.len();
            }
            match self.state.apply(&mut txn, entry)? {
                Effect::Ran(it, reply) if is_ours(&it) => self.replies.push((it.seq, reply)),
                Effect::Early(it) if is_ours(&it) => outbox.came_early(it.pass),
                Effect::TooOld(too_old) => {
                    self.audience.life.fail(too_old);
                    return Ok(Err(too_old));
                }
                Effect::Ran(..) | Effect::Early(_) | Effect::None => {}
            }
        }
        self.commit(txn).map(Ok)
    }

    fn commit(&mut self, txn: Txn<'_>) -> Result<()> {
        self.state.commit(txn)?;
        self.release();
        Ok(())
    }

    /// Lets proposers and barriers go on. The machine must have published.
    fn release(&mut self) {
        let Progress { format, applied, time_ms, .. } = self.state.progress;
        self.audience.applied.send_replace(Applied { index: applied.index(), time_ms, format });
        for (seq, reply) in self.replies.drain(..) {
            self.audience.outbox.applied(seq, Some(reply));
        }
        if let Some(id) = applied {
            let first_ms = self.state.era.and_then(|(_, era)| era.first_ms);
            self.audience.memory.applied(self.store.identity().cluster, Tip { id, first_ms });
        }
    }

    fn install(&mut self, staged: Staged, last: Option<LogId>) -> Result<()> {
        // The pointer moves in the same step, or a crash would leave a state beyond the log.
        let purged = last.map(|last| encode(&last));
        self.store.install(staged, purged.as_deref().map(|purged| (PURGED, purged)).as_slice())?;
        self.state.reload(&self.store)?;
        self.release();
        let outbox = &self.audience.outbox;
        if let Some(seq) = self.state.progress.sequences.last(outbox.origin, outbox.boot) {
            outbox.applied(seq, None);
        }
        // The snapshot may have passed over the copies that would have shown a gap.
        outbox.rewind();
        self.audience.snapshots.inc();
        Ok(())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Handle;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.meta().await?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut batch = Vec::new();
        while let Some(next) = entries.try_next().await? {
            batch.push(next);
            if batch.len() >= BATCH_ENTRIES {
                self.apply_batch(std::mem::take(&mut batch)).await?;
            }
        }
        if batch.is_empty() { Ok(()) } else { self.apply_batch(batch).await }
    }

    async fn get_snapshot_builder(&mut self) -> Self::SnapshotBuilder {
        Handle(self.meta().await)
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        data: SnapshotData,
    ) -> io::Result<()> {
        let staged =
            data.ok_or_else(|| io::Error::other("only a received snapshot can be installed"))?;
        let last = meta.last_log_id;
        self.with(move |applier| applier.install(staged, last)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let meta = self.meta().await?;
        Ok(meta.last_log_id.is_some().then_some(Snapshot { meta, snapshot: None }))
    }
}

/// Where the state stood when openraft asked for a snapshot.
pub(crate) struct Handle(io::Result<SnapshotMeta>);

impl RaftSnapshotBuilder<Types> for Handle {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let meta = self.0.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Snapshot { meta: meta.clone(), snapshot: None })
    }
}

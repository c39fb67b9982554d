//! openraft's storage suite, and what it leaves out.

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use holdfast_storage::{Changes, DataDir, Options, Result, Txn};
use openraft::entry::RaftEntry;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{EntryResponder, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftLogReader, StorageError};
use tempfile::TempDir;

use super::{
    Audience, Exporting, LogStore, Snapshot, SnapshotData, SnapshotMeta, StateMachine, StoreHandle,
};
use crate::config::NEWEST_FORMAT;
use crate::machine::{Committed, Erased, Machine};
use crate::memory::Memory;
use crate::propose::Outbox;
use crate::types::{Entry, LogId, StoredMembership, Types};

pub(super) struct Idle;

impl Machine for Idle {
    type Reply = ();

    fn apply(&mut self, _: &mut Txn<'_>, _: Committed) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, _: Changes) -> Result<()> {
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The suite hands one machine's snapshot straight to another, so this does the transport's part.
struct Shipping(StateMachine, StoreHandle);

impl RaftStateMachine<Types> for Shipping {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = super::state::Handle;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        self.0.applied_state().await
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        self.0.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> Self::SnapshotBuilder {
        self.0.get_snapshot_builder().await
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        data: SnapshotData,
    ) -> io::Result<()> {
        self.0.install_snapshot(meta, data).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let Some(Snapshot { meta, .. }) = self.0.get_current_snapshot().await? else {
            return Ok(None);
        };
        let (mut export, mut staging) =
            (Exporting::start(&self.1, 0, u64::MAX).await?, self.1.stage()?);
        assert_eq!(export.meta, meta);
        while let Some(chunk) = export.next_chunk().await? {
            staging.write(&chunk)?;
        }
        Ok(Some(Snapshot { meta, snapshot: Some(staging.finish()?) }))
    }
}

struct OnDisk;

impl StoreBuilder<Types, LogStore, Shipping, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, LogStore, Shipping), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let store = DataDir::lock(dir.path()).unwrap().open(1, &Options::default()).unwrap();
        let audience = Audience {
            applied: Default::default(),
            outbox: Arc::new(Outbox::new(Default::default(), 1, 0)),
            memory: Arc::new(Memory::open(&store, None, None, 1).unwrap()),
            snapshots: Default::default(),
            life: Default::default(),
        };
        let (store, machine) = (StoreHandle::offline(&store), Box::new(Erased(Idle)));
        let state = StateMachine::open(store.clone(), machine, NEWEST_FORMAT, audience).unwrap();
        Ok((dir, LogStore::open(store.clone()).unwrap(), Shipping(state, store)))
    }
}

#[tokio::test]
async fn passes_in_full() {
    Suite::test_all(OnDisk).await.unwrap();
}

#[tokio::test]
async fn apply_never_passes_over_a_missing_entry() {
    let (_dir, mut log, _) = OnDisk.build().await.unwrap();
    let leader = LeaderId { term: 1, node_id: Default::default() };
    let blank = |index| Entry::new_blank(LogId::new(leader, index));
    log.blocking_append([0, 1, 3].map(blank)).await.unwrap();
    let read: io::Result<Vec<_>> = log.entries_stream(0..3).await.try_collect().await;
    assert_eq!(read.unwrap_err().to_string(), "internal error: log entry 2 is missing");
}

#[tokio::test]
async fn replication_is_never_told_that_a_range_is_empty() {
    let (_dir, mut log, _) = OnDisk.build().await.unwrap();
    let leader = LeaderId { term: 1, node_id: Default::default() };
    log.blocking_append([Entry::new_blank(LogId::new(leader, 0))]).await.unwrap();
    assert_eq!(log.limited_get_log_entries(0, 3).await.unwrap().len(), 1);
    let beyond = log.limited_get_log_entries(1, 3).await;
    assert_eq!(beyond.unwrap_err().to_string(), "internal error: log entry 1 is missing");
}

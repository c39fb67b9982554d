//! Refills a node that the log no longer can.
//!
//! The receiver says how far it has applied, the leader streams its state and the bodies past that point, and
//! the receiver installs them only once all have arrived. Until then a crash of either side changes nothing.

use std::io;
use std::time::Duration;

use openraft::raft::SnapshotResponse;
use serde::{Deserialize, Serialize};

use super::Replication;
use crate::error::{TooOld, invalid};
use crate::peer::{Callee, Link, Purpose, within};
use crate::store::{Exporting, Snapshot, SnapshotMeta};
use crate::types::{MemberId, Types, Vote};

/// One chunk may wait for a disk that is busy with much else.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);
const INSTALL_TIMEOUT: Duration = Duration::from_secs(600);
/// An export is too costly to repeat at the pace of a failed append.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) enum Part {
    /// Followed by the chunk as its payload.
    Chunk,
    End {
        format: u32,
        vote: Vote,
        meta: SnapshotMeta,
    },
}

impl Replication {
    pub(super) async fn send_snapshot(
        &self,
        target: MemberId,
        vote: Vote,
    ) -> io::Result<SnapshotResponse<Types>> {
        self.calls.await_member(target).await?;
        let link = self.calls.connect(Callee::Member(target), Purpose::Snapshot).await?;
        tracing::info!(group = %self.consensus.group, to = target.node, "sending a snapshot");
        let sent = self.stream(link, vote).await;
        match &sent {
            Ok(_) => _ = self.counters.snapshots_sent.inc(),
            Err(error) => {
                tracing::warn!(group = %self.consensus.group, to = target.node, %error, "a snapshot did not get through");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        sent
    }

    async fn stream(&self, mut link: Link, vote: Vote) -> io::Result<SnapshotResponse<Types>> {
        let first_entry = within(CHUNK_TIMEOUT, link.reader.message()).await?;
        let mut export = Exporting::start(
            &self.consensus.store,
            first_entry,
            self.consensus.config.snapshot_rate,
        )
        .await?;
        // The export is newer than openraft's request for it, and a later leader's entries are not ours to send.
        if export.meta.last_log_id.is_some_and(|last| last.leader_id > vote.leader_id) {
            return Err(io::Error::other("this node no longer leads"));
        }
        while let Some(chunk) = export.next_chunk().await? {
            link.writer.push(&Part::Chunk, vec![chunk])?;
            within(CHUNK_TIMEOUT, link.writer.flush()).await?;
        }
        let format = export.progress.format;
        within(INSTALL_TIMEOUT, link.ask(&Part::End { format, vote, meta: export.meta })).await
    }

    pub(crate) async fn receive_snapshot(&self, mut link: Link) -> io::Result<()> {
        let first_entry = self.consensus.applied.borrow().index.map_or(0, |applied| applied + 1);
        link.writer.send(&first_entry).await?;

        // If this fails, what was staged is dropped, and its files with it.
        let unwritable = |error: &io::Error| tracing::warn!(%error, "cannot write a snapshot");
        let store = &self.consensus.store;
        let mut staging = store.run(|store| store.stage()).await.inspect_err(unwritable)?;
        let (format, vote, meta) = loop {
            let chunk = match within(CHUNK_TIMEOUT, link.reader.frame()).await? {
                (Part::End { format, vote, meta }, _) => break (format, vote, meta),
                (Part::Chunk, mut payloads) => {
                    payloads.pop().ok_or_else(|| invalid("a snapshot's chunk is missing"))?
                }
            };
            self.disk.check_room()?;
            self.counters.snapshot_bytes_received.inc_by(chunk.len() as u64);
            let written = store.run(move |_| staging.write(&chunk).map(|()| staging));
            staging = written.await.inspect_err(unwritable)?;
        };
        let staged = store.run(|_| staging.finish()).await.inspect_err(unwritable)?;
        TooOld::check(format, self.consensus.config.newest_format)
            .inspect_err(|too_old| self.life.fail(too_old))
            .map_err(invalid)?;

        let index = meta.last_log_id.map(|last| last.index);
        let installed = self
            .consensus
            .raft()
            .install_full_snapshot(vote, Snapshot { meta, snapshot: Some(staged) })
            .await;
        let response = installed.map_err(io::Error::other)?;
        tracing::info!(group = %self.consensus.group, index, "received a snapshot");
        link.writer.send(&response).await
    }
}

//! Refills a node that the log no longer can.
//!
//! The receiver says how far it has applied, the leader streams its state and the bodies past that point, and
//! the receiver installs them only once all have arrived. Until then a crash of either side changes nothing.

use std::io;
use std::time::Duration;

use openraft::raft::SnapshotResponse;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::consensus::Core;
use crate::peer::connect::{connect, within};
use crate::peer::frame::{Link, invalid};
use crate::peer::hello::{Callee, Purpose};
use crate::store::{Exporting, Snapshot, SnapshotMeta};
use crate::types::{MemberId, Types, Vote};
use crate::{TooOld, blocking};

/// One chunk may wait for a disk that is busy with much else.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);
const INSTALL_TIMEOUT: Duration = Duration::from_secs(600);
/// An export is too costly to repeat at the pace of a failed append.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
enum Part {
    /// Followed by the chunk as its payload.
    Chunk,
    End {
        format: u32,
        vote: Vote,
        meta: SnapshotMeta,
    },
}

pub(crate) async fn send(
    core: &Core,
    target: MemberId,
    vote: Vote,
) -> io::Result<SnapshotResponse<Types>> {
    let link = connect(core, Callee::Member(target), Purpose::Snapshot).await?;
    tracing::info!(to = target.node, "sending a snapshot");
    let sent = stream(core, link, vote).await;
    match &sent {
        Ok(_) => _ = core.counters.snapshots_sent.inc(),
        Err(error) => {
            tracing::warn!(to = target.node, %error, "a snapshot did not get through");
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
    sent
}

async fn stream(core: &Core, mut link: Link, vote: Vote) -> io::Result<SnapshotResponse<Types>> {
    let first_entry = within(CHUNK_TIMEOUT, link.reader.message()).await?;
    let mut export =
        Exporting::start(core.store.clone(), first_entry, core.config.snapshot_rate).await?;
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

pub(crate) async fn receive(core: &Core, mut link: Link) -> io::Result<()> {
    let first_entry = core.applied.borrow().index.map_or(0, |applied| applied + 1);
    link.writer.send(&first_entry).await?;

    let (chunks, mut arriving) = mpsc::channel(2);
    let store = core.store.clone();
    let staging =
        blocking(move || store.stage(std::iter::from_fn(|| arriving.blocking_recv().map(Ok))));
    let reading = async move {
        loop {
            match within(CHUNK_TIMEOUT, link.reader.frame()).await? {
                (Part::End { format, vote, meta }, _) => {
                    return io::Result::Ok((link, format, vote, meta));
                }
                (Part::Chunk, mut payloads) => {
                    let chunk =
                        payloads.pop().ok_or_else(|| invalid("a snapshot's chunk is missing"))?;
                    core.disk.check_room()?;
                    core.counters.snapshot_bytes_received.inc_by(chunk.len() as u64);
                    chunks
                        .send(chunk)
                        .await
                        .map_err(|_| io::Error::other("cannot write the snapshot"))?;
                }
            }
        }
    };
    // If the reading fails, what was staged is dropped, and its files with it.
    let (staged, read) = tokio::join!(staging, reading);
    let staged = staged.inspect_err(|error| tracing::warn!(%error, "cannot write a snapshot"))?;
    let (mut link, format, vote, meta) = read?;
    TooOld::check(format, core.config.newest_format)
        .inspect_err(|too_old| core.fail(too_old))
        .map_err(invalid)?;

    let index = meta.last_log_id.map(|last| last.index);
    let installed =
        core.raft().install_full_snapshot(vote, Snapshot { meta, snapshot: Some(staged) }).await;
    let response = installed.map_err(io::Error::other)?;
    tracing::info!(index, "received a snapshot");
    link.writer.send(&response).await
}

//! Refills a node that the log no longer can.
//!
//! The receiver says how far it has applied, the leader streams its state and the bodies past that point, and
//! the receiver installs them only once all have arrived. Until then a crash of either side changes nothing.

use std::io;
use std::pin::pin;
use std::time::Duration;

use openraft::raft::SnapshotResponse;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Replication;
use crate::error::{TooOld, invalid};
use crate::peer::{Callee, Link, Purpose, Reader, Writer, within};
use crate::store::{Exporting, Snapshot, SnapshotMeta};
use crate::types::{MemberId, Types, Vote};

/// One chunk may wait for a disk that is busy with much else.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);
/// A move that no missing copy makes urgent leaves most of the network and the disks to clients.
const LEISURELY_SHARE: u64 = 4;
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
        let sent = self.stream(link, target, vote).await;
        match &sent {
            Ok(_) => _ = self.counters.snapshots_sent.inc(),
            Err(error) => {
                tracing::warn!(group = %self.consensus.group, to = target.node, %error, "a snapshot did not get through");
                sleep(RETRY_PAUSE).await;
            }
        }
        sent
    }

    async fn stream(
        &self,
        mut link: Link,
        target: MemberId,
        vote: Vote,
    ) -> io::Result<SnapshotResponse<Types>> {
        let first_entry = within(CHUNK_TIMEOUT, link.reader.message()).await?;
        let rate = || match self.calls.can_spare(target) {
            true => self.consensus.config.snapshot_rate.div_ceil(LEISURELY_SHARE),
            false => self.consensus.config.snapshot_rate,
        };
        let mut export = Exporting::start(&self.consensus.store, first_entry, rate()).await?;
        // The export is newer than openraft's request for it, and a later leader's entries are not ours to send.
        if export.meta.last_log_id.is_some_and(|last| last.leader_id > vote.leader_id) {
            return Err(io::Error::other("this node no longer leads"));
        }
        while let Some(chunk) = export.next_chunk().await? {
            link.writer.push(&Part::Chunk, vec![chunk])?;
            within(CHUNK_TIMEOUT, link.writer.flush()).await?;
            export.bytes_per_second = rate();
        }
        let format = export.progress.format;
        let end = Part::End { format, vote, meta: export.meta };
        within(CHUNK_TIMEOUT, link.writer.send(&end)).await?;
        await_answer(&mut link.reader).await
    }

    pub(crate) async fn receive_snapshot(&self, mut link: Link) -> io::Result<()> {
        let first_entry = self.consensus.applied.borrow().index.map_or(0, |applied| applied + 1);
        link.writer.send(&first_entry).await?;
        answer(&mut link.writer, self.install(&mut link.reader)).await
    }

    async fn install(&self, parts: &mut Reader) -> io::Result<SnapshotResponse<Types>> {
        // If this fails, what was staged is dropped, and its files with it.
        let unwritable = |error: &io::Error| tracing::warn!(%error, "cannot write a snapshot");
        let store = &self.consensus.store;
        let mut staging = store.run(|store| store.stage()).await.inspect_err(unwritable)?;
        let (format, vote, meta) = loop {
            let chunk = match within(CHUNK_TIMEOUT, parts.frame()).await? {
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
        Ok(response)
    }
}

/// Sends signs of life until `work` is done. An install may take any time, and a power cut closes no connection.
async fn answer<A: Serialize>(
    writer: &mut Writer,
    work: impl Future<Output = io::Result<A>>,
) -> io::Result<()> {
    let mut work = pin!(work);
    loop {
        match timeout(CHUNK_TIMEOUT / 6, &mut work).await {
            Ok(answer) => return writer.send(&Some(answer?)).await,
            // What has arrived is worth installing also if its sender has gone.
            Err(_) => _ = writer.send(&None::<A>).await,
        }
    }
}

async fn await_answer<A: DeserializeOwned>(reader: &mut Reader) -> io::Result<A> {
    loop {
        if let Some(answer) = within(CHUNK_TIMEOUT, reader.message()).await? {
            return Ok(answer);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_receiver_is_waited_for_and_a_silent_one_is_not() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (mut sender, mut receiver) = (Link::new(Box::new(near)), Link::new(Box::new(far)));
        let install = async {
            sleep(Duration::from_hours(1)).await;
            Ok(7_u8)
        };
        let (sent, got) = tokio::join!(
            answer(&mut receiver.writer, install),
            await_answer::<u8>(&mut sender.reader)
        );
        assert_eq!((sent.ok(), got.ok()), (Some(()), Some(7)));

        let began = Instant::now();
        let silence = await_answer::<u8>(&mut sender.reader).await.unwrap_err();
        assert_eq!((silence.kind(), began.elapsed()), (io::ErrorKind::TimedOut, CHUNK_TIMEOUT));
    }
}

//! Pipelined appends, which heartbeats use too on a connection of their own.
//!
//! Every append gets one reply, in order. A connection therefore outlives the streams that openraft opens
//! and drops on it: a new stream only has to skip the replies still owed to the last.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesOrdered;
use futures::{Stream, StreamExt};
use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::Replication;
use crate::clock::wall_ms;
use crate::config::MAX_NODES;
use crate::consensus::Consensus;
use crate::disk::{Disk, Disks};
use crate::error::invalid;
use crate::memory::{Mark, Marks};
use crate::peer::{Callee, Calls, Link, Purpose};
use crate::types::{LeaderId, MemberId, Types, take_payload, with_payload};

/// The most that may be sent and unanswered, which bounds the follower's memory too. The streams of a trunk share the
/// bytes, and each may always have one append on its way.
const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_APPENDS: usize = 256;

/// Followed by one payload for each entry.
#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    pub(super) request: AppendEntriesRequest<Types>,
    /// How long ago the leader heard from a quorum. Hearing from a leader that has none is no contact.
    pub(super) quorum_age: Option<Duration>,
    pub(super) disks: Disks,
    /// With a heartbeat: how far each member has come, so that any of them can tell on one that forgets.
    pub(super) heard: Option<Marks>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Appended {
    pub(super) result: StreamAppendResult<Types>,
    pub(super) wall_ms: u64,
    pub(super) disk_low: bool,
    /// What a success promises.
    pub(super) mark: Option<Mark>,
}

/// The leader's end.
pub(super) struct Appender {
    consensus: Arc<Consensus>,
    calls: Arc<Calls>,
    disk: Arc<Disk>,
    target: MemberId,
    purpose: Purpose,
    pipe: Option<Pipe>,
}

struct Pipe {
    target: MemberId,
    link: Link,
    /// When each unanswered append was sent, and its size.
    unanswered: VecDeque<(Instant, usize)>,
    unanswered_bytes: usize,
    /// How many of the unanswered belong to streams that are gone.
    orphans: usize,
    progress: Instant,
}

impl Appender {
    pub(super) fn new(replication: &Replication, target: MemberId, purpose: Purpose) -> Self {
        Self {
            consensus: replication.consensus.clone(),
            calls: replication.calls.clone(),
            disk: replication.disk.clone(),
            target,
            purpose,
            pipe: None,
        }
    }

    pub(super) fn stream<S>(
        &mut self,
        requests: S,
    ) -> impl Stream<Item = io::Result<StreamAppendResult<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    {
        futures::stream::try_unfold(
            (self, Some(requests), true),
            |(appender, mut requests, first)| async move {
                if first {
                    appender.begin(&mut requests).await?;
                }
                let result = appender
                    .next_result(&mut requests)
                    .await
                    .inspect_err(|_| appender.pipe = None)?;
                Ok(result.map(|result| (result, (appender, requests, false))))
            },
        )
    }

    /// Readies the connection for a new stream, and queues the stream's first request.
    async fn begin<S>(&mut self, requests: &mut Option<S>) -> io::Result<()>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    {
        self.pipe.take_if(|pipe| pipe.link.has_ended());
        if let Some(pipe) = &mut self.pipe {
            pipe.orphans = pipe.unanswered.len();
            return Ok(());
        }
        self.calls.await_member(self.target).await?;
        // openraft backs off inside the request stream, so dialling before polling it would spin.
        let Some(first) = next_request(requests).await else { return Ok(()) };
        let link = self.calls.connect(Callee::Member(self.target), self.purpose).await?;
        let progress = Instant::now();
        let mut pipe = Pipe {
            target: self.target,
            link,
            unanswered: VecDeque::new(),
            unanswered_bytes: 0,
            orphans: 0,
            progress,
        };
        pipe.push(first, &self.consensus, &self.disk, self.purpose)?;
        self.pipe = Some(pipe);
        Ok(())
    }

    async fn next_result<S>(
        &mut self,
        requests: &mut Option<S>,
    ) -> io::Result<Option<StreamAppendResult<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    {
        let Some(pipe) = &mut self.pipe else { return Ok(None) };
        while requests.is_some() || pipe.unanswered.len() > pipe.orphans {
            let in_window = pipe.link.writer.share_window(pipe.unanswered_bytes);
            let has_room = pipe.unanswered.is_empty()
                || pipe.unanswered.len() < WINDOW_APPENDS && in_window < WINDOW_BYTES;
            let may_stall = !pipe.unanswered.is_empty() && !pipe.link.is_on_trunk();
            tokio::select! {
                biased;
                written = pipe.link.writer.write_some(), if !pipe.link.writer.is_idle() => {
                    written?;
                    // A small write succeeds into the socket's buffer even when the peer is gone.
                    if !pipe.link.writer.is_idle() {
                        pipe.progress = Instant::now();
                    }
                }
                reply = pipe.link.reader.message::<Appended>() => {
                    let Appended { result, wall_ms, disk_low, mark } = reply?;
                    if let Some(mark) = mark {
                        self.consensus.memory.note(self.consensus.cluster(), self.target, mark);
                    }
                    let (sent, size) = pipe.unanswered.pop_front().ok_or_else(|| invalid("a reply to no append"))?;
                    pipe.unanswered_bytes -= size;
                    pipe.link.writer.share_window(pipe.unanswered_bytes);
                    pipe.progress = Instant::now();
                    self.consensus.clocks.lock().record(self.target, wall_ms, sent, pipe.progress);
                    self.disk.heard_from_follower(self.target, disk_low);
                    match pipe.orphans.checked_sub(1) {
                        Some(left) => pipe.orphans = left,
                        None => return Ok(Some(result)),
                    }
                }
                request = next_request(requests), if has_room && requests.is_some() => {
                    if let Some(request) = request {
                        pipe.push(request, &self.consensus, &self.disk, self.purpose)?;
                    }
                }
                () = sleep_until(pipe.progress + self.consensus.config.stall_timeout()), if may_stall => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
        }
        Ok(None)
    }
}

/// Polls `requests`, and clears it at its end.
async fn next_request<S: Stream + Unpin>(requests: &mut Option<S>) -> Option<S::Item> {
    let request = requests.as_mut()?.next().await;
    requests.take_if(|_| request.is_none());
    request
}

impl Pipe {
    fn push(
        &mut self,
        mut request: AppendEntriesRequest<Types>,
        consensus: &Consensus,
        disk: &Disk,
        purpose: Purpose,
    ) -> io::Result<()> {
        consensus.memory.check()?;
        let payloads = request.entries.iter_mut().map(take_payload).collect();
        let append = Append {
            request,
            quorum_age: consensus.contact_age(),
            disks: disk.verdict(),
            heard: (purpose == Purpose::Heartbeats && spreads_marks(consensus, self.target))
                .then(|| heard_by_leader(consensus)),
        };
        let size = self.link.writer.push(&append, payloads)?;
        let now = Instant::now();
        if self.unanswered.is_empty() {
            self.progress = now;
        }
        self.unanswered.push_back((now, size));
        self.unanswered_bytes += size;
        Ok(())
    }
}

/// The marks of many nodes are too large to go to all with each heartbeat. Learners get them from their survey.
fn spreads_marks(consensus: &Consensus, to: MemberId) -> bool {
    let view = consensus.view.borrow();
    view.stored.nodes().count() <= MAX_NODES
        || view.membership().voter_ids().any(|voter| voter == to)
}

fn heard_by_leader(consensus: &Consensus) -> Marks {
    // openraft counts the leader's own copy once that is synced, like any other.
    let own = consensus.inspect(|metrics| {
        let matched = metrics.replication.as_ref()?.get(&consensus.me)?;
        Some(consensus.memory.mark(metrics.vote.leader_id, *matched))
    });
    own.into_iter().for_each(|own| consensus.memory.note(consensus.cluster(), consensus.me, own));
    consensus.memory.marks()
}

impl Replication {
    /// The follower's end. It keeps reading while earlier appends wait for the disk, so that one fsync serves
    /// many of them and a slow disk does not look like a silent leader.
    pub(crate) async fn follow(&self, mut link: Link) -> io::Result<()> {
        let mut appending = FuturesOrdered::new();
        loop {
            tokio::select! {
                biased;
                Some(result) = appending.next() => {
                    let (leader, result): (_, StreamAppendResult<Types>) = result?;
                    let mark = result.as_ref().ok().map(|matched| self.consensus.memory.mark(leader, *matched));
                    mark.into_iter().for_each(|mark| self.consensus.memory.note(self.consensus.cluster(), self.consensus.me, mark));
                    let reply = Appended { result, wall_ms: wall_ms(), disk_low: self.disk.is_low(), mark };
                    link.writer.push(&reply, Vec::new())?;
                }
                written = link.writer.write_some(), if !link.writer.is_idle() => written?,
                frame = link.reader.frame::<Append>(), if appending.len() < WINDOW_APPENDS && link.writer.is_idle() => {
                    let (Append { mut request, quorum_age, disks, heard }, payloads) = frame?;
                    if payloads.len() != request.entries.len() {
                        return Err(invalid("an append's entries and payloads differ in number"));
                    }
                    if !request.entries.is_empty() {
                        self.disk.check_room()?;
                    }
                    heard.iter().for_each(|heard| self.consensus.memory.learn(self.consensus.cluster(), heard));
                    self.consensus.heard_from_leader(quorum_age);
                    // A deposed leader's messages are no sign of life from its successor.
                    if request.vote >= self.consensus.view.borrow().vote {
                        self.takeover.heard_leader();
                    }
                    self.disk.take_verdict(disks);
                    let entries = request.entries.into_iter().zip(payloads);
                    request.entries = entries.map(|(entry, payload)| with_payload(entry, payload)).collect();
                    // Unconstrained, so that the first poll always hands the request over and order is kept.
                    appending.push_back(tokio::task::unconstrained(append(&self.consensus, request)));
                }
            }
        }
    }
}

async fn append(
    consensus: &Consensus,
    request: AppendEntriesRequest<Types>,
) -> io::Result<(LeaderId, StreamAppendResult<Types>)> {
    let leader = request.vote.leader_id;
    let result = consensus.raft().append_entries(request).await.map_err(io::Error::other)?;
    Ok((leader, result.map_err(StreamAppendError::from)))
}

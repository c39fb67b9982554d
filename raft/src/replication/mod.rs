//! Raft's own traffic: votes, appends and snapshots. This is the side that openraft calls.

mod append;
#[cfg(test)]
mod fuzz;
mod snapshot;

use std::io;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use tokio::time::{Instant, sleep};

use self::append::Appender;
use crate::consensus::Consensus;
use crate::counters::Counters;
use crate::disk::Disk;
use crate::life::Life;
use crate::peer::{Ballot, Callee, Calls, Purpose, Request};
use crate::store::{Snapshot, SnapshotData};
use crate::survey::Survey;
use crate::takeover::Takeover;
use crate::types::{Member, MemberId, Types, Vote};

type Rpc<T> = Result<T, RPCError<Types>>;

pub(crate) struct Replication {
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) survey: Arc<Survey>,
    pub(crate) takeover: Arc<Takeover>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) life: Life,
    pub(crate) counters: Counters,
}

pub(crate) struct Network(pub(crate) Arc<Replication>);

impl Network {
    fn peer(&self, target: MemberId, member: &Member, purpose: Purpose) -> Peer {
        // openraft acts on a new membership a moment before the view shows it.
        self.0.consensus.note_address(target.node, &member.peer_address);
        Peer {
            replication: self.0.clone(),
            target,
            purpose,
            appender: Appender::new(&self.0, target, purpose),
        }
    }
}

impl openraft::RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, target: MemberId, member: &Member) -> Peer {
        self.peer(target, member, Purpose::Appends)
    }

    async fn new_heartbeat_client(&mut self, target: MemberId, member: &Member) -> Peer {
        self.peer(target, member, Purpose::Heartbeats)
    }
}

pub(crate) struct Peer {
    replication: Arc<Replication>,
    target: MemberId,
    purpose: Purpose,
    appender: Appender,
}

impl Replication {
    async fn ask_for_vote(
        &self,
        target: MemberId,
        request: &Request,
    ) -> io::Result<VoteResponse<Types>> {
        self.survey.may_vote().await?;
        // Winning with its vote would only depose the leader of a history that this node cannot lead.
        if self.consensus.memory.has_parted(target) {
            return Err(io::Error::other("its history has parted from this node's"));
        }
        let (asked, limit) = (Instant::now(), self.consensus.config.call_timeout());
        let Ballot { response, wall_ms, mark } =
            self.calls.call(Callee::Member(target), request, limit).await?;
        // So that a new leader can stamp its very first entry.
        self.consensus.clocks.lock().record(target, wall_ms, asked, Instant::now());
        mark.into_iter()
            .for_each(|mark| self.consensus.memory.note(self.consensus.cluster(), target, mark));
        Ok(response)
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.replication
            .ask_for_vote(self.target, &Request::Vote(request))
            .await
            .map_err(unreachable)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.replication
            .ask_for_vote(self.target, &Request::PreVote(request))
            .await
            .map_err(unreachable)
    }
}

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _option: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let results = match self.purpose {
            Purpose::Heartbeats if !self.replication.consensus.is_quiet() => {
                let beats = repeated(self.replication.consensus.clone(), requests).boxed();
                self.appender.stream(beats).take(1).left_stream()
            }
            _ => self.appender.stream(requests).right_stream(),
        };
        let results = results.map_ok(|result| result.map_err(Into::into)).map_err(unreachable);
        std::future::ready(Ok(results.boxed())).boxed()
    }
}

/// openraft sends no heartbeat while the last is unanswered, and an answer waits for the follower's disk. So a leader
/// that has a quorum repeats it meanwhile, or a slow disk would look like a silent leader.
fn repeated(
    consensus: Arc<Consensus>,
    mut heartbeat: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
) -> impl Stream<Item = AppendEntriesRequest<Types>> {
    let repeats = |beat| {
        stream::unfold(
            (consensus, beat),
            async |(consensus, beat): (Arc<Consensus>, AppendEntriesRequest<_>)| {
                sleep(consensus.config.heartbeat).await;
                consensus.in_contact().then(|| (beat.clone(), (consensus, beat)))
            },
        )
    };
    let first = heartbeat.next().now_or_never().flatten();
    stream::iter(first.clone()).chain(stream::iter(first.map(repeats)).flatten())
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        let request = Request::TransferLeader(request);
        let limit = option.hard_ttl().min(self.replication.consensus.config.call_timeout());
        self.replication
            .calls
            .call(Callee::Member(self.target), &request, limit)
            .await
            .map_err(unreachable)
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _handle: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.replication.send_snapshot(self.target, vote) => Ok(sent.map_err(unreachable)?),
        }
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

//! openraft's view of the transport.

use std::io;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::append::Appender;
use super::calls::{Ballot, Request, call};
use super::hello::{Callee, Purpose};
use super::snapshot;
use crate::core::Core;
use crate::members;
use crate::store::{Snapshot, SnapshotData};
use crate::types::{Member, MemberId, Types, Vote};

type Rpc<T> = Result<T, RPCError<Types>>;

pub(crate) struct Network(pub(crate) Arc<Core>);

impl Network {
    fn peer(&self, target: MemberId, member: &Member, purpose: Purpose) -> Peer {
        // openraft acts on a new membership a moment before the view shows it.
        self.0.note_address(target.node, &member.peer_address);
        Peer {
            core: self.0.clone(),
            target,
            appender: Appender::new(self.0.clone(), target, purpose),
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
    core: Arc<Core>,
    target: MemberId,
    appender: Appender,
}

impl Peer {
    /// The call outlives openraft's patience, which a handshake alone may use up. Its answer then comes too
    /// late, but it leaves a connection on which the next round is quick.
    async fn canvass(&self, request: Request) -> Rpc<VoteResponse<Types>> {
        let (target, (reply, answer)) = (self.target, oneshot::channel());
        self.core.spawn(|core| async move {
            let _ = reply.send(ask_for_vote(&core, target, &request).await);
        });
        answer.await.map_err(io::Error::other).flatten().map_err(unreachable)
    }
}

async fn ask_for_vote(
    core: &Core,
    target: MemberId,
    request: &Request,
) -> io::Result<VoteResponse<Types>> {
    members::may_vote(core).await?;
    // Winning with its vote would only depose the leader of a history that this node cannot lead.
    if core.memory.parted().contains(&target) {
        return Err(io::Error::other("its history has parted from this node's"));
    }
    let (asked, limit) = (Instant::now(), core.config.call_timeout());
    let Ballot { response, wall_ms, mark } =
        call(core, Callee::Member(target), request, limit).await?;
    // So that a new leader can stamp its very first entry.
    core.clocks.lock().record(target, wall_ms, asked, Instant::now());
    mark.into_iter().for_each(|mark| core.memory.note(core.cluster(), target, mark));
    Ok(response)
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.canvass(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.canvass(Request::PreVote(request)).await
    }
}

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _option: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<StreamAppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        std::future::ready(Ok(self.appender.stream(requests).map_err(unreachable).boxed())).boxed()
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        let request = Request::TransferLeader(request);
        call(&self.core, Callee::Member(self.target), &request, option.hard_ttl())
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
            sent = snapshot::send(&self.core, self.target, vote) => Ok(sent.map_err(unreachable)?),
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

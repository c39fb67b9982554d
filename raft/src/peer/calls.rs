//! Single questions to a peer, over pooled connections. Every one of them is safe to repeat.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::connect::{connect, connect_at, within};
use super::frame::{Link, invalid};
use super::hello::{Callee, Purpose};
use crate::barrier;
use crate::clock::wall_ms;
use crate::consensus::Core;
use crate::members::{self, Change, Description};
use crate::memory::Mark;
use crate::types::Types;

const IDLE_PER_PEER: usize = 3;

/// A question, with the type of its answer in the comment.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// [`Description`].
    Describe,
    /// `Result<(), MembershipError>`. A follower passes it on to its leader, unless it was `relayed` already.
    Change { change: Change, relayed: bool },
    /// [`Ballot`].
    Vote(VoteRequest<Types>),
    /// As for `Vote`.
    PreVote(VoteRequest<Types>),
    /// `TransferLeaderResponse`.
    TransferLeader(TransferLeaderRequest<Types>),
    /// `Option<u64>`: the index that a reader must have applied, or `None` from a node that does not lead.
    ReadIndex,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub(crate) response: VoteResponse<Types>,
    pub(crate) wall_ms: u64,
    /// What a vote that is granted promises.
    pub(crate) mark: Option<Mark>,
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<HashMap<Callee, Vec<Link>>>);

impl Pool {
    fn take(&self, to: Callee) -> Option<Link> {
        self.0.lock().get_mut(&to)?.pop()
    }

    fn put(&self, to: Callee, link: Link) {
        let mut pool = self.0.lock();
        let idle = pool.entry(to).or_default();
        if idle.len() < IDLE_PER_PEER {
            idle.push(link);
        }
    }

    pub(crate) fn retain(&self, keep: impl Fn(Callee) -> bool) {
        self.0.lock().retain(|callee, _| keep(*callee));
    }
}

pub(crate) async fn call<A: DeserializeOwned>(
    core: &Core,
    to: Callee,
    request: &Request,
    limit: Duration,
) -> io::Result<A> {
    if matches!(to, Callee::Member(_)) {
        core.memory.check()?;
    }
    let attempt = within(limit, async {
        // An idle connection may have outlived its peer, which says nothing about the peer's successor.
        if let Some(mut link) = core.pool.take(to)
            && let Ok(answer) = link.ask(request).await
        {
            return Ok((link, answer));
        }
        let mut link = connect(core, to, Purpose::Calls).await?;
        let answer = link.ask(request).await?;
        Ok((link, answer))
    });
    let (link, answer) = attempt.await.inspect_err(|_| core.pool.retain(|callee| callee != to))?;
    core.pool.put(to, link);
    Ok(answer)
}

/// Asks whoever serves `node` at exactly this address to describe itself.
pub(crate) async fn introduce(core: &Core, node: u32, address: &str) -> io::Result<Description> {
    let mut link = connect_at(core, address, Callee::Node(node), Purpose::Calls).await?;
    within(core.config.call_timeout(), link.ask(&Request::Describe)).await
}

pub(crate) async fn answer(core: &Arc<Core>, called: Callee, mut link: Link) -> io::Result<()> {
    let raft = core.raft();
    loop {
        let request = link.reader.message().await?;
        let writer = &mut link.writer;
        match request {
            Request::Describe => writer.send(&members::describe(core)).await,
            Request::Change { change, relayed } => {
                writer.send(&members::receive(core, change, relayed).await).await
            }
            _ if called != Callee::Member(core.me) => {
                Err(invalid("a Raft call must name the disk that it is for"))
            }
            Request::Vote(vote) => {
                members::may_vote(core).await?;
                let promise = core.memory.mark(vote.vote.leader_id, None);
                let response = raft.vote(vote).await.map_err(io::Error::other)?;
                let mark = response.vote_granted.then_some(promise);
                writer.send(&Ballot { response, wall_ms: wall_ms(), mark }).await
            }
            Request::PreVote(vote) => {
                members::may_vote(core).await?;
                let response = raft.pre_vote(vote).await.map_err(io::Error::other)?;
                writer.send(&Ballot { response, wall_ms: wall_ms(), mark: None }).await
            }
            Request::TransferLeader(transfer)
                if *transfer.to_node_id() == core.me && !core.may_lead() =>
            {
                Err(io::Error::other("declined to lead"))
            }
            Request::TransferLeader(transfer) => {
                writer
                    .send(&raft.handle_transfer_leader(transfer).await.map_err(io::Error::other)?)
                    .await
            }
            Request::ReadIndex => writer.send(&barrier::read_index_as_leader(core).await).await,
        }?;
    }
}

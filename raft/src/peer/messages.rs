//! The questions that peers ask each other, and the answers that have a type of their own.

use std::collections::BTreeSet;

use bytes::Bytes;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use serde::{Deserialize, Serialize};

use crate::memory::{Mark, Marks, Tip};
use crate::types::{ClusterId, Member, MemberId, Types};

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
    /// `Option<Bytes>`. A question that only the layer above understands.
    Ask(Bytes),
    /// `bool`: whether it would make a good leader.
    MayLead,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub(crate) response: VoteResponse<Types>,
    pub(crate) wall_ms: u64,
    /// What a vote that is granted promises.
    pub(crate) mark: Option<Mark>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// A node says who it is now: its disk or its addresses may be new.
    Announce {
        id: MemberId,
        boot: u64,
        record: Member,
        /// It wants to be added, if it is no member.
        joins: bool,
    },
    /// A node that has withdrawn asks whether it may give up its store. It changes nothing.
    Refill {
        id: MemberId,
        boot: u64,
        tip: Option<Tip>,
    },
    Add {
        node: u32,
        address: String,
    },
    Remove(u32),
    Transfer(Option<u32>),
    /// These nodes vote, and the others learn.
    Voters(BTreeSet<u32>),
}

/// What a node says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) id: MemberId,
    pub(crate) boot: u64,
    pub(crate) record: Member,
    /// The only cluster that it may join.
    pub(crate) pinned: Option<ClusterId>,
    /// Whether it has any of a cluster's log.
    pub(crate) formed: bool,
    /// Whether it has set a damaged store aside.
    pub(crate) lost_data: bool,
    /// Why it has withdrawn, if it has.
    pub(crate) forgotten: Option<String>,
    /// The members whose history it has found to have parted from its own.
    pub(crate) parted: Vec<MemberId>,
    pub(crate) heard: Marks,
    /// The format that its cluster uses.
    pub(crate) format: u32,
    pub(crate) version: String,
    pub(crate) applied: u64,
    pub(crate) serving: bool,
    pub(crate) disk_low: bool,
    pub(crate) report: Bytes,
    /// Filled in by the node that asked: how far this one was behind it then. Set against that node's later
    /// progress, an answer would look further behind the busier the cluster is.
    #[serde(skip)]
    pub(crate) lag: u64,
}

impl Description {
    /// Whether it takes part as `member`, and is not that member's run `boot`.
    pub(crate) fn is_other_run_of(&self, member: MemberId, boot: u64) -> bool {
        self.id == member && self.boot != boot && self.forgotten.is_none()
    }
}

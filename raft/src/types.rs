//! What the Raft log is made of. These types are on disk and on the wire: add variants at the end, and
//! change nothing else without a new cluster format.

use std::fmt;

use bytes::Bytes;
use holdfast_model::ShardId;
use openraft::raft::responder::Responder;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, RaftTypeConfig, impls};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Types;

impl RaftTypeConfig for Types {
    type D = Command;
    /// Replies do not go through openraft: see [`crate::propose`].
    type R = ();
    type NodeId = MemberId;
    type Node = Member;
    type Term = u64;
    /// Ordered by term and then by node, so that two candidates in one term do not split the vote.
    type LeaderId = impls::leader_id_adv::LeaderId<u64, MemberId>;
    type Vote = impls::Vote<Self::LeaderId>;
    type Membership = Membership;
    type MembershipEdit = openraft::ChangeMembers<MemberId, Member>;
    type Payload = EntryPayload<Command, Membership>;
    type Entry = impls::Entry<Self::LeaderId, Self::Payload>;
    type Responder<T: Send + 'static> = Callback<T>;
    type Batch<T: Send + 'static> = impls::InlineBatch<T>;
    type AsyncRuntime = impls::TokioRuntime;
    type ErrorSource = impls::BoxedErrorSource;
}

pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LeaderId = <Types as RaftTypeConfig>::LeaderId;
pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Vote = VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<MemberId, Member>;
pub(crate) type StoredMembership = StoredMembershipOf<Types>;

/// Random, and chosen when the cluster is founded.
pub(crate) type ClusterId = u64;

/// Who votes: a node together with its disk. A node that lost its disk has forgotten its promises, so it
/// comes back as somebody else. In a shard, `disk` is the id of the replica.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct MemberId {
    pub(crate) node: u32,
    pub(crate) disk: u64,
}

impl MemberId {
    /// Below every member.
    pub(crate) const NOBODY: Self = Self { node: 0, disk: 0 };
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} (disk {:016x})", self.node, self.disk)
    }
}

/// What the membership records about a member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) peer_address: String,
    pub(crate) client_addresses: Vec<String>,
    /// The newest cluster format that it can apply.
    pub(crate) newest_format: u32,
}

/// A shard's members have their addresses in the root. In the place of one, their records hold the version of a seating.
impl Member {
    pub(crate) fn seated(version: u64) -> Self {
        Self { peer_address: version.to_string(), ..Self::default() }
    }

    pub(crate) fn seating(&self) -> u64 {
        self.peer_address.parse().unwrap_or(0)
    }
}

/// Names a Raft group to a peer: 0 is the root, and the shards follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Group(u32);

impl Group {
    pub(crate) const ROOT: Self = Self(0);

    pub(crate) fn of(shard: ShardId) -> Self {
        Self(u32::from(shard.0) + 1)
    }

    pub(crate) fn shard(self) -> Option<ShardId> {
        self.0.checked_sub(1)?.try_into().ok().map(ShardId)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.checked_sub(1) {
            Some(shard) => write!(f, "shard {shard}"),
            None => f.write_str("root"),
        }
    }
}

/// A log entry of our own, beside openraft's blank and membership entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Only entries after this one may use the given format. It comes first so that every release can read it.
    UseFormat(u32),
    /// Runs a payload, with the time that the leader stamped on it.
    Run { proposal: Proposal, time_ms: u64 },
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UseFormat(format) => write!(f, "use format {format}"),
            Self::Run { proposal, .. } => {
                write!(f, "proposal {} of {}", proposal.seq, proposal.origin)
            }
        }
    }
}

/// A payload, numbered so that it runs once however often it is sent: see [`crate::propose`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub(crate) origin: MemberId,
    /// The origin's run. A later one has a higher number.
    pub(crate) boot: u64,
    pub(crate) seq: u64,
    /// The oldest `seq` that the origin still wants.
    pub(crate) floor: u64,
    /// How many times the origin had started over from `floor` when it sent this copy.
    pub(crate) pass: u64,
    /// Travels and is stored beside the serialized fields, so that it is never copied to be encoded.
    #[serde(skip)]
    pub(crate) payload: Bytes,
}

/// Takes out of an entry the bytes that serializing it leaves out.
pub(crate) fn take_payload(entry: &mut Entry) -> Bytes {
    match &mut entry.payload {
        EntryPayload::Normal(Command::Run { proposal, .. }) => {
            std::mem::take(&mut proposal.payload)
        }
        _ => Bytes::new(),
    }
}

/// The inverse of [`take_payload`].
pub(crate) fn with_payload(mut entry: Entry, payload: Bytes) -> Entry {
    if let EntryPayload::Normal(Command::Run { proposal, .. }) = &mut entry.payload {
        proposal.payload = payload;
    }
    entry
}

/// Hears the result of a write without waking a task.
pub(crate) struct Callback<T>(pub(crate) Box<dyn FnOnce(T) + Send + Sync>);

impl<C: RaftTypeConfig, T: Send + 'static> Responder<C, T> for Callback<T> {
    fn on_complete(self, result: T) {
        (self.0)(result);
    }
}

#[cfg(test)]
impl From<u64> for MemberId {
    fn from(node: u64) -> Self {
        Self { node: node.try_into().unwrap(), disk: 0 }
    }
}

//! What the log tells every replica to do. The order of variants and fields is the on-disk format.

mod consuming;
mod copying;
mod reply;
mod sending;
mod sharding;

use std::{cell::Cell, ops::Range};

use holdfast_meta::Decree;
use holdfast_model::{
    AccessKey, Fence, FilterText, Grant, GroupChange, GroupName, LedgerId, Locator, Member,
    MemberId, Offset, QueueId, QuotaChange, RecallHandle, Receipt, Secret, Settlement, ShardId,
    TopicChange, TopicId, TopicName, UserId,
};
use serde::{Deserialize, Deserializer, Serialize, de};

pub use self::{consuming::*, copying::*, reply::*, sending::*, sharding::*};
use crate::{
    Actor, Change,
    crossing::Destination,
    format1,
    source::Source,
    tables::{Placement, RefusalRow},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Its topic and bodies are in the [entry](crate::entry) around it.
    Send(Send),
    PutTopicOfFormat1(format1::PutTopic),
    DeleteTopic {
        topic: TopicName,
    },
    Recall {
        topic: TopicName,
        handle: RecallHandle,
        /// The message's, so that apply need not read the log. Empty if it is gone.
        id: String,
    },
    EndTransaction {
        locator: Locator,
        commit: bool,
    },
    /// Wins the right to ask a producer about those of the half messages that are due.
    ClaimChecks {
        halves: Vec<Locator>,
    },

    PutGroupOfFormat1(format1::PutGroup),
    DeleteGroup {
        group: GroupName,
    },
    Commit {
        of: Consumption,
        queue: QueueId,
        offset: Offset,
        fence: Fence,
    },
    Seek {
        of: Consumption,
        targets: Vec<(QueueId, Offset)>,
        every_queue: bool,
    },
    /// A pull has begun at the offset that the group was sought to, or at one that is not in doubt.
    SawSeek {
        of: Consumption,
        queue: QueueId,
        offset: Offset,
    },
    Join {
        group: GroupName,
        member: Member,
    },
    Leave {
        members: Vec<(GroupName, MemberId)>,
    },
    /// For 0 ms, unlocks.
    Lock {
        of: Consumption,
        member: MemberId,
        queues: Vec<QueueId>,
        duration_ms: u64,
    },

    /// Notes a receive's filter, and where the group starts if this is its first contact with the topic.
    Subscribe {
        of: Consumption,
        filter: Option<FilterText>,
        start: Vec<(QueueId, Offset)>,
    },
    Lease(Lease),
    Settle {
        group: GroupName,
        receipts: Vec<Receipt>,
        settlement: Settlement,
    },
    Renew {
        receipts: Vec<Receipt>,
        lease_ms: u64,
    },
    Retry {
        of: Consumption,
        queue: QueueId,
        offset: Offset,
        attempts: u32,
    },
    /// Takes the dead letters from `from` on, one for each item.
    ReplayOfFormat1 {
        group: GroupName,
        from: Offset,
        letters: Vec<Option<Requeue>>,
    },

    ChangeUser {
        user: AccessKey,
        change: UserChange,
    },

    // The leader's duties. Each does a bounded amount of what is due by log time.
    FireTimers,
    AbandonHalves {
        halves: Vec<Locator>,
    },
    ExpireLeases {
        leases: Vec<(LedgerId, u64)>,
    },
    TrimOfFormat1(TrimTopics),
    ClearGrave {
        grave: u64,
    },

    PutTopic {
        topic: TopicName,
        change: TopicChange,
        /// The shards that get a new one only if there are no others.
        avoided: Vec<ShardId>,
    },
    PutGroup {
        group: GroupName,
        change: GroupChange,
    },
    /// A consumer wants a topic that does not exist yet.
    Await {
        of: Consumption,
    },
    NoteRefusal {
        group: GroupName,
        refusal: RefusalRow,
    },
    DropLetters {
        group: GroupName,
        offsets: Vec<Range<Offset>>,
    },

    // More of the leader's duties.
    /// The cluster has run for `ran_ms` of the log time in `span_ms`, which begins at the last report.
    ReportRunningTime {
        span_ms: Range<u64>,
        ran_ms: u64,
    },
    Trim(Vec<Trim>),
    /// Its copies are in the entry around it, which names the topic that they were first sent to.
    DetachLetters(DetachLetters),
    /// Drops what retention has overtaken from behind these order keys.
    ShedBlocked {
        ledger: LedgerId,
        keys: Vec<u64>,
    },

    /// A command of a user, who pays for what it stores and creates.
    Paid(Payer, #[serde(deserialize_with = "wrapped")] Box<Command>),
    /// A command whose effect goes into the audit trail.
    Audited(Actor, #[serde(deserialize_with = "wrapped")] Box<Command>),
    /// A change that is made outside the tables, for the audit trail.
    Note(Change),

    /// A lease that also takes what waits behind each order key that it is granted.
    LeaseKeyBatches(Lease),
    /// Changes nothing: every node hands it to its front ends.
    Relay(Vec<u8>),

    /// A command whose client shows in traces.
    From(Source, #[serde(deserialize_with = "wrapped")] Box<Command>),
    /// A send to a group's own topic, with what each of its messages is a copy of.
    Copies(Vec<Option<Failure>>, #[serde(deserialize_with = "wrapped")] Box<Command>),
    /// A letter without an origin has been sent to the retry topic already.
    Replay {
        group: GroupName,
        letters: Vec<(Offset, Option<Requeue>)>,
    },
    Skip(Skip),
    Purge(Purge),

    /// For the source with this name.
    Mirror(String, Mirroring),
    /// Opens a mirrored topic to senders.
    Promote {
        topic: TopicName,
    },

    // For the metadata group of a cluster with shards.
    Govern(Decree),

    /// Comes before a group's first use of a topic in its shards.
    Enrol {
        of: Consumption,
        /// Not so for a mirror, which the group goes on following.
        is_use: bool,
    },
    /// Has the shards keep, for so long, what they have delivered to each other.
    HoldCrossings {
        for_ms: u64,
    },

    // For a shard.
    /// Brings its copies up to the metadata, as that was when its last id was `as_of`.
    Adopt {
        as_of: u64,
        updates: Vec<Update>,
    },
    /// Is refused if the change would be. Pauses a topic that is about to get fewer queues.
    CheckTopic {
        topic: TopicName,
        change: TopicChange,
    },
    /// As `Copies`, for copies that another shard has stored.
    NoteCopies {
        topic: TopicName,
        copies: Vec<(Failure, Placement)>,
    },
    /// Its messages are in the entry around it, which names the topic that they were first sent to.
    Arrive(Arrival),
    Delivered {
        to: Destination,
        through: u64,
        /// A backup is being taken.
        keep: bool,
    },
    /// Stops the sends to a topic that is about to be deleted.
    PauseTopic {
        topic: TopicName,
    },
}

/// Decodes a command within another. Postcard has no limit on depth, so damage could overflow the stack.
fn wrapped<'de, D: Deserializer<'de>>(from: D) -> Result<Box<Command>, D::Error> {
    /// Each kind of wrapper is used once at most.
    const MOST: u8 = 16;
    thread_local!(static DEPTH: Cell<u8> = const { Cell::new(0) });
    let depth = DEPTH.get();
    if depth == MOST {
        return Err(de::Error::custom("commands are nested too deeply"));
    }
    DEPTH.set(depth + 1);
    let command = Box::deserialize(from);
    DEPTH.set(depth);
    command
}

impl Command {
    /// Without the wrappers that say whose it is.
    pub fn bare(&self) -> &Self {
        self.wrapped().map_or(self, Self::bare)
    }

    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::From(source, _) => Some(source),
            _ => self.wrapped()?.source(),
        }
    }

    pub fn payer(&self) -> UserId {
        match self {
            Self::Paid(payer, _) => payer.user,
            _ => self.wrapped().map(Self::payer).unwrap_or_default(),
        }
    }

    /// The group that it consumes in or moves, which then no longer follows a source. Not for a wrapper.
    pub fn user_of_group(&self) -> Option<&GroupName> {
        match self {
            Self::Commit { of, .. }
            | Self::Seek { of, .. }
            | Self::Lock { of, .. }
            | Self::Subscribe { of, .. }
            | Self::Retry { of, .. }
            | Self::Await { of }
            | Self::Skip(Skip { of, .. }) => Some(&of.group),
            Self::Join { group, .. }
            | Self::Replay { group, .. }
            | Self::DropLetters { group, .. } => Some(group),
            _ => None,
        }
    }

    fn wrapped(&self) -> Option<&Self> {
        match self {
            Self::Paid(_, command)
            | Self::Audited(_, command)
            | Self::From(_, command)
            | Self::Copies(_, command) => Some(command),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Purge {
    pub topic: TopicName,
    /// Offsets mean nothing in a topic that has been made anew since.
    pub id: TopicId,
    /// A time, and the first offset of each queue that was not stored before it. `None`: everything.
    pub before: Option<(u64, Vec<Offset>)>,
    /// How many unacked messages the proposer found before that time, for when they are too many to count here.
    pub unacked: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trim {
    pub topic: TopicName,
    /// The groups that have been without a consumer for so long that they hold nothing back.
    pub absent: Vec<GroupName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrimTopics(pub(super) Vec<TopicName>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UserChange {
    Create {
        secret: Secret,
        grants: Vec<Grant>,
    },
    Grant(Grant),
    Revoke(Grant),
    Delete,
    /// The present secret still counts for `overlap_ms`.
    Rotate {
        secret: Secret,
        overlap_ms: u64,
    },
    Quota(QuotaChange),
    /// Makes the user an administrator of everything, with this secret alone.
    Recover(Secret),
    /// The same, but only while there is no user at all.
    Found(Secret),
    /// Takes back those of `old` that the user has, and gives it `new`.
    Regrant {
        old: Vec<Grant>,
        new: Vec<Grant>,
    },
}

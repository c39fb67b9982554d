//! What the log tells every replica to do. The order of variants and fields is the on-disk format.

use std::{cell::Cell, ops::Range};

use holdfast_meta::Decree;
use holdfast_model::{
    AccessKey, Fence, FilterText, Grant, GroupChange, GroupName, GroupSettings, LedgerId, Locator,
    Member, MemberId, Offset, Purged, QueueId, QuotaChange, RecallHandle, Receipt, Repeats, Result,
    Secret, Sequence, Settlement, ShardId, Sought, TopicChange, TopicId, TopicName, UserId,
};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    Actor, Change,
    catalog::Edition,
    crossing::Destination,
    format1,
    mirroring::{CopyTo, GroupCopy, LeaseCopy, Report, Start},
    source::Source,
    tables::{Crossing, Leasable, OriginRow, Placement, RefusalRow, TopicRow, UserRow},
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
    /// Changes nothing, and is refused if the change would be.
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
}

/// What the metadata says of a topic or a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    /// With the groups that knew its name, if it is new to the shard.
    Topic(TopicName, TopicRow, Vec<GroupName>),
    NoTopic(TopicName),
    Group(GroupUpdate),
    NoGroup(GroupName),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupUpdate {
    pub group: GroupName,
    /// The copy's edition, from which the members differ.
    pub from: Edition,
    pub to: Edition,
    pub settings: GroupSettings,
    pub joined: Vec<Member>,
    pub left: Vec<MemberId>,
    /// It no longer follows a mirror's source.
    pub has_arrived: bool,
}

/// The oldest of a shard's crossings for one destination, with their tickets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arrival {
    pub from: ShardId,
    pub to: Destination,
    pub crossings: Vec<(u64, Crossing)>,
}

impl Arrival {
    pub fn messages(&self) -> usize {
        self.crossings.iter().filter_map(|(_, it)| it.locator()).count()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mirroring {
    Start(Start),
    /// Its messages are in the entry around it, which names the topic that they were first sent to.
    Copy(Copies),
    /// Drops pending messages that the source no longer has.
    DropHeld {
        topic: TopicName,
        keys: Vec<u64>,
    },
    FollowGroup(GroupCopy),
    FollowUsers(Vec<(AccessKey, UserRow)>),
    Report(Report),
    /// A shard has promoted one of the source's topics.
    Promoted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copies {
    pub topic: TopicName,
    pub to: CopyTo,
    pub parcels: Vec<Parcel>,
    /// One for each parcel.
    pub pasts: Vec<Past>,
    pub has_derived_ids: bool,
}

/// What its source knew of a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Past {
    pub stored_ms: u64,
    /// What the source finds it by, with an offset or without. 0: nothing.
    pub key: u64,
    /// If it is a dead letter.
    pub origin: Option<OriginRow>,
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

/// The message that a copy stands for, and how often it has failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub topic: TopicName,
    pub locator: Locator,
    pub attempts: u32,
}

impl Failure {
    /// Pairs the failures of a send with the copies that it has stored.
    pub fn with_copies(
        failures: Vec<Option<Self>>,
        placed: &[(Placement, bool)],
    ) -> Vec<(Self, Placement)> {
        let stored = failures.into_iter().zip(placed).filter(|(_, (_, is_repeat))| !is_repeat);
        stored.filter_map(|(failure, (copy, _))| Some((failure?, *copy))).collect()
    }
}

/// Has a group give up one message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skip {
    pub of: Consumption,
    pub queue: QueueId,
    pub offset: Offset,
    pub found: Whereabouts,
    pub dead_letter: bool,
    /// See [`OriginRow::returns_as_copy`](crate::tables::OriginRow::returns_as_copy).
    pub returns_as_copy: bool,
}

/// Where a group keeps a message that it has not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Whereabouts {
    /// It is the next of its queue.
    Next,
    /// Under the lease with this number.
    Leased(u64),
    /// Behind the order key with this hash.
    Blocked(u64),
    /// As a delayed copy in the group's retry topic, after this many attempts.
    Copy(RecallHandle, u32),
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

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Payer {
    pub user: UserId,
    /// Whether the user gets only a share of what all share. One who administers everything does not.
    pub has_share: bool,
    pub toll: Toll,
}

/// What the user's quota asks of a send.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Toll {
    /// For how long it uses up the user's rate.
    pub cost_us: u64,
    /// Its own node cannot tell how much other sends will have stored by its turn. 0: no limit.
    pub most_stored_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trim {
    pub topic: TopicName,
    /// The groups that have been without a consumer for so long that they hold nothing back.
    pub absent: Vec<GroupName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrimTopics(pub(super) Vec<TopicName>);

/// Points dead letters at copies of their own, so that they no longer pin the messages sent along with them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DetachLetters {
    pub group: GroupName,
    pub topic: TopicId,
    /// The runs that were copied, in order, each as its offsets.
    pub runs: Vec<Range<Offset>>,
    /// No letter before this needs a copy any more.
    pub until: Offset,
}

/// A group and a topic that it consumes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Consumption {
    pub group: GroupName,
    pub topic: TopicName,
}

impl Consumption {
    pub fn new(group: &GroupName, topic: &TopicName) -> Self {
        Self { group: group.clone(), topic: topic.clone() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Send {
    /// The queues to create the topic with, if it is missing and may be created.
    pub create_with: Option<u32>,
    pub sequence: Option<Sequence>,
    pub repeats: Repeats,
    pub parcels: Vec<Parcel>,
}

/// All that apply needs to know about one message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub route: Route,
    pub release: Release,
    pub bytes: u64,
    /// The hashes of its id and of its content, if it came with an id.
    pub fingerprint: Option<(u64, u64)>,
    pub key_hashes: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Route {
    NextInTurn,
    Queue(QueueId),
    KeyHash(u64),
    Priority(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Release {
    Now,
    AfterMs(u64),
    AtMs(u64),
    OnCommit { producer_group: Box<str>, first_check_ms: u64 },
}

/// What a node thinks that a receive can have. Other nodes may get there first, so apply grants what is left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub ledger: LedgerId,
    pub max_messages: usize,
    pub lease_ms: u64,
    pub request: Option<u64>,
    pub renewable: bool,
    /// Open leases that are due again, or that this same request was granted before.
    pub again: Vec<u64>,
    pub claims: Vec<Claim>,
}

/// New messages of one queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Claim {
    /// Whatever comes next: for a receive that needs to look at no message.
    Next(QueueId),
    /// In `from..to`, the filter matches `picks`, given with the hashes of their order keys.
    Picked { queue: QueueId, from: Offset, to: Offset, picks: Vec<(Offset, Option<u64>)> },
}

/// Where a dead letter came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requeue {
    pub topic: TopicName,
    pub queue: QueueId,
    pub offset: Offset,
    pub key: Option<u64>,
}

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

/// What apply tells the proposer. It is no part of the format.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// A duty has more to do.
    Unfinished,
    /// Where each message went, and whether it was there already.
    Placed(Vec<(Placement, bool)>),
    Recalled(String),
    Group(GroupSettings),
    Sought(Sought),
    Locked(Vec<QueueId>),
    Leased(Vec<Granted>),
    Settled(Vec<Result<()>>),
    Claimed(Vec<Locator>),
    /// The dead letters that were replayed or dropped.
    Letters(usize),
    /// The receipts that are still to be renewed.
    Renewed(Vec<Receipt>),
    Purged(Purged),
    /// Where the lane stands, if it was copied to one.
    Copied(u64),
    /// The leases whose messages must be copied first, by topic. The group was not moved in those topics.
    Missing(Vec<(TopicName, Vec<LeaseCopy>)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Granted {
    pub message: Leasable,
    pub receipt: Receipt,
    pub attempt: u32,
}

/// Unwraps the one kind of reply that a command has.
#[macro_export]
macro_rules! expect_reply {
    ($reply:expr, $kind:ident) => {
        match $reply {
            $crate::command::Reply::$kind(inner) => inner,
            other => unreachable!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}
pub use expect_reply;

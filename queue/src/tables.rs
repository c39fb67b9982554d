//! The replicated state, table by table. Ids, keys and the order of fields are the on-disk format.
//!
//! Runs, timers, halves, leases and blocked messages each hold one pin on the log entry with their bodies.

use std::{ops::Range, time::Duration};

use holdfast_meta::{NodeRow, Plan, ShardRow};
use holdfast_model::{
    AccessKey, FilterText, Grant, GroupName, GroupSettings, Layout, LedgerId, Locator, Member,
    MemberId, Offset, Pendings, Permission, QueueId, Quota, Retention, Secret, ShardId,
    SubscriptionId, TopicChange, TopicId, TopicName, UserId,
    limits::{self, millis},
    text_hash,
};
use holdfast_storage::{Expiring, Table};
use serde::{Deserialize, Serialize};

use crate::{
    Actor, AuditEvent, Change,
    catalog::{Edition, Part, Roster},
    crossing::{Destination, PassageRow},
    mirroring::{HeldRow, LaneRow, MirrorRow, MirroredGroupRow, SourceRow},
    run_clock::RunClock,
    source::Client,
};

macro_rules! tables {
    ($($(#[$doc:meta])* $id:literal $name:ident: $key:ty => $value:ty $(, expiring: $expiring:literal)?;)*) => {$(
        $(#[$doc])*
        pub struct $name;

        impl Table for $name {
            const ID: u8 = $id;
            $(const EXPIRING: bool = $expiring;)?
            type Key = $key;
            type Value = $value;
        }
    )*
        /// Each table's name and rows, for tests that compare stores. Panics if a row cannot be read.
        pub fn dump(state: &impl holdfast_storage::Read) -> Vec<(&'static str, Vec<String>)> {
            vec![$((stringify!($name), {
                let rows = state.scan::<$name>(.., usize::MAX).unwrap();
                rows.iter().map(|row| format!("{row:?}")).collect()
            })),*]
        }
    };
}

tables! {
    16 Totals: () => TotalsRow;
    17 Topics: TopicName => TopicRow;
    /// The queue whose turn is next. A topic has this row for as long as it exists.
    18 Turns: TopicId => u32;
    /// Absent until a queue has had a message.
    19 Queues: (TopicId, QueueId) => QueueRow;
    /// The consume queues. A run is keyed by the offset after its last message, so one seek finds any offset.
    20 Runs: (TopicId, QueueId, Offset) => Run;
    /// Delayed messages, by due time.
    21 Timers: (u64, Locator) => TimerRow;
    22 Halves: Locator => HalfRow;
    23 Groups: GroupName => GroupSettings;
    24 Subscriptions: (GroupName, TopicId) => SubscriptionRow;
    /// What a group has consumed; for a leasing group, what it has leased.
    25 Offsets: (SubscriptionId, QueueId) => OffsetRow;
    26 Members: (GroupName, MemberId) => Member;
    27 Assignments: SubscriptionId => AssignmentRow;
    28 Locks: (SubscriptionId, QueueId) => LockRow;
    29 Ledgers: LedgerId => LedgerRow;
    30 Leases: (LedgerId, u64) => LeaseRow;
    /// An order key that has a lease, and the numbers of the messages blocked behind it.
    31 Chains: (LedgerId, u64) => Range<u64>;
    32 Blocked: (LedgerId, u64, u64) => BlockedRow;
    33 Replays: TopicId => ReplayRow;
    34 Users: AccessKey => UserRow;
    /// What was deleted and still has rows, which go a bounded number at a time.
    35 Graves: u64 => Grave;
    36 Clock: () => RunClock;
    /// The names of the topics that a group has consumed or waited for. A row outlives its topic.
    37 Contacts: (GroupName, TopicName) => ContactRow;
    /// The contacts again, by topic.
    38 Audiences: (TopicName, GroupName) => ();
    /// Absent while a topic has no delayed or half message.
    39 PendingCounts: TopicId => Pendings;
    /// What a group's consumers were refused lately, newest first.
    40 Refusals: GroupName => Vec<RefusalRow>;
    /// How far the letters of a dead-letter topic have been detached from their neighbours.
    41 Detached: TopicId => Offset;
    /// Half messages by whom to ask about them, and when.
    42 Checks: (u64, u64, Locator) => ();
    /// Outlives its user, whose messages may too.
    43 Usages: UserId => UsageRow;
    /// Who pays for a topic, group, contact or member, and how much: by its kind and its names.
    44 Charges: (u8, String, String) => (UserId, Footprint);
    45 Audit: u64 => AuditEvent;
    46 AuditByUser: (UserId, u64) => ();
    /// The leases that follow an order key's first, in order. Absent while there are none.
    47 Convoys: (LedgerId, u64) => Vec<u64>;
    /// The timers that are classic consumers' retries, by when the message that they copy was stored.
    48 Retries: (SubscriptionId, u64, Locator) => RetryRow;
    /// By topic and source.
    49 Mirrors: (TopicId, String) => MirrorRow;
    /// By topic, the source's hash and a number.
    50 Lanes: (TopicId, u64, u32) => LaneRow;
    /// By topic, the source's hash, and what the source finds the message by. One that is not released has a pin.
    51 Held: (TopicId, u64, u64) => HeldRow;
    52 MirroredGroups: GroupName => MirroredGroupRow;
    53 Sources: String => SourceRow;

    // The metadata group's.
    54 Plans: () => Plan;
    55 Shards: ShardId => ShardRow;
    56 Nodes: u32 => NodeRow;
    /// The topics that shards store.
    57 Catalog: TopicName => Listing;
    /// In a shard, which edition of the group it has.
    58 Rosters: GroupName => Roster;

    /// What is on its way to another shard, by ticket. One with a message has a pin.
    59 Departures: (Destination, u64) => Crossing;
    /// Absent while a destination has no departure.
    60 Passages: Destination => PassageRow;
    /// The last ticket that was taken from each shard.
    61 Arrivals: (Destination, ShardId) => u64;
    /// In the metadata group: how many topics a shard has a part of, if any.
    62 TopicCounts: ShardId => u64;

    /// The runs that an entry's messages went to.
    64 Homes: (TopicId, u64, QueueId, Offset) => Expiring<()>, expiring: true;
    /// Messages by the hashes of their id and content. The latter is mixed with a period of time, or is the
    /// locator if no resend can match.
    65 Ids: (TopicId, u64, u64) => Expiring<IdRow>, expiring: true;
    /// Messages by the hash of a key.
    66 Keys: (TopicId, u64, Locator) => Expiring<()>, expiring: true;
    67 Producers: (TopicId, u64) => Expiring<ProducerRow>, expiring: true;
    /// A producer's latest results, by request number modulo the window.
    68 Answers: (TopicId, u64, u64) => Expiring<Vec<Placement>>, expiring: true;
    /// Whether an ended transaction was committed; false for a recalled message.
    69 Verdicts: (TopicId, Locator) => Expiring<bool>, expiring: true;
    /// The ids of recalled messages, by scope and topic. A repeat cannot read the message any more.
    70 Recalls: (TopicId, TopicId, Locator) => Expiring<String>, expiring: true;
    /// A message's latest place in a dead-letter topic, by the locator that it failed with.
    71 Letters: (TopicId, Locator) => Expiring<Offset>, expiring: true;
    /// By a dead letter's topic and offset.
    72 Origins: (TopicId, Offset) => Expiring<OriginRow>, expiring: true;
    /// The lease of a message that was handed to a group's retries, by scope and ledger.
    73 Handovers: (TopicId, LedgerId, Locator) => Expiring<u64>, expiring: true;
    /// What groups did with ranges of a queue. [`trace`](crate::trace) explains the key.
    74 Steps: (TopicId, (SubscriptionId, QueueId), (u8, Offset), (u8, u64)) => Expiring<StepRow>, expiring: true;
    /// The last message of an order key that its source had in another queue than its hash picks here.
    75 KeyQueues: (TopicId, u64) => Expiring<(QueueId, Offset)>, expiring: true;
    /// The locator that a dead letter from another shard failed with.
    76 FailedAs: (TopicId, Offset) => Expiring<Locator>, expiring: true;
}

/// The scope of the expiring rows that belong to no topic. No topic has this id.
pub const NO_TOPIC: TopicId = TopicId(0);
/// The kind of the row in [`Charges`] that tells who founded a group.
pub const GROUP_CHARGE: u8 = 1;
const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(120);
/// How long those rows count.
pub const MEMORY_MS: u64 = millis(Duration::from_hours(1));

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TotalsRow {
    /// The last id or generation given out.
    pub last_id: u64,
    pub topics: u64,
    pub groups: u64,
    pub halves: u64,
    pub leases: u64,
    /// No timer is due before this, so a scan that starts here passes no tombstones.
    pub next_timer_ms: Option<u64>,
    /// The format whose tables have been built; 0 for format 1.
    pub format: u8,
    /// The number of the last audit event, and how many are kept.
    pub last_event: u64,
    pub events: u64,
    /// Lower generations are from before a restore, a recovery or a salvage.
    pub first_generation: u64,
    /// The topics whose purged timers are still being cleared, each with the index of the entry that purged it.
    pub timer_purges: Vec<(TopicId, u64)>,
    /// The mirrored groups that have not been used here.
    pub following_groups: u64,
    /// The time of the last entry before the first of format 2.
    pub upgraded_ms: u64,
    /// It follows the metadata group, which has the last word on its topics and groups.
    pub is_shard: bool,
    /// The metadata's age when it last removed one of those. Older metadata may bring none back.
    pub removed_as_of: u64,
    /// In the metadata group: until when a backup needs the shards to keep what they have delivered.
    pub crossings_held_until_ms: u64,
}

impl TotalsRow {
    pub fn has_purged_timer(&self, topic: TopicId, locator: Locator) -> bool {
        self.timer_purges.iter().any(|(of, index)| *of == topic && locator.entry() <= *index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicRow {
    pub id: TopicId,
    pub shard: ShardId,
    pub queues: u32,
    /// Order keys hash over the queues that the topic began with, so adding queues moves no key.
    pub keyed_queues: u32,
    /// 0: no limit.
    pub retention_ms: u64,
    /// 0: no limit.
    pub retention_bytes: u64,
    pub dedup_window_ms: u64,
    pub dedup_classic: bool,
    /// A user has set the retention, to what happens to be the default's age.
    pub default_age_by_choice: bool,
    /// 0: all.
    pub read_queues: u32,
    /// 0: all.
    pub write_queues: u32,
    pub permission: Permission,
    pub priorities: bool,
    /// The index of the entry that last purged it.
    pub purged_by: u64,
    /// It takes only its source's messages.
    pub is_mirrored: bool,
    /// When a mirror or an import last began; 0 if none has. No message counts as older.
    pub copied_ms: u64,
    /// It has ids that another cluster derived, and that this one may derive again.
    pub has_foreign_ids: bool,
    /// One bit for each length of period that its earlier windows had, and when the last of those windows closes.
    pub former_periods: (u64, u64),
    /// Of its listing. Zero in a topic that the metadata group stores itself.
    pub edition: Edition,
    pub part: Part,
}

impl TopicRow {
    /// With the default settings.
    pub fn new(id: TopicId, queues: u32) -> Self {
        Self {
            id,
            shard: ShardId(0),
            queues,
            keyed_queues: queues,
            retention_ms: limits::DEFAULT_RETENTION_MS,
            retention_bytes: 0,
            dedup_window_ms: millis(DEFAULT_DEDUP_WINDOW),
            dedup_classic: false,
            default_age_by_choice: false,
            read_queues: 0,
            write_queues: 0,
            permission: Permission::default(),
            priorities: false,
            purged_by: 0,
            is_mirrored: false,
            copied_ms: 0,
            has_foreign_ids: false,
            former_periods: (0, 0),
            edition: Edition::default(),
            part: Part::default(),
        }
    }

    /// The queue of the order key with this hash.
    pub fn queue_of_key(&self, hash: u64) -> QueueId {
        QueueId(u32::try_from(hash % u64::from(self.key_queues())).expect("below a u32"))
    }

    /// Whether becoming `new` could hide messages from groups, and whether it moves order keys.
    pub fn narrows_to(&self, new: &Self) -> (bool, bool) {
        (
            new.layout().read_queues < self.layout().read_queues,
            new.key_queues() != self.key_queues(),
        )
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> + Clone + use<> {
        (0..self.queues).map(QueueId)
    }

    pub fn layout(&self) -> Layout {
        let or_all = |count| if count == 0 { self.queues } else { count };
        Layout {
            read_queues: or_all(self.read_queues),
            write_queues: or_all(self.write_queues),
            permission: self.permission,
            priorities: self.priorities,
        }
    }

    /// How many queues the order keys are spread over.
    pub fn key_queues(&self) -> u32 {
        self.keyed_queues.min(self.layout().write_queues)
    }

    /// How many queues a group's members share out.
    pub fn assigned_queues(&self) -> u32 {
        if self.permission.reads() { self.layout().read_queues } else { 0 }
    }

    /// Whether its groups hold its retention back.
    pub fn has_default_retention(&self) -> bool {
        self.retention_ms == limits::DEFAULT_RETENTION_MS && !self.default_age_by_choice
    }

    pub fn changed(self, change: TopicChange) -> Self {
        let (retention_ms, default_age_by_choice) = match change.retention {
            None => (self.retention_ms, self.default_age_by_choice),
            Some(Retention::Default) => (limits::DEFAULT_RETENTION_MS, false),
            Some(Retention::Millis(ms)) => (ms, ms == limits::DEFAULT_RETENTION_MS),
        };
        let queues = change.queues.unwrap_or(self.queues).max(change.least_queues().unwrap_or(0));
        // A count that takes in all queues goes on doing so when the topic grows.
        let part = |given: Option<u32>, old| Some(given.unwrap_or(old)).filter(|it| *it < queues);
        Self {
            queues,
            read_queues: part(change.read_queues, self.read_queues).unwrap_or(0),
            write_queues: part(change.write_queues, self.write_queues).unwrap_or(0),
            permission: change.permission.unwrap_or(self.permission),
            priorities: change.priorities.unwrap_or(self.priorities),
            retention_ms,
            default_age_by_choice,
            retention_bytes: change.retention_bytes.unwrap_or(self.retention_bytes),
            dedup_window_ms: change.dedup_window_ms.unwrap_or(self.dedup_window_ms),
            dedup_classic: change.dedup_classic.unwrap_or(self.dedup_classic),
            ..self
        }
    }
}

/// A topic as the metadata group knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// Its settings and edition.
    pub topic: TopicRow,
    /// They take its queues in turn.
    pub(crate) shards: Vec<ShardId>,
    /// It has outlived its group.
    pub is_orphaned: bool,
}

impl Listing {
    pub fn shards(&self) -> &[ShardId] {
        &self.shards
    }

    pub fn shard_of(&self, queue: QueueId) -> Option<ShardId> {
        queue.shard_among(&self.shards)
    }
}

/// Something that is on its way to another shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Crossing {
    /// For a dead-letter topic.
    Letter { message: Leasable, origin: OriginRow, owner: UserId },
    /// A dead letter, for a group's leases. `message` has its place in the topic that it failed in.
    Replay { group: GroupName, message: Leasable, failed: Locator },
    /// For the audit trail.
    Event(Actor, Change),
}

impl Crossing {
    /// Where its message is, if it has one.
    pub fn locator(&self) -> Option<Locator> {
        match self {
            Self::Letter { message, .. } | Self::Replay { message, .. } => Some(message.locator),
            Self::Event(..) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueRow {
    pub min: Offset,
    /// The next offset to be written.
    pub max: Offset,
    pub bytes: u64,
    /// When the message at `min` was stored; `None` if the queue is empty.
    pub oldest_ms: Option<u64>,
}

/// Consecutive messages of one queue whose bodies are in one entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub entry: u64,
    /// Of the last.
    pub stored_ms: u64,
    pub bytes: u64,
    /// Never empty.
    pub slots: Vec<u16>,
    /// Whose stored bytes they count as.
    pub owner: UserId,
    /// How often their producer was asked about them.
    pub checks: u32,
    /// How much earlier each was stored. Empty unless they were copied from a source.
    pub earlier_ms: Vec<u64>,
}

impl Run {
    /// When the message at `offset` was stored, given the offset that the run is keyed by.
    pub fn stored_at(&self, end: Offset, offset: Offset) -> u64 {
        self.stored_ms - self.earlier_ms.get(offset.since(self.start(end))).unwrap_or(&0)
    }

    pub fn drop_first(&mut self, messages: usize) {
        self.slots.drain(..messages);
        self.earlier_ms.drain(..messages.min(self.earlier_ms.len()));
    }

    pub fn start(&self, end: Offset) -> Offset {
        Offset(end.0 - self.slots.len() as u64)
    }

    pub fn mean_bytes(&self) -> u64 {
        self.bytes / self.slots.len() as u64
    }

    /// The messages from `from` on, given the offset that the run is keyed by.
    pub fn messages(&self, end: Offset, from: Offset) -> impl Iterator<Item = (Offset, Locator)> {
        let start = self.start(end);
        let slots = self.slots.iter().enumerate().skip(from.since(start));
        slots.map(move |(position, slot)| (start.plus(position), Locator::new(self.entry, *slot)))
    }

    /// The same, as leases refer to them.
    pub fn leasables(
        &self,
        queue: QueueId,
        end: Offset,
        from: Offset,
    ) -> impl Iterator<Item = Leasable> {
        let bytes = self.mean_bytes();
        let leasable = move |(offset, locator)| Leasable {
            locator,
            queue,
            offset,
            stored_ms: self.stored_at(end, offset),
            bytes,
            key: None,
        };
        self.messages(end, from).map(leasable)
    }
}

/// Where a message that has no offset yet will go.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub topic: TopicId,
    pub queue: QueueId,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimerRow {
    pub pending: Pending,
    pub owner: UserId,
    /// The start of its key in [`Retries`], if it is there.
    pub retry_of: Option<(SubscriptionId, u64)>,
}

/// The place of the message that failed, and when its copy is due.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RetryRow {
    pub topic: TopicId,
    pub queue: QueueId,
    pub offset: Offset,
    pub attempts: u32,
    pub due_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HalfRow {
    pub pending: Pending,
    pub topic: TopicName,
    pub producer_group: String,
    pub stored_ms: u64,
    pub next_check_ms: u64,
    pub checks: u32,
    pub owner: UserId,
}

impl HalfRow {
    pub const LIFETIME_MS: u64 = millis(Duration::from_hours(72));
    pub const CHECK_INTERVAL_MS: u64 = 30_000;
    const MAX_CHECKS: u32 = 15;

    /// The first part of the key in `Checks`: of the producer group, or of the topic if there is none.
    pub fn scope(producer_group: &str, topic: &str) -> u64 {
        if producer_group.is_empty() { !text_hash(topic) } else { text_hash(producer_group) }
    }

    pub fn check_key(&self, locator: Locator) -> (u64, u64, Locator) {
        (Self::scope(&self.producer_group, self.topic.as_str()), self.next_check_ms, locator)
    }

    /// Whether its producers have had every chance, so that it is rolled back.
    pub fn is_abandoned(&self, now_ms: u64, clock: &RunClock) -> bool {
        self.checks >= Self::MAX_CHECKS && self.next_check_ms <= now_ms
            || self.stored_ms <= clock.cutoff_ms(Self::LIFETIME_MS)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubscriptionRow {
    pub id: SubscriptionId,
    pub ledger: LedgerId,
    pub topic: TopicName,
    /// The filters that receives have used lately, each with when it was last noted.
    pub filters: Vec<(FilterText, u64)>,
    /// Until this time a start position may still apply to the queues without an offset. From then on the
    /// group reads them from their beginning.
    pub first_contact_until_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContactRow {
    /// When the group last had a consumer of the topic, to the minute. A member counts without being noted here.
    pub seen_ms: u64,
    /// The messages that retention took before the group had.
    pub missed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusalRow {
    pub reason: String,
    /// The topic that the reason names.
    pub topic: Option<TopicName>,
    /// Whose consumer it was.
    pub user: Option<AccessKey>,
    pub at_ms: u64,
}

impl RefusalRow {
    /// For one group.
    pub const KEPT: usize = 16;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetRow {
    /// The group's place, which is never beyond the queue's end.
    pub offset: Offset,
    /// The latest generation that has written here.
    pub generation: u64,
    pub unseen_seek: bool,
    /// The last commit, if it lay beyond the queue's end.
    pub overshoot: Option<Offset>,
    /// Where the queue ended when a consumer may have had a place beyond that, which it got from other messages.
    /// Kept until a pull shows that it has come back.
    pub trusted_end: Option<Offset>,
}

impl OffsetRow {
    /// What a reader of the offset is told. An overshoot reads back only while it is still beyond the queue's
    /// `end`, where nobody can go on from it and skip what has arrived since.
    pub fn reported(&self, end: Offset) -> Offset {
        self.overshoot.filter(|overshoot| *overshoot > end).unwrap_or(self.offset)
    }

    /// Whether a consumer may be at `offset` without having read what is before it.
    pub fn doubts(&self, offset: Offset) -> bool {
        self.trusted_end.is_some_and(|end| offset > end.max(self.offset))
    }

    pub fn moved_to(self, offset: Offset) -> Self {
        Self { offset, unseen_seek: false, overshoot: None, ..self }
    }

    /// After a commit of `offset` in a queue that ends before it, at `end`.
    pub fn overshot(self, offset: Offset, end: Offset) -> Self {
        Self { overshoot: Some(offset), trusted_end: self.trusted_end.or(Some(end)), ..self }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AssignmentRow {
    /// The latest generation below.
    pub version: u64,
    /// For each queue, its owner and generation.
    pub queues: Vec<(Option<MemberId>, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockRow {
    pub holder: MemberId,
    pub until_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerRow {
    pub group: GroupName,
    pub topic: TopicId,
    pub next_lease: u64,
    pub open: u64,
    pub blocked: u64,
    /// The queues whose next message would have to wait behind its order key, when no more may.
    pub jammed: Vec<QueueId>,
    pub subscription: SubscriptionId,
}

impl LedgerRow {
    pub fn has_room(&self) -> bool {
        self.open < limits::OPEN_LEASES
    }

    /// Why the group gets no new messages from some or all queues, if that is so.
    pub fn limit_reached(&self, topic: &TopicName) -> Option<String> {
        let (count, what) = match self.has_room() {
            false => (self.open, "that are leased or wait for a retry"),
            true if self.jammed.is_empty() => return None,
            true => (self.blocked, "that wait behind their order keys"),
        };
        Some(format!(
            "group {} has {count} messages of topic {topic} {what}, which is the limit",
            self.group
        ))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockedRow {
    pub message: Leasable,
    /// A dead letter, which its topic's retention has no say in.
    pub is_replay: bool,
    /// As in a lease.
    pub is_stray: bool,
}

/// A message as a lease refers to it: complete, so that it outlives its queue's retention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leasable {
    pub locator: Locator,
    pub queue: QueueId,
    pub offset: Offset,
    pub stored_ms: u64,
    pub bytes: u64,
    /// The hash of its order key, in a FIFO group.
    pub key: Option<u64>,
}

/// A message that a group has taken from its queue and not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseRow {
    pub message: Leasable,
    /// Deliveries that count towards the group's limit.
    pub attempts: u32,
    /// Names the last delivery, as its receipt does. It grows with each.
    pub deliveries: u64,
    /// When it may be delivered again.
    pub visible_ms: u64,
    /// `None` while it waits for a consumer.
    pub holder: Option<Holder>,
    /// A replayed dead letter that its queue was not known to have. Another message may be at its offset.
    pub is_stray: bool,
    /// It is in a convoy, and is delivered only along with the first lease of its order key.
    pub is_follower: bool,
}

impl LeaseRow {
    pub fn waiting(message: Leasable, attempts: u32, visible_ms: u64) -> Self {
        let (holder, is_stray, is_follower) = Default::default();
        Self { message, attempts, deliveries: 0, visible_ms, holder, is_stray, is_follower }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The hash of the receive's request id.
    pub request: Option<u64>,
    pub renewable: bool,
    /// If this lease lapses, the message becomes a dead letter.
    pub last_attempt: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserRow {
    pub secret: Secret,
    pub grants: Vec<Grant>,
    /// The secret before the last rotation, and until when it counts.
    pub previous: Option<(Secret, u64)>,
    pub quota: Quota,
    /// The hash of the source whose user it follows; 0 for none.
    pub source: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageRow {
    pub stored_bytes: u64,
    /// The cost of all of the user's sends, which tells every node how much of the rate the others have let in.
    pub spent_us: u64,
    /// The log time by which that is paid off, so that a node which catches up does not take it for recent.
    pub paid_at_us: u64,
    pub footprint: Footprint,
    /// In the audit trail.
    pub events: u64,
}

/// What a user has created, of the things that every node keeps in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    pub topics: u64,
    pub groups: u64,
    pub rows: u64,
}

impl Footprint {
    pub fn combined(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            topics: by(self.topics, other.topics),
            groups: by(self.groups, other.groups),
            rows: by(self.rows, other.rows),
        }
    }

    /// Why a user who has this much may not add `more`. Nobody gets more than is left, so something always is.
    pub fn excess(self, more: Self, totals: &TotalsRow) -> Option<String> {
        // A group comes to have a topic of dead letters, which cannot be refused then.
        let named = [
            (
                "topics and groups",
                self.topics + self.groups,
                more.topics + more.groups,
                totals.topics,
            ),
            ("groups", self.groups, more.groups, totals.groups),
        ];
        for (what, own, _, all) in named.into_iter().filter(|(_, _, more, _)| *more > 0) {
            let left = limits::NAMED_THINGS.saturating_sub(all);
            if own >= left {
                return Some(format!(
                    "has created {own} {what}, which is its share while {left} are left"
                ));
            }
        }
        (more.rows > 0 && self.rows + more.rows > limits::USER_ROWS).then(|| {
            format!(
                "has {} queues, offsets and members; the limit is {}",
                self.rows,
                limits::USER_ROWS
            )
        })
    }
}

/// What is left to clear away, and from which key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Grave {
    Runs(TopicId, QueueId, Offset),
    /// Lastly, the index of the entry that purged them; 0 if their topic was deleted.
    Timers(TopicId, u64, Locator, u64),
    Halves(TopicId, Locator),
    Leases(LedgerId, u64),
    Blocked(LedgerId, u64, u64),
    /// What a queue has before this offset.
    Purged(TopicId, QueueId, Offset),
    /// What a ledger has of the messages that were stored before this time.
    PurgedLeases(TopicId, LedgerId, u64),
    /// They are released, or dropped if their topic was deleted.
    Held(TopicId, u64, u64),
}

/// The letters of a dead-letter topic that have been replayed or dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayRow {
    pub before: Offset,
    /// In order.
    pub beyond: Vec<Range<Offset>>,
}

/// Where a dead letter was in the topic that it was sent to, and how it ended there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginRow {
    pub queue: QueueId,
    pub offset: Offset,
    pub attempts: u32,
    pub error: String,
    /// Its consumers take no leases, so a replay must go through their retry topic.
    pub returns_as_copy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRow {
    pub messages: u64,
    /// The index of its entry, and its place among that entry's steps.
    pub order: (u64, u32),
    pub action: Action,
    pub attempts: u32,
    pub client: Option<Client>,
    pub error: String,
}

/// What a group did with a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Delivered,
    Acked,
    Failed,
    Released,
    Dead,
    Replayed,
    /// A classic consumer has failed it, or its dead letter was replayed. It goes on as this copy in a retry topic.
    Copied(TopicId, Placement),
    /// By an operator.
    Skipped,
    /// By a consumer with this filter, if that is known and is not `*`.
    Committed(Option<FilterText>),
    /// A receive has looked at it. Unless it was delivered or blocked then, the filter did not match.
    Passed,
    /// It has to wait behind its order key.
    Blocked,
    /// Its lease had run out when it was delivered again.
    Lapsed,
    /// The group began after it, or was moved past it.
    Jumped,
    Rewound,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IdRow {
    pub placement: Placement,
    /// Fixed when stored, so that a longer window never brings back a row that some replica has dropped.
    pub dedup_until_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerRow {
    pub epoch: u32,
    pub next: u64,
    /// The hash of its topic's name; 0 if that is not known.
    pub topic: u64,
}

/// Where a sent message went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub locator: Locator,
    pub queue: QueueId,
    pub state: Placed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placed {
    Queued(Offset),
    DueAt(u64),
    Half,
}

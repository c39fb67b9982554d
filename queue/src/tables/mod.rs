//! The replicated state, table by table. Ids, keys and the order of fields are the on-disk format.
//!
//! Runs, timers, halves, leases and blocked messages each hold one pin on the log entry with their bodies.

mod groups;
mod leases;
mod letters;
mod messages;
mod pending;
mod steps;
mod topics;
mod users;

use std::{ops::Range, time::Duration};

use holdfast_meta::{NodeRow, Plan, ShardRow};
use holdfast_model::{
    AccessKey, GroupName, GroupSettings, LedgerId, Locator, Member, MemberId, Offset, Pendings,
    QueueId, ShardId, SubscriptionId, TopicId, TopicName, UserId, limits::millis,
};
use holdfast_storage::{Expiring, Table};
use serde::{Deserialize, Serialize};

pub use self::{
    groups::*, leases::*, letters::*, messages::*, pending::*, steps::*, topics::*, users::*,
};
use crate::{
    AuditEvent,
    catalog::Roster,
    crossing::{Destination, PassageRow},
    mirroring::{HeldRow, LaneRow, MirrorRow, MirroredGroupRow, SourceRow},
    run_clock::RunClock,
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

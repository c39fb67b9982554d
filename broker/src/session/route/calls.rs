//! The operations of [`Local`] that can be called from another node.

use std::{
    ops::{Range, RangeInclusive},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use holdfast_model::{
    GroupName, Locator, MemberId, Offset, Position, QueueId, RecallHandle, Receipt, Result, Right,
    Sent, Settlement, Sought, Stored, Topic, TopicChange, TopicName, TransactionId, UserId,
};
use holdfast_queue::{
    command::{Command, Reply},
    mirroring::{self, CopyTo, GroupCopy, LaneRow, MirrorRow},
    tables::HalfRow,
    trace::{Facts, Standing},
    view::Traffic,
};
use serde::{Deserialize, Serialize};

use super::remote::{Kind, Remote, decode, encode};
use crate::session::{
    Assignment, Cargo, Commit, DeadLetter, Delivery, LeaseCursor, LettersTaken, Lookup, Loss,
    MessageTrace, OpenLease, Page, PendingKind, PendingMessage, PendingQuery, PullRequest, Pulled,
    PurgeOutcome, ReceiveRequest, SeekRequest, SendRequest, SkipRequest, Start, Usage, Waiter,
    Whole,
    local::{
        Local,
        groups::{Depth, GroupPart},
        receive::Prospect,
        traffic::Totals,
        transactions::Bookmark,
    },
};

/// A replica, on this node or another.
pub(in crate::session) enum Place<'a> {
    Here(Local<'a>),
    There(Remote<'a>),
}

/// Gives [`Place`] each method, and has [`Local`] answer it. An argument marked `&` is lent.
macro_rules! calls {
    ($($kind:ident $name:ident($($(&$($lent:lifetime)?)? $argument:ident: $type:ty),*) -> $output:ty;)*) => {
        #[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
        #[expect(non_camel_case_types, reason = "named as the methods are")]
        pub(super) enum Method { $($name),* }

        impl Place<'_> {$(
            pub(in crate::session) async fn $name(self, $($argument: $(&$($lent)?)? $type),*) -> Result<$output> {
                match self {
                    Self::Here(local) => local.$name($($argument),*).await,
                    Self::There(remote) => {
                        let request = remote.request(Method::$name, &($($argument,)*));
                        Box::pin(remote.call(Kind::$kind, request)).await
                    }
                }
            }
        )*}

        impl Local<'_> {
            pub(super) fn answer(&self, method: Method, arguments: &[u8]) -> Result<BoxFuture<'_, Bytes>> {
                Ok(match method {$(
                    Method::$name => {
                        let ($($argument,)*): ($($type,)*) = decode(arguments)?.0;
                        Box::pin(async move { encode(&self.$name($($(&$($lent)?)? $argument),*).await) })
                    }
                )*})
            }
        }
    };
}

calls! {
    Read adopt() -> ();
    Write run(&command: Command, &cargo: Option<Cargo>) -> Reply;
    Read topic(&name: TopicName) -> Topic;
    Read topics() -> Vec<Topic>;
    Read preview_topic_change(&name: TopicName, change: TopicChange) -> Loss;
    Read preview_topic_deletion(&name: TopicName) -> Loss;
    Write purge(&name: TopicName, before_ms: Option<u64>, dry_run: bool) -> PurgeOutcome;

    Write store(&request: SendRequest) -> Vec<Sent>;
    Write recall(&topic: TopicName, handle: RecallHandle) -> String;
    Write end_transaction(id: TransactionId, commit: bool) -> ();
    Read due_halves(scope: u64, bookmark: Bookmark) -> (Vec<(Locator, HalfRow)>, Bookmark);
    Read half(locator: Locator) -> Option<Cargo>;

    Poll pull(&request: PullRequest, wait: Duration) -> Pulled;
    Poll prospect(&request: ReceiveRequest, wait: Duration) -> Prospect;
    Lease receive(&request: ReceiveRequest, wait: Duration) -> Vec<Delivery>;
    Write subscribe(&request: ReceiveRequest) -> ();
    Write settle(&group: GroupName, &receipts: Vec<Receipt>, settlement: Settlement) -> Vec<Result<()>>;
    Write retry(&group: GroupName, &topic: TopicName, queue: QueueId, offset: Offset, attempts: u32) -> ();
    Write commit_offset(&topic: TopicName, queue: QueueId, &commit: Commit) -> ();
    Write commit_in_passing(&topic: TopicName, queue: QueueId, &commit: Commit) -> ();
    Read offset(&group: GroupName, &topic: TopicName, queue: QueueId) -> Option<Offset>;
    Write resume_offset(&group: GroupName, &topic: TopicName, queue: QueueId, start: Option<Start>) -> Option<Offset>;
    Write begin(&group: GroupName, &topic: TopicName, start: Start) -> ();
    Read find_start(&topic: TopicName, queue: QueueId, start: Start) -> Offset;
    Read assignment(&group: GroupName, &member: MemberId, &topic: TopicName, known: Option<u64>, wait: Duration) -> Assignment;
    Write lock_queues(&group: GroupName, &member: MemberId, &topic: TopicName, queues: Vec<QueueId>, duration: Duration) -> Vec<QueueId>;

    Read group_parts(&groups: Vec<(GroupName, Right)>, depth: Depth) -> Vec<GroupPart>;
    Read leases(&group: GroupName, only: Option<TopicName>, after: Option<LeaseCursor>, most: usize) -> Page<OpenLease, LeaseCursor>;
    Read plan_seek(&request: SeekRequest) -> Sought;
    Write seek(&request: SeekRequest) -> Sought;
    Write skip(&request: SkipRequest) -> Standing;
    Read dead_letters(&group: GroupName, from: Offset, most: usize) -> Vec<DeadLetter>;
    Write replay_dead_letters(&group: GroupName, chosen: Option<Vec<Offset>>, most: usize) -> LettersTaken;
    Write drop_dead_letters(&group: GroupName, until: Offset, &chosen: Vec<Offset>, dry_run: bool) -> LettersTaken;

    Read find(&name: TopicName, &lookup: Lookup) -> Page<Stored>;
    Read find_newest_by_key(&topic: TopicName, &key: String, period_ms: RangeInclusive<u64>, most: usize) -> Vec<Stored>;
    Read find_by_locator(locator: Locator) -> Stored;
    Read find_offset(&topic: TopicName, queue: QueueId, position: Position) -> Offset;
    Read place_of(&topic: TopicName, locator: Locator) -> Option<(QueueId, Offset)>;
    Read pending(&name: TopicName, query: PendingQuery) -> Page<PendingMessage, RecallHandle>;
    Read find_pending(locator: Locator) -> Stored;
    Read trace(&name: TopicName, &lookup: Lookup, only: Option<GroupName>) -> Page<MessageTrace>;
    Read follow_copies(&group: GroupName, facts: Vec<Facts>) -> Vec<Facts>;

    Read totals() -> Totals;
    Read stored_traffic(&topic: TopicName) -> Traffic;
    Read consumed_traffic(&group: GroupName, &topic: TopicName) -> Traffic;
    Read usage(is_current: bool) -> Usage;
    Read stored_bytes(is_current: bool) -> Vec<(UserId, u64)>;

    Write start_mirror(&source: String, &start: mirroring::Start) -> TopicChange;
    Write copy(&source: String, &topic: TopicName, to: CopyTo, messages: Vec<Whole>) -> u64;
    Write promote(&topic: TopicName) -> Vec<String>;
    Read mirrored_topics(is_current: bool) -> Vec<(String, TopicName, MirrorRow)>;
    Read lanes(&source: String, &topic: TopicName) -> Vec<LaneRow>;
    Read held_keys(&source: String, &topic: TopicName, from: u64) -> Page<u64, u64>;
    Read read_whole(&name: TopicName, queue: QueueId, offsets: Range<u64>) -> (Vec<Whole>, u64);
    Read read_by_key(&name: TopicName, &keys: Vec<u64>) -> (Vec<Whole>, usize);
    Read waiters(only: Option<TopicName>, kind: PendingKind, after: Option<RecallHandle>) -> Page<Waiter, RecallHandle>;
    Read group_copies() -> Vec<GroupCopy>;

    Read begin_cut() -> u64;
    Write read_cut(number: u64) -> Option<Bytes>;
}

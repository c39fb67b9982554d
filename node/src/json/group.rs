//! Consumer groups, their leases and their dead letters.

use holdfast_proto::v1 as proto;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Error, Message, Standing, each, known, time};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Group {
    name: String,
    fifo: bool,
    max_attempts: u32,
    retry_delays_ms: Vec<u64>,
    /// Messages delivered in a second. 0: no limit.
    max_rate: u64,
    paused: bool,
}

impl From<proto::Group> for Group {
    fn from(value: proto::Group) -> Self {
        let proto::Group { name, fifo, max_attempts, retry_delays_ms, max_rate, paused } = value;
        Self { name, fifo, max_attempts, retry_delays_ms, max_rate, paused }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GroupInfo {
    #[serde(flatten)]
    group: Group,
    /// Messages that it has yet to be given.
    lag: u64,
    /// The age of the oldest message that it has not finished.
    lag_seconds: f64,
    members: Vec<Member>,
    topics: Vec<GroupTopic>,
    dead_letters: u64,
    /// Messages that retention deleted before the group had read them.
    missed: u64,
    refusals: Vec<Refusal>,
    /// Only in a list: a shard that it uses is out of reach, so topics are missing, and the counts are too low.
    unavailable: bool,
}

impl From<proto::GroupInfo> for GroupInfo {
    fn from(value: proto::GroupInfo) -> Self {
        let (lag, lag_seconds) = (value.lag(), value.lag_ms() as f64 / 1000.0);
        let proto::GroupInfo {
            group,
            members,
            topics,
            dead_letters,
            missed,
            refusals,
            unavailable,
        } = value;
        Self {
            group: group.unwrap_or_default().into(),
            lag,
            lag_seconds,
            members: each(members),
            topics: each(topics),
            dead_letters,
            missed,
            refusals: each(refusals),
            unavailable,
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Refusal {
    reason: String,
    at: String,
}

impl From<proto::Refusal> for Refusal {
    fn from(proto::Refusal { reason, at_ms }: proto::Refusal) -> Self {
        Self { reason, at: time(at_ms) }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Member {
    id: String,
    protocol: String,
    address: String,
    topics: Vec<String>,
}

impl From<proto::GroupMember> for Member {
    fn from(value: proto::GroupMember) -> Self {
        let proto::GroupMember { id, protocol, address, topics } = value;
        Self { id, protocol, address, topics }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GroupTopic {
    topic: String,
    queues: Vec<GroupQueue>,
    unacked: u64,
    filters: Vec<String>,
    missed: u64,
    holds_back: bool,
    lag_seconds: f64,
    /// The oldest message that the group has not finished. Left out of listings.
    #[serde(skip_serializing_if = "Option::is_none")]
    oldest: Option<Unfinished>,
}

impl From<proto::GroupTopic> for GroupTopic {
    fn from(value: proto::GroupTopic) -> Self {
        let proto::GroupTopic {
            topic,
            queues,
            unacked,
            filters,
            missed,
            holds_back,
            lag_ms,
            oldest,
        } = value;
        let (lag_seconds, oldest) = (lag_ms as f64 / 1000.0, oldest.map(Into::into));
        Self {
            topic,
            queues: each(queues),
            unacked,
            filters,
            missed,
            holds_back,
            lag_seconds,
            oldest,
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Unfinished {
    id: String,
    queue: u32,
    offset: u64,
    stored_at: String,
    #[serde(flatten)]
    standing: Standing,
    /// The messages that wait behind its order key or, if it is the next of its queue, behind it there.
    behind: u64,
}

impl From<proto::Unfinished> for Unfinished {
    fn from(value: proto::Unfinished) -> Self {
        let proto::Unfinished { id, queue, offset, stored_at_ms, standing, behind } = value;
        let standing = standing.unwrap_or_default().into();
        Self { id, queue, offset, stored_at: time(stored_at_ms), standing, behind }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GroupQueue {
    queue: u32,
    offset: Option<u64>,
    max_offset: u64,
    lag: u64,
    owner: Option<String>,
}

impl From<proto::GroupQueue> for GroupQueue {
    fn from(value: proto::GroupQueue) -> Self {
        let proto::GroupQueue { queue, offset, max_offset, lag, owner } = value;
        Self { queue, offset, max_offset, lag, owner }
    }
}

/// What a seek did.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Sought {
    moves: Vec<Move>,
    /// Leases, waiting retries and replayed dead letters.
    forgotten: u64,
    /// Those that stay, since the queues no longer have them.
    kept: u64,
}

impl From<proto::SeekResponse> for Sought {
    fn from(proto::SeekResponse { moves, forgotten, kept }: proto::SeekResponse) -> Self {
        Self { moves: each(moves), forgotten, kept }
    }
}

/// What a seek did in one queue.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Move {
    queue: u32,
    before: Option<u64>,
    after: u64,
}

impl From<proto::seek_response::Move> for Move {
    fn from(value: proto::seek_response::Move) -> Self {
        let proto::seek_response::Move { queue, before, after } = value;
        Self { queue, before, after }
    }
}

/// A leased message.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Delivery {
    #[serde(flatten)]
    message: Message,
    receipt: String,
    /// From 1.
    attempt: u32,
}

impl From<proto::Delivery> for Delivery {
    fn from(value: proto::Delivery) -> Self {
        let proto::Delivery { message, receipt, attempt } = value;
        Self { message: message.unwrap_or_default().into(), receipt, attempt }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct DeadLetter {
    /// Where it was first sent.
    topic: String,
    /// Its queue and offset there, if they are known. Its own are those in the dead-letter topic.
    origin_queue: Option<u32>,
    origin_offset: Option<u64>,
    /// 0: it was never tried, or that is not known.
    attempts: u32,
    last_error: Option<String>,
    #[serde(flatten)]
    message: Message,
}

impl From<proto::list_dead_letters_response::DeadLetter> for DeadLetter {
    fn from(value: proto::list_dead_letters_response::DeadLetter) -> Self {
        Self {
            topic: value.topic,
            origin_queue: value.origin_queue,
            origin_offset: value.origin_offset,
            attempts: value.attempts,
            last_error: known(value.last_error),
            message: value.message.unwrap_or_default().into(),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Replayed {
    replayed: u32,
    remaining: u64,
}

impl From<proto::ReplayDeadLettersResponse> for Replayed {
    fn from(value: proto::ReplayDeadLettersResponse) -> Self {
        let proto::ReplayDeadLettersResponse { replayed, remaining } = value;
        Self { replayed, remaining }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Dropped {
    dropped: u64,
    remaining: u64,
}

impl From<proto::DropDeadLettersResponse> for Dropped {
    fn from(value: proto::DropDeadLettersResponse) -> Self {
        let proto::DropDeadLettersResponse { dropped, remaining } = value;
        Self { dropped, remaining }
    }
}

/// What became of one receipt.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Settled {
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

impl From<Option<proto::Error>> for Settled {
    fn from(error: Option<proto::Error>) -> Self {
        Self {
            ok: error.is_none(),
            error: error.map(|proto::Error { code, message }| Error { code, message }),
        }
    }
}

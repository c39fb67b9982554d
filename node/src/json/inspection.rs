//! Traces, leases, pending messages, purges, usage, clients and rights.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_proto::v1::{self as proto, wait::Kind};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Content, Message, each, known, time};

/// Where a message stands in a group.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Standing {
    #[schemars(extend("enum" = ["waiting", "filtered", "in_flight", "retrying", "done", "dead"]))]
    state: String,
    /// With `filtered`: no filter, but a seek, a start position or an operator made the group pass over it.
    skipped: bool,
    attempts: u32,
    /// Who has it, or had it last.
    member: Option<String>,
    address: Option<String>,
    /// When it came into this state.
    since: Option<String>,
    lease_ends_at: Option<String>,
    next_retry_at: Option<String>,
    last_error: Option<String>,
}

impl From<proto::Standing> for Standing {
    fn from(value: proto::Standing) -> Self {
        let is_held = value.state == "in_flight";
        Self {
            state: value.state,
            skipped: value.skipped,
            attempts: value.attempts,
            member: known(value.member),
            address: known(value.address),
            since: value.since_ms.map(time),
            lease_ends_at: value.next_ms.filter(|_| is_held).map(time),
            next_retry_at: value.next_ms.filter(|_| !is_held).map(time),
            last_error: known(value.last_error),
        }
    }
}

/// Replies that are one page of a list.
macro_rules! pages {
    ($($name:ident($reply:ident) { $field:ident: $item:ty })*) => {$(
        #[derive(Debug, Serialize, JsonSchema)]
        pub struct $name {
            $field: Vec<$item>,
            /// The `after` of the next page. Absent at the end.
            #[serde(skip_serializing_if = "Option::is_none")]
            next: Option<String>,
        }

        impl From<proto::$reply> for $name {
            fn from(reply: proto::$reply) -> Self {
                Self { $field: each(reply.$field), next: reply.next }
            }
        }
    )*};
}

pages! {
    Traces(GetTraceResponse) { messages: Trace }
    PendingMessages(ListPendingResponse) { messages: PendingMessage }
    Leases(ListLeasesResponse) { leases: OpenLease }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Trace {
    id: String,
    queue: u32,
    /// Null while it is pending.
    offset: Option<u64>,
    stored_at: Option<String>,
    tag: Option<String>,
    keys: Vec<String>,
    /// Who sent it, and from where.
    user: Option<String>,
    address: Option<String>,
    #[serde(flatten)]
    wait: Wait,
    groups: Vec<GroupTrace>,
}

impl From<proto::MessageTrace> for Trace {
    fn from(
        proto::MessageTrace { message, wait, user, address, groups }: proto::MessageTrace,
    ) -> Self {
        let stored = message.unwrap_or_default();
        let proto::Message { id, tag, keys, .. } = stored.message.unwrap_or_default();
        Self {
            id,
            queue: stored.queue,
            offset: wait.is_none().then_some(stored.offset),
            stored_at: (stored.stored_at_ms > 0).then(|| time(stored.stored_at_ms)),
            tag: known(tag),
            keys,
            user: known(user),
            address: known(address),
            wait: wait.into(),
            groups: each(groups),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
struct GroupTrace {
    group: String,
    #[serde(flatten)]
    standing: Standing,
    /// Oldest first.
    events: Vec<Event>,
}

impl From<proto::GroupTrace> for GroupTrace {
    fn from(proto::GroupTrace { group, standing, events }: proto::GroupTrace) -> Self {
        Self { group, standing: standing.unwrap_or_default().into(), events: each(events) }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
struct Event {
    at: String,
    #[schemars(extend("enum" = [
        "delivered", "acked", "failed", "released", "committed", "filtered", "dead", "replayed", "skipped",
        "expired", "blocked", "moved_past", "moved_back",
    ]))]
    event: String,
    attempt: Option<u32>,
    member: Option<String>,
    address: Option<String>,
    error: Option<String>,
    /// Of a commit: the consumer's.
    filter: Option<String>,
}

impl From<proto::group_trace::Event> for Event {
    fn from(value: proto::group_trace::Event) -> Self {
        Self {
            at: time(value.at_ms),
            event: value.event,
            attempt: Some(value.attempt).filter(|attempt| *attempt > 0),
            member: known(value.member),
            address: known(value.address),
            error: known(value.error),
            filter: known(value.filter),
        }
    }
}

/// Why a message has no offset yet: the first two if it is delayed, and the rest if it is a half message.
#[derive(Debug, Default, Serialize, JsonSchema)]
struct Wait {
    #[serde(skip_serializing_if = "Option::is_none")]
    due_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recall_handle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    producer_group: Option<String>,
    /// How often its producer has been asked about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    checks: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_check_at: Option<String>,
}

impl From<Option<proto::Wait>> for Wait {
    fn from(wait: Option<proto::Wait>) -> Self {
        match wait.and_then(|wait| wait.kind) {
            None => Self::default(),
            Some(Kind::Delayed(delayed)) => Self {
                due_at: Some(time(delayed.due_ms)),
                recall_handle: Some(delayed.recall_handle),
                ..Self::default()
            },
            Some(Kind::Half(half)) => Self {
                transaction_id: Some(half.transaction_id),
                producer_group: known(half.producer_group),
                checks: Some(half.checks),
                next_check_at: Some(time(half.next_check_ms)),
                ..Self::default()
            },
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PendingMessage {
    /// The queue that it will enter.
    queue: u32,
    sent_at: Option<String>,
    #[serde(flatten)]
    wait: Wait,
    #[serde(flatten)]
    content: Content,
}

impl From<proto::list_pending_response::Pending> for PendingMessage {
    fn from(value: proto::list_pending_response::Pending) -> Self {
        let proto::StoredMessage { message, queue, stored_at_ms, .. } =
            value.message.unwrap_or_default();
        let sent_at = (stored_at_ms > 0).then(|| time(stored_at_ms));
        Self {
            queue,
            sent_at,
            wait: value.wait.into(),
            content: message.unwrap_or_default().into(),
        }
    }
}

/// A message that is leased, or waits for a retry.
#[derive(Debug, Serialize, JsonSchema)]
pub struct OpenLease {
    topic: String,
    #[serde(flatten)]
    standing: Standing,
    /// The messages that wait behind its order key.
    behind: u64,
    #[serde(flatten)]
    message: Message,
}

impl From<proto::list_leases_response::Lease> for OpenLease {
    fn from(value: proto::list_leases_response::Lease) -> Self {
        let proto::list_leases_response::Lease { topic, message, standing, behind } = value;
        let standing = standing.unwrap_or_default().into();
        Self { topic, standing, behind, message: message.unwrap_or_default().into() }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Purged {
    messages: u64,
    delayed: u64,
    /// The leases and waiting retries that end, over all groups.
    unacked: u64,
    /// For each group, the messages that it had yet to finish.
    unfinished: BTreeMap<String, u64>,
}

impl From<proto::PurgeTopicResponse> for Purged {
    fn from(value: proto::PurgeTopicResponse) -> Self {
        let proto::PurgeTopicResponse { messages, delayed, unacked, unfinished } = value;
        Self { messages, delayed, unacked, unfinished }
    }
}

/// What each node keeps, the largest first. Rates are of the messages that took an offset in the last minute.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Usage {
    topics: Vec<TopicUsage>,
    users: Vec<UserUsage>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct TopicUsage {
    name: String,
    stored_bytes: u64,
    /// The part that is delayed and half messages.
    pending_bytes: u64,
    /// About the part that is past its 72 hours, and kept for a group.
    held_back_bytes: u64,
    messages_per_second: f64,
    bytes_per_second: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
struct UserUsage {
    access_key: String,
    stored_bytes: u64,
    messages_per_second: f64,
    bytes_per_second: f64,
}

impl From<proto::Usage> for Usage {
    fn from(proto::Usage { topics, users }: proto::Usage) -> Self {
        let topics = topics.into_iter().map(|it| TopicUsage {
            name: it.name,
            stored_bytes: it.stored_bytes,
            pending_bytes: it.pending_bytes,
            held_back_bytes: it.held_back_bytes,
            messages_per_second: it.messages_per_second,
            bytes_per_second: it.bytes_per_second,
        });
        let users = users.into_iter().map(|it| UserUsage {
            access_key: it.access_key,
            stored_bytes: it.stored_bytes,
            messages_per_second: it.messages_per_second,
            bytes_per_second: it.bytes_per_second,
        });
        Self { topics: topics.collect(), users: users.collect() }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Clients {
    /// The busiest first.
    clients: Vec<Client>,
    total: u64,
    /// The nodes that did not answer, whose clients are missing.
    silent_nodes: Vec<u32>,
}

/// One connection. Rates are over the last 5 to 10 s.
#[derive(Debug, Serialize, JsonSchema)]
struct Client {
    id: String,
    node: u32,
    #[schemars(extend("enum" = ["native", "http", "classic", "grpc"]))]
    protocol: String,
    version: Option<String>,
    /// Its RocketMQ client id.
    name: Option<String>,
    user: Option<String>,
    address: String,
    connected_at: String,
    /// Both of the next two, which have up to 16 each.
    topics: BTreeSet<String>,
    sends_to: Vec<String>,
    reads: Vec<String>,
    requests_per_second: f64,
    messages_sent_per_second: f64,
    bytes_sent_per_second: f64,
    messages_received_per_second: f64,
    bytes_received_per_second: f64,
}

impl From<proto::ListClientsResponse> for Clients {
    fn from(
        proto::ListClientsResponse { clients, total, silent_nodes }: proto::ListClientsResponse,
    ) -> Self {
        let clients = clients.into_iter().map(|it| Client {
            id: it.id,
            node: it.node,
            protocol: it.protocol,
            version: known(it.version),
            name: known(it.name),
            user: known(it.user),
            address: it.address,
            connected_at: time(it.connected_at_ms),
            topics: it.sends_to.iter().chain(&it.reads).cloned().collect(),
            sends_to: it.sends_to,
            reads: it.reads,
            requests_per_second: it.requests_per_second,
            messages_sent_per_second: it.messages_sent_per_second,
            bytes_sent_per_second: it.bytes_sent_per_second,
            messages_received_per_second: it.messages_received_per_second,
            bytes_received_per_second: it.bytes_received_per_second,
        });
        Self { clients: clients.collect(), total, silent_nodes }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Rights {
    /// Null while there are no users.
    user: Option<String>,
    produce: bool,
    consume: bool,
    administer: bool,
}

impl From<proto::Rights> for Rights {
    fn from(proto::Rights { user, produce, consume, administer }: proto::Rights) -> Self {
        Self { user: known(user), produce, consume, administer }
    }
}

//! The properties that RocketMQ's broker puts on a message. Here they are worked out as it is delivered, and taken
//! off again if a consumer sends it on.

use std::borrow::Cow;

use holdfast_broker::{Message, QueueId, TopicName};

use crate::attributes;

pub(crate) const CLUSTER_NAME: &str = "DefaultCluster";
/// What RocketMQ calls the region of a broker that was given none. Consumers trace only messages that name one.
pub(crate) const REGION: (&str, &str) = ("MSG_REGION", "DefaultRegion");
pub(crate) const TRACED: (&str, &str) = ("TRACE_ON", "true");
pub(crate) const TRANSACTIONAL: &str = "TRAN_MSG";
/// Marks a timer that has fired.
pub(crate) const TIMER_OUT: &str = "TIMER_OUT_MS";
/// What a pop consumer acks with.
pub(crate) const CHECKPOINT: &str = "POP_CK";

const CONSTANT: [(&str, &str); 4] = [("CLUSTER", CLUSTER_NAME), REGION, TRACED, ("WAIT", "true")];

/// What a delivery or a client has noted on a message, and is no part of it.
const PASSING: [&str; 18] = [
    TIMER_OUT,
    "TIMER_ENQUEUE_MS",
    "TIMER_DEQUEUE_MS",
    "REAL_TOPIC",
    "REAL_QID",
    "__transactionId__",
    "TRANSACTION_CHECK_TIMES",
    "__BORNHOST",
    "BORN_TIMESTAMP",
    CHECKPOINT,
    "1ST_POP_TIME",
    "MIN_OFFSET",
    "MAX_OFFSET",
    "CONSUME_START_TIME",
    "RECONSUME_TIME",
    "MAX_RECONSUME_TIMES",
    TRANSACTIONAL,
    attributes::PRODUCER_GROUP,
];

pub(super) fn is_passing(name: &str) -> bool {
    PASSING.contains(&name) || CONSTANT.iter().any(|(constant, _)| *constant == name)
}

/// What is known of a message besides itself.
#[derive(Clone, Copy)]
pub(crate) struct History<'a> {
    pub(crate) sent_to: &'a TopicName,
    pub(crate) queue: QueueId,
    pub(crate) stored_at_ms: u64,
    pub(crate) checks: u32,
    /// It has no offset yet.
    pub(crate) is_pending: bool,
}

pub(super) type Shown<'a> = Vec<(&'a str, Cow<'a, str>)>;

/// For a message that is read from `topic`.
pub(super) fn shown<'a>(
    message: &'a Message,
    topic: &TopicName,
    history: History<'a>,
) -> Shown<'a> {
    let History { sent_to, queue, stored_at_ms, checks, is_pending } = history;
    let mut shown: Shown<'a> = CONSTANT.map(|(name, value)| (name, value.into())).into();
    shown.extend(message.system_properties().map(|(name, value)| (name, value.into())));
    let mut show = |name, value: &dyn ToString| shown.push((name, value.to_string().into()));
    let has = |name| message.attributes.has(name);
    let born_ms = attributes::get(message, attributes::BORN_MS).unwrap_or(stored_at_ms);
    let due_ms = attributes::due_ms(message, stored_at_ms);

    if due_ms.is_some() || has(attributes::LEVEL) || is_pending {
        show("REAL_TOPIC", sent_to);
        show("REAL_QID", &queue.0);
    }
    if let Some(due_ms) = due_ms.filter(|_| !is_pending) {
        show(TIMER_OUT, &due_ms);
        show("TIMER_ENQUEUE_MS", &born_ms);
        show("TIMER_DEQUEUE_MS", &stored_at_ms);
    }
    if has(attributes::TRANSACTIONAL) {
        show(TRANSACTIONAL, &true);
        show("__transactionId__", &message.id);
    }
    if checks > 0 {
        show("TRANSACTION_CHECK_TIMES", &checks);
    }
    if !attributes::is_classic(message) && has(attributes::BORN_MS) {
        show("BORN_TIMESTAMP", &born_ms);
        message.attributes.get(attributes::BORN_HOST).inspect(|host| show("__BORNHOST", host));
        due_ms.inspect(|due_ms| show(attributes::DELIVER_MS, due_ms));
        // As RocketMQ's proxy names its producers.
        show(attributes::PRODUCER_GROUP, sent_to);
    }
    // A lease's dead letter is the message itself, and has none of a copy's marks.
    if sent_to != topic {
        show(Message::RETRY_TOPIC, sent_to);
        show(Message::ORIGIN_ID, &message.id);
    }
    shown
}
